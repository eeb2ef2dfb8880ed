"""The actor on the head node that hosts the core."""

import asyncio
import logging
from collections import deque
from collections.abc import Mapping, Sequence
from typing import NamedTuple, cast

import ray

from sluice import DrainReport, Error, Policy, Status, _native
from sluice._host import Host
from sluice._log import logger
from sluice._policy import protects
from sluice.ray import _messages as messages
from sluice.ray import _private
from sluice.ray._background import BackgroundTasks
from sluice.ray._private import Process
from sluice.ray.actors import _messages as moves
from sluice.ray.head import _why
from sluice.ray.head._drains import Drains
from sluice.ray.head._idle import Idleness, ledger_options
from sluice.ray.head._losses import Losses
from sluice.ray.head._members import Members
from sluice.ray.head._origins import Origins
from sluice.ray.head._poller import Poller
from sluice.ray.head._starter import AgentStarter

_LONG_POLL = 2.0
_LOG_LINES_KEPT = 1000


class Settings(NamedTuple):
    policy: Policy | None
    idle_timeout: float | None
    # The flags of the agents that the actor starts. If None, nodes should start their own.
    agent_flags: Mapping[str, str] | None
    http: str | None
    secret_file: str | None
    http_files: Mapping[str, str] | None = None

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        """Leaves out `http_files` if it is not set, because an earlier release's actor lacks it."""
        return Settings, tuple(self) if self.http_files else self[:-1]


class _LogBuffer(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self.lines: deque[tuple[int, str]] = deque(maxlen=_LOG_LINES_KEPT)

    def emit(self, record: logging.LogRecord) -> None:
        self.lines.append((record.levelno, self.format(record)))


class CoordinatorActor:
    """Hosts the core. Its public methods are called through Ray, and all run on one event loop.

    Earlier releases depend on the exact set of methods, private ones too: see ray/_conductor.py.
    """

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._log_buffer = _LogBuffer()
        logger.setLevel(logging.INFO)
        logger.addHandler(self._log_buffer)
        logger.addHandler(logging.StreamHandler())

        self._head = ray.get_runtime_context().get_node_id()
        ledger = ledger_options(settings.idle_timeout)
        self._host = Host(
            settings.policy,
            self._execute,
            on_rebuild=lambda: self._poller.on_rebuild(),
            ledger=ledger,
        )
        self._members = Members(self._host, AgentStarter(settings.agent_flags))
        self._drains = Drains(self._host, self._members, self._head)
        self._idleness = Idleness(self._host, self._members) if ledger else None
        self._poller = Poller(
            self._host, self._members, self._drains, self._idleness, protects(settings.policy)
        )
        self._transfers = self._poller.transfers
        self._origins = Origins(self._host)
        self._background = BackgroundTasks()
        self._background.start(self._poller.run())
        self._background.start(Losses(self._host, self._members).run())

        # Ray would wrap a constructor's error in a traceback, so `start` returns it instead.
        self._page: str | Error | None = None
        try:
            self._page = settings.http and self._host.serve(
                settings.http, settings.secret_file, **settings.http_files or {}
            )
        except Error as error:
            logger.error("there is no page: %s", error)
            self._page = error

    # For agents and movable actors

    async def join(self, protocol: int, agent: Process, info: messages.AgentInfo) -> bool:
        """Returns True, where release 0.1.0 returns None: the agent may send `Noticed.firm`."""
        if protocol != messages.PROTOCOL:
            raise Error("the head node has an incompatible release of Sluice", "protocol")
        # The cluster ends with its head, so a spare copy is nowhere safer than there.
        if agent.node == self._head and protects(self._settings.policy):
            info = info._replace(grace=None)
        self._members.join(agent, info)
        self._poller.poll_soon()
        return True

    async def orders(
        self, agent: "Process | moves.MovableActor"
    ) -> "Sequence[messages.Request | moves.Request]":
        if isinstance(agent, moves.MovableActor):
            return await self._poller.moves.next_request(agent, _LONG_POLL)
        if (session := self._members.sessions.get(agent)) is None:
            raise Error(
                "the coordinator does not know this agent, which must join again", "refused"
            )
        try:
            async with asyncio.timeout(_LONG_POLL):
                first = await session.requests.get()
        except TimeoutError:
            return []
        return [first, *(session.requests.get_nowait() for _ in range(session.requests.qsize()))]

    async def hear(
        self,
        agent: "Process | moves.MovableActor",
        update: "messages.Update | messages.Site | messages.SigtermTimes | moves.Update",
    ) -> None:
        if isinstance(agent, moves.MovableActor):
            return self._poller.moves.hear(agent, cast(moves.Update, update))
        if isinstance(update, messages.Site):
            self._members.sites[agent] = update
        if (member := self._members.by_node.get(agent.node)) is None:
            return
        match update:
            case messages.Noticed():
                self._drains.notice(member.node, update.source, update.time_left, update.firm)
            case messages.Staying():
                self._drains.drain_in_ray(member.node)
            case messages.SigtermTimes():
                self._drains.hear_sigterm_times(member, update)
            case messages.AtRisk():
                self._host.post(_native.RiskHinted(member.id, update.at_risk))
            case messages.SourceHealth():
                self._host.post(_native.SourceHealth(member.id, update.why))
            case messages.ProbeObjects():
                self._transfers.on_probe_objects(update)
            case messages.Timed():
                self._transfers.timed(update)
            case messages.Pinned() if agent == member.agent:
                self._transfers.pinned(member, update)
            case messages.Unpinned() if agent == member.agent:
                self._transfers.unpinned(member, update)

    # For users

    async def start(self, settings: Settings) -> str | Error | None:
        """Returns the page's URL, or why it could not be served."""
        if settings != self._settings:
            raise Error("Sluice already runs on this cluster, with other settings", "refused")
        return self._page

    async def status(self) -> Status:
        if protects(self._settings.policy):
            await self._poller.list_now()
        self._host.flush()
        status = self._host.status()
        await self._origins.name_origins(status["drains"])
        return status

    async def reports(self, drains: list[int]) -> list[DrainReport]:
        reports = [report for report in map(self._host.report, drains) if report]
        await self._origins.name_origins(reports)
        return reports

    async def drain(self, names: list[str], within: float | None) -> list[int]:
        nodes = await _nodes_named(names)
        if self._head in nodes:
            raise Error("the head node cannot be drained", "refused")
        for node in nodes:
            self._drains.notice(node, "operator", within, firm=True)
        latest = {report["worker"]: report["id"] for report in self._host.status()["drains"]}
        return [latest[node] for node in nodes]

    async def why(self, name: str | None) -> list[str]:
        losses = [one for one in self._host.losses() if one["worker"].startswith(name or "")]
        lost = _why.explain_losses(losses, with_keys=bool(name))
        live = await asyncio.to_thread(_private.live_nodes)
        if name and lost and not any(node.startswith(name) for node in live):
            return lost
        nodes = await _nodes_named([name]) if name else live
        pins = {node: len(member.pins) for node, member in self._members.by_node.items()}
        agents, movable = set(self._members.sessions), self._poller.moves.remarks()
        return await asyncio.to_thread(_why.explain, set(nodes), agents, pins, movable) + lost

    async def take_log(self) -> list[tuple[int, str]]:
        return [self._log_buffer.lines.popleft() for _ in range(len(self._log_buffer.lines))]

    def _execute(self, command: "_native.Command") -> None:
        # Admit and Reserve are ignored: Ray has no gate for tasks, and cannot keep room free.
        match command:
            case _native.SetState() if command.state != _native.WorkerState.running:
                # No notice is ever withdrawn, since Ray cannot take a drain back.
                if (member := self._members.with_id(command.worker)) and not member.leaving:
                    self._drains.opened(member)
            case _native.ListObjects():
                if member := self._members.with_id(command.worker):
                    self._poller.start_listing(member)
            case _native.Sync():
                self._poller.sync(command)
            case _native.Send():
                self._transfers.send(command)
            case _native.ForceMoves():
                if member := self._members.with_id(command.worker):
                    self._poller.moves.force(member)
            case _native.Abort():
                self._transfers.abort(command.send)
            case _native.DropCopies():
                self._transfers.drop_copies(command)
            case _native.Probe():
                self._transfers.probe(command)
            case _native.Release():
                if member := self._members.with_id(command.worker):
                    self._drains.release(member)
            case _native.Publish():
                self._origins.on_published(command.drain)
            case _native.ListMachines() if self._idleness:
                self._idleness.list_machines(command)
            case _native.Terminate():
                # A released node has been shut down, and the autoscaler terminates its machine.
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
