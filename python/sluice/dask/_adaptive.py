"""Adaptive scaling that knows of leavers."""

import math
import time
from collections.abc import Collection, Mapping
from typing import Any

import dask
import distributed
from dask.utils import parse_timedelta
from distributed.protocol.pickle import dumps

from sluice import Error
from sluice.dask import _rpc
from sluice.dask._jobs import Job, Jobs
from sluice.dask._managers import manager_of


class Adaptive(distributed.Adaptive):
    """Starts a replacement at each notice: `cluster.adapt(Adaptive=sluice.dask.Adaptive, ...)`.

    `minimum` and `maximum` count neither leavers nor parking workers.
    """

    cluster: Any

    def __init__(self, cluster: Any, *args: Any, **kwargs: Any) -> None:
        self._manager = manager_of(cluster)
        lost_after = parse_timedelta(dask.config.get("distributed.deploy.lost-worker-timeout"))
        self._jobs = Jobs(self._manager.workers_per_job(), lost_after)
        self._seen_departures: int | None = None
        self._addresses: Mapping[str, str] = {}
        self._seen_unmatched: set[str] = set()
        self._told_expected: tuple[int, float] | None = None
        # The workers wanted while a wave lasts.
        self._size = 0
        super().__init__(cluster, *args, **kwargs)

    @property
    def plan(self) -> set[Any]:
        return {name for job in self._jobs for name in self._jobs.staying(job)}

    # Dask would close single workers that are planned but not observed. With these sets equal,
    # it leaves every choice to `workers_to_close`.
    requested = observed = plan

    async def target(self) -> int:
        jobs = self._jobs
        was_in_wave, size_before = bool(jobs.leaving), len(self.plan)
        if self._seen_departures is None:
            size_before = len(self._manager.jobs()) * jobs.workers_per_job
        view = await self._ask_scheduler()
        await self._close_if_empty([job for job in jobs if not jobs.staying(job)])
        await self._manager.refresh(bool(jobs.unmatched - self._seen_unmatched))
        self._seen_unmatched = jobs.unmatched
        self._update_jobs()

        # Dask's target counts all workers: leavers, their replacements, and those of other owners.
        # It stands as it is only when it asks for more than are connected.
        by_load: int = view["target"]
        unneeded: int = view["connected"] - by_load
        if not jobs.leaving:
            return by_load if unneeded < 0 else max(0, len(self.plan & jobs.connected) - unneeded)
        if not was_in_wave:
            # A job that has lost some of its workers has been replaced as a whole already.
            whole_jobs = size_before - size_before % jobs.workers_per_job
            self._size = whole_jobs or size_before
        if unneeded < 0:
            self._size = max(self._size, by_load)
        return self._size

    async def workers_to_close(self, target: int) -> list[str]:
        """Chooses whole jobs: first those that have no worker, and then as Dask would."""
        jobs = self._jobs
        if jobs.leaving:
            return []
        closable = [*filter(jobs.is_closable, jobs)]
        empty = [job for job in reversed(closable) if not jobs.connected_on(job)]
        excess = len(self.plan) - target
        chosen: list[str] = []
        for job in empty + await self._cheapest_to_close(closable, excess):
            if len(chosen) + len(names := jobs.staying(job)) <= excess:
                chosen += names
        return chosen

    async def scale_up(self, n: Any) -> None:
        await self._manager.add(math.ceil((n - len(self.plan)) / self._jobs.workers_per_job))
        self._update_jobs()

    async def scale_down(self, workers: Any) -> None:
        jobs, named = self._jobs, {*workers}
        chosen = [job for job in jobs if jobs.staying(job) and jobs.staying(job) <= named]
        if names := [name for job in chosen for name in jobs.connected_on(job)]:
            await self.scheduler.retire_workers(names=names, remove=True, close_workers=True)
        await self._ask_scheduler()
        await self._close_if_empty(chosen)

    async def _cheapest_to_close(self, closable: list[Job], count: int) -> list[Job]:
        jobs = self._jobs
        owners = {name: job for job in closable for name in jobs.connected_on(job)}
        keys = {name: job.spec.name for name, job in owners.items()}
        names = await self.scheduler.workers_to_close(
            # Dask may also choose workers that are not this manager's to close.
            n=count + len(jobs.connected - jobs.parking - owners.keys()),
            key=dumps(self.worker_key or (lambda ws: keys.get(str(ws.name), ws.address))),
            attribute="name",
            **self._workers_to_close_kwargs,
        )
        offered = dict.fromkeys(map(str, names))
        in_order = dict.fromkeys(owners[name] for name in offered if name in owners)
        return [job for job in in_order if jobs.connected_on(job) <= offered.keys()]

    async def _close_if_empty(self, chosen: list[Job]) -> None:
        """Closes those of the jobs on which the scheduler has no worker, and so no data."""
        jobs = self._jobs
        empty = [job for job in jobs if job in chosen and not jobs.connected_on(job)]
        if empty := [*filter(jobs.is_closable, empty)]:
            await self._manager.close([job.key for job in empty])
            for job in empty:
                jobs.forget(job)

    async def _ask_scheduler(self) -> Mapping[str, Any]:
        """Learns which workers are leaving and which have left, and says which are to come."""
        # Until a worker has installed Sluice, each call would put an error in the scheduler's log.
        if self._seen_departures is None and not await self._list_workers():
            return await self._ask_stock_scheduler()
        count, due_at = expected = self._jobs.expected()
        is_news = expected != self._told_expected
        try:
            view: Mapping[str, Any] = await _rpc.call(
                self.scheduler,
                "scaling",
                target_duration=self.target_duration,
                since=self._seen_departures or 0,
                expected=(count, max(0.0, due_at - time.monotonic())) if is_news else None,
            )
        except Error:  # None of the workers has Sluice.
            return await self._ask_stock_scheduler()
        # A scheduler of an earlier release does not list its workers.
        self._addresses = view["addresses"] if "addresses" in view else await self._list_workers()
        self._told_expected = expected
        self._jobs.leaving, self._jobs.parking = {*view["leaving"]}, {*view["parking"]}
        departed = view["departed"]
        if self._seen_departures is None:
            # These may have left long ago, and passed their names on.
            departed = {*departed} - self._addresses.keys()
        self._seen_departures = view["departures"]
        self._update_jobs(departed)
        return view

    async def _ask_stock_scheduler(self) -> Mapping[str, Any]:
        by_load = await super().target()  # type: ignore[no-untyped-call]
        self._addresses = await self._list_workers()
        self._update_jobs()
        return {"target": by_load, "connected": len(self._addresses)}

    async def _list_workers(self) -> dict[str, str]:
        workers = (await self.scheduler.identity(n_workers=-1))["workers"]
        return {str(worker["name"]): address for address, worker in workers.items()}

    def _update_jobs(self, departed: Collection[str] = ()) -> None:
        self._jobs.update(time.monotonic(), self._manager.jobs(), self._addresses, departed)
