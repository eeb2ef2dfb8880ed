"""Measures the worker's values, and tells the scheduler where Dask's sizes are wrong."""

import asyncio
import contextlib
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping

from dask.typing import Key
from distributed.worker_state_machine import TaskState, UpdateDataEvent, WorkerState

from sluice.dask.worker._batches import SMALL_BYTES
from sluice.dask.worker._serialise import has_own_loader, wire_size
from sluice.dask.worker._store import Store

# Dask's size stands if it is this close, because the rest is headers.
_TOLERATED_BYTES = 256
_TOLERATED_SHARE = 1 / 64
_KEYS_PER_TURN = 2048
_LONGEST_TURN_SECONDS = 0.05
_KEYS_INSERTED = 200
# An insertion is about a third of the work for a key; the scheduler and the sender do the rest.
_INSERTIONS_PER_KEY = 3


class Costs:
    """What Python adds to a transfer, which a probe's made-up bytes do not show.

    It matters only where no real value can be copied as a sample.
    """

    def __init__(self) -> None:
        self._per_key = _INSERTIONS_PER_KEY * min(_insertion_seconds(), _insertion_seconds())
        self._large_bytes, self._large_seconds = 0, 0.0
        self._small_values, self._small_seconds = 0, 0.0

    def add(self, size: int, seconds: float) -> None:
        if size < SMALL_BYTES:
            self._small_values += 1
            self._small_seconds += seconds
        else:
            self._large_bytes += size
            self._large_seconds += seconds

    def seconds(self) -> tuple[float, float]:
        """Returns the cost of each byte, and of each key."""
        return (
            self._large_seconds / max(1, self._large_bytes),
            self._per_key + self._small_seconds / max(1, self._small_values),
        )


def _insertion_seconds() -> float:
    start = time.thread_time()
    data: dict[Key, object] = {str(n): n for n in range(_KEYS_INSERTED)}
    state = WorkerState(nthreads=1, validate=False)
    state.handle_stimulus(UpdateDataEvent(data=data, stimulus_id="sluice"))
    return (time.thread_time() - start) / _KEYS_INSERTED


class Sizes:
    def __init__(self, store: Store, send_message: Callable[..., None]) -> None:
        self._store = store
        self._send_message = send_message
        # A key that is computed again has a new task, and is measured again.
        self._measured: dict[Key, TaskState] = {}
        self._sends = 0
        self._no_sends = asyncio.Event()
        self._no_sends.set()
        self._turn = asyncio.Lock()
        self._classes: set[type] = set()
        self.costs = Costs()

    @property
    def has_own_loaders(self) -> bool:
        """Whether a sample of the measured values may say nothing of the time to load the rest."""
        return any(map(has_own_loader, [*self._classes]))

    async def measure_all(self) -> None:
        """Measures the values that are not measured yet, one at a time and off the event loop."""
        async with self._turn:
            tasks = self._store.tasks()
            self._measured = {k: t for k, t in self._measured.items() if tasks.get(k) is t}
            keys = deque(key for key in self._store.held_keys() if key not in self._measured)
            while keys:
                await self._no_sends.wait()
                await self._measure_some(keys)

    async def wait_until_measured(self) -> None:
        async with self._turn:
            pass

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        """A send measures its own values, and must not have to share the interpreter."""
        self._sends += 1
        self._no_sends.clear()
        try:
            yield
        finally:
            self._sends -= 1
            if not self._sends:
                self._no_sends.set()

    def record(self, sizes: Mapping[Key, int | None]) -> None:
        """Takes true sizes. None stands for a value that cannot be serialised."""
        tasks, corrections = self._store.tasks(), []
        for key, size in sizes.items():
            if (task := tasks.get(key)) is None:
                continue
            self._measured[key] = task
            self._classes.add(task.type or object)  # Of a spilled value, only this is known.
            guess = task.nbytes or 0
            if size is None or abs(size - guess) > _TOLERATED_BYTES + size * _TOLERATED_SHARE:
                corrections.append((key, size))
        if corrections:
            self._send_message("sizes", sizes=corrections)

    async def _measure_some(self, keys: deque[Key]) -> None:
        some = [keys.popleft() for _ in range(min(len(keys), _KEYS_PER_TURN))]
        some = [key for key in some if key not in self._measured]
        memory = self._store.in_memory()
        self.record(self._store.spilled_sizes(key for key in some if key not in memory))
        values = {key: memory[key] for key in some if key in memory}
        sizes = await asyncio.to_thread(self._measure, values)
        self.record(sizes)
        keys.extend(key for key in values if key not in sizes)

    def _measure(self, values: Mapping[Key, object]) -> dict[Key, int | None]:
        sizes: dict[Key, int | None] = {}
        stop_at = time.monotonic() + _LONGEST_TURN_SECONDS
        for key, value in values.items():
            start = time.thread_time()
            try:
                size = sizes[key] = wire_size(value, self._classes)
            except Exception:
                sizes[key] = None
            else:
                self.costs.add(size, time.thread_time() - start)
            if time.monotonic() > stop_at:
                break
        return sizes
