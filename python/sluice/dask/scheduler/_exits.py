"""Dask's own ways of ending a worker: retirement, scaling down, shutdown and restart.

Dask moves a retiring worker's keys itself. Sluice steps in only where Dask would lose them.
"""

import asyncio
import contextlib
import re
import time
from collections.abc import Awaitable, Callable, Iterable
from typing import Any

from distributed import Scheduler

from sluice import _native
from sluice._host import Host
from sluice.dask.scheduler._members import Member, Members
from sluice.dask.scheduler._overrides import Overrides

_Method = Callable[..., Awaitable[dict[str, Any]]]

# `close_gracefully`, which `--lifetime` calls too, retires its worker under this stimulus.
_CLOSES_GRACEFULLY = "worker-close-gracefully"
# How long a worker that must exit may wait: for a replacement, or else for room elsewhere.
_REPLACEMENT_WAIT_SECONDS = 120.0
_ROOM_WAIT_SECONDS = 10.0
_ADAPTIVE_SILENT_SECONDS = 30.0
_SHUTDOWN_SECONDS = 30.0
_POLL_SECONDS = 0.5


class Exits:
    def __init__(
        self,
        scheduler: Scheduler,
        host: Host,
        members: Members,
        overrides: Overrides,
        is_sending: Callable[[Member], bool],
    ) -> None:
        self._scheduler = scheduler
        self._host = host
        self._members = members
        self._is_sending = is_sending
        self._restarts = 0
        self._adaptive_seen_at = float("-inf")
        overrides.wrap(scheduler, "retire_workers", self._retire_workers)
        overrides.wrap(scheduler, "restart_workers", self._restart_workers)

    @property
    def is_restarting(self) -> bool:
        """A restart waits until every worker is back, so no leaver may go meanwhile."""
        return self._restarts > 0

    def note_adaptive(self) -> None:
        self._adaptive_seen_at = time.monotonic()

    async def _restart_workers(
        self, restart: _Method, workers: list[str] | None = None, **options: Any
    ) -> dict[str, Any]:
        for member in self._members:
            if workers is None or member.ws.address in workers:
                member.comes_back = bool(member.ws.nanny)
                if not member.ws.has_what:
                    member.may_close_until = time.monotonic() + _SHUTDOWN_SECONDS
        self._restarts += 1
        try:
            return await restart(workers, **options)
        finally:
            self._restarts -= 1

    async def _retire_workers(
        self, retire: _Method, workers: list[Any] | None = None, **options: Any
    ) -> dict[str, Any]:
        if workers is None:
            names = {*map(str, options.get("names") or ())}
            for member in self._members:
                member.was_scaled_down |= member.dask_name in names
            return await retire(**options)
        # A cluster manager gives names, which Dask ignores, and then closes those workers anyway.
        named = self._named(one for one in workers if one not in self._scheduler.workers)
        if named and named | self._members.parking_workers >= {*self._members}:
            for member in named:
                member.may_close_until = time.monotonic() + _SHUTDOWN_SECONDS
                member.is_shutting_down = not options  # A client's call has options.
            named = set()  # The cluster is shutting down.
        exiting = set(named)
        if (options.get("stimulus_id") or "").startswith(_CLOSES_GRACEFULLY):
            for member in filter(None, map(self._members.by_address.get, workers)):
                member.comes_back = member.agent_info.get("restarts", False) and not member.leaving
                exiting.add(member)
        # The core may release a leaver meanwhile. Closing it then would break its own request.
        for member in exiting:
            member.closes_itself = True
        retired = await retire([*workers, *(member.ws.address for member in named)], **options)
        await asyncio.gather(*map(self._drain_before_exit, exiting))
        return retired

    def _named(self, names: Iterable[object]) -> set[Member]:
        """A job with several processes has its own name, and each of them a numbered one."""
        wanted = {*map(str, names)}
        jobs = wanted - {member.dask_name for member in self._members}
        return {
            member
            for member in self._members
            if member.dask_name in wanted or re.sub(r"-\d+$", "", member.dask_name) in jobs
        }

    async def _drain_before_exit(self, member: Member) -> None:
        """Saves the keys of a worker that is about to exit, if Dask has found no place for them."""
        if member.id not in self._members.by_id or not member.has_agent:
            return
        seconds = 0.0
        if time.monotonic() - self._adaptive_seen_at < _ADAPTIVE_SILENT_SECONDS:
            seconds = _REPLACEMENT_WAIT_SECONDS
        elif self._members.bucket or any(
            self._members.stays(other.ws) for other in self._members if other is not member
        ):
            seconds = _ROOM_WAIT_SECONDS
        for time_left in (seconds, None):
            self._host.post(
                _native.Noticed(member.id, _native.Notice(_native.SCHEDULER_SOURCE, time_left))
            )
        # Its running tasks do not keep it beyond the deadline, since Dask would not wait for them.
        give_up_at = time.monotonic() + seconds
        while not member.is_gone.is_set():
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(member.is_gone.wait(), _POLL_SECONDS)
            if time.monotonic() > give_up_at and not self._is_sending(member):
                return
