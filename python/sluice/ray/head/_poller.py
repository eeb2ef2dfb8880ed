"""Takes snapshots of the cluster periodically, and reports them to the core."""

import asyncio
import contextlib
import time
from collections import deque

from sluice import _native
from sluice._host import Host
from sluice._log import logger
from sluice.ray.head import _snapshot
from sluice.ray.head._drains import Drains
from sluice.ray.head._idle import Idleness
from sluice.ray.head._members import Member, Members
from sluice.ray.head._snapshot import Snapshot
from sluice.ray.head._transfers import Transfers

_POLL_EVERY = 0.5
# Without a leaver or an idle timeout, the nodes are asked only this often. The polls in between ask
# only the head.
_ASK_NODES_EVERY = 5.0
# Dropping from a full queue is safe: the core repeats an unanswered request, and times out a send
# that stalls.
_MOST_QUEUED = 10_000


class Poller:
    def __init__(
        self, host: Host, members: Members, drains: Drains, idleness: Idleness | None
    ) -> None:
        self._host = host
        self._members = members
        self._drains = drains
        self._idleness = idleness
        self.transfers = Transfers(host, members, self._post_after_poll)
        self._list_requests: deque[_native.TakeStock] = deque(maxlen=_MOST_QUEUED)
        self._deferred: deque[_native.Event] = deque(maxlen=_MOST_QUEUED)
        self._wake = asyncio.Event()
        self._ask_nodes_at = 0.0

    def poll_soon(self) -> None:
        self._ask_nodes_at = 0.0
        self._wake.set()

    def list_objects(self, request: _native.TakeStock) -> None:
        self._list_requests.append(request)
        self.poll_soon()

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
        requests, deferred = list(self._list_requests), list(self._deferred)
        self._list_requests.clear()
        self._deferred.clear()
        pinned = {member: sum(member.pins.values()) for member in members.by_node.values()}
        if leavers or self._idleness or begun_at >= self._ask_nodes_at:
            self._ask_nodes_at = begun_at + _ASK_NODES_EVERY
            of_interest = {member.node for member in leavers}
            snapshot = await asyncio.to_thread(_snapshot.take, of_interest, set(members.sessions))
        else:
            snapshot = await asyncio.to_thread(_snapshot.take_from_head)

        members.refresh(snapshot, begun_at)
        self.transfers.expire_probes()
        for member in members.by_node.values():
            if member in pinned and member.node in snapshot.stats:
                self._report_usage(member, snapshot, pinned[member])
        leavers = [member for member in leavers if members.by_node.get(member.node) is member]
        counted = self.transfers.unsafe.refresh(snapshot, leavers)
        for request in requests:
            if members.with_id(request.worker) in counted:
                self._host.post(_native.StockTaken(request.id))
        for event in deferred:
            self._host.post(event)
        self._drains.refresh(snapshot)

    def _report_usage(self, member: Member, snapshot: Snapshot, pinned_before: int) -> None:
        stats = snapshot.stats[member.node]
        # A pinned copy may also be a primary one, so the sum is capped. Other copies do not count,
        # because Ray evicts them to make room.
        held = min(stats.primary + pinned_before, stats.used)
        held += max(0, sum(member.pins.values()) - pinned_before)
        # A node that ran a task since the last snapshot counts as busy: it may be between two.
        has_worked = stats.tasks_run > member.tasks_run
        member.tasks_run = stats.tasks_run
        tasks = max(sum(stats.tasks.values()), has_worked)
        in_use = self._idleness is not None and self._idleness.is_in_use(member, snapshot)
        self._host.post(_native.Usage(member.id, held, stats.objects, tasks, readers=int(in_use)))
