"""What it would cost to make a key again, by Dask's own timings."""

from distributed import Scheduler
from distributed.scheduler import TaskState

_NEVER = float("inf")


def task_seconds(scheduler: Scheduler, ts: TaskState) -> float:
    return scheduler._get_prefix_duration(ts.prefix)


def is_unfinished(ts: TaskState) -> bool:
    return ts.state in ("waiting", "no-worker", "queued", "processing")


def is_pinned(ts: TaskState) -> bool:
    """Returns whether the task may run only on workers that were named individually."""
    return bool(ts.worker_restrictions) and not (ts.loose_restrictions or ts.host_restrictions)


def is_shuffle_output(ts: TaskState) -> bool:
    """Dask itself pins a shuffle's outputs, and unpins them when it restarts the shuffle."""
    return "shuffle_original_restrictions" in (ts.annotations or ())


class Recompute:
    """Estimates recompute times. It caches them, so make a new one when the graph may change."""

    def __init__(self, scheduler: Scheduler, staying: set[str], without: str = "") -> None:
        """The estimates are for the case that the worker `without` has gone."""
        self._without = without
        self._scheduler = scheduler
        self._staying = staying
        self._seconds: dict[TaskState, float] = {}
        self._all_seconds = 0.0

    def seconds(self, target: TaskState) -> float | None:
        """Returns the time to recompute the key and its released inputs; None if irreplaceable."""
        if target.run_spec is None:
            return None
        known, stack = self._seconds, [target]
        while stack:
            ts = stack[-1]
            released = [dependency for dependency in ts.dependencies if not dependency.who_has]
            if unknown := [dependency for dependency in released if dependency not in known]:
                stack += unknown
            elif stack.pop() not in known:
                known[ts] = self._with_inputs(ts, sum(known[dependency] for dependency in released))
        return None if known[target] == _NEVER else known[target]

    def _with_inputs(self, ts: TaskState, inputs: float) -> float:
        has_no_worker = (
            is_pinned(ts)
            and not is_shuffle_output(ts)
            and self._staying.isdisjoint((ts.worker_restrictions or set()) - {self._without})
        )
        if ts.run_spec is None or ts.has_lost_dependencies or has_no_worker or inputs == _NEVER:
            return _NEVER
        own = task_seconds(self._scheduler, ts)
        self._all_seconds += own
        # A shared input is summed once for each path to it, but would be computed only once.
        return min(own + inputs, self._all_seconds)
