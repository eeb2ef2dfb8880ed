"""Takes snapshots of the cluster periodically, and reports them to the core."""

import asyncio
import contextlib
import functools
import time
from collections import deque

from sluice import _native
from sluice._host import Host
from sluice._log import logger
from sluice.ray.head import _snapshot
from sluice.ray.head._dead_nodes import DeadNodes
from sluice.ray.head._drains import Drains
from sluice.ray.head._idle import Idleness
from sluice.ray.head._members import Member, Members
from sluice.ray.head._moves import Moves
from sluice.ray.head._processes import Processes
from sluice.ray.head._reporter import Reporter
from sluice.ray.head._snapshot import Snapshot
from sluice.ray.head._survey import Survey
from sluice.ray.head._transfers import Transfers

_POLL_EVERY = 0.5
# Without a leaver, an idle timeout or protection, the nodes are asked only this often. The polls in
# between ask only the head.
_ASK_NODES_EVERY = 5.0
# Dropping from a full queue is safe: the core times out a send that stalls.
_MOST_QUEUED = 10_000
_LISTED_WITHIN = 3.0


class Poller:
    def __init__(
        self,
        host: Host,
        members: Members,
        drains: Drains,
        idleness: Idleness | None,
        protects: bool,
    ) -> None:
        self._host = host
        self._members = members
        self._drains = drains
        self._idleness = idleness
        self._protects = protects
        self._survey = Survey()
        self._dead_nodes = DeadNodes()
        self._reporter = Reporter(host)
        self.moves = Moves(host, members, self._reporter, self.poll_soon)
        self._processes = Processes(members, self.moves)
        self.transfers = Transfers(host, members, self._reporter, self.moves, self._post_after_poll)
        # The latest unanswered Sync, by worker.
        self._syncs: dict[int, _native.Sync] = {}
        self._deferred: deque[_native.Event] = deque(maxlen=_MOST_QUEUED)
        self._wake = asyncio.Event()
        self._ask_nodes_at = 0.0
        # It is set once a poll that began after it was made has listed all objects.
        self._listed: asyncio.Event | None = None

    async def list_now(self) -> None:
        """Waits until the core knows the objects that exist now, but not for long."""
        listed = self._listed = self._listed or asyncio.Event()
        self.poll_soon()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_LISTED_WITHIN):
                await listed.wait()

    def poll_soon(self) -> None:
        self._ask_nodes_at = 0.0
        self._wake.set()

    def start_listing(self, member: Member) -> None:
        # The core has ignored the objects that no listed node held.
        if self._protects:
            self._reporter.report_again(member.id)
        member.is_listed = True

    def sync(self, command: _native.Sync) -> None:
        member = self._members.with_id(command.worker)
        if member and not member.leaving:
            # A staying node counts by its pins, which are reported as they are made. A poll could
            # also take longer than the core waits for this answer.
            self._host.post(_native.Synced(command.id, member.id))
        else:
            self._syncs[command.worker] = command
            self.poll_soon()

    def on_rebuild(self) -> None:
        self.transfers.abort_all()
        self._reporter.report_again()

    async def run(self) -> None:
        while True:
            begun_at = time.monotonic()
            self._wake.clear()
            try:
                await self._poll(begun_at)
            except Exception:
                logger.exception("could not poll the cluster")
            # A snapshot costs the program's own processes time, so even urgent polls are spaced.
            await asyncio.sleep(min(time.monotonic() - begun_at, _POLL_EVERY))
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_POLL_EVERY):
                    await self._wake.wait()

    def _post_after_poll(self, event: "_native.Event") -> None:
        self._deferred.append(event)
        self.poll_soon()

    async def _poll(self, begun_at: float) -> None:
        members = self._members
        # A snapshot can answer only for the leavers and requests that existed when it began.
        leavers = members.leavers
        self._syncs = {one.id: self._syncs[one.id] for one in leavers if one.id in self._syncs}
        syncs, deferred = dict(self._syncs), list(self._deferred)
        self._deferred.clear()
        pinned = {member: sum(member.pins.values()) for member in members.by_node.values()}
        listed, self._listed = self._listed, None
        if leavers or self._idleness or self._protects or begun_at >= self._ask_nodes_at:
            self._ask_nodes_at = begun_at + _ASK_NODES_EVERY
            survey = functools.partial(
                self._survey.add_objects,
                leaving={member.node for member in leavers},
                protected={member.node for member in members.protected},
                ignored=set(members.sessions),
                must_list=bool(syncs or listed),
                must_locate=bool(deferred) or self.transfers.copies.take_doubt(),
            )
            snapshot = await asyncio.to_thread(_snapshot.take, survey)
        else:
            snapshot = await asyncio.to_thread(_snapshot.take_from_head)

        members.refresh(snapshot, begun_at)
        self.transfers.expire_probes()
        at_stake = self._processes.refresh(snapshot, begun_at)
        for member in members.by_node.values():
            if member in pinned and member.node in snapshot.stats:
                self._report_usage(
                    member, snapshot, pinned[member], member.node in at_stake.serving
                )
        incomplete = self.transfers.copies.refresh(snapshot, at_stake.reports)
        # A Sync is answered only once earlier commands have been obeyed.
        incomplete |= self.transfers.leavers_awaiting_drops() | self.moves.unmeasured_nodes()
        for member in leavers:
            is_member = members.by_node.get(member.node) is member
            if not (sync := syncs.get(member.id)) or not is_member or member.node in incomplete:
                continue
            # Until Ray drains the node, a task can start there, and the release would kill it.
            if not sync.is_last or member.node in snapshot.draining:
                self._host.post(_native.Synced(sync.id, member.id))
                if self._syncs[member.id] is sync:
                    del self._syncs[member.id]
        for event in deferred:
            self._host.post(event)
        self._drains.refresh(snapshot)
        if listed:
            listed.set()
        if self._protects and await asyncio.to_thread(self._dead_nodes.tell_ray, snapshot):
            self.poll_soon()

    def _report_usage(
        self, member: Member, snapshot: Snapshot, pinned_before: int, runs_service: bool
    ) -> None:
        stats = snapshot.stats[member.node]
        # A pinned copy may also be a primary one, so the sum is capped. Other copies do not count,
        # because Ray evicts them to make room.
        beside_pins = min(stats.primary + pinned_before, stats.used) - pinned_before
        kept_up_by = self._idleness.kept_up_by(member, snapshot) if self._idleness else ""
        # A node that ran a task since the last snapshot may be between two.
        if stats.ended > member.tasks_run:
            kept_up_by = "recent tasks"

        def held() -> int:
            return max(0, beside_pins + sum(member.pins.values()))

        member.tasks_run, member.room = stats.ended, max(0, member.limit - held())
        member.usage = lambda: _native.Usage(
            member.id,
            held(),
            stats.objects + len(member.pins),
            stats.running,
            kept_up_by=kept_up_by,
            runs_service=runs_service,
        )
        self._host.post(member.usage())
