"""Handles P2P shuffles, which spread over all workers and restart if one of them leaves."""

from collections.abc import Iterable

from dask.typing import Key
from distributed import Scheduler
from distributed.shuffle._core import barrier_key, id_from_key

from sluice.dask.scheduler._members import Member, Members
from sluice.dask.scheduler._recompute import task_seconds


class Shuffles:
    def __init__(self, scheduler: Scheduler, members: Members) -> None:
        self._scheduler = scheduler
        self._members = members
        # The barriers that Sluice has restricted, or None while every worker may take part.
        self._barriers: set[Key] | None = None
        self._eligible: set[str] = set()

    def update_restrictions(self) -> None:
        """Keeps shuffles that have not begun off leavers and parking workers."""
        members, workers = self._members, self._scheduler.workers
        if not (members.leavers or members.parking_workers):
            self._restrict(self._barriers or (), set())
            self._barriers = None
            return
        working = workers.keys() - {member.ws.address for member in members.parking_workers}
        leaving = {member.ws.address for member in members.leavers}
        closed = {member.ws.address for member in members.leavers if member.gate_closed}
        eligible = working - leaving or working - closed or working
        if self._barriers is None:
            self._barriers, self._eligible = set(), eligible
            self.note_keys(self._scheduler.tasks)
        elif eligible != self._eligible:
            self._eligible = eligible
            self._barriers &= self._scheduler.tasks.keys()
            self._restrict(self._barriers, eligible)

    def note_keys(self, keys: Iterable[Key]) -> None:
        if self._barriers is None:
            return
        tasks = self._scheduler.tasks
        barriers = (key for key in keys if type(key) is str and id_from_key(key))
        new = {key for key in barriers if not tasks[key].worker_restrictions}
        self._barriers |= new
        self._restrict(new, self._eligible)

    def is_restricted(self, key: Key) -> bool:
        return key in (self._barriers or ())

    def is_worth_waiting_for(self, member: Member, seconds_left: float) -> bool:
        """Returns whether the leaver takes part in a shuffle that can still end in time."""
        plugin = self._scheduler.plugins.get("shuffle")
        return any(
            member.ws.address in shuffle.participating_workers
            and self._seconds_to_finish(barrier_key(name)) < seconds_left
            for name, shuffle in getattr(plugin, "active_shuffles", {}).items()
        )

    def _seconds_to_finish(self, key: Key) -> float:
        barrier = self._scheduler.tasks[key]
        inputs, outputs = barrier.dependencies, barrier.dependents
        # An output that has not been timed yet is taken to cost as much as an input.
        typical = max((task_seconds(self._scheduler, ts) for ts in inputs), default=0.0)
        seconds = sum(
            typical if ts.prefix.duration_average < 0 else ts.prefix.duration_average
            for ts in (*inputs, *outputs)
            if ts.state not in ("memory", "released")
        )
        return seconds / max(1, sum(ws.nthreads for ws in self._scheduler.running))

    def _restrict(self, keys: Iterable[Key], workers: set[str]) -> None:
        scheduler = self._scheduler
        for ts in filter(None, map(scheduler.tasks.get, keys)):
            scheduler.set_restrictions({ts.key: workers})
            if ts.state == "no-worker":
                scheduler.transitions({ts.key: "processing"}, "sluice-shuffle")
