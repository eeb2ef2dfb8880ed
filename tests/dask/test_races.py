"""Races between a drain and Dask's own activity."""

import asyncio

import numpy as np
import pytest
from distributed import Event, Status, wait
from loop_cluster import Pause, on_loop, until

from sluice import _native


def blocked(name, result=None):
    Event(name).wait()
    return result


def pause_arrivals(worker):
    return Pause(worker.plugins["sluice"].receiver, "_load")


async def release(c, future):
    key = future.key
    future.release()
    await until(lambda: key not in c.scheduler.tasks)


@on_loop
async def test_a_key_made_again_while_it_is_in_flight_has_its_new_value(c):
    a, b = await c.add("a b")
    x, _other = await c.put(a, x="old", other=0)
    arrivals = pause_arrivals(b)
    drain = c.drain(a)
    await arrivals.reached.wait()
    await release(c, x)
    await until(lambda: any(e.void for e in b.plugins["sluice"].receiver._expected.values()))
    arrivals.resume()
    await drain
    assert "x" not in b.data
    assert await c.client.submit(str, "new", key="x") == "new"


@on_loop
async def test_a_key_made_again_before_its_arrival_is_reported_has_its_new_value(c):
    a, b = await c.add("a b")
    x = await c.put(a, x="old")
    receiver, held_back = b.plugins["sluice"].receiver, []
    send_message, receiver._send_message = (
        receiver._send_message,
        lambda *a, **k: held_back.append((a, k)),
    )
    drain = c.drain(a)
    await until(lambda: "x" in b.data)
    await release(c, x)
    assert await c.client.submit(str, "new", key="x", workers=[b.address]) == "new"
    for arguments, fields in held_back:
        send_message(*arguments, **fields)
    assert (await drain)[0]["saved_bytes"] == 0


@on_loop
async def test_a_key_that_is_executing_is_not_inserted(c):
    b = await c.add("b")
    running = c.client.submit(blocked, "go", "computed", key="x")
    await until(lambda: b.state.executing)
    b.plugins["sluice"].receiver._store.insert({"x": "inserted"}, "test")
    await Event("go").set()
    assert (await running, b.status) == ("computed", Status.running)


@on_loop
async def test_a_key_that_is_cancelled_on_the_receiver_counts_only_once_it_is_there(c):
    a, b = await c.add("a b")
    running = c.client.submit(blocked, "go", "stale", key="x", workers=[b.address])
    await until(lambda: b.state.executing)
    await release(c, running)
    await until(lambda: b.state.tasks["x"].state == "cancelled")
    x = await c.put(a, x="kept")
    drain = c.drain(a)
    await until(lambda: b.plugins["sluice"].receiver._expected)
    await asyncio.sleep(0.2)
    assert (c.holders(x), drain.done()) == ({"a"}, False)
    await Event("go").set()
    assert (await drain)[0]["outcome"] == "complete"
    assert await x == "kept"


@on_loop
async def test_a_leaver_works_through_its_hold_and_late_results_are_saved(c):
    a, b = await c.add("a b")
    _held = await c.put(a, held=1)
    await c.drain(a, within=600, wait=False)
    await until(lambda: c.scheduler_plugin.members.named("a").admits)
    here = {"workers": [a.address], "allow_other_workers": True}
    during = c.client.submit(abs, -1, **here)
    await wait(during)
    late = c.client.submit(blocked, "go", 2, **here)
    await until(lambda: c.state(a).executing)
    waiting = c.client.submit(abs, -3, **here)
    await until(lambda: len(c.state(a).processing) == 2)
    assert "a" in c.holders(during)

    drain = c.drain(a)
    await until(lambda: "b" in c.holders(during))
    assert await waiting == 3
    assert not drain.done()
    await Event("go").set()
    assert (await drain)[0]["outcome"] == "complete"
    assert (await late, b.state.executed_count) == (2, 1)


@on_loop
async def test_a_pause_and_its_end_do_not_open_the_gate(c):
    a = await c.add("a")
    x = await c.put(a, x=-1)
    drain = c.drain(a)
    await until(lambda: not c.scheduler.running)
    waiting = c.client.submit(abs, x)
    await until(lambda: c.scheduler.unrunnable)
    a.periodic_callbacks["memory_monitor"].stop()
    for status in (Status.paused, Status.running):
        a.status = status
        await until(lambda: c.scheduler_plugin.members.named("a").own_status == status)  # noqa: B023
    assert not c.scheduler.running
    await c.add("b")
    await drain
    assert (await waiting, a.state.executed_count) == (1, 0)


@on_loop
async def test_the_memory_manager_drops_no_saved_copy(c):
    a, _ = await c.add("a b")
    x = await c.put(a, x=1)
    keeps_it_here = c.client.submit(blocked, "go", workers=[a.address])
    await until(lambda: a.state.executing)
    drain = c.drain(a)
    await until(lambda: "b" in c.holders(x))
    manager = c.scheduler.extensions["amm"]
    manager.run_once()
    assert c.holders(x) == {"a", "b"}
    await Event("go").set()
    [report], _ = await asyncio.gather(drain, keeps_it_here)
    held = (c.scheduler.tasks[future.key].nbytes for future in (x, keeps_it_here))
    assert report["sent_to"] == {"b": sum(held)}


@on_loop
async def test_the_replicas_of_other_keys_are_reduced_while_data_moves(c):
    a, b = await c.add("a b")
    x = await c.put(a, x=1)
    manager, arrivals = c.scheduler.extensions["amm"], pause_arrivals(b)
    policies = {*manager.policies}
    drain = c.drain(a)
    await arrivals.reached.wait()
    await c.add("d")
    other = await c.client.scatter(2, workers=["b", "d"], broadcast=True)
    manager.run_once()
    assert len(c.holders(other)) == 1
    arrivals.resume()
    await drain
    await until(lambda: manager.policies == policies)
    assert await x == 1


@on_loop
async def test_a_replica_that_is_dropped_in_the_hold_is_saved_after_all(c):
    a, b = await c.add("a b")
    x = await c.client.scatter(1, broadcast=True)
    _keeps_the_hold = await c.put(a, y=2)
    await c.drain(a, within=600, wait=False)
    c.scheduler.request_remove_replicas(b.address, [x.key], stimulus_id="test")
    await c.drain(a)
    assert await x == 1


@on_loop
async def test_a_key_on_several_leavers_is_sent_once(c):
    leavers = await c.add("a b c")
    x = await c.client.scatter(np.ones(100_000), broadcast=True)
    transports = [worker.plugins["sluice"].transport for worker in leavers]
    await c.add("d")
    await c.drain(*leavers)
    assert c.holders(x) == {"d"}
    assert 800_000 < sum(transport.sent_bytes["engine"] for transport in transports) < 810_000


@on_loop
async def test_nine_of_ten_workers_leave_at_once(c):
    workers = await c.add(" ".join("abcdefghij"))
    futures = await c.client.scatter(list(range(200)))
    reports = await c.drain(*workers[1:])
    assert {report["outcome"] for report in reports} == {"complete"}
    assert await c.client.gather(futures) == list(range(200))


@pytest.mark.parametrize("event", ["dies", "is noticed", "is retired by Dask"])
def test_data_goes_elsewhere_when_its_receiver(in_process, event):
    async def scenario(c):
        a, b = await c.add("a b")
        x = await c.put(a, x=1)
        arrivals = pause_arrivals(b)
        drain = c.drain(a)
        await arrivals.reached.wait()
        if event == "dies":
            await b.close()
        elif event == "is noticed":
            await c.drain(b, wait=False)
        else:
            await c.client.retire_workers([b.address])
        arrivals.resume()
        await c.add("d")
        assert (await drain)[0]["outcome"] == "complete"
        await until(lambda: c.holders(x) == {"d"})

    in_process(scenario)


@on_loop
async def test_a_saved_key_is_sent_again_if_its_receiver_dies_before_the_release(c):
    a, b = await c.add("a b")
    c.scheduler.extensions["amm"].stop()
    x = await c.put(a, x=1)
    keeps_it_here = c.client.submit(blocked, "go", workers=[a.address])
    await until(lambda: a.state.executing)
    drain = c.drain(a)
    await until(lambda: "b" in c.holders(x))
    await b.close()
    await c.add("d")
    await Event("go").set()
    await asyncio.gather(drain, keeps_it_here)
    assert await x == 1


@on_loop
async def test_a_receiver_near_its_pause_is_passed_over(c):
    a, full, _ = await c.add("a full roomy")
    size = int(0.79 * full.memory_manager.memory_limit)
    full.monitor.get_process_memory = lambda: size
    await until(lambda: c.state(full).metrics["memory"] == size)
    futures = await c.put(a, **{f"k{n}": np.ones(100_000) for n in range(8)})
    [report] = await c.drain(a)
    assert report["sent_to"].keys() == {"roomy"}
    assert all(c.holders(future) == {"roomy"} for future in futures)


@on_loop
async def test_what_has_reached_a_busy_receiver_is_kept_when_its_send_is_given_up(c):
    a, b = await c.add("a b")
    x = await c.put(a, x=1)
    transport, arrivals = a.plugins["sluice"].transport, pause_arrivals(b)
    drain = c.drain(a, within=8)
    c.drain(a)
    await arrivals.reached.wait()
    transport.send = lambda *_: asyncio.Event().wait()
    await until(lambda: any(send.closing for send in c.scheduler_plugin.sends.in_flight.values()))
    arrivals.resume()
    assert (await drain)[0]["outcome"] == "complete"
    assert c.holders(x) == {"b"}


@on_loop
async def test_a_leaver_that_dies_early_is_reported_with_its_keys(c):
    a = await c.add("a")
    x = await c.put(a, x=1)
    drain = c.drain(a, within=600)
    await until(lambda: c.scheduler_plugin.copies.by_key)
    await a.close()
    [report] = await drain
    assert (report["outcome"], report["lost_keys"]) == ("partial", [x.key])


@on_loop
async def test_a_drain_goes_on_when_the_core_fails_during_a_send(c):
    a, b = await c.add("a b")
    await c.add("parking", "--park-size", "1GB")
    x = await c.put(a, x=1)
    arrivals = pause_arrivals(b)
    [before] = await c.drain(a, wait=False)
    await arrivals.reached.wait()
    host = c.scheduler_plugin.host
    with pytest.raises(RuntimeError):
        host.core.step(_native.Tick(), 0.0)  # Time must not go back.
    host.post(_native.Tick())
    host.flush()
    arrivals.resume()

    await until(lambda: a.address not in c.scheduler.workers)
    [after] = (await c.status())["drains"]
    assert (after["id"], after["outcome"]) == (before["id"], "complete")
    assert (c.holders(x), await x) == ({"b"}, 1)
    await until(lambda: not c.scheduler_plugin.sends.in_flight)
    assert [ws.name for ws in c.scheduler.running] == ["b"]


@on_loop
async def test_a_worker_that_dask_retires_has_not_vanished_but_one_that_closes_has(c):
    a, b, _ = await c.add("a b c")
    _futures = [await c.put(a, x=bytes(1000)), await c.put(b, y=bytes(2000))]
    await c.status()
    await c.client.retire_workers([a.address])
    assert (await c.status())["vanished_bytes"] == 0
    held = c.state(b).nbytes
    await b.close()
    await until(lambda: len(c.scheduler.workers) == 1)
    assert (await c.status())["vanished_bytes"] == held >= 2000


@on_loop
async def test_no_fault_in_the_plugin_reaches_the_scheduler_or_a_worker(c):
    a, b = await c.add("a b")
    x = await c.put(a, x=-1)
    faults = set()

    def break_once(owner, name):
        def fail(*arguments, **options):
            faults.add(name)
            delattr(owner, name)
            raise RuntimeError(name)

        setattr(owner, name, fail)

    scheduler_plugin = c.scheduler_plugin
    break_once(scheduler_plugin.sends, "start")
    break_once(scheduler_plugin.sends, "stored")
    break_once(scheduler_plugin.gates, "update")
    break_once(scheduler_plugin.copies, "refresh")
    break_once(b.plugins["sluice"].receiver, "_take")
    a.batched_send({"op": "sluice", "kind": "notice", "source": 5})
    scheduler_plugin.members.send_message(scheduler_plugin.members.named("b"), "nonsense")

    await c.drain(a)
    assert faults == {"start", "stored", "update", "refresh", "_take"}
    assert await c.client.submit(abs, x) == 1
