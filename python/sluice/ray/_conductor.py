"""The actor on the head node that hosts the core."""

import asyncio
import logging
from collections import deque
from collections.abc import Mapping
from typing import NamedTuple

import ray

from sluice import DrainReport, Error, Policy, Status, _native
from sluice._host import Host
from sluice._log import logger
from sluice.ray import _messages as say
from sluice.ray import _private, _why
from sluice.ray._chores import Chores
from sluice.ray._drains import Drains
from sluice.ray._idle import Idleness, ledger_options
from sluice.ray._lookout import Lookout
from sluice.ray._private import Process
from sluice.ray._roster import Roster
from sluice.ray._starter import Starter

_LONG_POLL = 2.0
_LOG_LINES_KEPT = 1000


class Settings(NamedTuple):
    policy: Policy | None
    idle_timeout: float | None
    # For the agents that it starts. If None, nodes are expected to start their own.
    agent_flags: Mapping[str, str] | None
    http: str | None
    secret_file: str | None


class _Tail(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self.lines: deque[tuple[int, str]] = deque(maxlen=_LOG_LINES_KEPT)

    def emit(self, record: logging.LogRecord) -> None:
        self.lines.append((record.levelno, self.format(record)))


class Conductor:
    """Its public methods are called through Ray, and all run on one event loop."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._tail = _Tail()
        logger.setLevel(logging.INFO)
        logger.addHandler(self._tail)
        logger.addHandler(logging.StreamHandler())

        self._head = ray.get_runtime_context().get_node_id()
        ledger = ledger_options(settings.idle_timeout)
        self._host = Host(settings.policy, self._execute, ledger=ledger)
        self._roster = Roster(self._host, Starter(settings.agent_flags))
        self._drains = Drains(self._host, self._roster, self._head)
        self._idleness = Idleness(self._host, self._roster) if ledger else None
        self._lookout = Lookout(self._host, self._roster, self._drains, self._idleness)
        self._carrier = self._lookout.carrier
        self._chores = Chores()
        self._chores.start(self._lookout.run())

        # Ray would bury an error from here in a traceback, so `start` hands it over.
        self._page: str | Error | None = None
        try:
            self._page = settings.http and self._host.serve(settings.http, settings.secret_file)
        except Error as error:
            logger.error("there is no page: %s", error)
            self._page = error

    # For agents

    async def join(self, protocol: int, agent: Process, card: say.Card) -> None:
        if protocol != say.PROTOCOL:
            raise Error("the head node has an incompatible release of Sluice", "protocol")
        self._roster.join(agent, card)
        self._lookout.hurry()

    async def orders(self, agent: Process) -> list[say.Order]:
        if (link := self._roster.links.get(agent)) is None:
            raise Error("the conductor does not know this agent, which must join again", "refused")
        try:
            async with asyncio.timeout(_LONG_POLL):
                first = await link.orders.get()
        except TimeoutError:
            return []
        return [first, *(link.orders.get_nowait() for _ in range(link.orders.qsize()))]

    async def hear(self, agent: Process, news: say.News) -> None:
        if (member := self._roster.members.get(agent.node)) is None:
            return
        match news:
            case say.Noticed():
                self._drains.notice(member.node, news.source, news.time_left)
            case say.Staying():
                self._drains.tell_ray(member.node)
            case say.AtRisk():
                self._host.post(_native.RiskHinted(member.id, news.at_risk))
            case say.Blind():
                self._host.post(_native.Blinded(member.id, news.why))
            case say.Bait():
                self._carrier.baited(news)
            case say.Timed():
                self._carrier.timed(news)
            case say.Pinned() if agent == member.agent:
                self._carrier.pinned(member, news)
            case say.Unpinned() if agent == member.agent:
                for key in news.objects:
                    member.pins.pop(key, None)

    # For users

    async def start(self, settings: Settings) -> str | Error | None:
        """Returns the page's URL, or why it could not be served."""
        if settings != self._settings:
            raise Error("Sluice already runs on this cluster, with other settings", "refused")
        return self._page

    async def status(self) -> Status:
        self._host.flush()
        return self._host.status()

    async def reports(self, drains: list[int]) -> list[DrainReport]:
        return [report for report in map(self._host.report, drains) if report]

    async def drain(self, names: list[str], within: float | None) -> list[int]:
        nodes = await _nodes_named(names)
        if self._head in nodes:
            raise Error("the head node cannot be drained", "refused")
        for node in nodes:
            self._drains.notice(node, "operator", within)
        latest = {report["worker"]: report["id"] for report in self._host.status()["drains"]}
        return [latest[node] for node in nodes]

    async def why(self, name: str | None) -> list[str]:
        nodes = await (_nodes_named([name]) if name else asyncio.to_thread(_private.live_nodes))
        pins = {node: len(member.pins) for node, member in self._roster.members.items()}
        return await asyncio.to_thread(_why.explain, set(nodes), set(self._roster.links), pins)

    async def take_log(self) -> list[tuple[int, str]]:
        return [self._tail.lines.popleft() for _ in range(len(self._tail.lines))]

    def _execute(self, command: "_native.Command") -> None:
        # Ray has no gate for Admit, and no way to make its own writes honour Reserve.
        match command:
            case _native.SetState():
                # No notice is ever withdrawn, since Ray cannot take a drain back.
                if (member := self._roster.with_id(command.worker)) and not member.leaving:
                    self._drains.opened(member)
            case _native.TakeStock():
                self._lookout.take_stock(command)
            case _native.Send():
                self._carrier.send(command)
            case _native.Abort():
                self._carrier.abort(command)
            case _native.Probe():
                self._carrier.probe(command)
            case _native.Release():
                if member := self._roster.with_id(command.worker):
                    self._drains.release(member)
            case _native.ListMachines() if self._idleness:
                self._idleness.list_machines(command)
            case _native.Terminate():
                # A released node has been shut down, and its machine is the autoscaler's to end.
                self._host.post(_native.Terminated(command.machine))


async def _nodes_named(names: list[str]) -> list[str]:
    nodes = (await asyncio.to_thread(_private.live_nodes)).values()
    ids = []
    for name in names:
        found = [node.id for node in nodes if node.id.startswith(name) or node.host == name]
        if len(found) != 1:
            raise Error(f"{name!r} names {len(found)} live nodes, not one", "not_found")
        ids += found
    return ids
