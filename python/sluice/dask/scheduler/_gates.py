"""Controls which tasks reach a leaver, through its status: Dask has no gate for single tasks.

The status changes on the scheduler alone. Changing it on the worker would stall the tasks there.
"""

import itertools
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from distributed import Scheduler
from distributed.core import Status
from distributed.scheduler import TaskState
from distributed.stealing import WorkStealing

from sluice import _native
from sluice.dask.scheduler._members import Member, Members
from sluice.dask.scheduler._recompute import (
    is_pinned,
    is_shuffle_output,
    is_unfinished,
    task_seconds,
)

_STIMULUS = "sluice-gate"
_MOST_TASKS_SCANNED = 1000
# Dask knows only the average time of similar tasks, and this one may be faster. A needless restart
# wastes the time that it has run, so that time counts for more than it is.
_WEIGHT_OF_ELAPSED = 1.25


def expected_output_bytes(member: Member) -> int:
    """Estimates the output of the worker's assigned tasks from the results of similar tasks."""
    processing = member.ws.processing
    groups = [ts.group for ts in itertools.islice(processing, _MOST_TASKS_SCANNED)]
    total = sum(
        group.nbytes_total / max(1, group.states["memory"] + group.states["released"])
        for group in groups
    )
    return int(max(0, total) * len(processing) / max(1, len(groups)))


class Gates:
    def __init__(self, scheduler: Scheduler, members: Members) -> None:
        self._scheduler = scheduler
        self._members = members
        # The unfinished tasks that are pinned to any worker, while there are leavers.
        self._pinned: set[TaskState] | None = None

    def admit(self, member: Member, admission: _native.Admission) -> None:
        member.admits = None
        if admission.open and admission.within is not None:
            room = float("inf") if admission.output_bytes is None else admission.output_bytes
            member.admits = time.monotonic() + admission.within, room
        self.set_closed(member, not admission.open or self._has_enough_work(member))

    def set_closed(self, member: Member, closed: bool) -> None:
        closed = closed or member.parking or member.runs_discarded_task or member.is_out_of_time
        if closed != member.gate_closed:
            member.gate_closed = closed
            member.steal_requested.clear()
            self._set_status(member)

    def on_status_change(self, member: Member, event: dict[str, Any]) -> None:
        """Keeps the gate closed when a worker pauses and resumes.

        Dask calls this before it assigns any task to the worker.
        """
        if event["stimulus_id"] != _STIMULUS:
            member.own_status = Status[event["status"]]
            if member.gate_closed:
                self._set_status(member)

    def update(self, member: Member) -> None:
        if member.admits:
            self.set_closed(member, self._has_enough_work(member))
        if member.gate_closed and member.own_status == Status.running:
            self._run_pinned_tasks(member)
            self._reassign_waiting_tasks(member)

    def restart_tasks_that_cannot_end(self, member: Member, seconds_left: float) -> int:
        """Starts elsewhere each running task that needs longer, and returns how many.

        Dask cannot run a task twice at once, so it discards the result of the first run.
        """
        restarted = 0
        for ts, elapsed in [*member.ws.executing.items()]:
            needs = ts.prefix.duration_average - elapsed * _WEIGHT_OF_ELAPSED
            if needs <= max(0.0, seconds_left) or ts.processing_on is not member.ws or ts.actor:
                continue
            if self._would_start_sooner(ts):
                restarted += 1
                member.runs_discarded_task = True
                self.set_closed(member, True)
                self._scheduler.transitions({ts.key: "released"}, _STIMULUS)
                self._scheduler.stimulus_queue_slots_maybe_opened(stimulus_id=_STIMULUS)
        return restarted

    def note_tasks(self, tasks: Iterable[TaskState]) -> None:
        if self._pinned is not None:
            self._pinned.update(filter(is_pinned, tasks))

    def reset(self) -> None:
        self._pinned = None

    def pinned_to(self, member: Member) -> list[TaskState]:
        """Returns the unfinished tasks that are pinned to `member` and to no staying worker."""
        if self._pinned is None:
            self._pinned = {ts for ts in self._scheduler.tasks.values() if ts.worker_restrictions}
        self._pinned = {*filter(is_unfinished, self._pinned)}
        pinned = (ts for ts in self._pinned if not is_shuffle_output(ts))
        return [ts for ts in pinned if self._runs_only_on_leavers(ts, member)]

    def _runs_only_on_leavers(self, ts: TaskState, member: Member) -> bool:
        allowed = ts.worker_restrictions or ()
        if member.ws.address not in allowed or not is_pinned(ts):
            return False
        return not any(
            ws and self._members.stays(ws) for ws in map(self._scheduler.workers.get, allowed)
        )

    def _would_start_sooner(self, ts: TaskState) -> bool:
        """Whether a thread is free, or the next one to be free would go to another task."""
        valid = self._scheduler.valid_workers(ts)
        if valid is None or ts.loose_restrictions:
            valid = self._scheduler.running
        return any(
            self._members.stays(ws)
            and (self._scheduler.queued or len(ws.processing) - len(ws.long_running) != ws.nthreads)
            for ws in valid & self._scheduler.running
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

    # Pinned tasks can run nowhere else. They include a shuffle's outputs, which would stall it.
    def _run_pinned_tasks(self, member: Member) -> None:
        ready = [ts for ts in self._scheduler.unrunnable if self._runs_only_on_leavers(ts, member)]
        if ready:
            ready.sort(key=lambda ts: ts.priority or (), reverse=True)
            with self._briefly_open(member):
                self._scheduler.transitions({ts.key: "processing" for ts in ready}, _STIMULUS)

    @contextmanager
    def _briefly_open(self, member: Member) -> Iterator[None]:
        """Opens the gate without the status change, at which Dask would assign every task."""
        scheduler, ws = self._scheduler, member.ws
        ws.status = Status.running
        scheduler.running.add(ws)
        try:
            yield
        finally:
            self._set_status(member)

    def _tasks_that_do_not_fit(self, member: Member) -> list[TaskState]:
        """A leaver that may still work keeps its first tasks, as many as it has the time for."""
        ws = member.ws
        tasks = [ts for ts in ws.processing if ts not in member.steal_requested]
        seconds = 0.0
        until, room = member.admits or (0, -1)
        if expected_output_bytes(member) <= room and not member.runs_discarded_task:
            seconds = (until - time.monotonic()) * ws.nthreads
            tasks.sort(key=lambda ts: (ts not in ws.executing, ts.priority or ()))
        ends = itertools.accumulate(task_seconds(self._scheduler, ts) for ts in tasks)
        late = (ts for ts, end in zip(tasks, ends, strict=True) if end >= seconds)
        return [*itertools.islice(late, _MOST_TASKS_SCANNED)]

    def _reassign_waiting_tasks(self, member: Member) -> None:
        stealing, ws = self._scheduler.extensions.get("stealing"), member.ws
        if stealing is None:
            return
        if not self._scheduler.running:
            return self._return_waiting_tasks(member, stealing)
        for ts in self._tasks_that_do_not_fit(member):
            member.steal_requested.add(ts)
            # The worker refuses the request if the task has started.
            if ts not in ws.executing and (thief := self._scheduler.decide_worker_non_rootish(ts)):
                stealing.move_task_request(ts, ws, thief)

    def _return_waiting_tasks(self, member: Member, stealing: WorkStealing) -> None:
        """With a bucket the job can wait for new workers, so no task need start only to be killed.

        A task that is stolen for the bucket's stand-in, which is no worker, is scheduled anew.
        """
        bucket, ws = self._members.bucket, member.ws
        if bucket is None:
            return
        late = self._tasks_that_do_not_fit(member)
        # The gate then stays closed, or they would come back, so this waits for the last that fit.
        if len(ws.processing - member.steal_requested) - len(late) > ws.nthreads:
            return
        for ts in late:
            if ts not in ws.executing and not (ts.worker_restrictions or ts.actor):
                member.is_out_of_time = True
                member.steal_requested.add(ts)
                stealing.move_task_request(ts, ws, bucket.ws)
