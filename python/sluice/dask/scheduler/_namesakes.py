"""Lets a replacement join under the name of a leaver, which Dask would refuse.

Such workers are namesakes. Dask shows the same name for each, because a cluster manager knows them
all by it: to the Kubernetes operator, it is their Deployment. Dask's alias for the name refers to
one of them, the name's holder, which is the newest one that stays, or else the newest.
"""

import asyncio
import itertools
import logging
import math
import time
from collections import deque
from collections.abc import Awaitable, Callable, Hashable
from typing import Any

from distributed import Scheduler
from distributed.comm import Comm
from distributed.scheduler import TaskState, WorkerState

from sluice.dask.scheduler._members import Members
from sluice.dask.scheduler._overrides import Overrides

logger = logging.getLogger("distributed.sluice")

# A replacement starts at the eviction, so it can arrive before the leaver's notice does.
_NOTICE_WAIT_SECONDS = 10.0
_POLL_SECONDS = 0.05
_NANNIES_REMEMBERED = 10_000


def _nanny_of(extra: dict[str, Any]) -> str:
    return str(extra.get("sluice", {}).get("supervisor", ""))


def _is_restricted_to(ts: TaskState, name: Hashable) -> bool:
    workers = (ts.annotations or {}).get("workers", ())
    return name in workers if isinstance(workers, list | tuple | set) else name == workers


class Namesakes:
    def __init__(self, scheduler: Scheduler, members: Members, overrides: Overrides) -> None:
        self._scheduler = scheduler
        self._members = members
        self._shared_names: set[Hashable] = set()
        # A nanny whose worker has shared its name may start that worker again.
        self._nannies: deque[str] = deque(maxlen=_NANNIES_REMEMBERED)
        overrides.wrap(scheduler, "add_worker", self._add_worker)

    def holds_name(self, ws: WorkerState) -> bool:
        return self._scheduler.aliases.get(ws.name) == ws.address

    def update(self) -> None:
        """Gives each shared name to its holder. Dask deletes an alias with any of its workers."""
        for name in [*self._shared_names]:
            workers = self._workers_named(name)
            if len(workers) < 2:
                self._shared_names.remove(name)
            if workers and not self.holds_name(holder := max(workers, key=self._claim)):
                self._give_name_to(holder)

    def on_worker_added(self, ws: WorkerState) -> None:
        if ws.name in self._shared_names:
            self._give_name_to(ws)

    def close(self) -> None:
        """Makes the names unique again, since Dask alone cannot remove two workers of one name."""
        for ws in self._scheduler.workers.values():
            if not self.holds_name(ws):
                ws.name = ws.address
                self._scheduler.aliases[ws.name] = ws.address
        self._shared_names.clear()

    async def _add_worker(
        self, add: Callable[..., Awaitable[None]], comm: Comm, **fields: Any
    ) -> None:
        name, aliases = fields["name"], self._scheduler.aliases
        if name in aliases and fields["address"] not in self._scheduler.workers:
            nanny = _nanny_of(fields["extra"])
            may_share = nanny in self._nannies or await self._wait_until_all_leave(name)
            if comm.closed():
                return
            if may_share and name in aliases:
                nannies = {nanny, *(_nanny_of(ws.extra) for ws in self._workers_named(name))}
                self._nannies.extend(filter(None, nannies))
                self._shared_names.add(name)
                # Dask sets the alias again before it yields.
                del aliases[name]
        await add(comm, **fields)

    async def _wait_until_all_leave(self, name: Hashable) -> bool:
        give_up_at = time.monotonic() + _NOTICE_WAIT_SECONDS
        for attempt in itertools.count():
            staying = [*filter(self._members.stays, self._workers_named(name))]
            if not staying:
                return True
            if time.monotonic() > give_up_at or not all(map(self._hears_notices, staying)):
                break
            if attempt == 0:
                logger.info("a second worker named %s waits for the notice of the first", name)
            await asyncio.sleep(_POLL_SECONDS)
        return False

    def _claim(self, ws: WorkerState) -> tuple[bool, float]:
        # A worker that is no member yet has only just joined.
        member = self._members.by_address.get(ws.address)
        return self._members.stays(ws), member.id if member else math.inf

    def _hears_notices(self, ws: WorkerState) -> bool:
        member = self._members.by_address.get(ws.address)
        return member is not None and bool(member.agent_info["spot_aware"])

    def _workers_named(self, name: Hashable) -> list[WorkerState]:
        return [ws for ws in self._scheduler.workers.values() if ws.name == name]

    def _give_name_to(self, ws: WorkerState) -> None:
        scheduler = self._scheduler
        scheduler.aliases[ws.name] = ws.address
        # Dask turned the name into an address when each task was submitted.
        for ts in scheduler.tasks.values():
            if ts.worker_restrictions and _is_restricted_to(ts, ws.name):
                ts.worker_restrictions.add(ws.address)
        if ws in scheduler.running:
            runnable = scheduler.bulk_schedule_unrunnable_after_adding_worker(ws)
            scheduler.transitions(runnable, "sluice-namesake")
