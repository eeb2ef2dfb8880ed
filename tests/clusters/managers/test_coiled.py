"""Coiled's own scaling methods, on a stand-in for its service. Coiled is never contacted."""

import asyncio
from unittest.mock import create_autospec

import coiled
import dask
import distributed.deploy
import pytest
from distributed import Client, Scheduler, Worker, rpc
from loop_cluster import LOOPBACK, until

import sluice.dask

# Dask leaves sockets to the garbage collector, and warns of its own dependencies.
pytestmark = pytest.mark.filterwarnings(
    "ignore::ResourceWarning",
    "ignore::DeprecationWarning",
    "ignore::pytest.PytestUnraisableExceptionWarning",
)


class Service:
    """Starts and stops workers. Its `client` refuses any call that Coiled's own would refuse."""

    def __init__(self, scheduler):
        self._scheduler = scheduler
        self.workers, self.stopped = {}, []
        self.client = create_autospec(coiled.Cloud, instance=True)
        self.client._scale_up.side_effect = self._scale_up
        self.client._scale_down.side_effect = self._scale_down
        # It lists a machine for a while after the request to stop it.
        self.client._get_worker_names.side_effect = lambda **_: {*self.workers}

    async def start(self, name=None):
        name = name or f"test-worker-{len(self.workers)}"
        options = {"nthreads": 1, "memory_limit": "64GiB", "preload": ["sluice.dask"], **LOOPBACK}
        self.workers[name] = Worker(self._scheduler.address, name=name, **options)
        await self.workers[name]
        return name

    async def _scale_up(self, n, **_):
        return {"workers": {await self.start() for _ in range(n)}}

    async def _scale_down(self, workers, **_):
        for name in (f"test-worker{suffix}" for suffix in workers):
            self.stopped.append(name)
            await self.workers[name].close()


class Cluster(coiled.Cluster):
    """Only its start is not Coiled's, since that would create a cluster on the service."""

    def __init__(self, scheduler, service):
        distributed.deploy.Cluster.__init__(self, asynchronous=True, name="test")
        self.scheduler_comm = rpc(scheduler.address)
        self.cloud, self.cluster_id, self.workspace = service.client, 1, "test"
        self.extra_worker_on_scheduler, self._worker_on_scheduler_name = False, None
        self._plan, self._requested, self._cluster_event_queue = set(), set(), []
        self._asynchronous, self._lock, self.timeout = True, None, None
        self.shutdown_on_close = False

    async def _start(self):
        await distributed.deploy.Cluster._start(self)


def run(scenario, tmp_path):
    async def on_cluster():
        async with (
            Scheduler(port=0, **LOOPBACK) as scheduler,
            Client(scheduler.address, asynchronous=True) as client,
        ):
            service = Service(scheduler)
            try:
                async with Cluster(scheduler, service) as cluster:
                    await scenario(cluster, service, client)
            finally:
                await asyncio.gather(*(worker.close() for worker in service.workers.values()))

    config = {"coiled.send_client_events": False, "temporary-directory": str(tmp_path)}
    with dask.config.set(config):
        asyncio.run(on_cluster())


def adapt(cluster, size):
    options = {"Adaptive": sluice.dask.Adaptive, "interval": "20ms", "wait_count": 1}
    return cluster.adapt(minimum=size, maximum=size, **options)


def test_each_leaver_is_replaced_and_adaptivity_stays_on(tmp_path):
    async def scenario(cluster, service, client):
        adaptive = adapt(cluster, 2)
        await until(lambda: len(cluster.observed) == 2)
        futures = await client.scatter([*range(20)])
        for name in ["test-worker-0", "test-worker-1"]:
            await sluice.dask.drain(client, name, within=600)
            await until(lambda name=name: name in service.stopped)
        assert cluster.observed == {"test-worker-2", "test-worker-3"}
        assert adaptive.state == "running"

        adapt(cluster, 1)
        await until(lambda: len(service.stopped) == 3)
        assert len(service.workers) == 4
        assert await client.gather(futures) == [*range(20)]

    run(scenario, tmp_path)


def test_a_worker_that_the_service_starts_by_itself_counts(tmp_path):
    async def scenario(cluster, service, client):
        adapt(cluster, 1)
        await until(lambda: cluster.observed)
        futures = await client.scatter([*range(20)])
        await sluice.dask.drain(client, "test-worker-0", within=600)
        await until(lambda: service.stopped)

        await service.start()
        await until(lambda: len(service.stopped) == 2)
        assert len(cluster.observed) == 1
        assert len({*service.stopped}) == 2
        assert await client.gather(futures) == [*range(20)]

    run(scenario, tmp_path)


def test_the_worker_on_the_schedulers_machine_is_never_closed(tmp_path):
    async def scenario(cluster, service, client):
        cluster.extra_worker_on_scheduler = True
        await service.start("test-scheduler")
        other = await service.start()
        await until(lambda: len(cluster.observed) == 2)
        await cluster._set_plan_requested()
        future = await client.scatter(1, workers=[other])

        adapt(cluster, 1)
        await until(lambda: service.stopped)
        assert (service.stopped, await future) == ([other], 1)

    run(scenario, tmp_path)
