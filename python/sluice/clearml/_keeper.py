"""Hosts the ledger: ClearML's workers become its events, and its commands calls to ClearML."""

import itertools
import time
from collections import deque
from dataclasses import dataclass, replace

from sluice import _native
from sluice._error import Error
from sluice._log import log_note
from sluice.clearml._server import Server, ServerError, Worker, log

_MOST_ATTEMPTS = 30


@dataclass
class _Dismissal:
    """What ClearML has yet to be told of a worker that the ledger has given up."""

    worker: Worker
    loss: _native.LostTasks | None = None
    attempts: int = 0


class Keeper:
    """It works only inside `reconcile`, and only after ClearML has answered. An outage of the
    server is thus a pause of the host, for which the ledger condemns nobody."""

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
        options = _native.LedgerOptions(fleet, leases=True, has_provider=True, trusts_listing=True)
        self._core = _native.Core({}, ledger=options)
        self._now = 0.0
        self._incarnations = itertools.count(1)
        self._members: dict[str, int] = {}
        # As last seen, by incarnation.
        self._workers: dict[int, Worker] = {}
        self._dismissals: dict[int, _Dismissal] = {}
        # Given up, and silent since.
        self._dead: dict[str, Worker] = {}

    def reconcile(self) -> None:
        """Raises ServerError if the workers cannot be read."""
        listed = self._server.workers()
        # One moment for the whole reconcile, so that a slow listing does not make the next one due.
        self._now = time.monotonic()
        self._dead = {name: dead for name, dead in self._dead.items() if listed.get(name) == dead}
        for worker in listed.values():
            if worker.id not in self._dead:
                self._observe(worker)
        self._tell(_native.Tick())
        for number, dismissal in list(self._dismissals.items()):
            if self._carry_out(dismissal):
                del self._dismissals[number]

    def _observe(self, worker: Worker) -> None:
        if worker.id not in self._members:
            number = self._members[worker.id] = next(self._incarnations)
            self._workers[number] = worker
            self._tell(_native.WorkerJoined(number, worker.id, worker.machine, 0))
            if worker.id not in self._members:
                # Refused, so the ledger has no task of its to report.
                self._dismissals[number].worker = replace(worker, task=None)
                return
            self._tell(_native.Adopted(worker.machine))
        number = self._members[worker.id]
        if worker.last_report != self._workers[number].last_report:
            self._tell(_native.Heard(number))
        self._workers[number] = worker
        self._tell(_native.Usage(number, 0, 0, tasks=1 if worker.task else 0))

    def _tell(self, event: "_native.Event") -> None:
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
                self._dismissals[command.worker] = _Dismissal(worker)
            case _native.ReportTasks() if command.worker in self._dismissals:
                self._dismissals[command.worker].loss = command.tasks
            case _native.ListMachines():
                try:
                    return _native.MachinesListed(command.id, self._provider.list())
                except Error as error:
                    return _native.MachinesListed(command.id, [], str(error))
            case _native.Terminate():
                return self._terminate(command.machine)
        return None

    def _terminate(self, machine: str) -> _native.Terminated:
        try:
            if self._dry_run:
                log.info("would terminate %s", machine)
            else:
                self._provider.terminate(machine)
        except Error as error:
            return _native.Terminated(machine, str(error))
        return _native.Terminated(machine)

    def _carry_out(self, dismissal: _Dismissal) -> bool:
        """Returns whether nothing more is to be tried."""
        worker = dismissal.worker
        if worker.id in self._members:
            return True  # it is back
        if worker.task and not dismissal.loss:
            # Until a listing has decided the task's fate, the entry is what a restart would find.
            return False
        try:
            if dismissal.loss:
                self._server.settle_task(worker, dismissal.loss)
            self._server.unregister(worker)
        except ServerError as error:
            if dismissal.attempts == 0:
                log.error("cannot clear up after %s, and will try again: %s", worker.id, error)
            dismissal.attempts += 1
            if dismissal.attempts < _MOST_ATTEMPTS:
                return False
            log.error("gave up clearing up after %s: %s", worker.id, error)
        return True
