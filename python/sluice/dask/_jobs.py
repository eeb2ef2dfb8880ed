"""Matches the scheduler's workers to a cluster manager's jobs. It does no I/O.

A worker whose name fits no job may still be on one that has no worker yet. It is counted as that
job's, so that it is replaced. Since this is a guess, no job that it could be on is ever closed.
"""

import re
from collections.abc import Collection, Hashable, Iterator, Mapping
from dataclasses import dataclass, field

from sluice.dask._managers import JobSpec

# A job is assumed to boot in this time, until a real boot has been timed.
_FIRST_BOOT_SECONDS = 60.0


@dataclass
class _Worker:
    address: str
    seen_at: float
    has_departed: bool = False


@dataclass(eq=False)
class Job:
    key: Hashable
    spec: JobSpec
    asked_at: float
    # Every worker that has been seen on it, by name.
    workers: dict[str, _Worker] = field(default_factory=dict)
    is_guessed: bool = False


class Jobs:
    def __init__(self, workers_per_job: int, lost_after_seconds: float) -> None:
        self.workers_per_job = workers_per_job
        self.leaving: set[str] = set()
        self.parking: set[str] = set()
        self.connected: set[str] = set()
        # The workers that are connected, but whose names fit no job.
        self.unmatched: set[str] = set()
        self._lost_after_seconds = lost_after_seconds
        self._jobs: dict[Hashable, Job] = {}
        self._now = 0.0
        self._boot_seconds = _FIRST_BOOT_SECONDS

    def __iter__(self) -> Iterator[Job]:
        return iter(self._jobs.values())

    def update(
        self,
        now: float,
        specs: Mapping[Hashable, JobSpec],
        addresses: Mapping[str, str],
        departed: Collection[str] = (),
    ) -> None:
        """`addresses` has the connected workers, and `departed` those that have just left."""
        self._now, self.connected = now, {*addresses}
        booting = [job for job in self if not job.workers]
        self._jobs = {key: self._jobs.get(key) or Job(key, specs[key], now) for key in specs}
        for job in self:
            job.spec = specs[job.key]
        names = {*addresses, *departed}
        owners = self._match(names)
        self.unmatched = self.connected - owners.keys() - self.parking
        owners |= self._guess(names, owners)

        for name, job in owners.items():
            address = addresses.get(name, "")
            worker = job.workers.setdefault(name, _Worker(address, now))
            if address not in ("", worker.address):
                worker = job.workers[name] = _Worker(address, now)
            worker.seen_at = now
            worker.has_departed |= name in departed
            self.workers_per_job = max(self.workers_per_job, len(job.workers))
        for job in booting:
            if job.workers:
                self._boot_seconds = now - job.asked_at

    def forget(self, job: Job) -> None:
        """A manager may give the key of a closed job to its next one."""
        del self._jobs[job.key]

    def staying(self, job: Job) -> set[str]:
        """Returns the job's workers that count, with made-up names for those yet to join."""
        names = {
            name
            for name, worker in job.workers.items()
            if not (worker.has_departed or name in self.leaving or name in self.parking)
            and self._now - worker.seen_at <= self._lost_after_seconds
        }
        # If all that have joined are going, the rest of the job will go with them.
        to_come = self._size(job) - len(job.workers) if names or not job.workers else 0
        return names | {f"{job.spec.name} ({number})" for number in range(to_come)}

    def connected_on(self, job: Job) -> set[str]:
        return self.connected.intersection(job.workers)

    def is_closable(self, job: Job) -> bool:
        return (
            job.spec.is_closable and not job.is_guessed and bool(job.workers or not self.unmatched)
        )

    def expected(self) -> tuple[int, float]:
        """Returns how many workers are booting, and when the first is due."""
        booting = [job for job in self if not job.workers]
        first_asked_at = min((job.asked_at for job in booting), default=0.0)
        return sum(map(self._size, booting)), first_asked_at + self._boot_seconds

    def _size(self, job: Job) -> int:
        return len(job.spec.suffixes) or self.workers_per_job

    def _match(self, names: set[str]) -> dict[str, Job]:
        exact = {job.spec.name + end: job for job in self for end in ("", *job.spec.suffixes)}
        found = {name: exact.get(name) or exact.get(re.sub(r"-\d+$", "", name)) for name in names}
        return {name: job for name, job in found.items() if job}

    def _guess(self, names: set[str], matched: Mapping[str, Job]) -> dict[str, Job]:
        """Drops the guesses that a match disproves, and returns those for these workers."""
        guesses: dict[str, Job] = {}
        matched_jobs = {*matched.values()}
        for job in [job for job in self if job.is_guessed]:
            if job in matched_jobs or not matched.keys().isdisjoint(job.workers):
                job.is_guessed, job.workers = False, {}
            guesses |= dict.fromkeys(job.workers, job)
        room = [
            job
            for job in self
            if job.is_guessed or not (job.workers or job in matched_jobs)
            for _ in range(self._size(job) - len(job.workers))
        ]
        for name, job in zip(sorted(self.unmatched - guesses.keys()), room, strict=False):
            job.is_guessed, guesses[name] = True, job
        return {name: job for name, job in guesses.items() if name in names}
