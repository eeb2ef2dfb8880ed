"""Adaptive scaling that knows of leavers."""

import inspect
import time
from typing import Any

import distributed

from sluice import Error
from sluice.dask import _rpc

# A worker is assumed to boot in this time, until a real boot has been timed.
_FIRST_BOOT_SECONDS = 60.0


class Adaptive(distributed.Adaptive):
    """Starts a replacement at each notice: `cluster.adapt(Adaptive=sluice.dask.Adaptive, ...)`.

    `minimum` and `maximum` count neither leavers nor parking workers.
    """

    cluster: Any

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self._leaving: set[str] = set()
        self._parking: set[str] = set()
        # Workers that have left for good, but that the cluster manager has not been told to forget.
        self._gone: set[str] = set()
        self._seen_departures = 0
        # The workers wanted while a wave lasts.
        self._size = 0
        self._asked_at: dict[Any, float] = {}
        self._boot_seconds = _FIRST_BOOT_SECONDS
        super().__init__(*args, **kwargs)

    def _staying(self, names: set[Any]) -> set[Any]:
        others = self._leaving | self._parking | self._gone
        return {name for name in names if str(name) not in others}

    @property
    def plan(self) -> set[Any]:
        return self._staying(self.cluster.plan)

    @property
    def requested(self) -> set[Any]:
        return self._staying(self.cluster.requested)

    @property
    def observed(self) -> set[Any]:
        return self._staying(self.cluster.observed)

    async def target(self) -> int:
        in_wave, size_before = bool(self._leaving), len(self.plan)
        try:
            view = await _rpc.call(
                self.scheduler,
                "scaling",
                target_duration=self.target_duration,
                since=self._seen_departures,
                expected=self._expected(),
            )
        except Error:  # no worker has installed Sluice yet
            return int(await super().target())  # type: ignore[no-untyped-call]
        self._leaving, self._parking = set(view["leaving"]), set(view["parking"])
        self._seen_departures = view["departures"]
        self._gone |= set(view["departed"])
        await self._forget_departed()

        by_load: int = view["target"]
        grows = by_load > view["connected"]
        if not self._leaving:
            return by_load if grows else max(0, by_load - len(self._parking))
        # Dask's target counts both leavers and their replacements, so it is used only when it asks
        # for more workers than are connected.
        self._size = max(self._size if in_wave else 0, size_before, by_load if grows else 0)
        return self._size

    async def workers_to_close(self, target: int) -> list[str]:
        if self._leaving:
            return []
        return await super().workers_to_close(target + len(self._parking))

    async def scale_up(self, n: Any) -> None:
        others = len(self.cluster.plan) - len(self.plan)
        await super().scale_up(n + others)  # type: ignore[no-untyped-call]

    def _expected(self) -> tuple[int, float] | None:
        """Returns how many workers are booting and when the first is due, or None if unchanged."""
        now, booting, before = time.monotonic(), self.plan - self.observed, self._asked_at
        for name in before.keys() & self.observed:
            self._boot_seconds = now - before[name]
        self._asked_at = {name: before.get(name, now) for name in booting}
        if self._asked_at == before:
            return None
        first_asked_at = min(self._asked_at.values(), default=now)
        return len(booting), max(0.0, first_asked_at + self._boot_seconds - now)

    async def _forget_departed(self) -> None:
        gone = {name for name in self.cluster.plan if str(name) in self._gone}
        self._gone = {str(name) for name in gone}
        # Closing one worker of a job closes the whole job, so it waits for the others.
        for job, spec in getattr(self.cluster, "worker_spec", {}).items():
            group = {f"{job}{suffix}" for suffix in spec.get("group", ())}
            if not group <= self._gone:
                gone -= group
        if gone:
            if inspect.isawaitable(closing := self.cluster.scale_down(list(gone))):
                await closing
            self._gone -= {str(name) for name in gone}
