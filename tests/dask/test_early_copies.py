"""A leaver holds its work, but not the only copy of its data."""

import asyncio
import time

import numpy as np
import pytest
from distributed import Event, get_worker, wait
from loop_cluster import notify, on_loop, until
from processes import spot, wait_until

import sluice.dask

MIB = 1 << 20
COUNT = 24


def blocked(name):
    Event(name).wait()
    return get_worker().name


async def fill(c, worker):
    return await c.put(worker, **{f"k{n}": np.full(MIB, n, np.uint8) for n in range(COUNT)})


def all_on(c, futures, *names):
    return all(c.holders(future) == {*names} for future in futures)


def test_values_that_dask_takes_for_small_reach_a_receiver_with_little_memory(cluster):
    class Wrapped:
        def __init__(self, n):
            self.payload = bytes([n]) * 2 * MIB

    cluster.add("a", *spot(120))
    cluster.add("b", *spot(120), memory="400MB")
    futures = cluster.client.scatter([Wrapped(n) for n in range(140)], workers=["a"], hash=False)
    cluster.notify("a")
    wait_until(lambda: "a could go now without loss" in cluster.log("scheduler"))
    cluster.kill("a")
    assert [future.result().payload[-1] for future in futures] == [*range(140)]


def test_a_leaver_that_dies_in_the_middle_of_a_send_raises_nothing_in_the_scheduler(cluster):
    class Stalling:
        def __reduce__(self):
            time.sleep(60)

    cluster.add("a b", *spot(120))
    held = cluster.client.submit(lambda: Stalling(), workers=["a"], allow_other_workers=True)
    wait_until(held.done)
    cluster.notify("a")
    wait_until(lambda: "a has notice" in cluster.log("scheduler"))
    time.sleep(0.5)
    cluster.kill("a")
    wait_until(lambda: "a saved nothing" in cluster.log("scheduler"))
    assert "Traceback" not in cluster.log("scheduler")


def test_a_worker_that_is_killed_long_before_an_assumed_deadline_loses_nothing(cluster):
    cluster.add("a b", *spot(120))
    values = [np.full(MIB, n, np.uint8) for n in range(COUNT)]
    futures = cluster.client.scatter(values, workers=["a"])
    cluster.notify("a")
    wait_until(lambda: "a could go now without loss" in cluster.log("scheduler"))
    states = {w["name"]: w["state"] for w in sluice.dask.status(cluster.client)["workers"]}
    assert states["a"] == "holding"
    cluster.kill("a")
    wait_until(lambda: "a" not in cluster.workers())

    [report] = sluice.dask.status(cluster.client)["drains"]
    assert (report["outcome"], report["deadline_is_firm"]) == ("complete", False)
    assert report["copied_early_bytes"] == report["saved_bytes"] == COUNT * MIB
    np.testing.assert_equal(cluster.client.gather(futures), values)


@on_loop
async def test_early_copies_stay_until_a_replacement_has_the_data(c):
    a, b = await c.add("a b")
    futures = await fill(c, a)
    notify(a, 600)
    await until(lambda: all_on(c, futures, "a", "b"))
    c.scheduler.extensions["amm"].run_once()
    assert all_on(c, futures, "a", "b")

    c.scheduler.extensions["amm"].stop()
    await c.add("new")
    await until(lambda: a.address not in c.scheduler.workers)
    assert all_on(c, futures, "new")
    assert (await c.report())["sent_to"] == {"new": COUNT * MIB}
    await until(lambda: not b.data)


@on_loop
async def test_an_early_copy_that_goes_is_made_again(c):
    a, b = await c.add("a b")
    x = await c.put(a, x=1)
    notify(a, 600)
    await until(lambda: all_on(c, [x], "a", "b"))
    c.scheduler.request_remove_replicas(b.address, [x.key], stimulus_id="test")
    await until(lambda: all_on(c, [x], "a", "b"))


@on_loop
async def test_a_firm_deadline_copies_only_a_sample(c):
    a, b = await c.add("a b")
    _futures = await fill(c, a)
    await c.drain(a, within=600, wait=False)
    await until(lambda: b.data)
    await asyncio.sleep(1)
    report = await c.report()
    assert (report["deadline_is_firm"], report["first_byte_at"]) == (True, None)
    assert 0 < report["copied_early_bytes"] == len(b.data) * MIB <= 8 * MIB


@pytest.mark.parametrize("receiver_flags", [(), ("--park-size", "1GB")])
def test_a_withdrawn_notice_drops_the_early_copies(in_process, receiver_flags):
    async def scenario(c):
        c.scheduler.extensions["amm"].stop()
        a = await c.add("a")
        b = await c.add("b", *receiver_flags)
        futures = await fill(c, a)
        await c.drain(a, within=600, wait=False)
        await until(lambda: all_on(c, futures, "a", "b"))
        await sluice.dask.cancel(c.client, "a")
        await until(lambda: not b.data and not c.scheduler_plugin.copies.by_key)
        assert all_on(c, futures, "a")
        assert len(a.data) == COUNT

    in_process(scenario, **{"sluice.early-copy": "all"})


@on_loop
async def test_an_early_copy_that_arrives_as_its_notice_is_withdrawn_is_dropped(c):
    c.scheduler.extensions["amm"].stop()
    a, b = await c.add("a b")
    x = await c.put(a, x=1)
    receiver, held_back = b.plugins["sluice"].receiver, []
    send_message = receiver._send_message
    receiver._send_message = lambda *kind, **fields: held_back.append((kind, fields))
    await c.drain(a, within=600, wait=False)
    await until(lambda: held_back)
    await sluice.dask.cancel(c.client, "a")
    for kind, fields in held_back:
        send_message(*kind, **fields)
    await until(lambda: not b.data)
    assert c.holders(x) == {"a"}


@on_loop
async def test_a_worker_of_release_0_1_0_gets_probes_that_it_can_read(c):
    a = await c.add("a")
    del c.scheduler_plugin.members.named("a").agent_info["limits_probes"]
    handlers, probes = a.plugins["sluice"]._handlers, []
    handlers["probe"] = lambda **fields: probes.append(fields)
    await c.add("b")
    await until(lambda: probes)
    assert probes[0].keys() == {"probe", "peer", "duration", "leaving"}


@on_loop
async def test_a_replaced_leaver_works_on_until_it_is_idle(c):
    a = await c.add("a", nthreads=2)
    x = await c.put(a, x=1)
    first = c.client.submit(blocked, "go")
    await until(lambda: a.state.executing)
    drain = c.drain(a, within=600)
    await until(lambda: c.scheduler_plugin.members.named("a").admits)
    await c.add("new")
    await until(lambda: "new" in c.holders(x))
    assert (await c.status())["workers"][0]["state"] == "draining"

    second = c.client.submit(lambda: get_worker().name, workers=["a"], allow_other_workers=True)
    assert await second == "a"
    await Event("go").set()
    assert (await drain)[0]["outcome"] == "complete"
    assert await first == "a"
    assert all_on(c, [x, first, second], "new")


def test_a_task_that_outlasts_the_margin_finishes_and_its_result_is_saved(in_process):
    async def scenario(c):
        a = await c.add("a")
        slow = c.client.submit(blocked, "go")
        await until(lambda: a.state.executing)
        b = await c.add("b")
        drain = c.drain(a, within=31)
        await asyncio.sleep(2)  # The margin begins after 1 s.
        assert not drain.done()
        await Event("go").set()
        [report] = await drain
        assert (report["outcome"], report["abandoned_tasks"]) == ("complete", 0)
        assert (await slow, c.holders(slow), b.state.executed_count) == ("a", {"b"}, 0)

    in_process(scenario, **{"sluice.margin": "30s"})


@pytest.mark.parametrize("firm", [True, False])
def test_a_task_that_cannot_end_in_time_is_restarted_once_a_thread_is_free(in_process, firm):
    async def scenario(c):
        a, b = await c.add("a b")
        slow = c.client.submit(blocked, "go", key="slow", workers=["a"], allow_other_workers=True)
        busy = c.client.submit(blocked, "free", workers=["b"])
        await until(lambda: c.state(a).executing and b.state.executing)
        c.scheduler.task_prefixes["slow"].duration_average = 3600
        if firm:
            await c.drain(a, within=600, wait=False)
        else:
            notify(a, 600)
        task = c.scheduler.tasks["slow"]
        await asyncio.sleep(0.5)
        assert task.processing_on.name == "a"

        await Event("free").set()
        await wait(busy)
        await asyncio.sleep(0.5)
        assert task.processing_on.name == "b"
        await Event("go").set()
        assert await slow == "b"
        assert (await c.report())["restarted_tasks"] == 1

    in_process(scenario)


@on_loop
async def test_a_task_that_cannot_end_in_time_goes_ahead_of_the_tasks_that_are_queued(c):
    a, b = await c.add("a b")
    slow = c.client.submit(blocked, "go", key="slow", priority=1)
    await until(lambda: a.state.executing or b.state.executing)
    leaver, other = (a, b) if a.state.executing else (b, a)
    _queued = c.client.map(lambda _: time.sleep(0.2), range(200))
    c.scheduler.task_prefixes["slow"].duration_average = 3600
    notify(leaver, 600)
    await until(lambda: "slow" in {task.key for task in other.state.executing}, seconds=10)
    await Event("go").set()
    assert await slow == other.name
