"""A real scheduler and real workers, on TCP, all on the test's own event loop."""

import asyncio
import functools
import threading
import time
from contextlib import AsyncExitStack
from typing import ClassVar

from distributed import Client, Scheduler, Worker

import sluice.dask

LOOPBACK = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "dashboard": False}


def on_loop(scenario):
    """Makes a test of `async def scenario(c: LoopCluster)`."""

    @functools.wraps(scenario)
    def test(in_process):
        in_process(scenario)

    del test.__wrapped__
    return test


async def until(condition, seconds=30):
    give_up_at = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < give_up_at, f"still not so after {seconds} s"
        await asyncio.sleep(0.005)
    return result


def notify(worker, time_left):
    """Sends a notice as an agent of release 0.1.0 does, so its deadline is assumed."""
    notice = {"source": "signal", "time_left": time_left, "whole_machine": False}
    worker.batched_send({"op": "sluice", "kind": "notice", **notice})


class Pause:
    """Stops the calls of an async method until `resume`."""

    def __init__(self, owner, name):
        self.reached, self._resumed = asyncio.Event(), asyncio.Event()
        method = getattr(owner, name)

        async def paused(*arguments, **options):
            self.reached.set()
            await self._resumed.wait()
            return await method(*arguments, **options)

        setattr(owner, name, paused)

    def resume(self):
        self._resumed.set()


class BlockedTask:
    """Runs on the worker until `end`.

    Dask's own `Event` can make a client on the worker, which then outlives the test's event loop.
    """

    _ends: ClassVar[list[threading.Event]] = []

    def __init__(self, client, worker):
        self._ends.append(end := threading.Event())
        self.end = end.set
        self.future = client.submit(self._wait, len(self._ends) - 1, workers=[worker])

    @staticmethod
    def _wait(index):
        return BlockedTask._ends[index].wait(90)


class LoopCluster(AsyncExitStack):
    async def __aenter__(self):
        self.scheduler = await self.enter_async_context(Scheduler(port=0, **LOOPBACK))
        self.client = await self.enter_async_context(
            Client(self.scheduler.address, asynchronous=True)
        )
        return self

    @property
    def scheduler_plugin(self):
        return self.scheduler.plugins["sluice"]

    async def add(self, names, *flags, **options):
        """Starts the workers, given as in "a b", with the preload."""
        # The workers share the test's process, whose size says nothing about one of them.
        defaults = {"nthreads": 1, "memory_limit": "64GiB", "preload": ["sluice.dask"]}
        options = defaults | LOOPBACK | {"preload_argv": [list(flags)]} | options
        workers = []
        for name in names.split():
            worker = await Worker(self.scheduler.address, name=name, **options)
            self.push_async_callback(worker.close, executor_wait=False)
            workers.append(worker)
        await until(lambda: all(self.state(worker).status.name != "init" for worker in workers))
        return workers if len(workers) > 1 else workers[0]

    def state(self, worker):
        return self.scheduler.workers[worker.address]

    def holders(self, future):
        return {ws.name for ws in self.scheduler.tasks[future.key].who_has or ()}

    async def put(self, worker, **values):
        futures = await self.client.scatter(values, workers=[worker.address])
        return list(futures.values()) if len(values) > 1 else futures[next(iter(values))]

    def drain(self, *workers, **options):
        """Starts at once, and can be awaited for the reports."""
        names = [worker.name for worker in workers]
        return asyncio.ensure_future(sluice.dask.drain(self.client, names, **options))

    async def status(self):
        return await sluice.dask.status(self.client)

    async def report(self):
        """That of the only drain."""
        [report] = (await self.status())["drains"]
        return report
