"""Steers Dask's choice of the workers to close when a cluster shrinks.

Dask prefers empty workers, which would be the replacements, so leavers go first instead. A cluster
manager ends whatever has a chosen name, so each name is chosen at most once, through its holder.
"""

from collections.abc import Callable
from typing import Any

from distributed import Scheduler
from distributed.scheduler import WorkerState

from sluice.dask.scheduler._members import Members
from sluice.dask.scheduler._namesakes import Namesakes
from sluice.dask.scheduler._overrides import Overrides


class Downscaling:
    def __init__(
        self, scheduler: Scheduler, members: Members, namesakes: Namesakes, overrides: Overrides
    ) -> None:
        self._scheduler = scheduler
        self._members = members
        self._namesakes = namesakes
        self._chooses_leavers = False
        overrides.wrap(scheduler, "workers_to_close", self._workers_to_close)
        overrides.wrap(scheduler, "adaptive_target", self._adaptive_target)

    def candidates(self, workers: list[WorkerState]) -> list[WorkerState]:
        return [*filter(self._is_candidate, workers)]

    def _is_candidate(self, ws: WorkerState) -> bool:
        member = self._members.by_address.get(ws.address)
        if not self._namesakes.holds_name(ws) or (member and member.parking):
            return False
        if member and member.leaving:
            return self._chooses_leavers and not member.was_scaled_down
        return not self._chooses_leavers

    def _workers_to_close(
        self,
        choose: Callable[..., list[Any]],
        memory_ratio: float | None = None,
        n: int | None = None,
        key: object = None,
        minimum: int | None = None,
        target: int | None = None,
        attribute: str = "address",
    ) -> list[Any]:
        # Dask counts workers, where its caller counts names.
        names = len(self._scheduler.aliases)
        uncounted = len(self._scheduler.workers) - names
        if n is None and target is not None:
            n = names - target

        def choose_more(chosen: int) -> list[Any]:
            more = None if n is None else n - chosen
            kept = minimum and minimum + uncounted + chosen
            return choose(memory_ratio, more, key, kept, attribute=attribute)

        if not self._members.leavers:
            return choose_more(0)
        self._chooses_leavers = True
        try:
            leavers = choose_more(0)
        finally:
            self._chooses_leavers = False
        # Workers that stay are the leavers' receivers, so they go only to make up a given number.
        return leavers if n is None else leavers + choose_more(len(leavers))

    def _adaptive_target(self, target: Callable[..., int], target_duration: object = None) -> int:
        """Dask asks to keep the workers that it has, which must not count a name twice."""
        wanted = target(target_duration)
        if wanted > len(self._scheduler.workers):
            return wanted
        return min(wanted, len(self._scheduler.aliases))
