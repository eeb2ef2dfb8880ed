"""Surveys the cluster again and again, and tells the core what it sees."""

import asyncio
import contextlib
import time
from collections import deque

from sluice import _native
from sluice._host import Host
from sluice._log import logger
from sluice.ray import _survey
from sluice.ray._carrier import Carrier
from sluice.ray._drains import Drains
from sluice.ray._idle import Idleness
from sluice.ray._roster import Member, Roster
from sluice.ray._survey import Survey

_SURVEY_EVERY = 0.5
# While nothing depends on them, the nodes are left in peace, and only the head is asked.
_ASK_NODES_EVERY = 5.0
# The core repeats a request that gets no answer, and gives up on a send that stalls.
_ANSWERS_KEPT = 10_000


class Lookout:
    def __init__(
        self, host: Host, roster: Roster, drains: Drains, idleness: Idleness | None
    ) -> None:
        self._host = host
        self._roster = roster
        self._drains = drains
        self._idleness = idleness
        self.carrier = Carrier(host, roster, self._post_after_survey)
        self._stock_requests: deque[_native.TakeStock] = deque(maxlen=_ANSWERS_KEPT)
        self._deferred: deque[_native.Event] = deque(maxlen=_ANSWERS_KEPT)
        self._hurry = asyncio.Event()
        self._ask_nodes_at = 0.0

    def hurry(self) -> None:
        self._ask_nodes_at = 0.0
        self._hurry.set()

    def take_stock(self, request: _native.TakeStock) -> None:
        self._stock_requests.append(request)
        self.hurry()

    async def run(self) -> None:
        while True:
            begun_at = time.monotonic()
            self._hurry.clear()
            try:
                await self._survey(begun_at)
            except Exception:
                logger.exception("could not survey the cluster")
            # Surveys are paid for by the program's own processes, so even urgent ones pause.
            await asyncio.sleep(min(time.monotonic() - begun_at, _SURVEY_EVERY))
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_SURVEY_EVERY):
                    await self._hurry.wait()

    def _post_after_survey(self, event: "_native.Event") -> None:
        self._deferred.append(event)
        self.hurry()

    async def _survey(self, begun_at: float) -> None:
        roster = self._roster
        # A survey speaks only of what was there when it began.
        leavers = roster.leavers
        requests, deferred = list(self._stock_requests), list(self._deferred)
        self._stock_requests.clear()
        self._deferred.clear()
        pinned = {member: sum(member.pins.values()) for member in roster.members.values()}
        if leavers or self._idleness or begun_at >= self._ask_nodes_at:
            self._ask_nodes_at = begun_at + _ASK_NODES_EVERY
            of_interest = {member.node for member in leavers}
            survey = await asyncio.to_thread(_survey.take, of_interest, set(roster.links))
        else:
            survey = await asyncio.to_thread(_survey.glance)

        roster.follow(survey, begun_at)
        self.carrier.expire_probes()
        for member in roster.members.values():
            if member in pinned and member.node in survey.stats:
                self._report_usage(member, survey, pinned[member])
        leavers = [member for member in leavers if roster.members.get(member.node) is member]
        counted = self.carrier.stock.follow(survey, leavers)
        for request in requests:
            if roster.with_id(request.worker) in counted:
                self._host.post(_native.StockTaken(request.id))
        for event in deferred:
            self._host.post(event)
        self._drains.follow(survey)

    def _report_usage(self, member: Member, survey: Survey, pinned_before: int) -> None:
        stats = survey.stats[member.node]
        # A pinned copy may be a primary one too. Ray evicts all other copies to make room.
        held = min(stats.primary + pinned_before, stats.used)
        held += max(0, sum(member.pins.values()) - pinned_before)
        # A worker that is caught between two short tasks is about to get the next one.
        has_worked = stats.tasks_run > member.tasks_run
        member.tasks_run = stats.tasks_run
        tasks = max(sum(stats.tasks.values()), has_worked)
        engaged = self._idleness is not None and self._idleness.is_engaged(member, survey)
        self._host.post(_native.Usage(member.id, held, stats.objects, tasks, readers=int(engaged)))
