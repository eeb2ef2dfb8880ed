"""Sizes come from the values themselves, and never from Dask's `nbytes`."""

import asyncio
import threading
import time
import tracemalloc

import numpy as np
import pytest
from distributed import wait
from loop_cluster import notify, on_loop, until
from processes import SLUICE
from values import MAKERS, Hidden, Model, assert_same, broadcast, floats

import sluice.dask
from sluice.dask._parcels import load
from sluice.dask.worker._batches import BATCH_BYTES, Batch, Item, Packer
from sluice.dask.worker._serialise import Scratch, has_own_loader, serialise, wire_size
from sluice.dask.worker._transport import Peer

MIB = 1 << 20
TINY = {"broadcast", "class with a broadcast", "generated"}


@pytest.mark.parametrize("kind", MAKERS)
@pytest.mark.parametrize("scratch_memory", [0, 1 << 30])
def test_a_value_is_measured_as_it_is_serialised(kind, scratch_memory, tmp_path):
    value = MAKERS[kind](MIB, 7)
    frames = serialise(value, Scratch(scratch_memory, str(tmp_path)))
    size = sum(map(len, frames))
    assert size < 4096 if kind in TINY else 0.7 * MIB < size < 1.3 * MIB
    assert wire_size(value, set()) == pytest.approx(size, abs=4096)
    assert_same(load([bytearray(frame) for frame in frames]), value)


def peak_memory(work):
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_measuring_and_packing_copy_no_large_part_of_a_value(tmp_path):
    value = Model([bytes(64 * MIB), floats(64 * MIB, 0), broadcast(1 << 40, 0)])
    assert peak_memory(lambda: wire_size(value, set())) < MIB
    assert peak_memory(lambda: Packer(1, Scratch(MIB, str(tmp_path))).pack({0: value})) < 2 * MIB


def test_values_that_look_small_are_packed_one_batch_at_a_time(tmp_path):
    packer = Packer(1, Scratch(1 << 30, str(tmp_path)))
    left = packer.pack({n: Model(bytes([n]) * 100_000) for n in range(200)})
    [batch] = packer.batches
    assert batch.size == pytest.approx(BATCH_BYTES, rel=0.05)
    assert left == [*range(len(packer.sizes), 200)]


@pytest.mark.parametrize("spilled", [False, True])
def test_every_kind_arrives_and_is_reported_by_its_true_size(in_process, spilled):
    async def scenario(c):
        a = await c.add("a")
        makers = {
            f"{kind} {size}": (make, size) for kind, make in MAKERS.items() for size in (2000, MIB)
        }
        futures = [c.client.submit(make, size, 7, key=key) for key, (make, size) in makers.items()]
        await wait(futures)
        while spilled and a.data.fast:
            a.data.evict()
        b = await c.add("b")
        transport = a.plugins["sluice"].transport

        [report] = await c.drain(a)
        assert report["outcome"] == "complete"
        assert report["saved_bytes"] == pytest.approx(transport.sent_bytes["engine"], rel=0.02)
        for key, (make, size) in makers.items():
            assert_same(b.data[key], make(size, 7))
        assert b.state.executed_count == 0

    in_process(scenario)


@on_loop
async def test_a_firm_hold_samples_and_estimates_by_true_sizes(c):
    a, b = await c.add("a b")
    _futures = await c.put(a, **{f"k{n}": Model(floats(MIB, n)) for n in range(24)})
    await c.drain(a, within=600, wait=False)
    await until(lambda: b.data)
    await asyncio.sleep(1)
    report = await c.report()
    assert 0 < len(b.data) <= 8
    assert report["remaining_bytes"] + report["copied_early_bytes"] == pytest.approx(
        24 * MIB, rel=0.01
    )


@on_loop
async def test_a_result_that_comes_during_a_firm_hold_is_measured_too(c):
    a, _ = await c.add("a b")
    _held = await c.put(a, held=floats(32 * MIB, 0))
    await c.drain(a, within=600, wait=False)
    late = c.client.submit(lambda: Model(floats(32 * MIB, 1)), workers=["a"])
    await until(lambda: c.scheduler_plugin.host.report(1)["remaining_bytes"] >= 64 * MIB)
    assert c.holders(late) == {"a"}


class Slow(Model):
    pickling = loading = 0.0

    def __getstate__(self):
        time.sleep(self.pickling)
        return vars(self)

    def __setstate__(self, state):
        vars(self).update(state)
        time.sleep(self.loading)


def slow(n, **seconds):
    value = Slow(floats(MIB, n))
    vars(value).update(seconds)
    return value


class SlowToPickle(Model):
    def __getstate__(self):
        time.sleep(0.1)
        return vars(self)


@pytest.mark.parametrize(
    "kind", ["sparse", "xarray", "arrow strings", "masked", "class with bytes"]
)
def test_common_values_load_by_their_size(kind):
    classes = set()
    wire_size(MAKERS[kind](MIB, 0), classes)
    assert not any(map(has_own_loader, classes))


@pytest.mark.parametrize("during_the_hold", [False, True])
def test_a_firm_deadline_counts_as_assumed_where_values_load_by_their_own_code(
    in_process, during_the_hold
):
    async def scenario(c):
        a, _ = await c.add("a b")
        arrays = await c.put(a, **{f"k{n}": floats(MIB, n) for n in range(24)})
        if during_the_hold:
            await c.drain(a, within=600, wait=False)
            await until(lambda: c.scheduler_plugin.copies.by_key)
        model = c.client.submit(lambda: {"model": slow(0)}, workers=["a"])
        await wait(model)
        await c.drain(a, within=600, wait=False)
        await until(lambda: all(c.holders(one) == {"a", "b"} for one in (*arrays, model)), 10)

    in_process(scenario)


@on_loop
async def test_a_firm_deadline_counts_as_assumed_where_measuring_takes_too_long(c):
    a = await c.add("a")
    futures = c.client.map(lambda n: SlowToPickle(floats(MIB, n)), range(16))
    await wait(futures)
    await c.add("b")
    await c.drain(a, within=40, wait=False)
    await until(lambda: all(c.holders(future) == {"a", "b"} for future in futures), seconds=15)


@pytest.mark.parametrize("step", ["pickling", "loading"])
def test_a_send_is_not_given_up_while_its_value_is_slow_at(in_process, step):
    async def scenario(c):
        a = await c.add("a")
        future = c.client.submit(slow, 0, **{step: 2.0})
        await wait(future)
        await c.add("b")
        sends, start = [], c.scheduler_plugin.sends.start
        c.scheduler_plugin.sends.start = lambda send: (sends.append(send), start(send))
        notify(a, 8)
        await until(lambda: "b" in c.holders(future))
        assert len(sends) == 1

    in_process(scenario)


def test_a_value_that_needs_most_of_a_full_receivers_memory_is_saved(cluster):
    cluster.add("a", *SLUICE, memory="1GiB", nanny=True)
    cluster.add("b", *SLUICE, memory="600MiB", nanny=True)
    own = cluster.client.map(np.full, [MIB] * 30, range(30), workers=["b"])
    large = cluster.client.submit(np.ones, 330 * MIB, np.uint8, workers=["a"])
    with cluster.client.as_current():
        wait([*own, large])
    assert {future.status for future in (*own, large)} == {"finished"}
    [report] = sluice.dask.drain(cluster.client, "a")
    assert (report["outcome"], report["saved_bytes"]) == ("complete", 330 * MIB)
    assert "Restarting" not in cluster.log("b")


def test_values_that_grow_only_as_they_are_loaded_do_not_kill_their_receiver(cluster):
    cluster.add("a", *SLUICE)
    cluster.add("b", *SLUICE, memory="400MiB", nanny=True)
    futures = cluster.client.map(lambda n: Hidden(40 * MIB, n), range(16), workers=["a"])
    with cluster.client.as_current():
        wait(futures)
    [report] = sluice.dask.drain(cluster.client, "a")
    assert report["outcome"] == "complete"
    # Dask would fill the worker as it reads them back from disk, so each is released in turn.
    for n in range(16):
        assert futures.pop(0).result().weights[-1] == n
    assert "Restarting" not in cluster.log("b")


class BlockedLoad:
    """Loading it lasts until `may_end` is set."""

    has_begun, may_end = threading.Event(), threading.Event()

    def __reduce__(self):
        return self._load, ()

    @staticmethod
    def _load():
        BlockedLoad.has_begun.set()
        return BlockedLoad.may_end.wait(30)


@on_loop
async def test_what_is_received_during_a_load_does_not_count_as_that_loads_growth(c):
    a, b = await c.add("a b")
    sender, agent = a.plugins["sluice"].transport, b.plugins["sluice"]
    large, loop = floats(96 * MIB, 0), asyncio.get_running_loop()
    item = Item([0], False, serialise(BlockedLoad(), Scratch(MIB, b.local_directory)))
    agent.receiver.expect(1, ["blocked"], [item.size])
    agent.receiver.arrive_batch(Batch(1, [item]))
    await until(BlockedLoad.has_begun.is_set)

    # The engine's threads receive the bytes, and a busy loop has not taken them yet.
    loop.remove_reader(agent._mailbox)
    peer = Peer(b.address, agent.transport._engine.endpoint[1])
    assert await sender.send(peer, [memoryview(large).cast("B")])
    BlockedLoad.may_end.set()
    await until(lambda: "blocked" in b.data)
    assert agent.receiver._surprise.size() < large.nbytes / 2
