"""The calls to the ClearML server."""

import logging
from dataclasses import dataclass
from typing import Any

from clearml.backend_api import Session

from sluice._native import LostTasks

log = logging.getLogger("sluice.clearml")

# A task gets one such tag for each machine that it was requeued from, so that the cap on requeues
# survives a restart.
_REQUEUE_TAG = "sluice-requeued:"


class ServerError(Exception):
    pass


@dataclass(frozen=True)
class Worker:
    id: str
    machine: str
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
            if len(parts) >= 4 and parts[0] == self._prefix and parts[3]:
                found[entry["id"]] = Worker(
                    id=entry["id"],
                    machine=parts[3],
                    user=_id_of(entry, "user") or "",
                    task=_id_of(entry, "task"),
                    queue=_id_of(entry, "queue"),
                    last_report=(entry.get("last_activity_time"), entry.get("last_report_time")),
                )
        return found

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

    def requeue_or_fail_task(self, worker: Worker, loss: LostTasks) -> None:
        """Does nothing if the task has since ended or moved to another worker."""
        tasks = self._call(
            "tasks.get_all",
            id=[worker.task],
            only_fields=["status", "status_message", "last_worker", "tags", "execution.queue"],
        )["tasks"]
        task = tasks[0] if tasks else {}
        cause = "its machine is gone" if loss.preempted else "its worker died"
        message = f"Sluice: {cause} ({worker.id})"
        half_requeued = task.get("status") == "stopped" and task.get("status_message") == message
        running_there = task.get("status") == "in_progress" and task.get("last_worker") == worker.id
        if not running_there and not half_requeued:
            return

        tag = _REQUEUE_TAG + worker.machine
        tags = [other for other in task.get("tags") or [] if other != tag]
        queue = (task.get("execution") or {}).get("queue") or worker.queue
        requeue = queue and loss.should_requeue(sum(t.startswith(_REQUEUE_TAG) for t in tags))
        if self._dry_run:
            return log.info("would %s task %s", "requeue" if requeue else "fail", worker.task)

        reason = "preempted" if loss.preempted else "worker died"
        change = {"task": worker.task, "status_reason": reason, "status_message": message}
        if not requeue:
            self._call("tasks.failed", **change)
        else:
            if running_there:
                self._call("tasks.stopped", **change)
            self._call("tasks.update", task=worker.task, tags=[*tags, tag])
            self._call("tasks.enqueue", queue=queue, **change)
        log.info("%s task %s: %s", "requeued" if requeue else "failed", worker.task, cause)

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
