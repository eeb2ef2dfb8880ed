"""Shows movable actors to the core as objects, and carries out its Sends of them."""

import asyncio
import contextlib
import math
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from sluice import _native
from sluice._host import Host
from sluice._log import logger
from sluice._native import Immovability
from sluice.ray._background import BackgroundTasks
from sluice.ray._private import Actor, Process
from sluice.ray.actors import _keeper
from sluice.ray.actors import _messages as messages
from sluice.ray.head._members import Member, Members
from sluice.ray.head._placement import Placement
from sluice.ray.head._reporter import Report, Reporter
from sluice.ray.head._snapshot import Snapshot

_NO_PLACE = "no other node has the resources for an actor"
_HAS_DEPENDANTS = "moving an actor would end objects or actors that it owns"

# A leaver's first listing waits this long for the sizes of its actors.
_MEASURED_WITHIN = 1.0
_FIRST_RETRY_AFTER = 1.0
_LONGEST_RETRY_AFTER = 30.0
_RESTARTS_WITHIN = 30.0
# The core may take a move for stalled after this long, and what its state needs at this rate.
_STORED_WITHIN = 30.0
_SLOWEST_RATE = 5e6
# A trial has none of the actor's resources, and a state may need these to load.
_ACCELERATORS = {"GPU", "TPU", "NPU", "HPU", "neuron_cores"}


@dataclass
class _Session:
    actor: messages.MovableActor
    heard_at: float = 0.0
    request: messages.Request | None = None
    asked: asyncio.Event = field(default_factory=asyncio.Event)


@dataclass
class _Move:
    actor: Actor
    session: _Session
    leaver: Member
    asked_at: float = field(default_factory=time.monotonic)
    size: int = 0
    is_measured: bool = False
    failure: str = ""
    failures: int = 0
    retry_at: float = 0.0
    # The node on which Ray is expected to restart it.
    place: str | None = None
    # The objects and actors that others use, and that end with its process.
    dependants: Mapping[str, Report] = field(default_factory=dict)

    # The rest is set from its Send on.
    send: int = 0
    receiver: Member | None = None
    is_stored: bool = False
    exited_at: float | None = None
    restarted: messages.Restarted | None = None

    @property
    def obstacle(self) -> str:
        """Why the actor should not move yet, although it could."""
        if self.receiver or self.leaver.moves_are_forced:
            return ""
        if self.dependants:
            return _HAS_DEPENDANTS
        return "" if self.place else _NO_PLACE

    @property
    def waits_because(self) -> str:
        return self.failure or (self.obstacle if self.is_measured else messages.CALLS_RUN_ON)


class Moves:
    def __init__(
        self, host: Host, members: Members, reporter: Reporter, poll_soon: Callable[[], None]
    ) -> None:
        self._host = host
        self._members = members
        self._reporter = reporter
        self._poll_soon = poll_soon
        self._sessions: dict[Process, _Session] = {}
        self._moves: dict[Process, _Move] = {}
        self._background = BackgroundTasks()

    # From the actors

    async def next_request(
        self, actor: messages.MovableActor, within: float
    ) -> list[messages.Request]:
        if not self._sessions:
            self._background.start(asyncio.to_thread(_keeper.start))
        session = self._sessions.setdefault(actor.process, _Session(actor))
        session.heard_at = time.monotonic()
        if session.request is None:
            session.asked.clear()
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(session.asked.wait(), within)
        return [session.request] if session.request else []

    def hear(self, actor: messages.MovableActor, update: messages.Update) -> None:
        self._poll_soon()
        if isinstance(update, messages.Restarted):
            self._on_restarted(actor, update)
        elif move := self._moves.get(actor.process):
            move.session.request = None
            match update:
                case messages.Measured():
                    move.size, move.is_measured, move.failure = update.size, True, ""
                case messages.Stored() if move.receiver:
                    move.size, move.is_stored = update.size, True
                    self._reporter.report({key_of(move.actor): self._report_of(move)})
                case messages.Failed():
                    self._on_failed(move, update)

    # From the core

    def send(self, send: _native.Send, receiver: Member) -> set[str]:
        """Starts the moves in the Send, and returns their keys. A move cannot be aborted."""
        keys = {key for key, _ in send.objects}
        moves = {key: one for one in self._moves.values() if (key := key_of(one.actor)) in keys}
        for move in moves.values():
            move.send = send.id
            if move.receiver is None:
                move.receiver = receiver
                can_try = _ACCELERATORS.isdisjoint(move.actor.resources)
                self._ask(move, messages.Move(receiver.node, move.place if can_try else None))
        return set(moves)

    def force(self, leaver: Member) -> None:
        """Moves the leaver's actors even if that stops them for long, or ends what they own."""
        leaver.moves_are_forced = True
        for move in self._moves.values():
            if move.leaver is leaver and move.retry_at < math.inf:
                move.retry_at = 0.0
        self._poll_soon()

    # From the polls

    def is_movable(self, actor: Actor) -> bool:
        return actor.process in self._sessions

    def is_moving(self, process: Process) -> bool:
        """This stays true after the process has exited."""
        return process in self._moves

    def remarks(self) -> dict[Process, str]:
        """Returns what `why` adds to the name of each movable actor."""
        remarks = dict.fromkeys(self._sessions, ", which is movable")
        for process, move in self._moves.items():
            if process in remarks and move.waits_because and not self._is_awaited(move):
                remarks[process] += f", but {move.waits_because}"
        return remarks

    def refresh(
        self,
        snapshot: Snapshot,
        begun_at: float,
        on_leavers: Mapping[Process, Actor],
        dependants: Mapping[Process, Mapping[str, Report]],
    ) -> dict[str, Report]:
        """Takes the movable actors on leavers, and returns reports of them and what they own."""
        self._sessions = {
            process: session
            for process, session in self._sessions.items()
            if session.heard_at >= begun_at or not snapshot.has_ended(process)
        }
        self._track(on_leavers)
        if not self._moves:
            return {}
        staying = snapshot.nodes.keys() - snapshot.draining.keys()
        placement = Placement(snapshot, staying - {one.node for one in self._members.leavers})
        for move in self._moves.values():
            if move.receiver and move.place and not move.restarted:
                placement.take(move.place, move.actor.resources)

        reports: dict[str, Report] = {}
        for process, move in self._moves.items():
            if move.receiver is None:
                move.dependants = dependants.get(process, {})
                self._prepare(move, placement)
            elif not move.is_stored and self._may_take_longer(move):
                self._host.post(_native.SendBusy(move.send))
            reports |= move.dependants
            if not self._is_awaited(move):
                reports[key_of(move.actor)] = self._report_of(move)
        return reports

    def unmeasured_nodes(self) -> set[str]:
        return {move.leaver.node for move in self._moves.values() if self._is_awaited(move)}

    def busy_nodes(self) -> set[str]:
        """A leaver stays until its actors run again, so that its report tells if one does not."""
        now = time.monotonic()
        return {
            move.leaver.node
            for move in self._moves.values()
            if move.exited_at is None
            or (move.place and not move.restarted and now - move.exited_at < _RESTARTS_WITHIN)
        }

    def _track(self, on_leavers: Mapping[Process, Actor]) -> None:
        for process, move in list(self._moves.items()):
            has_left = self._members.by_node.get(process.node) is not move.leaver
            if has_left or (process not in on_leavers and not move.is_stored):
                del self._moves[process]
            elif process not in on_leavers and move.exited_at is None:
                move.exited_at = time.monotonic()
                if not move.place:
                    logger.warning("actor %s waits for a node with its resources", move.actor)
        for process in (on_leavers.keys() & self._sessions.keys()) - self._moves.keys():
            leaver = self._members.by_node[process.node]
            self._moves[process] = _Move(on_leavers[process], self._sessions[process], leaver)
            # No sample shows how long an actor takes to end its calls and to be pickled.
            self._host.post(_native.CostsUnknown(leaver.id))

    def _prepare(self, move: _Move, placement: Placement) -> None:
        """Finds the actor's place, and has it measured if that is due."""
        move.place = placement.node_for(move.actor, move.session.actor.needs_free_cpu)
        if move.place:
            placement.take(move.place, move.actor.resources)
        if not (move.is_measured or move.session.request) and time.monotonic() >= move.retry_at:
            self._ask(move, messages.Measure(stay_paused=not move.obstacle))

    def _report_of(self, move: _Move) -> Report:
        leaver = move.leaver.id
        if move.restarted and move.restarted.problem:
            cause = f"an actor started afresh, because {move.restarted.problem}"
            return Report(move.size, (leaver,), cause, immovability=Immovability.lost)
        if move.receiver and move.is_stored:
            is_member = self._members.by_node.get(move.receiver.node) is move.receiver
            receiver = move.receiver.id if is_member else _native.OUTSIDE_FLEET
            return Report(move.size, (receiver,) if move.restarted else (leaver, receiver))
        if cause := move.waits_because:
            is_final = move.retry_at == math.inf
            kind = Immovability.lasting if is_final else Immovability.until_forced
            return Report(move.size, (leaver,), cause, immovability=kind)
        # Ray spills the chunks that do not fit, so a state may be larger than every store. It then
        # claims half of the most room, and its size is corrected once it has been stored.
        most_room = max((one.room for one in self._members.stayers), default=0)
        return Report(move.size if move.size <= most_room else most_room // 2, (leaver,))

    def _on_failed(self, move: _Move, failed: messages.Failed) -> None:
        pause = min(_FIRST_RETRY_AFTER * 2**move.failures, _LONGEST_RETRY_AFTER)
        move.retry_at = math.inf if failed.is_final else time.monotonic() + pause
        move.failure, move.failures = failed.cause, min(move.failures + 1, 10)
        move.is_measured = move.is_stored = False
        move.receiver = None
        self._reporter.report({key_of(move.actor): self._report_of(move)})

    def _on_restarted(self, actor: messages.MovableActor, restarted: messages.Restarted) -> None:
        for move in self._moves.values():
            if move.actor.id == actor.id and move.is_stored and not move.restarted:
                move.restarted = restarted
                if restarted.problem:
                    logger.error("actor %s started afresh: %s", move.actor, restarted.problem)
                else:
                    logger.info("actor %s has moved to node %s", move.actor, actor.process.node)

    def _ask(self, move: _Move, request: messages.Request) -> None:
        move.session.request, move.asked_at = request, time.monotonic()
        move.session.asked.set()

    def _is_awaited(self, move: _Move) -> bool:
        is_first = not (move.is_measured or move.failures)
        return is_first and time.monotonic() - move.asked_at < _MEASURED_WITHIN

    def _may_take_longer(self, move: _Move) -> bool:
        return time.monotonic() - move.asked_at < _STORED_WITHIN + move.size / _SLOWEST_RATE


def key_of(actor: Actor) -> str:
    return f"actor {actor}"
