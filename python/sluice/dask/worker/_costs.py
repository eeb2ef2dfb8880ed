"""Measures what Python adds to a transfer, which a probe's made-up bytes do not show.

It matters only where no real value can be copied as a sample.
"""

import asyncio
import itertools
import time
from collections.abc import Callable

from dask.typing import Key
from distributed.worker_state_machine import UpdateDataEvent, WorkerState

from sluice.dask.worker._batches import SMALL_BYTES, Batch
from sluice.dask.worker._store import Store

_KEYS_SAMPLED = 256
_LARGE_VALUES_TIMED = 4
_ENOUGH_SECONDS = 0.05
_TOO_LONG_TO_REPEAT_SECONDS = 0.2
_KEYS_INSERTED = 200
# An insertion is about a third of the work for a key; the scheduler and the sender do the rest.
_INSERTIONS_PER_KEY = 3


def _timed(work: Callable[[], object]) -> float:
    """Returns the CPU time of `work`. A short run is repeated, as the first may include imports."""
    for _ in range(2):
        start = time.thread_time()
        work()
        if (seconds := time.thread_time() - start) > _TOO_LONG_TO_REPEAT_SECONDS:
            break
    return seconds


def _insert_made_up_keys() -> None:
    data: dict[Key, object] = {str(n): n for n in range(_KEYS_INSERTED)}
    state = WorkerState(nthreads=1, validate=False)
    state.handle_stimulus(UpdateDataEvent(data=data, stimulus_id="sluice"))


class Costs:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._per_byte = 0.0
        self._per_small_value = 0.0
        self._per_key = _INSERTIONS_PER_KEY * _timed(_insert_made_up_keys) / _KEYS_INSERTED

    async def sample(self) -> None:
        """Times the packing of some of the worker's own values."""
        values = dict(itertools.islice(self._store.in_memory().items(), _KEYS_SAMPLED))
        sized = [*zip(self._store.sizes([*values]), values.values(), strict=True)]
        await asyncio.to_thread(self._time, sized)

    def seconds(self) -> tuple[float, float]:
        """Returns the cost of each byte, and of each key."""
        return self._per_byte, self._per_key + self._per_small_value

    def _time(self, sized: list[tuple[int, object]]) -> None:
        small = [value for size, value in sized if size < SMALL_BYTES]
        if small:
            seconds = _timed(lambda: Batch(0).add([*range(len(small))], small))
            self._per_small_value = seconds / len(small)
        large = [entry for entry in sized if entry[0] >= SMALL_BYTES][:_LARGE_VALUES_TIMED]
        total, seconds = 0, 0.0
        for size, value in large:
            seconds += _timed(lambda: Batch(0).add([0], [value]))  # noqa: B023
            total += size
            self._per_byte = seconds / total
            if seconds > _ENOUGH_SECONDS:
                break
