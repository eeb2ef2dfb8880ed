"""What the task graph says of a P2P shuffle.

A shuffle's transfer tasks are the dependencies of its barrier, and its outputs are the dependents.
A transfer that was fused with its input has another key, and the barrier depends on an alias of it.
"""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from dask.task_spec import Alias
from distributed import Scheduler
from distributed.scheduler import TaskState
from distributed.shuffle._core import id_from_key

from sluice.dask.scheduler._recompute import is_unfinished, task_seconds


def is_barrier(ts: TaskState) -> bool:
    return id_from_key(ts.key) is not None


def is_transfer(ts: TaskState) -> bool:
    return any(is_barrier(one) or (_is_alias(one) and is_transfer(one)) for one in ts.dependents)


def transfers(barrier: TaskState) -> Iterator[TaskState]:
    for ts in barrier.dependencies:
        yield from ts.dependencies if _is_alias(ts) else [ts]


def linked_barriers(barrier: TaskState) -> set[TaskState]:
    """Both sides of a merge have the same outputs, and so must have the same workers."""
    outputs = barrier.dependents
    return {barrier, *(ts for output in outputs for ts in output.dependencies if is_barrier(ts))}


def seconds_until_barrier(scheduler: Scheduler, barrier: TaskState) -> float:
    """Estimates when the outputs can start, from all the work that they are waiting for."""
    return _seconds_for(
        scheduler, {*filter(is_unfinished, linked_barriers(barrier))}, is_unfinished
    )


def seconds_to_repeat(scheduler: Scheduler, barrier: TaskState) -> float:
    """Estimates what a restart would cost: the finished transfers, and their released inputs."""
    begun = (ts for one in linked_barriers(barrier) for ts in transfers(one))
    done = {ts for ts in begun if not is_unfinished(ts)}
    return _seconds_for(scheduler, done, lambda ts: ts.state == "released")


def output_seconds(barrier: TaskState) -> float:
    """Until an output has been timed, it is taken to cost as much as a transfer."""
    for tasks in (barrier.dependents, barrier.dependencies):
        if tasks and (seconds := next(iter(tasks)).prefix.duration_average) >= 0:
            return seconds
    return 0.0


def owner_of(output: TaskState, worker_for: Mapping[Any, str]) -> str | None:
    """Returns the address that has the output's shards, or None if its task does not show that."""
    for task in _tasks_in(output.run_spec):
        if getattr(task.func, "__name__", "").endswith("_unpack"):
            for argument in task.args:
                if type(argument) in (int, tuple):
                    return worker_for.get(argument)
    return None


def _seconds_for(
    scheduler: Scheduler, tasks: set[TaskState], must_run: Callable[[TaskState], bool]
) -> float:
    """Returns the cluster's time for the tasks, and for those of their ancestors that must run."""
    stack = [*tasks]
    while stack:
        new = {*filter(must_run, stack.pop().dependencies)} - tasks
        tasks |= new
        stack += new
    work = sum(task_seconds(scheduler, ts) for ts in tasks if not (is_barrier(ts) or _is_alias(ts)))
    return work / max(1, sum(ws.nthreads for ws in scheduler.running))


def _is_alias(ts: TaskState) -> bool:
    return isinstance(ts.run_spec, Alias)


def _tasks_in(spec: Any) -> Iterator[Any]:
    """A fused task has its parts in a dictionary, which is its first argument."""
    if isinstance(spec, dict):
        for part in spec.values():
            yield from _tasks_in(part)
    elif hasattr(spec, "func"):
        yield spec
        for argument in spec.args:
            yield from _tasks_in(argument)
