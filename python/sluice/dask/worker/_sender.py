"""The leaver's half of a send."""

import asyncio
import mmap
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator

from dask.typing import Key

from sluice import Error
from sluice.dask.worker._batches import SMALL_BYTES, Batch, Spilled
from sluice.dask.worker._store import Store
from sluice.dask.worker._transport import Peer, Transport

_BATCH_BYTES = 4 << 20
_BATCH_KEYS = 512
# Values that Dask takes for small can add up to more than a receiver can take at once.
_OVERSIZED_BYTES = 4 * _BATCH_BYTES
# Packing may copy, so only about this much is packed ahead for one peer.
_WINDOW_BYTES = 64 << 20
_WINDOW_SHARE_OF_MEMORY = 0.03
# A send waits this long for a full receiver, which regains room as it spills.
_ROOM_TIMEOUT_SECONDS = 2.0
_PAUSE_SECONDS = 0.02


class _Window:
    """Lets batches pass in order, while less than `limit` bytes are under way."""

    def __init__(self, limit: int) -> None:
        self._free = limit
        self._turn = asyncio.Lock()
        self._freed = asyncio.Event()
        self.users = 0

    async def take(self, size: int) -> None:
        async with self._turn:
            while self._free <= 0:
                self._freed.clear()
                await self._freed.wait()
            self._free -= size

    def give_back(self, size: int) -> None:
        self._free += size
        self._freed.set()


def _plan_batches(sizes: list[int], alone: Collection[int]) -> Iterator[tuple[list[int], int]]:
    """Yields the places of the keys in each batch, and the batch's size."""
    places: list[int] = []
    total = 0
    for place, size in enumerate(sizes):
        if size >= SMALL_BYTES or place in alone:
            yield [place], size
            continue
        places.append(place)
        total += size
        if total >= _BATCH_BYTES or len(places) == _BATCH_KEYS:
            yield places, total
            places, total = [], 0
    if places:
        yield places, total


class Sender:
    def __init__(
        self, store: Store, transport: Transport, send_message: Callable[..., None]
    ) -> None:
        self._store = store
        self._transport = transport
        self._send_message = send_message
        limit = min(_WINDOW_BYTES, int(store.limit * _WINDOW_SHARE_OF_MEMORY))
        self._windows: defaultdict[Peer, _Window] = defaultdict(lambda: _Window(limit))

    async def send(self, send: int, peer: Peer, keys: list[Key], alone: Collection[int]) -> None:
        """Reports only failures to the scheduler. The receiver reports success."""
        window = self._windows[peer]
        window.users += 1
        try:
            async with asyncio.TaskGroup() as batches:
                for places, size in _plan_batches(self._store.sizes(keys), alone):
                    batches.create_task(self._send_batch(send, peer, keys, places, size))
        except ExceptionGroup as failures:
            cause = failures.exceptions[0]
            self._send_message("failed", send=send, cause=str(cause) or type(cause).__name__)
        finally:
            window.users -= 1
            if not window.users:
                del self._windows[peer]

    async def _send_batch(
        self, send: int, peer: Peer, keys: list[Key], places: list[int], size: int
    ) -> None:
        window = self._windows[peer]
        await window.take(size)
        try:
            await self._send_values(send, peer, self._read(send, keys, places))
        finally:
            window.give_back(size)

    async def _send_values(self, send: int, peer: Peer, values: dict[int, object]) -> None:
        batch = Batch(send)
        if stuck := await asyncio.to_thread(batch.add, [*values], [*values.values()]):
            self._send_message("stuck", send=send, causes=[*stuck.items()])
        places = [place for item in batch.items for place in item.places]
        size = sum(map(len, batch.frames()))
        if len(places) > 1 and size > _OVERSIZED_BYTES:
            del batch
            step = max(1, len(places) * _BATCH_BYTES // size)
            for start in range(0, len(places), step):
                part = {place: values[place] for place in places[start : start + step]}
                await self._send_values(send, peer, part)
        elif places:
            await self._deliver(peer, batch, _mapped_files(values.values()))

    def _read(self, send: int, keys: list[Key], places: list[int]) -> dict[int, object]:
        memory = self._store.in_memory()
        values, missing = {}, []
        for place in places:
            key = keys[place]
            try:
                values[place] = memory[key] if key in memory else self._store.read_spilled(key)
            except KeyError:
                missing.append(place)
        if missing:
            self._send_message("missing", send=send, places=missing)
        return values

    async def _deliver(self, peer: Peer, batch: Batch, files: list[mmap.mmap]) -> None:
        releasing = asyncio.create_task(_release_pages(files)) if files else None
        try:
            give_up_at = time.monotonic() + _ROOM_TIMEOUT_SECONDS
            while not await self._transport.send(peer, batch.frames()):
                if time.monotonic() > give_up_at:
                    raise Error("it is too close to its memory limit", "no_room")
                await asyncio.sleep(_PAUSE_SECONDS)
        finally:
            if releasing:
                releasing.cancel()


def _mapped_files(values: Collection[object]) -> list[mmap.mmap]:
    spilled = (value.contents for value in values if type(value) is Spilled)
    return [contents for contents in spilled if isinstance(contents, mmap.mmap)]


async def _release_pages(files: list[mmap.mmap]) -> None:
    """Unmaps pages that were read: Dask counts them as memory, and could kill the worker."""
    while True:
        await asyncio.sleep(_PAUSE_SECONDS)
        for file in files:
            file.madvise(mmap.MADV_DONTNEED)
