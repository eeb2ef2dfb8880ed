"""P2P shuffles cost no more than they must."""

import asyncio
import collections

import dask
import dask.array as da
import numpy as np
import pytest
from distributed import Event, wait
from loop_cluster import Pause, notify, on_loop, until

runs = collections.Counter()


def part(n):
    runs[n] += 1
    if n >= 3:
        Event(f"go-{n}").wait()
    return np.full((2, 8), n, float)


class Rechunk:
    """A shuffle of five inputs, of which the last two wait for `go`. They run on `worker`."""

    def __init__(self, c, worker, fused=False):
        runs.clear()
        self._c = c
        with dask.annotate(workers=[worker.address], allow_other_workers=True):
            late = [dask.delayed(part)(n) for n in (3, 4)]
        parts = [*map(dask.delayed(part), range(3)), *late]
        whole = da.concatenate([da.from_delayed(one, (2, 8), float) for one in parts])
        with dask.config.set({"array.chunk-size": "160B"}):  # or the inputs are joined first
            self.outputs = c.client.persist(
                whole.rechunk((10, 2), method="p2p"), optimize_graph=fused
            )

    async def begun(self, other_tasks=0):
        active = self._c.scheduler.plugins["shuffle"].active_shuffles
        [self.shuffle] = (await until(lambda: active)).values()
        await until(lambda: len(runs) == 5 and sum(map(len, self._processing())) == 2 + other_tasks)
        return self

    def _processing(self):
        return [ws.processing for ws in self._c.scheduler.workers.values()]

    def owners(self):
        workers = self._c.scheduler.workers
        return {workers[address].name for address in self.shuffle.run_spec.worker_for.values()}

    def expect_tasks_to_take(self, seconds):
        for prefix in self._c.scheduler.task_prefixes.values():
            prefix.duration_average = seconds

    async def finish(self):
        for n in (3, 4):
            await Event(f"go-{n}").set()
        result = await self._c.client.compute(self.outputs)
        np.testing.assert_equal(result, np.repeat(range(5), 16).reshape(10, 8))

    @property
    def was_restarted(self):
        return self.shuffle.archived and not self.shuffle._archived_by.startswith("task-finished")


@pytest.mark.parametrize(("within", "owners"), [(600, {"a", "b"}), (4, {"b"})])
def test_a_new_shuffle_uses_a_leaver_only_if_it_should_end_in_time(in_process, within, owners):
    async def scenario(c):
        a, b = await c.add("a b", nthreads=4)
        await c.add("parking", "--park-size", "1GB")
        _held = await c.put(a, held=1)
        await c.drain(a, within=within, wait=False)
        job = await Rechunk(c, b).begun()
        assert job.owners() == owners
        await job.finish()

    in_process(scenario, **{"distributed.scheduler.unknown-task-duration": "10s"})


@on_loop
async def test_a_leaver_stays_for_a_shuffle_that_can_finish(c):
    a, b = await c.add("a b", nthreads=4)
    job = await Rechunk(c, b).begun()
    drain = c.drain(a)
    await asyncio.sleep(0.5)
    assert not drain.done()
    await job.finish()
    assert (await drain)[0]["restarted_shuffles"] == 0
    assert not job.was_restarted


@pytest.mark.parametrize("fused", [False, True])
def test_a_shuffle_that_cannot_finish_starts_again_at_once_and_is_reported(in_process, fused):
    async def scenario(c):
        a, b = await c.add("a b", nthreads=4)
        job = await Rechunk(c, b, fused).begun()
        job.expect_tasks_to_take(10_000)
        notify(a, 600)
        await until(lambda: job.was_restarted, seconds=5)
        await job.finish()
        assert (await c.report())["restarted_shuffles"] == 1

    in_process(scenario)


@on_loop
async def test_the_inputs_that_are_used_after_a_notice_are_kept_for_a_restart(c):
    a, b = await c.add("a b", nthreads=4)
    job = await Rechunk(c, b).begun()
    notify(a, 600)
    await until(lambda: "sluice-shuffle-inputs" in c.scheduler.clients)
    await Event("go-3").set()
    await until(lambda: len(c.state(b).processing) == 1 == len(b.state.executing))
    await asyncio.sleep(0.3)
    await a.close()
    await job.finish()
    assert (job.was_restarted, runs[3]) == (True, 1)
    assert (await c.report())["restarted_shuffles"] == 1
    await until(lambda: "sluice-shuffle-inputs" not in c.scheduler.clients)


@on_loop
async def test_a_leaver_that_only_sent_shards_goes_once_they_arrive_and_restarts_nothing(c):
    b = await c.add("b", nthreads=4)
    job = await Rechunk(c, b).begun()
    a = await c.add("a", nthreads=4)
    shuffles = c.scheduler.plugins["shuffle"]
    barrier = c.scheduler.tasks[f"shuffle-barrier-{job.shuffle.id}"]
    waiting = [ts.key for ts in barrier.dependencies if ts.state == "waiting"]
    c.scheduler.set_restrictions(dict.fromkeys(waiting, a.address))
    for key in waiting:
        c.scheduler.tasks[key].loose_restrictions = True
    [run] = b.extensions["shuffle"].shuffle_runs._active_runs.values()
    arrivals = Pause(run, "receive")
    await Event("go-3").set()
    await arrivals.reached.wait()
    await until(lambda: not c.state(a).processing)
    assert a.address in job.shuffle.participating_workers

    drain = c.drain(a)
    await asyncio.sleep(0.5)
    assert not drain.done()
    arrivals.resume()
    await drain
    await until(lambda: a.address not in c.scheduler.workers)
    assert shuffles.active_shuffles == {job.shuffle.id: job.shuffle}
    await job.finish()


@on_loop
async def test_a_leaver_goes_once_its_own_outputs_are_computed_and_a_lost_one_is_made_again(c):
    a, b = await c.add("a b", nthreads=4)
    job = await Rechunk(c, b).begun()
    [run] = b.extensions["shuffle"].shuffle_runs._active_runs.values()
    others = Pause(run, "flush_receive")
    drain = c.drain(a)
    for n in (3, 4):
        await Event(f"go-{n}").set()
    await drain
    await until(lambda: a.address not in c.scheduler.workers)
    assert not job.shuffle.archived

    [computed, *_] = (
        ts
        for ts in c.state(b).has_what
        if "shuffle_original_restrictions" in (ts.annotations or ())
    )
    c.scheduler.transitions({computed.key: "released"}, "test")
    await until(lambda: job.was_restarted)
    others.resume()
    await job.finish()
    await wait(job.outputs)


@on_loop
async def test_a_shuffle_that_began_on_one_worker_spreads_to_the_replacements(c):
    a, b = await c.add("a b", nthreads=4)
    _keeps_it_up = c.client.submit(lambda: Event("idle").wait(), workers=["a"])
    await until(lambda: a.state.executing)
    await c.drain(a, wait=False)
    job = await Rechunk(c, b).begun(other_tasks=1)
    assert job.owners() == {"b"}
    await until(lambda: "sluice-shuffle-inputs" in c.scheduler.clients)

    await c.add("new")
    await until(lambda: job.was_restarted)
    assert (await job.begun(other_tasks=1)).owners() == {"b", "new"}
    await Event("idle").set()
    await job.finish()
