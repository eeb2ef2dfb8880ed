"""Replacements, with a cluster manager whose workers boot when the test says."""

import asyncio

from distributed import Client, Scheduler, SpecCluster, Worker
from loop_cluster import LOOPBACK, on_loop, until

import sluice.dask


class Machine:
    """As with a cloud, the launch returns long before the worker joins."""

    def __init__(self, scheduler, name, launches, boot):
        launches.append(name)
        self._start = lambda: Worker(
            scheduler, name=name, nthreads=1, preload=["sluice.dask"], **LOOPBACK
        )
        self._boot = boot
        self._worker = None
        self._booting = None

    def __await__(self):
        self._booting = self._booting or asyncio.ensure_future(self._run())
        return asyncio.sleep(0, self).__await__()

    async def _run(self):
        await self._boot.wait()
        self._worker = await self._start()

    async def close(self):
        self._booting.cancel()
        if self._worker:
            await self._worker.close()
        self.status = "closed"


async def scenario(minimum, maximum):
    launches, boot = [], asyncio.Event()
    boot.set()
    async with (
        SpecCluster(
            scheduler={"cls": Scheduler, "options": {"port": 0, **LOOPBACK}},
            worker={"cls": Machine, "options": {"launches": launches, "boot": boot}},
            asynchronous=True,
        ) as cluster,
        Client(cluster, asynchronous=True) as client,
    ):
        adaptive = cluster.adapt(
            Adaptive=sluice.dask.Adaptive,
            minimum=minimum,
            maximum=maximum,
            interval=0,
            wait_count=1,
        )

        async def adapt():
            for _ in range(5):
                await adaptive.adapt()
                await asyncio.sleep(0.02)

        def names():
            return {ws.name for ws in cluster.scheduler.workers.values()}

        await adapt()
        await until(lambda: cluster.observed == {0, 1, 2})
        futures = await client.scatter(list(range(30)))
        parking = await Worker(
            cluster.scheduler.address,
            name="parking",
            preload=["sluice.dask"],
            preload_argv=[["--park-size", "1GB"]],
            **LOOPBACK,
        )

        boot.clear()
        await sluice.dask.drain(client, [0, 1], within=600, wait=False)
        await adapt()
        assert launches == [0, 1, 2, 3, 4]
        assert names() == {0, 1, 2, "parking"}
        assert (await sluice.dask.status(client))["machines"]["pending"] == 2

        boot.set()
        while names() != {2, 3, 4, "parking"}:
            await adaptive.adapt()
            await asyncio.sleep(0.005)
        await adapt()
        assert (launches, cluster.plan) == ([0, 1, 2, 3, 4], {2, 3, 4})
        assert names() == {2, 3, 4, "parking"}
        assert await client.gather(futures) == list(range(30))
        await parking.close()


@on_loop
async def test_each_leaver_gets_one_replacement_even_at_the_maximum(c):
    await scenario(minimum=3, maximum=3)


@on_loop
async def test_a_replacement_is_not_counted_as_a_reason_to_grow(c):
    await scenario(minimum=3, maximum=20)
