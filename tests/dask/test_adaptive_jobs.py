"""`Adaptive` with managers whose jobs have several workers, or workers with other names."""

import asyncio
import itertools
from contextlib import asynccontextmanager

import dask
import pytest
from distributed import Client, Scheduler, SpecCluster, Worker
from distributed.deploy.spec import ProcessInterface
from loop_cluster import LOOPBACK, BlockedTask, on_loop, until

import sluice.dask

OPTIONS = {"nthreads": 1, "memory_limit": "64GiB", "preload": ["sluice.dask"], **LOOPBACK}
NUMBERS = itertools.count()


class Job(ProcessInterface):
    """`naming` gives its own name and its workers' names from its key."""

    def __init__(self, scheduler, name, naming, launched):
        super().__init__()
        self.name, names = naming(name)
        self.workers = [Worker(scheduler, name=one, **OPTIONS) for one in names]
        self.keys_at_close = None
        launched.append(self)

    async def start(self):
        await asyncio.gather(*self.workers)
        await super().start()

    async def close(self):
        known = self._cluster().scheduler.workers
        held = [known[one.address].has_what for one in self.workers if one.address in known]
        self.keys_at_close = sum(map(len, held))
        await asyncio.gather(*(one.close(executor_wait=False) for one in self.workers))
        await super().close()


def own_name(_):
    name = f"vm{next(NUMBERS)}"
    return name, [name]


def own_name_with_numbers(_):
    name = f"vm{next(NUMBERS)}"
    return name, [f"{name}-0", f"{name}-1"]


def group(key):
    return None, [f"{key}-cpu", f"{key}-gpu"]


def unrelated_name(_):
    return None, [f"host{next(NUMBERS)}"]


class Rig:
    def __init__(self, cluster, client, launched):
        self.cluster, self.client, self.launched = cluster, client, launched

    async def adapt(self, **bounds):
        """Takes more steps than any change needs, so that a needless one would show."""
        if bounds:
            options = {"Adaptive": sluice.dask.Adaptive, "interval": 0, "wait_count": 1}
            self.adaptive = self.cluster.adapt(**options, **bounds)
        for _ in range(6):
            await self.adaptive.adapt()
            await self.cluster

    def names(self):
        return {ws.name for ws in self.cluster.scheduler.workers.values()}

    async def occupy(self, names):
        """Dask wants to keep a worker that runs a task. The returned function ends them."""
        tasks = [BlockedTask(self.client, name) for name in names]
        known = self.cluster.scheduler.tasks
        await until(lambda: all(task.future.key in known for task in tasks))
        return lambda: [task.end() for task in tasks]

    async def drain(self, names):
        await sluice.dask.drain(self.client, names, within=600, wait=False)
        await self.adapt()
        await until(lambda: self.names().isdisjoint(names))
        await self.adapt()


@asynccontextmanager
async def rig_of(naming, jobs):
    launched = []
    spec = {"cls": Job, "options": {"naming": naming, "launched": launched}}
    if naming is group:
        spec["group"] = ["-cpu", "-gpu"]
    async with (
        SpecCluster(
            scheduler={"cls": Scheduler, "options": {"port": 0, **LOOPBACK}},
            workers=dict.fromkeys(range(jobs), spec),
            worker=spec,
            asynchronous=True,
        ) as cluster,
        Client(cluster, asynchronous=True) as client,
    ):
        yield Rig(cluster, client, launched)


def names_on(job):
    return [worker.name for worker in job.workers]


@pytest.mark.parametrize("naming", [own_name, own_name_with_numbers, group, unrelated_name])
def test_a_leaving_job_gets_one_replacement(in_process, naming):
    async def scenario(_):
        async with rig_of(naming, 2) as rig:
            size = len(rig.names())
            futures = await rig.client.scatter([*range(20)])
            await rig.adapt(minimum=size, maximum=size)
            for count, job in enumerate(rig.launched[:2], 3):
                await rig.drain(names_on(job))
                assert (len(rig.launched), len(rig.names())) == (count, size)
                assert job.keys_at_close == (None if naming is unrelated_name else 0)
            assert await rig.client.gather(futures) == [*range(20)]

    in_process(scenario)


@pytest.mark.parametrize("naming", [own_name, own_name_with_numbers, group])
def test_scaling_down_closes_whole_jobs_once_they_are_empty(in_process, naming):
    async def scenario(_):
        async with rig_of(naming, 3) as rig:
            futures = await rig.client.scatter([*range(30)])
            await rig.adapt(minimum=0, maximum=len(rig.names()) // 3)
            assert sorted(job.keys_at_close == 0 for job in rig.launched) == [False, True, True]

            # The last job's keys have nowhere to go.
            await rig.adapt(minimum=0, maximum=0)
            assert len(rig.cluster.workers) == 1
            assert await rig.client.gather(futures) == [*range(30)]

    in_process(scenario)


@on_loop
async def test_no_job_is_closed_that_a_worker_with_an_unrelated_name_could_be_on(c):
    async with rig_of(unrelated_name, 2) as rig:
        await rig.adapt(minimum=0, maximum=0)
        assert len(rig.names()) == len(rig.cluster.workers) == 2


@on_loop
async def test_a_job_whose_workers_leave_one_by_one_is_replaced_once(c):
    async with rig_of(group, 1) as rig:
        first, second = names_on(rig.launched[0])
        futures = await rig.client.scatter([*range(10)])
        end_second = await rig.occupy([second])
        await rig.adapt(minimum=2, maximum=100)
        await rig.drain([first])
        end_new = await rig.occupy(names_on(rig.launched[1]))
        await sluice.dask.drain(rig.client, second, within=600, wait=False)
        await rig.adapt()
        assert len(rig.launched) == 2
        end_second()
        end_new()
        assert await rig.client.gather(futures) == [*range(10)]


@on_loop
async def test_a_worker_of_another_owner_is_no_reason_to_grow_and_is_not_closed(c):
    async with (
        rig_of(own_name, 1) as rig,
        Worker(rig.cluster.scheduler.address, name="other", **OPTIONS),
    ):
        end = await rig.occupy(rig.names())
        await rig.adapt(minimum=0, maximum=100)
        assert len(rig.launched) == 1
        end()
        await rig.adapt(minimum=0, maximum=0)
        assert rig.names() == {"other"}


@on_loop
async def test_a_job_that_has_died_without_notice_is_closed_and_replaced(c):
    with dask.config.set({"distributed.deploy.lost-worker-timeout": 0.3}):
        async with rig_of(own_name, 1) as rig:
            await rig.adapt(minimum=1, maximum=1)
            await rig.launched[0].workers[0].close()
            await until(lambda: not rig.names())
            await asyncio.sleep(0.3)
            await rig.adapt()
            assert [job.keys_at_close for job in rig.launched] == [0, None]


@on_loop
async def test_a_job_stays_if_its_leaver_has_a_replacement_of_the_same_name(c):
    async with rig_of(own_name, 1) as rig:
        [name] = rig.names()
        futures = await rig.client.scatter([*range(10)])
        end = await rig.occupy([name])
        await rig.adapt(minimum=1, maximum=1)
        await sluice.dask.drain(rig.client, name, within=600, wait=False)
        async with Worker(rig.cluster.scheduler.address, name=name, **OPTIONS) as second:
            end()
            await until(lambda: [*rig.cluster.scheduler.workers] == [second.address])
            await rig.adapt()
            assert [job.keys_at_close for job in rig.launched] == [None]
            assert await rig.client.gather(futures) == [*range(10)]
