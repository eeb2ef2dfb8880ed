"""The calls to the ClearML server."""

import logging
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from clearml.backend_api import Session

from sluice._native import LostTasks
from sluice.clearml._agent import is_being_aborted, is_instance_id, was_ended_by_sigterm

log = logging.getLogger("sluice.clearml")

# A task gets one such tag for each machine that it was requeued from, so that the cap on requeues
# survives a restart.
_REQUEUE_TAG = "sluice-requeued:"


class ServerError(Exception):
    pass


@dataclass(frozen=True)
class Worker:
    id: str
    # It is None if the id does not tell.
    machine: str | None
    user: str
    task: str | None
    queue: str | None
    # These times change with each report. They are the server's, and never compared with ours.
    last_report: tuple[str | None, str | None]


class Server:
    """Each call raises ServerError when it fails, and is safe to repeat."""

    def __init__(self, prefix: str, *, dry_run: bool) -> None:
        self._prefix = prefix
        self._dry_run = dry_run
        # The client's own default is to retry for hours.
        self._session = Session(http_retries_config={"total": 2, "backoff_factor": 0.2})

    def workers(self) -> dict[str, Worker]:
        """Lists our autoscaler's workers, with ids `prefix:resource:instance_type:instance_id`."""
        found = {}
        for entry in self._call("workers.get_all").get("workers", []):
            parts = entry["id"].split(":")
            if len(parts) >= 4 and parts[0] == self._prefix:
                found[entry["id"]] = Worker(
                    id=entry["id"],
                    machine=parts[3] if is_instance_id(parts[3]) else None,
                    user=_id_of(entry, "user") or "",
                    task=_id_of(entry, "task"),
                    queue=_id_of(entry, "queue"),
                    last_report=(entry.get("last_activity_time"), entry.get("last_report_time")),
                )
        return found

    def being_aborted(self, tasks: Collection[str]) -> set[str]:
        """Returns those of the tasks that someone has asked to stop, and that still run."""
        # The server would take an empty list for all tasks.
        found = self._tasks(tasks, "id", "status", "status_message") if tasks else []
        return {task["id"] for task in found if is_being_aborted(task)}

    def unregister(self, worker: Worker) -> None:
        if self._dry_run:
            return log.info("would unregister %s", worker.id)
        # For another user's worker, the server reports success and does nothing.
        for headers in ({}, {"X-Clearml-Act-As": worker.user}):
            if worker.id not in self.workers():
                break
            try:
                self._call("workers.unregister", headers, worker=worker.id)
            except ServerError:
                if not headers:
                    raise
        if worker.id in self.workers():
            raise ServerError(f"it is still listed; run with the credentials of user {worker.user}")
        log.info("unregistered %s", worker.id)

    def requeue_or_end_task(self, worker: Worker, loss: LostTasks, *, was_aborted: bool) -> None:
        """Does nothing if the task has ended by itself, or moved to another worker."""
        fields = ("status", "status_reason", "status_message", "last_worker")
        tasks = self._tasks([worker.task], *fields, "tags", "execution.queue")
        task = tasks[0] if tasks else {}
        status = task.get("status")
        cause = "its machine is gone" if loss.preempted else "its worker died"
        message = f"Sluice: {cause} ({worker.id})"
        was_aborted |= is_being_aborted(task)
        half_requeued = status == "stopped" and task.get("status_message") == message
        shut_down = loss.preempted and was_ended_by_sigterm(task)
        is_lost = status == "in_progress" or (not was_aborted and (half_requeued or shut_down))
        if not is_lost or task.get("last_worker") != worker.id:
            return

        tag = f"{_REQUEUE_TAG}{worker.machine}"
        tags = [other for other in task.get("tags") or [] if other != tag]
        queue = (task.get("execution") or {}).get("queue") or worker.queue
        requeue = queue and loss.should_requeue(sum(t.startswith(_REQUEUE_TAG) for t in tags))
        if self._dry_run:
            action = "stop" if was_aborted else "requeue" if requeue else "fail"
            return log.info("would %s task %s", action, worker.task)

        reason = "preempted" if loss.preempted else "worker died"
        change = {"task": worker.task, "status_reason": reason, "status_message": message}
        if was_aborted:
            # Another message keeps a later run from taking this for a requeue that broke off.
            self._call("tasks.stopped", **change | {"status_message": f"Aborted. {message}"})
        elif not requeue:
            self._call("tasks.failed", **change)
        else:
            if status != "stopped":
                self._call("tasks.stopped", **change)
            self._call("tasks.update", task=worker.task, tags=[*tags, tag])
            self._call("tasks.enqueue", queue=queue, **change)
        done = "stopped" if was_aborted else "requeued" if requeue else "failed"
        log.info("%s task %s: %s", done, worker.task, cause)

    def _tasks(self, ids: Collection[str | None], *fields: str) -> Any:
        return self._call("tasks.get_all", id=[*ids], only_fields=fields)["tasks"]

    def _call(self, endpoint: str, headers: Any = None, /, **body: Any) -> Any:
        service, action = endpoint.split(".")
        try:
            response = self._session.send_request(
                service, action, method="post", headers=headers, json=body
            )
            answer = response.json()
        except Exception as error:  # ClearML's exceptions have no common base class.
            raise ServerError(f"{endpoint}: {error}") from error
        if not response.ok:
            raise ServerError(f"{endpoint}: {answer.get('meta', {}).get('result_msg', response)}")
        return answer["data"]


def _id_of(entry: Any, field: str) -> str | None:
    return (entry.get(field) or {}).get("id") or None
