"""What `Adaptive` needs of a cluster manager, whose own calls mean different things in each.

A job is what a manager starts and closes as a whole: a process, a batch job or a machine.
"""

import inspect
import time
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

from distributed import SpecCluster

_COILED_PLAN_SECONDS = 60.0


@dataclass(frozen=True)
class JobSpec:
    # Its workers have this name, alone or followed by one of the suffixes or by "-NUMBER".
    name: str
    suffixes: Sequence[str] = ()
    is_closable: bool = True


async def _finish(result: object) -> None:
    if inspect.isawaitable(result):
        await result


class Manager:
    """Any manager that Dask's own `Adaptive` can drive."""

    def __init__(self, cluster: Any) -> None:
        self._cluster = cluster

    def workers_per_job(self) -> int:
        return 1

    def jobs(self) -> dict[Hashable, JobSpec]:
        return {key: JobSpec(str(key)) for key in self._cluster.plan}

    async def refresh(self, has_unmatched_worker: bool) -> None:
        """Brings `jobs` up to date."""
        if len(self._cluster.plan) != len(self._cluster.requested):
            await self._cluster

    async def add(self, count: int) -> None:
        await _finish(self._cluster.scale(len(self.jobs()) + count))

    async def close(self, keys: list[Hashable]) -> None:
        await _finish(self._cluster.scale_down(keys))


class _SpecManager(Manager):
    def workers_per_job(self) -> int:
        return len((self._cluster.new_spec or {}).get("group", ())) or 1

    def jobs(self) -> dict[Hashable, JobSpec]:
        # A machine of dask-cloudprovider ignores its key, and makes up a name of its own.
        return {
            key: JobSpec(
                str(getattr(self._cluster.workers.get(key), "name", None) or key),
                spec.get("group", ()),
            )
            for key, spec in self._cluster.worker_spec.items()
        }


class _JobQueueManager(_SpecManager):
    def workers_per_job(self) -> int:
        # The spec has a group only if the user has given the number of processes.
        return int(self._cluster._dummy_job.worker_processes)

    async def add(self, count: int) -> None:
        await _finish(self._cluster.scale(jobs=len(self.jobs()) + count))


class _CoiledManager(Manager):
    """Its plan is a copy of the service's, which also starts and ends machines by itself."""

    def __init__(self, cluster: Any) -> None:
        super().__init__(cluster)
        self._refresh_at = time.monotonic() + _COILED_PLAN_SECONDS
        # The service lists a machine until it has stopped.
        self._closed: set[Hashable] = set()

    def jobs(self) -> dict[Hashable, JobSpec]:
        shares_scheduler = self._cluster.extra_worker_on_scheduler
        return {
            name: JobSpec(name, is_closable=not (shares_scheduler and "scheduler" in name))
            for name in self._cluster.plan - self._closed
        }

    async def refresh(self, has_unmatched_worker: bool) -> None:
        if has_unmatched_worker or time.monotonic() > self._refresh_at:
            self._refresh_at = time.monotonic() + _COILED_PLAN_SECONDS
            await self._cluster._set_plan_requested()
            self._closed &= self._cluster.plan

    async def add(self, count: int) -> None:
        # Its `scale` would turn adaptivity off.
        await self._cluster.scale_up(len(self._cluster.plan) + count)

    async def close(self, keys: list[Hashable]) -> None:
        await super().close(keys)
        self._closed.update(keys)


def manager_of(cluster: Any) -> Manager:
    packages = {base.__module__.partition(".")[0] for base in type(cluster).__mro__}
    if "coiled" in packages:
        return _CoiledManager(cluster)
    if "dask_jobqueue" in packages:
        return _JobQueueManager(cluster)
    return _SpecManager(cluster) if isinstance(cluster, SpecCluster) else Manager(cluster)
