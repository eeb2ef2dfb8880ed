"""The leaver's half of a send."""

import asyncio
import functools
import mmap
import time
from collections.abc import Awaitable, Callable, Collection, Iterator
from typing import NamedTuple

from dask.typing import Key

from sluice import Error
from sluice.dask.worker._batches import BATCH_BYTES, SMALL_BYTES, Batch, Packer
from sluice.dask.worker._serialise import Scratch, serialises_in_place
from sluice.dask.worker._sizes import Sizes
from sluice.dask.worker._store import Store
from sluice.dask.worker._threads import in_thread
from sluice.dask.worker._transport import Peer, Transport


class _Packing(NamedTuple):
    # A larger value has a batch of its own.
    small_bytes: int
    batch_keys: int
    # Packing may copy, so only about this much is packed ahead for one destination.
    window_bytes: int
    window_share_of_memory: float
    # Values may share a pickle. Without that, each can be read by itself.
    bundles: bool


_FOR_PEERS = _Packing(SMALL_BYTES, 512, 64 << 20, 0.03, bundles=True)
# Each batch costs a request, and a full link needs many of them at once.
_FOR_BUCKET = _Packing(BATCH_BYTES, 4096, 256 << 20, 0.1, bundles=False)

_Deliver = Callable[[Batch], Awaitable[None]]

# A send waits this long for a full receiver, which regains room as it spills.
_ROOM_TIMEOUT_SECONDS = 2.0
_PAUSE_SECONDS = 0.02
_RELEASE_EVERY_SECONDS = 0.005


class _Window:
    """The bytes that are packed for one destination, and have not arrived."""

    def __init__(self, packing: _Packing, memory: int) -> None:
        self.packing = packing
        self.limit = min(packing.window_bytes, int(memory * packing.window_share_of_memory))
        self.bytes = 0
        self.sends = 0
        # Sends to one destination are packed in order.
        self.turn = asyncio.Lock()


def _candidates(
    sizes: list[int], alone: Collection[int], packing: _Packing
) -> Iterator[tuple[list[int], int]]:
    """Yields the places of keys that may share a batch, and their size, as far as it is known."""
    places: list[int] = []
    total = 0
    for place, size in enumerate(sizes):
        if size >= packing.small_bytes or place in alone:
            yield [place], size
            continue
        places.append(place)
        total += size
        if total >= BATCH_BYTES or len(places) == packing.batch_keys:
            yield places, total
            places, total = [], 0
    if places:
        yield places, total


class Sender:
    """Packs one batch at a time, and only while a window and the worker's memory allow it."""

    def __init__(
        self, store: Store, sizes: Sizes, transport: Transport, send_message: Callable[..., None]
    ) -> None:
        self._store = store
        self._sizes = sizes
        self._transport = transport
        self._send_message = send_message
        self._windows: dict[Peer | None, _Window] = {}
        self._packing = asyncio.Lock()
        self._delivered = asyncio.Event()

    async def send(self, send: int, peer: Peer, keys: list[Key], alone: Collection[int]) -> None:
        """Reports only failures to the scheduler. The receiver reports success."""
        await self._send(send, peer, functools.partial(self._send_to_peer, peer), keys, alone)

    async def upload(self, send: int, upload: _Deliver, keys: list[Key]) -> None:
        await self._send(send, None, upload, keys, ())

    async def _send(
        self,
        send: int,
        peer: Peer | None,
        deliver: _Deliver,
        keys: list[Key],
        alone: Collection[int],
    ) -> None:
        """Without a peer, the destination is the bucket."""
        packing = _FOR_PEERS if peer else _FOR_BUCKET
        window = self._windows.setdefault(peer, _Window(packing, self._store.memory.limit))
        window.sends += 1
        try:
            with self._sizes.paused():
                async with asyncio.TaskGroup() as deliveries, window.turn:
                    for places, size in _candidates(self._store.sizes(keys), alone, packing):
                        while places:
                            batches, places = await self._pack(send, window, keys, places, size)
                            while batches:
                                self._start_delivery(deliveries, window, deliver, batches.pop())
        except ExceptionGroup as failures:
            cause = failures.exceptions[0]
            self._send_message("failed", send=send, cause=str(cause) or type(cause).__name__)
        finally:
            window.sends -= 1
            if not window.sends:
                del self._windows[peer]

    async def _pack(
        self, send: int, window: _Window, keys: list[Key], places: list[int], size: int
    ) -> tuple[list[Batch], list[int]]:
        """Packs the first of the values, and returns the places of the others."""
        memory = self._store.memory
        await self._wait_until(lambda: window.bytes < window.limit)
        async with self._packing:
            await self._wait_until(
                lambda: (
                    memory.left_below(memory.ceiling) > size + BATCH_BYTES
                    or not any(other.bytes for other in self._windows.values())
                )
            )
            scratch = max(BATCH_BYTES, memory.left_below(memory.ceiling) // 4)
            packer = Packer(send, Scratch(scratch, self._store.folder), window.packing.bundles)
            values = self._read(send, keys, places)
            if len(values) == 1 and serialises_in_place(*values.values()):
                # A thread would cost more than the packing. Other work still gets a turn.
                await asyncio.sleep(0)
                left = packer.pack(values)
            else:
                left = await in_thread(
                    lambda: packer.pack(values), lambda: self._send_message("busy", send=send)
                )
        self._sizes.record({keys[place]: size for place, size in packer.sizes.items()})
        if packer.failures:
            self._send_message("stuck", send=send, causes=[*packer.failures.items()])
        if window.packing.bundles or not packer.batches:
            return packer.batches, left
        return [Batch(send, [item for batch in packer.batches for item in batch.items])], left

    async def _wait_until(self, condition: Callable[[], bool]) -> None:
        while not condition():
            self._delivered.clear()
            await self._delivered.wait()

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

    def _start_delivery(
        self, deliveries: asyncio.TaskGroup, window: _Window, deliver: _Deliver, batch: Batch
    ) -> None:
        size = batch.size

        def end(_: object) -> None:
            window.bytes -= size
            self._delivered.set()

        deliveries.create_task(_deliver(deliver, batch)).add_done_callback(end)
        window.bytes += size

    async def _send_to_peer(self, peer: Peer, batch: Batch) -> None:
        give_up_at = time.monotonic() + _ROOM_TIMEOUT_SECONDS
        while not await self._transport.send(peer, batch.frames()):
            if time.monotonic() > give_up_at:
                raise Error("it is too close to its memory limit", "no_room")
            await asyncio.sleep(_PAUSE_SECONDS)


async def _deliver(deliver: _Deliver, batch: Batch) -> None:
    files = batch.mapped_files()
    releasing = asyncio.create_task(_release_pages(files)) if files else None
    try:
        await deliver(batch)
    finally:
        if releasing:
            releasing.cancel()


async def _release_pages(files: Collection[mmap.mmap]) -> None:
    """Unmaps pages that were read: Dask counts them as memory, and could kill the worker."""
    while True:
        await asyncio.sleep(_RELEASE_EVERY_SECONDS)
        for file in files:
            file.madvise(mmap.MADV_DONTNEED)
