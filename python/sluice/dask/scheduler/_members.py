"""The workers, as the scheduler knows them, and the installing of their agents."""

import asyncio
import itertools
import logging
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakSet

from distributed import Scheduler
from distributed.core import Status
from distributed.scheduler import TaskState, WorkerState

from sluice import Error, _native
from sluice.dask import _install
from sluice.dask._settings import Settings

logger = logging.getLogger("distributed.sluice")

_DEPARTURES_REMEMBERED = 10_000
_LOOPBACK = ("127.", "::1", "localhost")
_STAYING = (Status.init, Status.running, Status.paused)
# A worker that cannot run an agent is a member with no room, so that the status shows it.
_NO_AGENT: Mapping[str, Any] = {
    **dict.fromkeys(["port", "memory", "spill", "disk_rate", "full_at"], 0),
    **dict.fromkeys(["parking", "spot_aware", "acknowledges"], False),
    "machine": "",
    "grace": None,
}
_BUCKET: Mapping[str, Any] = {**_NO_AGENT, "parking": True}
_BUCKET_BYTES = 1 << 50
KNOWS_NO_BUCKETS = "it has no release of Sluice that knows buckets"


@dataclass(eq=False)
class Member:
    id: int
    # It is unique: Dask's name, with a number if that was taken by a namesake.
    name: str
    ws: WorkerState
    agent_info: Mapping[str, Any]
    # The status that the worker would have in Dask without Sluice's gate.
    own_status: Status
    state: _native.WorkerState = _native.WorkerState.running
    gate_closed: bool = False
    # While a leaver takes work: when new tasks must have ended, and the room for their outputs.
    admits: tuple[float, float] | None = None
    # A task that was restarted elsewhere still fills a thread, which Dask takes to be free.
    runs_discarded_task: bool = False
    # Work was taken from it that no other worker could do, so an open gate would bring it back.
    is_out_of_time: bool = False
    usage: tuple[Any, ...] = ()
    steal_requested: set[object] = field(default_factory=set)
    spill_rate: int = 0
    # The most memory that other things than keys have taken lately, and until when that counts.
    other_memory: tuple[int, float] = (0, 0.0)
    unserialisable: WeakSet[TaskState] = field(default_factory=WeakSet)

    # Its part in shuffles, while it leaves.
    is_delivering_shards: bool = False
    has_delivered_shards: bool = False
    hurried_outputs: WeakSet[TaskState] = field(default_factory=WeakSet)

    # Dask is shutting it down or restarting it, so its going before this time is no surprise.
    may_close_until: float = 0.0
    # Its cluster manager is ending every worker, so a signal is no notice before that time.
    is_shutting_down: bool = False
    # Its nanny is about to start it again.
    comes_back: bool = False
    # It is waiting in `close_gracefully`, or its cluster manager is waiting to close it.
    closes_itself: bool = False
    # It was retired by name, so its cluster manager may have forgotten that name already.
    was_scaled_down: bool = False
    is_gone: asyncio.Event = field(default_factory=asyncio.Event)

    @property
    def has_agent(self) -> bool:
        return self.agent_info is not _NO_AGENT

    @property
    def has_current_agent(self) -> bool:
        """Whether its agent is later than release 0.1.0, and so knows every message."""
        return bool(self.agent_info.get("revision"))

    @property
    def dask_name(self) -> str:
        return str(self.ws.name)

    @property
    def leaving(self) -> bool:
        return self.state != _native.WorkerState.running

    @property
    def retiring(self) -> bool:
        """Whether Dask itself is retiring or closing the worker."""
        return self.own_status not in _STAYING

    @property
    def parking(self) -> bool:
        return bool(self.agent_info["parking"])

    @property
    def is_bucket(self) -> bool:
        return self.agent_info is _BUCKET

    @property
    def knows_buckets(self) -> bool:
        return bool(self.agent_info.get("knows_buckets"))

    @property
    def peer(self) -> tuple[str, int]:
        return self.ws.address, self.agent_info["port"]


class Members:
    def __init__(
        self,
        scheduler: Scheduler,
        post: "Callable[[_native.Event], None]",
        on_joined: Callable[[Member], None],
        on_replaced: Callable[[Member], None],
    ) -> None:
        self._scheduler = scheduler
        self._post = post
        self._on_joined = on_joined
        self._on_replaced = on_replaced
        self._ids = itertools.count(1)
        self._default_settings = Settings()
        self._installing: dict[str, asyncio.Task[str | None]] = {}
        self.by_id: dict[int, Member] = {}
        self.by_address: dict[str, Member] = {}
        # By name and by address. A released worker stays here until Dask has removed it.
        self._known: dict[str, Member] = {}
        self.leavers: set[Member] = set()
        self.parking_workers: set[Member] = set()
        # It can be found by its id and by its address, but it is no worker.
        self.bucket: Member | None = None
        # The names of the latest workers that have left for good, and how many ever have.
        self.departed: deque[str] = deque(maxlen=_DEPARTURES_REMEMBERED)
        self.departures = 0

    def __iter__(self) -> Iterator[Member]:
        return (member for member in self.by_id.values() if member is not self.bucket)

    def send_message(self, member: Member, kind: str, **fields: object) -> None:
        if member.has_agent:
            self.send(member, {"op": "sluice", "kind": kind, **fields})

    def send(self, member: Member, message: dict[str, Any]) -> None:
        # Dask drops a dead worker's stream before it tells the plugin.
        address = member.ws.address
        if (
            self._scheduler.workers.get(address) is member.ws
            and address in self._scheduler.stream_comms
        ):
            self._scheduler.worker_send(address, message)

    def find(self, name_or_address: str) -> Member | None:
        return self._known.get(name_or_address)

    def named(self, name: str) -> Member:
        """A name that the status shows comes first, and then Dask's name for a namesake."""
        if (member := self.find(name)) and member.id in self.by_id:
            return member
        if namesakes := [member for member in self if member.dask_name == name]:
            return namesakes[-1]
        if self.bucket and name == self.bucket.name:
            raise Error(
                "the bucket is no worker: it empties itself when workers have room", "refused"
            )
        raise Error(f'no worker is named "{name}"', "not_found")

    def stays(self, ws: WorkerState) -> bool:
        """Returns whether the worker stays: neither Sluice nor Dask is retiring it."""
        member = self.by_address.get(ws.address)
        return not (member.leaving or member.retiring) if member else ws.status in _STAYING

    def register(self, ws: WorkerState, is_new: bool) -> None:
        if agent_info := ws.extra.get("sluice"):
            self._add(ws, agent_info)
        else:
            self._start_install(ws, is_new)

    def add_bucket(self, ws: WorkerState, url: str) -> None:
        member = self.bucket = Member(next(self._ids), str(ws.name), ws, _BUCKET, ws.status)
        self.by_id[member.id] = self.by_address[ws.address] = member
        self._post(
            _native.WorkerJoined(
                member.id, member.name, "", _BUCKET_BYTES, parking=True, bucket=url
            )
        )

    def tell_of_bucket(self, member: Member, address: "_native.BucketAddress") -> None:
        assert self.bucket
        if member.knows_buckets:
            self.send_message(member, "use_bucket", address=address, holder=self.bucket.ws.address)
        else:
            self._post(_native.BucketHealth(member.id, KNOWS_NO_BUCKETS))

    def remove(self, member: Member) -> None:
        del self.by_id[member.id], self.by_address[member.ws.address]
        is_succeeded = any(other.dask_name == member.dask_name for other in self)
        if (member.leaving or member.retiring) and not (member.comes_back or is_succeeded):
            self.departed.append(member.dask_name)
            self.departures += 1
        self.leavers.discard(member)
        self.parking_workers.discard(member)
        if member is self.bucket:
            self.bucket = None

    def drop(self, member: Member) -> None:
        member.is_gone.set()
        for key in (member.name, member.ws.address):
            if self._known.get(key) is member:
                del self._known[key]

    async def install_agents(self, settings: Settings) -> None:
        """Gives these settings to every worker, now and later, that is not spot-aware yet."""
        self._default_settings = settings
        await asyncio.gather(*self._installing.values())

        def lacks_them(ws: WorkerState) -> bool:
            member = self.by_address.get(ws.address)
            return (
                member is None
                or not member.has_agent
                or (
                    settings.spot_aware
                    and not (member.agent_info["spot_aware"] or member.parking or member.leaving)
                )
            )

        workers = filter(lacks_them, self._scheduler.workers.values())
        failures = await asyncio.gather(*(self._start_install(ws, is_new=False) for ws in workers))
        if any(failures):
            raise Error("; ".join(filter(None, failures)), "refused")

    def close(self) -> None:
        for task in self._installing.values():
            task.cancel()

    def _add(self, ws: WorkerState, agent_info: Mapping[str, Any], failure: str = "") -> None:
        member = Member(next(self._ids), self._unique_name(ws), ws, agent_info, ws.status)
        if member.name != member.dask_name:
            logger.info("%s is the worker %s at %s", member.name, ws.name, ws.address)
        self.by_id[member.id] = self.by_address[ws.address] = member
        self._known[member.name] = self._known[ws.address] = member
        if member.parking:
            self.parking_workers.add(member)
        self._post(
            _native.WorkerJoined(
                member.id,
                member.name,
                agent_info["machine"],
                agent_info["memory"],
                # No task can take a parking worker's room.
                honours_reservations=member.parking,
                parking=member.parking,
                spill=agent_info["spill"],
                grace=agent_info["grace"],
                disk_rate=agent_info["disk_rate"],
                supervisor=agent_info.get("supervisor", ""),
                address="" if ws.host.startswith(_LOOPBACK) else ws.host,
            )
        )
        if site := agent_info.get("site"):
            self._post(_native.SiteReported(member.id, site))
        if not (agent_info["spot_aware"] or member.parking):
            why = failure or "it was started without --spot-aware"
            self._post(_native.SourceHealth(member.id, f"its platform: {why}"))
        self.send_message(member, "welcome")
        self._on_joined(member)

    def _unique_name(self, ws: WorkerState) -> str:
        name, numbers = str(ws.name), itertools.count(2)
        while (other := self.find(name)) and other.ws is not ws:
            name = f"{ws.name}#{next(numbers)}"
        return name

    def _start_install(self, ws: WorkerState, is_new: bool) -> "asyncio.Task[str | None]":
        if ws.address not in self._installing:
            task = self._installing[ws.address] = asyncio.create_task(
                self._install_agent(ws, is_new)
            )
            task.add_done_callback(lambda _: self._installing.pop(ws.address))
        return self._installing[ws.address]

    # The agent is installed on each worker separately, because a plugin that is registered with the
    # scheduler would stop every worker that cannot import Sluice.
    async def _install_agent(self, ws: WorkerState, is_new: bool) -> str | None:
        settings = self._default_settings
        if earlier := self.by_address.get(ws.address):
            self._on_replaced(earlier)
        try:
            remote = self._scheduler.rpc(ws.address)
            add_plugin = getattr(remote, "plugin-add")
            answer = await add_plugin(
                plugin=_install.pickled_agent(settings), name=_install.PLUGIN_NAME
            )
            if answer["status"] != "OK":
                raise Error(answer["exception_text"])
            agent_info = await remote.sluice_card()
        except Exception as error:
            if self._scheduler.workers.get(ws.address) is not ws:
                return None
            logger.warning("Sluice cannot run on worker %s: %s", ws.name, error)
            self._add(ws, _NO_AGENT, f"Sluice cannot run on it ({error})")
            if is_new and settings.spot_aware:
                await self._scheduler.retire_workers([ws.address], close_workers=True)
            return f"worker {ws.name}: {error}"
        if self._scheduler.workers.get(ws.address) is ws:
            self._add(ws, agent_info)
        return None
