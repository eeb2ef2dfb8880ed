"""What a host keeps outside its core, so that it can build a new one after a failed invariant."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from sluice import _native
from sluice._loss_records import LossRecords

# The source of the notices that the core's ledger gives, which pass through no host.
_FLEET = "fleet"


class _Standing(NamedTuple):
    source: str
    has_deadline: bool
    whole_machine: bool
    firm: bool


@dataclass
class _Worker:
    joined: _native.WorkerJoined
    # The latest event of each kind that replaces the previous one.
    latest: "dict[type, _native.Event]" = field(default_factory=dict)
    # The earliest deadline of each notice, in monotonic seconds.
    notices: dict[_Standing, float] = field(default_factory=dict)
    drain: _native.DrainRecord | None = None
    # It is kept until a core has closed its drain.
    is_lost: bool = False


class Recovery:
    """Holds what the workers have said of themselves, and the records of drains and losses.

    It holds no live objects, because a new core asks for those of its leavers again.
    """

    def __init__(self) -> None:
        self._workers: dict[int, _Worker] = {}
        self._records: dict[int, _native.DrainRecord] = {}
        self.losses = LossRecords()

    def open_drain(self, worker: int) -> _native.DrainRecord | None:
        known = self._workers.get(worker)
        return known.drain if known else None

    def note_event(self, event: "_native.Event", now: float) -> None:
        match event:
            case (
                _native.Usage()
                | _native.SiteReported()
                | _native.Retiring()
                | _native.RiskHinted()
                | _native.SourceHealth()
                | _native.BucketHealth()
            ):
                if worker := self._workers.get(event.worker):
                    worker.latest[type(event)] = event
            case _native.LossesRestored():
                self.losses.restore(event)
            case _native.WorkerJoined():
                self._workers.setdefault(event.worker, _Worker(event))
            case _native.MachineIdentified() if event.worker in self._workers:
                self._identify(self._workers[event.worker], event.machine)
            case _native.Adopted():
                for worker in self._on_machine(event.machine):
                    worker.latest[type(event)] = event
            case _native.WorkerLost() if event.worker in self._workers:
                self._workers[event.worker].is_lost = True
                self._forget_if_over(event.worker)
            case _native.Noticed() if event.worker in self._workers:
                self._add_notice(self._workers[event.worker], event.notice, now)
            case _native.NoticeWithdrawn() if event.worker in self._workers:
                self._withdraw(self._workers[event.worker], event.source)

    def note_command(self, command: "_native.Command") -> None:
        match command:
            case _native.RememberDrain(record=record):
                self._records[record.id] = record
                if worker := self._workers.get(record.worker):
                    worker.drain = record if record.is_open else None
                    self._forget_if_over(record.worker)
            case _native.ForgetDrain():
                self._records.pop(command.drain, None)
            case _native.Release() | _native.Refuse():
                self._workers.pop(command.worker, None)
            case _:
                self.losses.note_command(command)

    def events(self, now: float) -> "list[_native.Event]":
        """Returns the events that bring a new core up to date."""
        events: list[_native.Event] = [
            self.losses.event(),
            _native.DrainsRestored([*self._records.values()]),
        ]
        for worker in self._workers.values():
            worker.joined.returning = True
            events += [worker.joined, *worker.latest.values()]
        for number, worker in self._workers.items():
            if worker.is_lost:
                events.append(_native.WorkerLost(number))
            else:
                events.append(_native.Resumed(number, own=[], learnt=[*_notices(worker, now)]))
        return events

    def _forget_if_over(self, number: int) -> None:
        worker = self._workers[number]
        if worker.is_lost and not worker.drain:
            del self._workers[number]

    def _identify(self, worker: _Worker, machine: str) -> None:
        if worker.joined.machine:
            return
        worker.joined.machine = machine
        covered = self._covered(worker, whole_machine=True)
        for standing, deadline in [pair for one in covered for pair in one.notices.items()]:
            if standing.whole_machine:
                _give_notice(covered, standing, deadline)

    def _on_machine(self, machine: str) -> list[_Worker]:
        workers = self._workers.values()
        return [one for one in workers if _native.is_same_machine(one.joined.machine, machine)]

    def _covered(self, worker: _Worker, whole_machine: bool) -> list[_Worker]:
        machine = worker.joined.machine
        return self._on_machine(machine) if whole_machine and machine else [worker]

    def _add_notice(self, noticed: _Worker, notice: _native.Notice, now: float) -> None:
        has_deadline = notice.time_left is not None
        standing = _Standing(notice.source, has_deadline, notice.whole_machine, notice.firm)
        deadline = now + (notice.time_left or 0)
        _give_notice(self._covered(noticed, notice.whole_machine), standing, deadline)

    def _withdraw(self, noticed: _Worker, source: str) -> None:
        whole_machine = any(one.source == source and one.whole_machine for one in noticed.notices)
        for worker in self._covered(noticed, whole_machine):
            worker.notices = {one: at for one, at in worker.notices.items() if one.source != source}


def _give_notice(workers: list[_Worker], standing: _Standing, deadline: float) -> None:
    for worker in workers:
        worker.notices[standing] = min(deadline, worker.notices.get(standing, deadline))


def _notices(worker: _Worker, now: float) -> Iterator[_native.Notice]:
    for (source, has_deadline, whole_machine, firm), deadline in worker.notices.items():
        time_left = max(0.0, deadline - now) if has_deadline else None
        yield _native.Notice(source, time_left, whole_machine, firm)
    if worker.drain and worker.drain.source == _FLEET:
        yield _native.Notice(_FLEET)
