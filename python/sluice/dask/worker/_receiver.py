"""The receiver's half of a send.

Batches bypass the scheduler's stream, on which the scheduler frees and assigns keys. So a value is
inserted only between that stream's `expect` and `forget`, and is removed again by its `void`. An
old value is therefore never served for a key that was released and computed again.
"""

import asyncio
import logging
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from dask.typing import Key

from sluice.dask.worker._batches import Batch, Frame, Item, Packed
from sluice.dask.worker._store import Store

logger = logging.getLogger("distributed.sluice")

_MOST_EARLY_BATCHES = 1024
# An insertion is retried, because a key that the worker is fetching usually arrives soon.
_BUSY_RETRIES = 20
_BUSY_PAUSE_SECONDS = 0.05


@dataclass
class _Expected:
    keys: Sequence[Key]
    sizes: Sequence[int]
    void: set[int] = field(default_factory=set)


async def _values_of(item: Item) -> Sequence[object]:
    try:
        return await asyncio.to_thread(item.values)
    except Exception:
        # A new worker's loop imports modules to load its first tasks, and a concurrent import of
        # the same package in a thread can fail. A retry on the loop cannot race with it.
        return item.values()


class Receiver:
    def __init__(
        self, store: Store, send_message: Callable[..., None], freed: Callable[[], None]
    ) -> None:
        self._store = store
        self._send_message = send_message
        self._freed = freed
        self._expected: dict[int, _Expected] = {}
        self._latest_send = 0
        self._early: deque[Batch] = deque(maxlen=_MOST_EARLY_BATCHES)
        # The room that the transport grants bounds the length of this queue.
        self._arrived: asyncio.Queue[Batch] = asyncio.Queue()

    def expect(self, send: int, keys: Sequence[Key], sizes: Sequence[int]) -> None:
        self._expected[send] = _Expected(keys, sizes)
        self._latest_send = send
        for _ in range(len(self._early)):
            self._queue(self._early.popleft())

    def void(self, send: int, place: int) -> None:
        expected = self._expected[send]
        expected.void.add(place)
        self._store.free([expected.keys[place]], f"sluice-{send}")

    def forget(self, send: int) -> None:
        self._expected.pop(send, None)
        self._send_message("forgotten", send=send)

    def arrive(self, frames: Sequence[Frame]) -> None:
        self._queue(Batch.from_frames(frames))

    async def run(self) -> None:
        while True:
            try:
                await self._take(await self._arrived.get())
            except Exception:
                logger.exception("could not take a batch")
            self._freed()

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
        for item in batch.items:
            size = expected.sizes[item.places[0]]
            if not item.bundled and self._store.prefers_disk(size):
                values[item.places[0]] = Packed(item.frames, size)
            else:
                values |= await self._load(batch.send, item)
        self._insert(batch.send, values, _BUSY_RETRIES)

    async def _load(self, send: int, item: Item) -> dict[int, object]:
        try:
            return dict(zip(item.places, await _values_of(item), strict=True))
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
