"""The workers that have an agent, as the scheduler knows them."""

import asyncio
import itertools
import logging
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from distributed import Scheduler
from distributed.core import Status
from distributed.scheduler import WorkerState

from sluice import Error, _native
from sluice.dask import _install
from sluice.dask._settings import Settings

logger = logging.getLogger("distributed.sluice")

_DEPARTURES_REMEMBERED = 10_000
_STAYING = (Status.init, Status.running, Status.paused)


@dataclass(eq=False)
class Member:
    id: int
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
    usage: tuple[object, ...] = ()
    steal_requested: set[object] = field(default_factory=set)

    @property
    def name(self) -> str:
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
    def capacity(self) -> int:
        return int(self.agent_info["memory"] + self.agent_info["spill"])

    @property
    def peer(self) -> tuple[str, int]:
        return self.ws.address, self.agent_info["port"]


class Members:
    def __init__(
        self,
        scheduler: Scheduler,
        post: "Callable[[_native.Event], None]",
        on_joined: Callable[[Member], None],
    ) -> None:
        self._scheduler = scheduler
        self._post = post
        self._on_joined = on_joined
        self._ids = itertools.count(1)
        self._default_settings = Settings()
        self._installing: dict[str, asyncio.Task[str | None]] = {}
        self.by_id: dict[int, Member] = {}
        self.by_address: dict[str, Member] = {}
        self.leavers: set[Member] = set()
        self.parking_workers: set[Member] = set()
        # The names of the latest leavers that have gone, and how many ever have.
        self.departed: deque[str] = deque(maxlen=_DEPARTURES_REMEMBERED)
        self.departures = 0

    def __iter__(self) -> Iterator[Member]:
        return iter(self.by_id.values())

    def send_message(self, member: Member, kind: str, **fields: object) -> None:
        self.send(member, {"op": "sluice", "kind": kind, **fields})

    def send(self, member: Member, message: dict[str, Any]) -> None:
        # Dask drops a dead worker's stream before it tells the plugin.
        if member.id in self.by_id and member.ws.address in self._scheduler.stream_comms:
            self._scheduler.worker_send(member.ws.address, message)

    def named(self, name: str) -> Member:
        for member in self:
            if name in (member.name, member.ws.address):
                return member
        raise Error(f'no worker that runs Sluice is named "{name}"', "not_found")

    def stays(self, ws: WorkerState) -> bool:
        """Returns whether the worker stays: neither Sluice nor Dask is retiring it."""
        member = self.by_address.get(ws.address)
        return not (member.leaving or member.retiring) if member else ws.status in _STAYING

    def register(self, ws: WorkerState, is_new: bool) -> None:
        if agent_info := ws.extra.get("sluice"):
            self._add(ws, agent_info)
        else:
            self._start_install(ws, is_new)

    def remove(self, member: Member) -> None:
        del self.by_id[member.id], self.by_address[member.ws.address]
        if member.leaving:
            self.departed.append(member.name)
            self.departures += 1
        self.leavers.discard(member)
        self.parking_workers.discard(member)

    async def install_agents(self, settings: Settings) -> None:
        """Gives these settings to every worker, now and later, that is not spot-aware yet."""
        self._default_settings = settings
        await asyncio.gather(*self._installing.values())

        def lacks_them(ws: WorkerState) -> bool:
            member = self.by_address.get(ws.address)
            return member is None or (
                settings.spot_aware
                and not (member.agent_info["spot_aware"] or member.parking or member.leaving)
            )

        workers = filter(lacks_them, self._scheduler.workers.values())
        failures = await asyncio.gather(*(self._start_install(ws, is_new=False) for ws in workers))
        if any(failures):
            raise Error("; ".join(filter(None, failures)), "refused")

    def close(self) -> None:
        for task in self._installing.values():
            task.cancel()

    def _add(self, ws: WorkerState, agent_info: Mapping[str, Any]) -> None:
        member = Member(next(self._ids), ws, agent_info, ws.status)
        self.by_id[member.id] = self.by_address[ws.address] = member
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
            )
        )
        self.send_message(member, "welcome")
        self._on_joined(member)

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
            self.remove(earlier)
            self._post(_native.WorkerLost(earlier.id))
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
            if is_new and settings.spot_aware:
                await self._scheduler.retire_workers([ws.address], close_workers=True)
            return f"worker {ws.name}: {error}"
        if self._scheduler.workers.get(ws.address) is ws:
            self._add(ws, agent_info)
        return None
