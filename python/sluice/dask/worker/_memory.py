"""Sluice's limits on a worker's memory, derived from Dask's thresholds.

Any of Dask's thresholds may be turned off, and all are if the worker has no memory limit. With
Dask's defaults, the limits are these shares of the memory limit:

    for_keys 0.60    spill_at 0.70    full_at 0.77    ceiling 0.90    kill_at 0.95
"""

import functools
import mmap
import os

import dask.config
import psutil
from distributed import Worker
from distributed.system import MEMORY_LIMIT

_BELOW_PAUSE = 0.03
_BELOW_KILL = 0.05
_BELOW_FULL = 0.07


@functools.cache
def _open_statm(_pid: int) -> int:
    """The file stays open. The argument gives a forked child a descriptor of its own."""
    return os.open("/proc/self/statm", os.O_RDONLY)


def resident_bytes() -> int:
    """Returns the size of the process, which Dask compares with its thresholds.

    It is read several times for each value that moves. Dask's own reading opens the file anew, and
    each of those system calls must get the GIL back from the worker's tasks.
    """
    return int(os.pread(_open_statm(os.getpid()), 256, 0).split()[1]) * mmap.PAGESIZE


class Memory:
    def __init__(self, worker: Worker) -> None:
        self._has_limit = bool(worker.memory_manager.memory_limit)
        self.limit: int = worker.memory_manager.memory_limit or MEMORY_LIMIT

        def threshold(name: str) -> float:
            share = dask.config.get(f"distributed.worker.memory.{name}")
            return float(min(share, 1) if share and self._has_limit else 1)

        ceiling = threshold("terminate") - _BELOW_KILL
        full_at = min(threshold("pause") - _BELOW_PAUSE, ceiling)
        spill_at = min(threshold("spill"), full_at - _BELOW_FULL)
        # The nanny ends a process that is larger.
        self.kill_at = int(self.limit * threshold("terminate"))
        # Data that would be lost otherwise may fill the process this far, though that pauses it.
        self.ceiling = int(self.limit * ceiling)
        # Up to this size, the process runs no risk of a pause.
        self.full_at = int(self.limit * full_at)
        # Above this size, what arrives goes to disk, if the worker can spill.
        self.spill_at = int(self.limit * spill_at)
        self.for_keys = int(self.limit * min(threshold("target"), threshold("spill"), full_at))

    def left_below(self, size: int) -> int:
        """Returns how much the process can grow before it has that size. It may be negative."""
        left = size - resident_bytes()
        if self._has_limit:
            return left
        # Without limits, the workers of a machine share its memory.
        return min(left, psutil.virtual_memory().available - (self.limit - size))
