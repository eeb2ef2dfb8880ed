"""What is moved, how, and what cannot be."""

import asyncio
import threading
from unittest import mock

import numpy as np
import pytest
from distributed import Event, wait
from distributed.protocol import serialize_bytelist
from loop_cluster import on_loop, until

import sluice.dask
from sluice import _native
from sluice.dask import _parcels
from sluice.dask.scheduler import _handlers
from sluice.dask.scheduler._recompute import Recompute
from sluice.dask.worker import _batches
from sluice.dask.worker._serialise import Scratch, loads_in_place, serialise, serialises_in_place
from sluice.dask.worker._transport import Peer


class Counter:
    def count(self):
        return 1


class CountsLoads:
    loads = 0

    def __init__(self, size):
        self.payload = np.arange(size)

    def __sizeof__(self):
        return self.payload.nbytes

    def __setstate__(self, state):
        CountsLoads.loads += 1
        vars(self).update(state)


class Unloadable:
    def __reduce__(self):
        return int, ("not a number",)


class LoadsAtSecondTry:
    tries = 0

    def __getstate__(self):
        return True

    def __setstate__(self, state):
        LoadsAtSecondTry.tries += 1
        if LoadsAtSecondTry.tries == 1:
            raise ImportError("cannot import a name from a partially initialized module")


def awkward_values():
    square = np.arange(1_000_000.0).reshape(1000, 1000)
    return {
        "fortran": np.asfortranarray(square),
        "strided": square[::2, ::3],
        "empty": np.empty((0, 4)),
        "objects": np.array(["x" * 100] * 50_000, dtype=object),
        "nested": {"odd": np.ones(300_001, dtype=np.uint8), "wide": square},
        "bytes": b"x" * 300_000,
        "none": None,
        "small": np.arange(5),
        "big-endian": np.arange(5).astype(">M8[D]"),
    }


async def move_awkward_values(c, a, b):
    futures = await c.put(a, **awkward_values())
    tuple_key = c.client.submit(abs, -1, key=("t", 1), workers=[a.address])
    await wait(tuple_key)
    [report] = await c.drain(a)
    assert report["outcome"] == "complete"
    np.testing.assert_equal({f.key: b.data[f.key] for f in futures}, awkward_values())
    assert b.data["t", 1] == 1
    assert b.data["big-endian"].dtype.str == ">M8[D]"
    assert b.data["fortran"].flags.writeable
    assert b.data["fortran"].flags.f_contiguous


@on_loop
async def test_values_of_every_shape_arrive_by_the_engine(c):
    a, b = await c.add("a b")
    transport = a.plugins["sluice"].transport
    await move_awkward_values(c, a, b)
    assert b.data["fortran"].ctypes.data % 64 == 0
    assert transport.sent_bytes["dask"] == a.transfer_outgoing_bytes_total == 0


@on_loop
async def test_dasks_comms_carry_the_plan_where_the_port_cannot_be_reached(c):
    a, b = await c.add("a b")
    transport = a.plugins["sluice"].transport
    b.plugins["sluice"].transport.close()
    _held = await c.put(a, held=np.ones(100_000))
    await c.drain(a, within=600, wait=False)
    await until(
        lambda: c.scheduler_plugin.host.status()["drains"][0]["estimated_seconds"] is not None
    )
    await until(lambda: c.scheduler_plugin.members.named("a").admits)
    assert (await c.status())["workers"][0]["state"] == "holding"
    await move_awkward_values(c, a, b)
    assert transport.sent_bytes["engine"] == 0 < transport.sent_bytes["dask"]


@on_loop
async def test_a_transport_that_closes_during_a_ping_falls_back_on_dasks_comms(c):
    a, b = await c.add("a b")
    transport = a.plugins["sluice"].transport
    # This is not b's transfer port, so the result of no earlier ping is reused.
    probe = asyncio.create_task(transport.probe(Peer(b.address, b.port), 0.01, 1 << 20))
    await asyncio.sleep(0)
    transport.close()
    _, (probed_bytes, _, _), _ = await probe
    assert 0 < probed_bytes <= 1 << 20


@pytest.mark.parametrize(
    "value",
    [np.ones(9), np.ones((3, 3), order="F"), [np.broadcast_to(np.ones(3), (3, 3))], b"bytes"],
)
def test_no_frame_is_an_export_of_a_memoryview(value):
    """Python 3.11 would crash as it collects the frames of a failed send."""
    frames = serialise(value, Scratch(1 << 20, ""))
    assert not any(isinstance(memoryview(frame).obj, memoryview) for frame in frames)
    assert np.array_equal(_parcels.load(frames), value)


@pytest.mark.parametrize(
    ("value", "is_serialised_in_place", "is_loaded_in_place"),
    [
        (np.ones(9), True, True),
        (np.ones((3, 3), order="F"), True, True),
        (np.ones(9, dtype="datetime64[s]"), True, True),
        (np.ones(9)[::2], False, True),
        (np.ones(9, dtype=[("a", int)]), False, False),
        (np.array([Counter()]), False, False),
        (np.ma.masked_less(np.ones(9), 0), False, False),
        (CountsLoads(9), False, False),
        (b"bytes", False, False),
    ],
)
def test_only_an_array_that_needs_no_copy_and_no_pickle_is_handled_on_the_loop(
    value, is_serialised_in_place, is_loaded_in_place
):
    frames = serialise(value, Scratch(1 << 20, ""))
    assert serialises_in_place(value) == is_serialised_in_place
    assert loads_in_place([*map(bytearray, frames)]) == is_loaded_in_place
    assert not loads_in_place([*map(bytes, frames)])


def test_a_compressed_spill_file_is_not_loaded_on_the_loop():
    _, *frames = serialize_bytelist(np.zeros(100_000), compression="zlib")
    assert len(frames[1]) < 10_000
    assert not loads_in_place([*map(bytearray, frames)])


@on_loop
async def test_a_waiting_client_hears_of_a_drains_end_without_asking_again(c):
    a, _ = await c.add("a b")
    _x = await c.put(a, x=1)
    [report] = await c.drain(a, within=600, wait=False)
    handlers = c.scheduler_plugin._handlers
    with mock.patch.object(_handlers, "_LONGEST_WAIT_SECONDS", 600):
        waiting = asyncio.create_task(handlers.wait_for_reports([report["id"]]))
        await c.status()
        assert not waiting.done()
        await c.drain(a, wait=False)
        assert (await waiting)[0]["outcome"] == "complete"


@on_loop
async def test_a_client_polls_a_scheduler_that_cannot_wait_for_reports(c):
    a, _ = await c.add("a b")
    _x = await c.put(a, x=1)
    handlers = c.scheduler_plugin._handlers

    def hello(protocol):
        return {}

    # Calls are dispatched by the methods' names, so this also removes the newer one.
    handlers.hello = handlers.wait_for_reports = hello
    assert (await c.drain(a))[0]["outcome"] == "complete"


def test_an_arrays_buffer_is_sent_in_place():
    array = np.arange(1_000_000)
    packer = _batches.Packer(1, Scratch(0, ""))
    packer.pack({0: array})
    [batch] = packer.batches
    largest = max(_parcels.lay_out(batch.frames()), key=len)
    assert np.shares_memory(np.frombuffer(largest, dtype=np.uint8), array)

    block = np.frombuffer(bytearray().join(_parcels.lay_out(batch.frames())), dtype=np.uint8)
    [item] = _batches.Batch.from_frames([*_parcels.split(block.data)]).items
    assert np.shares_memory(item.values()[0], block)


@on_loop
async def test_spilled_keys_move_and_are_parked_without_being_loaded(c):
    a = await c.add("a")
    parking = await c.add("parking", "--park-size", "1GB")
    sizes = [10, 20, 100_000]
    futures = c.client.map(CountsLoads, sizes)
    await wait(futures)
    while a.data.fast:
        a.data.evict()
    CountsLoads.loads = 0

    [report] = await c.drain(a, within=3)
    assert report["sent_to"].keys() == {"parking"}
    assert (len(parking.data.disk), CountsLoads.loads) == (3, 0)

    b = await c.add("b")
    await until(lambda: not parking.data)
    assert [len(b.data[future.key].payload) for future in futures] == sizes
    assert b.state.executed_count == parking.state.executed_count == 0


@on_loop
async def test_parked_keys_can_be_read(c):
    a = await c.add("a")
    await c.add("parking", "--park-size", "1GB")
    x, y = await c.put(a, x=np.arange(100_000), y="small")
    await c.drain(a, within=3)
    assert c.holders(x) == c.holders(y) == {"parking"}
    assert ((await x).sum(), await y) == (np.arange(100_000).sum(), "small")


@on_loop
async def test_a_leaver_that_could_park_holds_for_its_replacement(c):
    a = await c.add("a")
    await c.add("parking", "--park-size", "1GB")
    x = await c.put(a, x=np.arange(100_000))
    drain = c.drain(a, within=600)
    await until(lambda: c.scheduler_plugin.members.named("a").admits)
    await asyncio.sleep(1)
    assert "a" in c.holders(x)
    assert not drain.done()

    await c.add("b")
    [report] = await drain
    assert report["sent_to"].keys() == {"b"}
    assert c.holders(x) == {"b"}


@on_loop
async def test_what_cannot_move_is_named_and_the_rest_is_saved(c):
    a, b = await c.add("a b", nthreads=2)
    here = {"workers": [a.address]}
    actor = c.client.submit(Counter, actor=True, key="actor", **here)
    lock = c.client.submit(lambda: threading.Lock(), key="lock", **here)
    unloadable = c.client.submit(Unloadable, key="unloadable", **here)
    await wait([actor, lock, unloadable])
    blocker = c.client.submit(lambda: Event("go").wait(), key="blocker", workers=[b.address])
    pinned = c.client.submit(abs, blocker, key="pinned", **here)
    others = await c.put(a, **{f"k{n}": n for n in range(20)})
    await until(lambda: pinned.key in c.scheduler.tasks)

    await c.drain(a, wait=False)
    await until(lambda: all("b" in c.holders(future) for future in others))
    entries = c.scheduler_plugin.copies.by_key.values()
    await until(lambda: sum(bool(entry.immovable_because) for entry in entries) == 3)
    [report] = await c.drain(a, within=3)
    assert report["outcome"] == "partial"
    assert sorted(report["lost_keys"]) == ["actor", "lock", "pinned", "unloadable"]
    for cause in (
        "an actor cannot be moved: actor",
        "a value of type lock cannot be serialised: lock",
        "a task is pinned to the worker: pinned",
        "the receiver cannot load it (ValueError",
    ):
        assert cause in report["lost_because"]
    assert await c.client.gather(others) == list(range(20))
    await Event("go").set()


@on_loop
async def test_a_value_whose_first_load_loses_a_race_of_imports_is_saved(c):
    a, _ = await c.add("a b")
    value = c.client.submit(LoadsAtSecondTry, workers=[a.address], allow_other_workers=True)
    await wait(value)
    [report] = await c.drain(a, within=10)
    assert (report["outcome"], c.holders(value)) == ("complete", {"b"})
    assert LoadsAtSecondTry.tries == 2


@on_loop
async def test_a_pinned_task_still_runs_on_its_leaver(c):
    a, b = await c.add("a b")
    blocker = c.client.submit(lambda: Event("go").wait(), workers=[b.address])
    pinned = c.client.submit(int, blocker, workers=[a.address])
    await until(lambda: pinned.key in c.scheduler.tasks)
    drain = c.drain(a)
    await until(lambda: c.state(a) not in c.scheduler.running)
    await Event("go").set()
    assert (await drain)[0]["outcome"] == "complete"
    assert (await pinned, c.holders(pinned)) == (1, {"b"})


@on_loop
async def test_recompute_times_come_from_dasks_timings_and_released_inputs(c):
    a = await c.add("a")
    data = await c.put(a, data=-1)
    first = c.client.submit(abs, -1, key="first")
    second = c.client.submit(abs, first, key="second")
    derived = c.client.submit(abs, data, key="derived")
    await wait([second, derived])
    for prefix, seconds in {"first": 30, "second": 5, "derived": 2}.items():
        c.scheduler.task_prefixes[prefix].duration_average = seconds

    def seconds(key):
        return Recompute(c.scheduler, set()).seconds(c.scheduler.tasks[key])

    assert [seconds(key) for key in ("data", "second", "derived")] == [None, 5, 2]
    del first, data
    await until(lambda: not {"first", "data"} & a.data.keys())
    assert [seconds(key) for key in ("second", "derived")] == [35, None]


@on_loop
async def test_an_engine_without_the_secret_is_refused(c):
    a = await c.add("a")
    mailbox = _native.Mailbox()
    outsider = _native.Engine(mailbox, ("127.0.0.1", 0), "a guess", False)
    outsider.send(1, ("127.0.0.1", c.state(a).extra["sluice"]["port"]), [[b"data"]])
    [sent] = await until(lambda: [m for m in mailbox.take() if isinstance(m, _native.Sent)])
    assert sent.error.code == "protocol"


@on_loop
async def test_a_drain_waits_for_room_and_can_be_cancelled(c):
    a = await c.add("a")
    x = await c.put(a, x=1)
    with pytest.raises(sluice.Error, match='named "nobody"'):
        await sluice.dask.drain(c.client, ["a", "nobody"])
    with pytest.raises(sluice.Error, match="not draining"):
        await sluice.dask.cancel(c.client, "a")

    drain = c.drain(a)
    await until(lambda: not c.scheduler.running)
    waiting = c.client.submit(abs, x)
    await sluice.dask.cancel(c.client, a.address)
    assert (await drain)[0]["outcome"] == "cancelled"
    assert await waiting == 1
