"""A worker's use of the bucket: it uploads, downloads, and reads the parked inputs of its tasks."""

import asyncio
import functools
import logging
import time
from collections.abc import Awaitable, Callable, Collection, Iterator, Mapping, Sequence
from typing import Any

from dask.typing import Key
from distributed import Worker
from distributed.worker_state_machine import GatherDepSuccessEvent

from sluice import Error, _native
from sluice.dask._bucket import Bucket, size_of, version_of
from sluice.dask._parcels import lay_out, load, split
from sluice.dask.worker._batches import BATCH_BYTES, SMALL_BYTES, Batch, Item, Parcels
from sluice.dask.worker._receiver import Receiver

logger = logging.getLogger("distributed.sluice")

_DOWNLOAD_BYTES = 32 << 20
# A download waits this long for a full worker, which regains room as it spills.
_ROOM_TIMEOUT_SECONDS = 2.0
_PAUSE_SECONDS = 0.02

_Wanted = tuple[int, "_native.Parked"]


def _groups(wanted: Sequence[_Wanted]) -> Iterator[tuple[list[_Wanted], int]]:
    """Yields what is to be downloaded together, with its size."""
    group: list[_Wanted] = []
    total = 0
    for one in wanted:
        if group and total + size_of(one[1]) > _DOWNLOAD_BYTES:
            yield group, total
            group, total = [], 0
        group.append(one)
        total += size_of(one[1])
    if group:
        yield group, total


def _items(parcels: Mapping[int, memoryview], alone: Collection[int]) -> Iterator[Item]:
    """Small values share an item, since the receiver has a cost for each."""
    shared: dict[int, memoryview] = {}
    total = 0
    for place, parcel in parcels.items():
        if len(parcel) >= SMALL_BYTES or place in alone:
            yield Item([place], False, [*split(parcel)])
            continue
        shared[place] = parcel
        if (total := total + len(parcel)) >= BATCH_BYTES:
            yield Parcels([*shared], True, [*shared.values()])
            shared, total = {}, 0
    if shared:
        yield Parcels([*shared], True, [*shared.values()])


class Parking:
    def __init__(
        self,
        worker: Worker,
        address: "_native.BucketAddress",
        holder: str,
        receiver: Receiver,
        send_message: Callable[..., None],
    ) -> None:
        """`holder` is the address under which Dask knows the parked keys."""
        self._worker = worker
        self._holder = holder
        self._receiver = receiver
        self._send_message = send_message
        # The size of the downloads under way.
        self.pending_bytes = 0
        self.bucket = Bucket(address)
        self._gather_from_worker: Callable[..., Awaitable[Any]] = worker.gather_dep
        worker.gather_dep = self._gather_dep  # type: ignore[method-assign]

    async def close(self) -> None:
        self._worker.gather_dep = self._gather_from_worker  # type: ignore[method-assign, assignment]
        await self.bucket.close()

    async def keep_checking(self) -> None:
        reported = None
        while True:
            failure = ""
            try:
                await self.bucket.check()
            except Error as error:
                failure = str(error)
            if failure != reported:
                reported = failure
                self._send_message("bucket_health", why=failure)
                if failure:
                    logger.error("this worker cannot park in the bucket: %s", failure)
            await asyncio.sleep(
                _native.BUCKET_RECHECK_SECONDS if failure else _native.BUCKET_CHECK_SECONDS
            )

    async def upload(self, first_version: int, batch: Batch) -> None:
        """Each item must be one value."""
        await self.bucket.upload(
            {first_version + item.places[0]: lay_out(item.frames) for item in batch.items},
            lambda segment: self._send_message("uploaded", segment=segment),
            lambda: self._send_message("busy", send=batch.send),
        )

    async def download(self, send: int, wanted: Sequence[_Wanted], alone: Collection[int]) -> None:
        """Reports only failures to the scheduler. The receiver reports success."""
        try:
            async with asyncio.TaskGroup() as downloads:
                for group, size in _groups(wanted):
                    await self._wait_for_room(size)
                    self.pending_bytes += size
                    task = downloads.create_task(self._download(send, group, alone))
                    task.add_done_callback(functools.partial(self._end_download, size))
        except ExceptionGroup as failures:
            self._send_message("failed", send=send, cause=str(failures.exceptions[0]))

    def _end_download(self, size: int, _: object) -> None:
        self.pending_bytes -= size

    async def _wait_for_room(self, size: int) -> None:
        give_up_at = time.monotonic() + _ROOM_TIMEOUT_SECONDS
        while self.pending_bytes + size > self._receiver.room():
            if self.pending_bytes:
                give_up_at = time.monotonic() + _ROOM_TIMEOUT_SECONDS
            elif time.monotonic() > give_up_at:
                raise Error("it is too close to its memory limit", "no_room")
            await asyncio.sleep(_PAUSE_SECONDS)

    async def _download(self, send: int, group: Sequence[_Wanted], alone: Collection[int]) -> None:
        objects = [parked for _, parked in group]
        parcels = await self._read(objects, lambda: self._send_message("busy", send=send))
        pairs = zip(group, parcels, strict=True)
        intact = {place: parcel for (place, _), parcel in pairs if parcel is not None}
        self._receiver.arrive_batch(Batch(send, [*_items(intact, alone)]))
        if len(intact) < len(group):
            raise Error("a key in the bucket is missing or damaged", "corrupt")

    async def _read(
        self, objects: "Sequence[_native.Parked]", on_busy: Callable[[], None]
    ) -> list[memoryview | None]:
        parcels = await self.bucket.download(objects, on_busy)
        pairs = zip(objects, parcels, strict=True)
        if damaged := [version_of(parked) for parked, parcel in pairs if parcel is None]:
            self._send_message("verify", versions=damaged)
        return parcels

    async def _gather_dep(
        self, worker: str, to_gather: Collection[Key], total_nbytes: int, *, stimulus_id: str
    ) -> Any:
        if worker == self._holder:
            try:
                data = await self._gather_from_bucket([*to_gather])
                return GatherDepSuccessEvent(
                    worker=worker, total_nbytes=total_nbytes, data=data, stimulus_id=stimulus_id
                )
            except Exception as error:
                # The scheduler may have access where this worker has none. Dask's own path also
                # turns a value that cannot be loaded into its task's error.
                logger.debug("reading parked keys through the scheduler: %s", error)
        return await self._gather_from_worker(
            worker, to_gather, total_nbytes, stimulus_id=stimulus_id
        )

    async def _gather_from_bucket(self, keys: list[Key]) -> dict[Key, object]:
        """Dask asks the scheduler again where a key is, if that is left out here."""
        located = await self._worker.scheduler.sluice_locate(keys=keys)
        found = {key: parked for key, parked in zip(keys, located, strict=True) if parked}
        parcels = await self._read([*found.values()], lambda: None)
        intact = {key: one for key, one in zip(found, parcels, strict=True) if one is not None}
        return await asyncio.to_thread(
            lambda: {key: load([*split(parcel)]) for key, parcel in intact.items()}
        )
