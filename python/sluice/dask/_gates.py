"""Which work reaches a leaver. Dask has no gate for single tasks, only a worker's status.

The status is changed on the scheduler alone: on the worker it would strand the tasks there.
"""

import itertools
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from distributed import Scheduler
from distributed.core import Status
from distributed.scheduler import TaskState

from sluice import _native
from sluice.dask._recompute import is_pinned
from sluice.dask._roster import Member, Roster

_STIMULUS = "sluice-gate"
_TASKS_LOOKED_AT = 1000


def expected_output_bytes(member: Member) -> int:
    """By the results of similar tasks so far."""
    processing = member.ws.processing
    groups = [ts.group for ts in itertools.islice(processing, _TASKS_LOOKED_AT)]
    total = sum(
        group.nbytes_total / max(1, group.states["memory"] + group.states["released"])
        for group in groups
    )
    return int(max(0, total) * len(processing) / max(1, len(groups)))


class Gates:
    def __init__(self, scheduler: Scheduler, roster: Roster) -> None:
        self._scheduler = scheduler
        self._roster = roster
        # The unfinished tasks that are pinned to any worker, while there are leavers.
        self._pinned: set[TaskState] | None = None

    def admit(self, member: Member, admission: _native.Admission) -> None:
        member.admits = None
        if admission.open and admission.within is not None:
            room = float("inf") if admission.output_bytes is None else admission.output_bytes
            member.admits = time.monotonic() + admission.within, room
        self.set_closed(member, not admission.open or self._has_enough_work(member))

    def set_closed(self, member: Member, closed: bool) -> None:
        closed = closed or member.parking
        if closed != member.gate_closed:
            member.gate_closed = closed
            member.asked_to_give_up.clear()
            self._set_status(member)

    def on_status_change(self, member: Member, event: dict[str, Any]) -> None:
        """A pause and its end would open the gate. Dask calls this before it assigns any task."""
        if event["stimulus_id"] != _STIMULUS:
            member.own_status = Status[event["status"]]
            if member.gate_closed:
                self._set_status(member)

    def tend(self, member: Member) -> None:
        if member.admits:
            self.set_closed(member, self._has_enough_work(member))
        if member.gate_closed and member.own_status == Status.running:
            self._run_pinned_tasks(member)
            self._hand_on_waiting_tasks(member)

    def note_tasks(self, tasks: Iterable[TaskState]) -> None:
        if self._pinned is not None:
            self._pinned.update(filter(is_pinned, tasks))

    def rest(self) -> None:
        self._pinned = None

    def pinned_to(self, member: Member) -> list[TaskState]:
        """The unfinished tasks that no staying worker may run."""
        if self._pinned is None:
            self._pinned = {ts for ts in self._scheduler.tasks.values() if ts.worker_restrictions}
        unfinished = ("waiting", "no-worker", "queued", "processing")
        self._pinned = {ts for ts in self._pinned if ts.state in unfinished}
        return [ts for ts in self._pinned if self._runs_only_on_leavers(ts, member)]

    def _runs_only_on_leavers(self, ts: TaskState, member: Member) -> bool:
        allowed = ts.worker_restrictions or ()
        if member.ws.address not in allowed or not is_pinned(ts):
            return False
        return not any(
            ws and self._roster.stays(ws) for ws in map(self._scheduler.workers.get, allowed)
        )

    def _has_enough_work(self, member: Member) -> bool:
        if member.admits is None:
            return False
        until, room = member.admits
        busy_until = time.monotonic() + member.ws.occupancy / max(1, member.ws.nthreads)
        return busy_until >= until or expected_output_bytes(member) > room

    def _set_status(self, member: Member) -> None:
        status = member.own_status
        if member.gate_closed and status in (Status.init, Status.running, Status.paused):
            status = Status.closing_gracefully
        self._scheduler.handle_worker_status_change(status, member.ws, _STIMULUS)

    # A shuffle's outputs are among them, and would stall it.
    def _run_pinned_tasks(self, member: Member) -> None:
        ready = [ts for ts in self._scheduler.unrunnable if self._runs_only_on_leavers(ts, member)]
        if ready:
            ready.sort(key=lambda ts: ts.priority or (), reverse=True)
            with self._ajar(member):
                self._scheduler.transitions({ts.key: "processing" for ts in ready}, _STIMULUS)

    @contextmanager
    def _ajar(self, member: Member) -> Iterator[None]:
        """Opens the gate without the status change, at which Dask would assign every task."""
        scheduler, ws = self._scheduler, member.ws
        ws.status = Status.running
        scheduler.running.add(ws)
        try:
            yield
        finally:
            self._set_status(member)

    def _hand_on_waiting_tasks(self, member: Member) -> None:
        stealing, ws = self._scheduler.extensions.get("stealing"), member.ws
        if stealing is None or not self._scheduler.running:
            return
        waiting = (ts for ts in ws.processing if ts not in member.asked_to_give_up)
        for ts in [*itertools.islice(waiting, _TASKS_LOOKED_AT)]:
            member.asked_to_give_up.add(ts)
            # The worker refuses if the task has started.
            if ts not in ws.executing and (thief := self._scheduler.decide_worker_non_rootish(ts)):
                stealing.move_task_request(ts, ws, thief)
