"""Reports each worker's totals to the core, whenever they have changed."""

import time
from collections.abc import Callable

from distributed.scheduler import TaskState

from sluice import _native
from sluice.dask.scheduler._gates import expected_output_bytes
from sluice.dask.scheduler._members import Member, Members

# A process's size is rounded up to this share of its ceiling, or each heartbeat would be news.
_STEP = 1 / 256
# A task that has needed much memory is likely to be followed by its like.
_PEAK_COUNTS_SECONDS = 60.0


class UsageReports:
    def __init__(
        self,
        members: Members,
        post: "Callable[[_native.Event], None]",
        kept_up_by: Callable[[Member], str],
        protects: bool,
    ) -> None:
        self._members = members
        self._post = post
        self._kept_up_by = kept_up_by
        self._protects = protects

    def report_all(self) -> None:
        for member in self._members:
            self.report(member)
        if self._members.bucket:
            self.report(self._members.bucket)

    def report(self, member: Member) -> None:
        ws = member.ws
        tasks, outputs, kept_up_by = 0, 0, ""
        if member.leaving:
            tasks, outputs = len(ws.processing), expected_output_bytes(member)
            kept_up_by = self._kept_up_by(member)
        room = None if member.is_bucket else _most_room(member)
        usage = (ws.nbytes, len(ws.has_what), tasks, outputs, room, kept_up_by, member.spill_rate)
        usable = _usable_memory(member) if self._protects else None
        if (*usage, usable) != member.usage:
            member.usage = (*usage, usable)
            self._post(_native.Usage(member.id, *usage, usable_memory=usable))

    def report_at_least(self, member: Member, keys: list[TaskState]) -> None:
        """Dask has already taken its keys from a removed worker."""
        held, count, *_ = member.usage or (0, 0)
        size = sum(ts.get_nbytes() for ts in keys)
        self._post(_native.Usage(member.id, max(held, size), max(count, len(keys))))

    def report_no_keys(self, member: Member) -> None:
        """Keeps the last count of tasks, which Dask has already taken from a removed worker."""
        _bytes, _keys, tasks, *_ = member.usage
        self._post(_native.Usage(member.id, 0, 0, tasks))


def _usable_memory(member: Member) -> int | None:
    """Returns how many bytes of keys it can hold before the size of its process makes it spill."""
    if member.parking:
        return None
    # An agent of release 0.1.0 cannot refuse a spare copy, so it has no room for any.
    if not (spill_at := member.agent_info.get("spill_at", 0)):
        return 0
    metrics = member.ws.metrics
    in_keys = metrics["managed_bytes"] - metrics["spilled_bytes"]["memory"]
    other: int = max(0, metrics["memory"] - in_keys)
    other += -other % max(1, int(spill_at * _STEP))
    peak, until = member.other_memory
    if other >= peak or time.monotonic() > until:
        member.other_memory = other, time.monotonic() + _PEAK_COUNTS_SECONDS
    return max(0, int(spill_at) - member.other_memory[0])


def _most_room(member: Member) -> int:
    """Returns the room by the size of the process, which has more in it than Dask counts."""
    info, metrics = member.agent_info, member.ws.metrics
    # An agent of release 0.1.0 has no ceiling, and its spill is all disk.
    ceiling: int = info.get("ceiling", info["full_at"])
    disk: int = info.get("disk", info["memory"] if member.parking else info["spill"])
    step = max(1, int(ceiling * _STEP))
    size: int = metrics["memory"] + -metrics["memory"] % step
    if size >= info["full_at"]:
        return max(0, ceiling - size)
    return ceiling - size + max(0, disk - int(metrics["spilled_bytes"]["disk"]))
