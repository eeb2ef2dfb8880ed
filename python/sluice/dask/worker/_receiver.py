"""The receiver's half of a send.

Batches bypass the scheduler's stream, on which the scheduler frees and assigns keys. So a value is
inserted only between that stream's `expect` and the answer to its `forget`, and is removed again by
its `void`. An old value is therefore never served for a key that was released and made again.
"""

import asyncio
import logging
import sys
import time
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from dask.typing import Key

from sluice.dask._parcels import Frame
from sluice.dask.worker._batches import BATCH_BYTES, Batch, Item, Packed
from sluice.dask.worker._store import Store
from sluice.dask.worker._threads import in_thread

logger = logging.getLogger("distributed.sluice")

_MOST_EARLY_BATCHES = 1024
# Small Python objects need several times the bytes of their pickle.
_PICKLE_INFLATION = 8
_SURPRISE_SECONDS = 30.0
# Each module of a library such as pandas adds about this much to the process.
_MODULE_BYTES = 256 << 10
# An insertion is retried, because a key that the worker is fetching usually arrives soon.
_BUSY_RETRIES = 20
_BUSY_PAUSE_SECONDS = 0.05


@dataclass
class _Expected:
    keys: Sequence[Key]
    # The most that each value is thought to need, on the wire or once it is loaded.
    sizes: Sequence[int]
    largest: int
    is_spare: bool
    void: set[int] = field(default_factory=set)


class _Surprise:
    """The most that a recent load has added to the process, beyond what its sizes foretold."""

    def __init__(self) -> None:
        self._size, self._until = 0, 0.0

    def size(self) -> int:
        return self._size if time.monotonic() < self._until else 0

    def note(self, size: int) -> None:
        if size > self.size():
            self._size, self._until = size, time.monotonic() + _SURPRISE_SECONDS


class _End(NamedTuple):
    send: int


async def _values_of(item: Item, say_busy: Callable[[], None]) -> Sequence[object]:
    if item.loads_in_place:
        # A thread would cost more than the load. Other work still gets a turn between values.
        await asyncio.sleep(0)
        return item.values()
    try:
        return await in_thread(item.values, say_busy)
    except Exception:
        # A new worker's loop imports modules to load its first tasks, and a concurrent import of
        # the same package in a thread can fail. A retry on the loop cannot race with it.
        return item.values()


class Receiver:
    def __init__(
        self,
        store: Store,
        send_message: Callable[..., None],
        room_changed: Callable[[], None],
        pending_bytes: Callable[[], int],
    ) -> None:
        """`pending_bytes` gives the size of the batches that other threads are still receiving."""
        self._store = store
        self._send_message = send_message
        self._room_changed = room_changed
        self._pending_bytes = pending_bytes
        self._expected: dict[int, _Expected] = {}
        self._latest_send = 0
        self._early: deque[Batch] = deque(maxlen=_MOST_EARLY_BATCHES)
        # The room that the transport grants bounds the length of this queue.
        self._arrived: asyncio.Queue[Batch | _End] = asyncio.Queue()
        self._is_taking = False
        self._surprise = _Surprise()
        self._received_bytes = 0

    def room(self) -> int:
        """Returns how many bytes may arrive now.

        Beyond the size at which the worker might pause, that is one batch at a time.
        """
        memory = self._store.memory
        below_full = memory.left_below(memory.full_at)
        if self._is_taking or not self._arrived.empty():
            return max(0, below_full)
        below_ceiling = below_full + memory.ceiling - memory.full_at
        return max(0, below_full, min(self._largest_batch(), below_ceiling))

    async def make_room(self) -> None:
        """Spills until the largest value that is expected fits, as each passes through memory."""
        memory = self._store.memory
        while (
            not all(expected.is_spare for expected in self._expected.values())
            and memory.left_below(memory.ceiling) < self._largest_batch() < memory.ceiling
            and self._store.spill_one()
        ):
            await asyncio.sleep(0)

    def _largest_batch(self) -> int:
        largest = max((expected.largest for expected in self._expected.values()), default=0)
        return largest + 2 * BATCH_BYTES

    def expect(
        self, send: int, keys: Sequence[Key], sizes: Sequence[int], is_spare: bool = False
    ) -> None:
        self._expected[send] = _Expected(keys, sizes, max(sizes), is_spare)
        self._latest_send = send
        self._room_changed()
        for _ in range(len(self._early)):
            self._queue(self._early.popleft())

    def void(self, send: int, place: int) -> None:
        if expected := self._expected.get(send):
            expected.void.add(place)
            self._store.free([expected.keys[place]], f"sluice-{send}")

    def forget(self, send: int) -> None:
        """Takes what has arrived first: the send may have stalled only on this worker's loop."""
        self._arrived.put_nowait(_End(send))

    def arrive(self, frames: Sequence[Frame]) -> None:
        self.arrive_batch(Batch.from_frames(frames))

    def arrive_batch(self, batch: Batch) -> None:
        self._received_bytes += batch.size
        self._queue(batch)

    async def run(self) -> None:
        while True:
            await self._handle(await self._arrived.get())
            self._room_changed()

    async def _handle(self, arrival: Batch | _End) -> None:
        if isinstance(arrival, _End):
            self._expected.pop(arrival.send, None)
            return self._send_message("forgotten", send=arrival.send)
        self._is_taking = True
        try:
            await self._take(arrival)
        except Exception:
            logger.exception("could not take a batch")
        self._is_taking = False

    def _queue(self, batch: Batch) -> None:
        if batch.send in self._expected:
            self._arrived.put_nowait(batch)
        elif batch.send > self._latest_send:
            self._early.append(batch)

    async def _take(self, batch: Batch) -> None:
        expected = self._expected.get(batch.send)
        if expected is None:
            return
        values: dict[int, object] = {}
        memory, taken = self._store.memory, 0
        for item in batch.items:
            size = max(item.size, sum(expected.sizes[place] for place in item.places))
            copied = item.copied_by_loading
            # No value is larger than a whole process, so such a size is one of Dask's mistakes.
            foreseen = copied + (size - item.size if size < memory.limit else 0)
            growth = foreseen + self._surprise.size()
            most_growth = growth + copied * _PICKLE_INFLATION
            if expected.is_spare and self._store.would_spill(taken := taken + size, growth):
                cause = "a spare copy would make it spill"
                self._send_message("failed", send=batch.send, cause=cause)
                break
            if not item.bundled and self._store.prefers_disk(size, item.size, most_growth):
                values[item.places[0]] = Packed(item.frames, size)
            elif growth > (left := memory.left_below(memory.kill_at)):
                cause = "it has too little memory to load a value"
                self._send_message("failed", send=batch.send, cause=cause)
                break
            else:
                before = self._other_growth()
                values |= await self._load(batch.send, item)
                if not item.bundled and not item.loads_in_place:
                    self._note_growth(left - memory.left_below(memory.kill_at) - foreseen, before)
        self._insert(batch.send, values, _BUSY_RETRIES)

    def _note_growth(self, unforeseen: int, other_growth_before: int) -> None:
        """Pending batches count in full, because their pages fill while the load runs.

        That can hide a surprise only as large as the room, and so only one that fits.
        """
        other_growth = self._other_growth() - other_growth_before + self._pending_bytes()
        self._surprise.note(unforeseen - other_growth)

    def _other_growth(self) -> int:
        """Counts what a load may see but the next will not repeat: imports, and later batches."""
        return len(sys.modules) * _MODULE_BYTES + self._received_bytes

    async def _load(self, send: int, item: Item) -> dict[int, object]:
        try:
            values = await _values_of(item, lambda: self._send_message("busy", send=send))
            return dict(zip(item.places, values, strict=True))
        except Exception as error:
            cause = f"the receiver cannot load it ({type(error).__name__}: {error})"[:200]
            self._send_message("unreadable", send=send, places=item.places, cause=cause)
            return {}

    def _insert(self, send: int, values: dict[int, object], retries: int) -> None:
        expected = self._expected.get(send)
        if expected is None:
            return
        keys = expected.keys
        for place in expected.void:
            values.pop(place, None)
        self._store.insert(
            {keys[place]: value for place, value in values.items()}, f"sluice-{send}"
        )
        stored = [place for place in values if self._store.holds(keys[place])]
        if stored:
            self._send_message("stored", send=send, places=stored)
        if len(stored) == len(values):
            return
        if retries == 0:
            self._send_message(
                "failed", send=send, cause="it is busy with the key, or its disk is full"
            )
            return
        left = {place: values[place] for place in values.keys() - stored}
        loop = asyncio.get_running_loop()
        loop.call_later(_BUSY_PAUSE_SECONDS, self._insert, send, left, retries - 1)
