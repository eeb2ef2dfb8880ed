"""Ray's tasks and actors."""

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from sluice.ray._private._access import TIMEOUT, Process, gcs_stub, proto, worker_stub


class Actor(NamedTuple):
    id: str
    name: str
    module: str  # the one that defines its class
    process: Process
    owner: Process | None  # None if the actor is detached
    has_restarts_left: bool
    resources: Mapping[str, float]
    label_selector: Mapping[str, str]

    def __str__(self) -> str:
        return f"{self.name} ({self.id})"


class Tasks(NamedTuple):
    """One process's tasks. Those that it submitted have their names, by id."""

    pending: dict[str, str]
    # These have finished, and it would run them again if their outputs were lost.
    repeatable: dict[str, str]
    running: list[str]


class TaskRecord(NamedTuple):
    name: str
    seconds: float | None  # how long it ran, if it has finished


def live_actors() -> list[Actor]:
    request = proto("gcs_service").GetAllActorInfoRequest()
    request.filters.state = proto("gcs").ActorTableData.ALIVE
    rows = gcs_stub("ActorInfo").GetAllActorInfo(request, timeout=TIMEOUT).actor_table_data
    return [_actor(row) for row in rows]


def actors_lost_with(nodes: Collection[str]) -> list[Actor]:
    """Returns the actors that have ended for good because one of these nodes died."""
    request = proto("gcs_service").GetAllActorInfoRequest()
    request.filters.state = proto("gcs").ActorTableData.DEAD
    rows = gcs_stub("ActorInfo").GetAllActorInfo(request, timeout=TIMEOUT).actor_table_data
    lost = []
    for row in rows:
        actor, cause = _actor(row), row.death_cause.actor_died_error_context
        by_node = (
            cause.reason in (cause.NODE_DIED, cause.WORKER_DIED) and actor.process.node in nodes
        )
        by_owner = cause.reason == cause.OWNER_DIED and actor.owner and actor.owner.node in nodes
        if by_node or by_owner:
            lost.append(actor)
    return lost


def actor_is_dead(actor: str) -> bool:
    """Returns whether the actor has ended for good."""
    request = proto("gcs_service").GetAllActorInfoRequest(show_dead_jobs=True)
    request.filters.actor_id = bytes.fromhex(actor)
    rows = gcs_stub("ActorInfo").GetAllActorInfo(request, timeout=TIMEOUT).actor_table_data
    return all(row.state == row.DEAD for row in rows)


def tasks_of(process: Process) -> Tasks:
    request = proto("core_worker").GetCoreWorkerStatsRequest(
        intended_worker_id=bytes.fromhex(process.id), include_task_info=True, limit=-1
    )
    reply = worker_stub(process).GetCoreWorkerStats(request, timeout=TIMEOUT)
    tasks = Tasks({}, {}, [task.hex() for task in reply.running_task_ids])
    finished = proto("common").FINISHED
    for task in reply.owned_task_info_entries:
        kind = tasks.repeatable if task.scheduling_state == finished else tasks.pending
        kind[task.task_id.hex()] = task.name
    return tasks


def task_record(task: str) -> TaskRecord | None:
    """Asks the head, which hears of a task up to a second late, and forgets old ones."""
    request = proto("gcs_service").GetTaskEventsRequest()
    request.filters.task_filters.add(task_id=bytes.fromhex(task))
    common = proto("common")
    for attempt in gcs_stub("TaskInfo").GetTaskEvents(request, timeout=TIMEOUT).events_by_task:
        if name := attempt.task_info.name:
            times = attempt.state_updates.state_ts_ns
            began, ended = times.get(common.RUNNING), times.get(common.FINISHED)
            return TaskRecord(name, max(0.0, (ended - began) / 1e9) if began and ended else None)
    return None


def _actor(row: Any) -> Actor:
    restarts = row.num_restarts - row.num_restarts_due_to_node_preemption
    return Actor(
        id=row.actor_id.hex(),
        name=row.name or row.class_name,
        module=row.function_descriptor.python_function_descriptor.module_name,
        process=Process.at(row.address),
        owner=None if row.is_detached else Process.at(row.owner_address),
        has_restarts_left=row.max_restarts == -1 or restarts < row.max_restarts,
        resources=dict(row.required_resources),
        label_selector=dict(row.label_selector),
    )
