"""Hosts the ledger: turns ClearML's workers into events, and commands into calls to ClearML."""

import itertools
import time
from collections import deque
from collections.abc import Collection
from dataclasses import dataclass, replace

from sluice import _native
from sluice._error import Error
from sluice._log import log_note
from sluice.clearml._server import Server, ServerError, Worker, log

_MOST_ATTEMPTS = 30


@dataclass
class _Cleanup:
    """The changes still to be made in ClearML for a worker that the ledger has declared dead."""

    worker: Worker
    loss: _native.LostTasks | None = None
    attempts: int = 0


class LedgerHost:
    """Steps the ledger only inside `reconcile`, and only after ClearML has answered.

    The ledger therefore sees an outage of the server as a pause of its host, which counts against
    no worker's lease.
    """

    def __init__(
        self,
        server: Server,
        provider: _native.CommandProvider,
        fleet: _native.FleetOptions,
        *,
        dry_run: bool,
    ) -> None:
        self._server = server
        self._provider = provider
        self._dry_run = dry_run
        self._options = _native.LedgerOptions(
            fleet, leases=True, has_provider=True, trusts_listing=True
        )
        self._now = 0.0
        self._incarnations = itertools.count(1)
        self._start()

    def _start(self) -> None:
        """Starts from nothing. The next reconcile finds all that matters in ClearML again."""
        self._core = _native.Core({}, ledger=self._options)
        self._members: dict[str, int] = {}
        # Each worker as it was last seen, by incarnation.
        self._workers: dict[int, Worker] = {}
        self._cleanups: dict[int, _Cleanup] = {}
        # The workers that were declared dead, and have not reported since.
        self._dead: dict[str, Worker] = {}
        # The workers whose ids do not tell their machines. The ledger never hears of them.
        self._unplaced: set[str] = set()
        # Each worker and task that was seen being aborted. A SIGTERM overwrites the sign of that.
        self._aborted: set[tuple[str, str | None]] = set()

    def reconcile(self) -> None:
        """Raises ServerError if the workers cannot be read."""
        listed = self._server.workers()
        self._note_aborts(listed.values())
        self._note_unplaced(listed.values())
        # The whole reconcile uses one time, so that a slow listing does not make the next one due.
        self._now = time.monotonic()
        self._dead = {name: dead for name, dead in self._dead.items() if listed.get(name) == dead}
        try:
            for worker in listed.values():
                if worker.machine and worker.id not in self._dead:
                    self._observe(worker, worker.machine)
            self._step(_native.Tick())
        except Exception:
            log.exception("internal error, please report it; starting again")
            self._start()
        for number, cleanup in list(self._cleanups.items()):
            if self._clean_up(cleanup):
                del self._cleanups[number]

    def _note_aborts(self, listed: Collection[Worker]) -> None:
        known = [*self._workers.values(), *(one.worker for one in self._cleanups.values())]
        self._aborted &= {(one.id, one.task) for one in known}
        tasks = self._server.being_aborted({one.task for one in listed if one.task})
        self._aborted |= {(one.id, one.task) for one in listed if one.task in tasks}

    def _note_unplaced(self, listed: Collection[Worker]) -> None:
        unplaced = {worker.id for worker in listed if not worker.machine}
        for name in sorted(unplaced - self._unplaced):
            log.warning(
                "%s is left alone, because its id names no instance; with --dynamic-gpus, set "
                "CLEARML_WORKER_ID to PREFIX:RESOURCE:INSTANCE_TYPE:INSTANCE_ID:dgpu",
                name,
            )
        self._unplaced = unplaced

    def _observe(self, worker: Worker, machine: str) -> None:
        if worker.id not in self._members:
            number = self._members[worker.id] = next(self._incarnations)
            self._workers[number] = worker
            self._step(_native.WorkerJoined(number, worker.id, machine, 0))
            if worker.id not in self._members:
                # The ledger refused the worker, so it will report no task for it.
                self._cleanups[number].worker = replace(worker, task=None)
                return
            self._step(_native.Adopted(machine))
        number = self._members[worker.id]
        if worker.last_report != self._workers[number].last_report:
            self._step(_native.Heard(number))
        self._workers[number] = worker
        self._step(_native.Usage(number, 0, 0, tasks=1 if worker.task else 0))

    def _step(self, event: "_native.Event") -> None:
        events = deque([event])
        while events:
            commands, _ = self._core.step(events.popleft(), self._now)
            events.extend(answer for command in commands if (answer := self._execute(command)))

    def _execute(self, command: "_native.Command") -> "_native.Event | None":
        match command:
            case _native.Note():
                log_note(command, log)
            case _native.Refuse():
                worker = self._workers.pop(command.worker)
                del self._members[worker.id]
                self._dead[worker.id] = worker
                self._cleanups[command.worker] = _Cleanup(worker)
            case _native.ReportTasks() if command.worker in self._cleanups:
                self._cleanups[command.worker].loss = command.tasks
            case _native.ListMachines():
                try:
                    return _native.MachinesListed(command.id, self._provider.list())
                except Error as error:
                    return _native.MachinesListed(command.id, [], str(error))
            case _native.Terminate():
                return self._terminate(command.machine)
        return None

    def _terminate(self, machine: str) -> _native.Terminated:
        if self._unplaced:
            return _native.Terminated(machine, f"{min(self._unplaced)} may be running on it")
        try:
            if self._dry_run:
                log.info("would terminate %s", machine)
            else:
                self._provider.terminate(machine)
        except Error as error:
            return _native.Terminated(machine, str(error))
        return _native.Terminated(machine)

    def _clean_up(self, cleanup: _Cleanup) -> bool:
        """Returns whether nothing more is to be tried."""
        worker = cleanup.worker
        if worker.id in self._members:
            return True  # The worker has rejoined.
        if worker.task and not cleanup.loss:
            # The worker stays registered until a listing decides whether its task is requeued, so
            # that a restart of this program finds the task again.
            return False
        try:
            if cleanup.loss:
                was_aborted = (worker.id, worker.task) in self._aborted
                self._server.requeue_or_end_task(worker, cleanup.loss, was_aborted=was_aborted)
            self._server.unregister(worker)
        except ServerError as error:
            if cleanup.attempts == 0:
                log.error("cannot clear up after %s, and will try again: %s", worker.id, error)
            cleanup.attempts += 1
            if cleanup.attempts < _MOST_ATTEMPTS:
                return False
            log.error("gave up clearing up after %s: %s", worker.id, error)
        return True
