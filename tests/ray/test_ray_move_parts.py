"""The parts of an actor's move that need no cluster."""

import asyncio
import pickle
import threading
from types import SimpleNamespace
from unittest import mock

import pytest

import sluice
from sluice.ray._private import Actor, Offer, Process
from sluice.ray.actors import _state
from sluice.ray.actors._gate import Gate
from sluice.ray.actors._replies import Replies
from sluice.ray.head._placement import Placement
from sluice.ray.head._snapshot import Snapshot


def test_a_repeated_call_gets_its_first_reply_or_an_error():
    before, after = Replies(), Replies()
    before.add("small", 7)
    before.add("mutable", [7])
    after.take_over(pickle.loads(pickle.dumps(before.latest)))
    assert ("small" in before, "small" in after, "new" in after) == (False, True, False)
    assert after.repeat("small") == 7
    with pytest.raises(sluice.Error, match="took effect before its actor moved"):
        after.repeat("mutable")


def test_a_gate_gives_up_on_a_call_that_keeps_another_waiting():
    gate = Gate()
    gate.enter()
    assert not gate.close(within=0, longest_stall=0)
    later = threading.Thread(target=gate.enter)
    later.start()
    assert not gate.close(within=600, longest_stall=0.01)
    assert later.is_alive()
    gate.open()
    later.join()


def test_a_gate_admits_the_writer_that_a_running_reader_waits_for():
    gate = Gate()
    gate.enter()
    assert not gate.close(within=0, longest_stall=0)

    def write():
        gate.enter()
        gate.leave()
        gate.leave()  # The reader ends too.

    threading.Thread(target=write, daemon=True).start()
    assert gate.close(within=30, longest_stall=30)


def test_free_locks_and_used_queues_move_and_what_cannot_is_named():
    async def pass_on(queue):
        reading = asyncio.create_task(queue.get())
        await asyncio.sleep(0)
        queue.put_nowait("passed")
        return await reading

    old = SimpleNamespace(queue=asyncio.Queue(), lock=threading.Lock(), event=threading.Event())
    asyncio.run(pass_on(old.queue))
    old.event.set()
    chunks, new = [], SimpleNamespace()
    _state.save(old, chunks.append)
    with mock.patch.object(_state, "result_of", lambda chunk: chunk):
        _state.load(new, _state.StoredState(chunks, [], []))
    assert asyncio.run(pass_on(new.queue)) == "passed"
    assert (new.lock.locked(), new.event.is_set()) == (False, True)

    with old.lock, pytest.raises(TypeError, match="leave lock out in __getstate__"):
        _state.measure(old)


def test_cancelling_one_waiting_call_leaves_the_others():
    async def run():
        gate = Gate()
        assert gate.close(within=0, longest_stall=0)
        calls = [asyncio.create_task(gate.enter_async()) for _ in range(2)]
        await asyncio.sleep(0)
        calls[0].cancel()
        await asyncio.wait(calls[:1])
        gate.open()
        await asyncio.wait(calls)
        return [call.cancelled() for call in calls]

    assert asyncio.run(run()) == [True, False]


def actor(node="leaver", selector=None, **resources):
    return mock.Mock(
        Actor, process=Process("", node, "", 0), resources=resources, label_selector=selector or {}
    )


@pytest.mark.parametrize(
    ("moving", "needs_free_cpu", "place"),
    [
        (actor(), False, "head"),
        (actor(), True, "worker"),
        (actor(CPU=2), False, "worker"),
        (actor(CPU=3), False, None),
        (actor(GPU=1), False, None),
        (actor(selector={"zone": "in(a, b)"}), False, "worker"),
        (actor(selector={"zone": "!b"}), True, None),
    ],
)
def test_an_actors_place_is_what_actors_and_placement_groups_leave(moving, needs_free_cpu, place):
    offers = {
        "leaver": Offer({"CPU": 8, "GPU": 1}, {}),
        "head": Offer({}, {}),
        "worker": Offer({"CPU": 4, f"CPU_group_{'0' * 36}": 1}, {"zone": "b"}),
    }
    snapshot = Snapshot(offers=offers, actors=[actor("worker", CPU=1)])
    assert Placement(snapshot, {"head", "worker"}).node_for(moving, needs_free_cpu) == place
