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
from distributed.protocol.pickle import dumps
from distributed.scheduler import WorkerState

from sluice import Error, _native
from sluice.dask._settings import Settings

logger = logging.getLogger("distributed.sluice")

_DEPARTURES_REMEMBERED = 10_000


@dataclass(eq=False)
class Member:
    id: int
    ws: WorkerState
    card: Mapping[str, Any]
    # Its status as Dask has it, apart from Sluice's gate.
    own_status: Status
    leaving: bool = False
    gate_closed: bool = False
    # While it holds: by when new tasks must end, and how large their outputs may be.
    admits: tuple[float, float] | None = None
    usage: tuple[int, ...] = ()
    asked_to_give_up: set[object] = field(default_factory=set)

    @property
    def name(self) -> str:
        return str(self.ws.name)

    @property
    def parking(self) -> bool:
        return bool(self.card["parking"])

    @property
    def capacity(self) -> int:
        return int(self.card["memory"] + self.card["spill"])

    @property
    def peer(self) -> tuple[str, int]:
        return self.ws.address, self.card["port"]


class Roster:
    def __init__(
        self,
        scheduler: Scheduler,
        post: "Callable[[_native.Event], None]",
        on_admitted: Callable[[Member], None],
    ) -> None:
        self._scheduler = scheduler
        self._post = post
        self._on_admitted = on_admitted
        self._ids = itertools.count(1)
        self._default_settings = Settings()
        self._enlisting: dict[str, asyncio.Task[str | None]] = {}
        self.by_id: dict[int, Member] = {}
        self.by_address: dict[str, Member] = {}
        self.leavers: set[Member] = set()
        self.parkings: set[Member] = set()
        # The names of the latest leavers that have gone, and how many ever have.
        self.departed: deque[str] = deque(maxlen=_DEPARTURES_REMEMBERED)
        self.departures = 0

    def __iter__(self) -> Iterator[Member]:
        return iter(self.by_id.values())

    def tell(self, member: Member, kind: str, **fields: object) -> None:
        if member.id in self.by_id:
            self._scheduler.worker_send(member.ws.address, {"op": "sluice", "kind": kind, **fields})

    def named(self, name: str) -> Member:
        for member in self:
            if name in (member.name, member.ws.address):
                return member
        raise Error(f'no worker that runs Sluice is named "{name}"', "not_found")

    def stays(self, ws: WorkerState) -> bool:
        """Whether a copy there is safe: neither Sluice nor Dask is retiring the worker."""
        member = self.by_address.get(ws.address)
        status = member.own_status if member else ws.status
        return status in (Status.init, Status.running, Status.paused) and member not in self.leavers

    def welcome(self, ws: WorkerState, newcomer: bool) -> None:
        if card := ws.extra.get("sluice"):
            self._admit(ws, card)
        else:
            self._enlist_soon(ws, newcomer)

    def remove(self, member: Member) -> None:
        del self.by_id[member.id], self.by_address[member.ws.address]
        if member.leaving:
            self.departed.append(member.name)
            self.departures += 1
        self.leavers.discard(member)
        self.parkings.discard(member)

    async def enlist_all(self, settings: Settings) -> None:
        """Gives these settings to every worker, now and later, that is not spot-aware yet."""
        self._default_settings = settings
        await asyncio.gather(*self._enlisting.values())

        def lacks_them(ws: WorkerState) -> bool:
            member = self.by_address.get(ws.address)
            return member is None or (
                settings.spot_aware
                and not (member.card["spot_aware"] or member.parking or member.leaving)
            )

        workers = filter(lacks_them, self._scheduler.workers.values())
        failures = await asyncio.gather(*(self._enlist_soon(ws, newcomer=False) for ws in workers))
        if any(failures):
            raise Error("; ".join(filter(None, failures)), "refused")

    def close(self) -> None:
        for task in self._enlisting.values():
            task.cancel()

    def _admit(self, ws: WorkerState, card: Mapping[str, Any]) -> None:
        member = Member(next(self._ids), ws, card, ws.status)
        self.by_id[member.id] = self.by_address[ws.address] = member
        if member.parking:
            self.parkings.add(member)
        self._post(
            _native.WorkerJoined(
                member.id,
                member.name,
                card["machine"],
                card["memory"],
                # No task can take a parking worker's room.
                honours_reservations=member.parking,
                parking=member.parking,
                spill=card["spill"],
                grace=card["grace"],
                disk_rate=card["disk_rate"],
            )
        )
        self.tell(member, "welcome")
        self._on_admitted(member)

    def _enlist_soon(self, ws: WorkerState, newcomer: bool) -> "asyncio.Task[str | None]":
        if ws.address not in self._enlisting:
            task = self._enlisting[ws.address] = asyncio.create_task(self._enlist(ws, newcomer))
            task.add_done_callback(lambda _: self._enlisting.pop(ws.address))
        return self._enlisting[ws.address]

    # Dask's own list of worker plugins would stop every worker that cannot import Sluice.
    async def _enlist(self, ws: WorkerState, newcomer: bool) -> str | None:
        from sluice.dask._agent import Agent  # which installs the conductor, and so imports this

        settings = self._default_settings
        if earlier := self.by_address.get(ws.address):
            self.remove(earlier)
            self._post(_native.WorkerLost(earlier.id))
        try:
            remote = self._scheduler.rpc(ws.address)
            add_plugin = getattr(remote, "plugin-add")
            answer = await add_plugin(plugin=dumps(Agent(settings, None)), name=Agent.name)
            if answer["status"] != "OK":
                raise Error(answer["exception_text"])
            card = await remote.sluice_card()
        except Exception as error:
            if self._scheduler.workers.get(ws.address) is not ws:
                return None
            logger.warning("Sluice cannot run on worker %s: %s", ws.name, error)
            if newcomer and settings.spot_aware:
                await self._scheduler.retire_workers([ws.address], close_workers=True)
            return f"worker {ws.name}: {error}"
        if self._scheduler.workers.get(ws.address) is ws:
            self._admit(ws, card)
        return None
