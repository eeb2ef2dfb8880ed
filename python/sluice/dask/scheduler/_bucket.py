"""The bucket, as the scheduler knows it.

Dask keeps a key only while some worker holds it. A parked key is therefore held by a stand-in
`WorkerState`, which is in no list of workers, so it gets no task and no cluster manager sees it.
Its address is the scheduler's own. Agents read parked keys straight from the bucket, and the
scheduler answers `get_data` for all others, such as clients.
"""

import asyncio
import logging
import secrets
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any

import msgpack
from dask.typing import Key
from distributed import Scheduler
from distributed.comm import Comm
from distributed.core import Status
from distributed.protocol import Serialized
from distributed.scheduler import TaskState, WorkerState

from sluice import Error, _native
from sluice._log import log_note
from sluice.dask._bucket import Bucket, find_address, version_of
from sluice.dask._parcels import split
from sluice.dask._settings import configured_park_url
from sluice.dask.scheduler._members import Member, Members

logger = logging.getLogger("distributed.sluice")

_NAME = "bucket"
_STIMULUS = "sluice-bucket"


class Parking:
    def __init__(
        self,
        scheduler: Scheduler,
        members: Members,
        on_parked: Callable[[Sequence[int]], None],
        on_lost: Callable[[Collection[TaskState]], None],
    ) -> None:
        self._scheduler = scheduler
        self._members = members
        self._on_parked = on_parked
        self._on_lost = on_lost
        self._opening = asyncio.Lock()
        self._mailbox = _native.Mailbox()
        self._bucket: Bucket | None = None
        self._catalog: _native.Catalog | None = None
        self._closing: asyncio.Task[None] | None = None
        self._versions: dict[Key, int] = {}
        self._keys: dict[int, Key] = {}
        # An earlier scheduler's worker may still upload, so no two schedulers share versions.
        self._next_version = secrets.randbits(62)

    async def open(self, url: str) -> None:
        """Takes the prefix, unless it has it. Raises Error if the bucket cannot be used.

        Without a URL it takes the configured one, if there is any.
        """
        if not (url := url or configured_park_url()):
            return
        async with self._opening:
            address = await asyncio.to_thread(find_address, url)
            if self._bucket:
                if (present := self._bucket.address[0]) != address[0]:
                    raise Error(f"park_url: this cluster parks in {present} already", "refused")
                return
            bucket = Bucket(address)
            try:
                await bucket.open()
                self._catalog = await asyncio.to_thread(
                    _native.Catalog, self._mailbox, address, bucket.credentials, bucket.ca_bundle
                )
            except BaseException:
                await bucket.close()
                raise
            self._bucket = bucket
            asyncio.get_running_loop().add_reader(self._mailbox, self._read_mailbox)
            self._scheduler.handlers.update(get_data=self._get_data, sluice_locate=self.locate)
            self._members.add_bucket(self._stand_in(), address[0])
            for member in self._members:
                self.introduce(member)

    def close(self) -> None:
        """Erases every parked key, and begins to free the prefix."""
        catalog, bucket = self._catalog, self._bucket
        if not (catalog and bucket):
            return
        self._lose([*self._keys])
        self._catalog = None
        del self._scheduler.handlers["get_data"], self._scheduler.handlers["sluice_locate"]
        asyncio.get_running_loop().remove_reader(self._mailbox)

        async def finish() -> None:
            await asyncio.to_thread(catalog.close)
            await bucket.close()

        self._closing = asyncio.create_task(finish())

    async def wait_until_closed(self) -> None:
        if self._closing:
            await self._closing

    @property
    def has_lost_prefix(self) -> bool:
        return bool(self._catalog and self._catalog.has_lost_prefix)

    @property
    def failure(self) -> str:
        """Why the store cannot be reached, or an empty text."""
        return self._catalog.failure if self._catalog else ""

    def introduce(self, member: Member) -> None:
        if self._catalog and self._bucket:
            self._members.tell_of_bucket(member, self._bucket.address)

    def new_versions(self, count: int) -> range:
        self._next_version += count
        return range(self._next_version - count, self._next_version)

    def adopt(self, segment: str) -> None:
        if self._catalog:
            self._catalog.adopt(segment)

    def verify(self, versions: Sequence[int]) -> None:
        if self._catalog:
            self._catalog.verify(versions)

    def scan_soon(self) -> None:
        if self._catalog:
            self._catalog.scan_soon()

    def hold(self, key: Key, version: int) -> None:
        self.release([key])
        self._versions[key], self._keys[version] = version, key

    def release(self, keys: Iterable[Key]) -> None:
        versions = [self._versions.pop(key) for key in keys if key in self._versions]
        for version in versions:
            del self._keys[version]
        self.erase_unheld(versions)

    def release_all(self) -> None:
        self.release([*self._versions])

    def erase_unheld(self, versions: Iterable[int]) -> None:
        if self._catalog:
            self._catalog.erase([version for version in versions if version not in self._keys])

    def locate(self, keys: Iterable[Key]) -> "list[_native.Parked | None]":
        catalog = self._catalog
        return [catalog.find(self._versions.get(key, 0)) if catalog else None for key in keys]

    def _stand_in(self) -> WorkerState:
        ws = WorkerState(
            address=self._scheduler.address,
            status=Status.paused,
            pid=0,
            name=_NAME,
            nthreads=1,
            memory_limit=0,
            local_directory="",
            nanny=None,
            server_id=_STIMULUS,
            scheduler=self._scheduler,
        )
        ws.metrics = {"memory": 0, "managed_bytes": 0, "spilled_bytes": {"memory": 0, "disk": 0}}
        return ws

    def _read_mailbox(self) -> None:
        messages = self._mailbox.take()
        for message in messages:
            if isinstance(message, _native.Note):
                log_note(message, logger)
            elif isinstance(message, _native.ParcelsParked):
                self._on_parked(message.versions)
        self._lose([one.version for one in messages if isinstance(one, _native.ParcelDamaged)])

    def _lose(self, versions: Iterable[int]) -> None:
        """Dask computes a key again, or cancels it, if this was its last copy."""
        scheduler, member = self._scheduler, self._members.bucket
        keys = [self._keys[version] for version in versions if version in self._keys]
        if not (keys and member):
            return
        self.release(keys)
        if scheduler.status != Status.running:
            return
        tasks = [scheduler.tasks[key] for key in keys]
        for ts in tasks:
            scheduler.remove_replica(ts, member.ws)
        self._on_lost(tasks)
        # These are the transitions that Dask makes when a worker dies.
        lost = {
            ts.key: "released" if ts.run_spec else "forgotten" for ts in tasks if not ts.who_has
        }
        scheduler.transitions(lost, _STIMULUS)  # type: ignore[arg-type]

    async def _get_data(self, comm: Comm, keys: Collection[Key], **_: object) -> Any:
        """Answers as a worker does. "busy" makes the reader ask again."""
        assert self._bucket
        found = {key: one for key, one in zip(keys, self.locate(keys), strict=True) if one}
        try:
            parcels = await self._bucket.download([*found.values()])
        except Error as error:
            logger.debug("cannot read parked keys: %s", error)
            return {"status": "busy"}
        data = {}
        for (key, parked), parcel in zip(found.items(), parcels, strict=True):
            if parcel is None:
                self.verify([version_of(parked)])
            else:
                header, *frames = split(parcel)
                data[key] = Serialized(msgpack.loads(header, use_list=False), frames)
        if len(data) < len(found):
            return {"status": "busy"}
        await comm.write({"status": "OK", "data": data})
        await comm.read()
        return Status.dont_reply
