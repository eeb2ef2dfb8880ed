"""A worker's data, as far as Sluice touches them."""

import mmap
import os
import shutil
import time
from collections.abc import Iterable, Mapping
from typing import Any

from dask.typing import Key
from distributed import Worker, WorkerPlugin
from distributed.spill import SpillBuffer
from distributed.worker_state_machine import FreeKeysEvent, TaskState, UpdateDataEvent

from sluice import Error
from sluice.dask.worker._batches import SMALL_BYTES, Packed, Spilled
from sluice.dask.worker._memory import Memory

# Sluice uses only part of the free disk, because other workers and shuffles share it.
_SHARE_OF_FREE_DISK = 0.5

# A key may be inserted only in these states. In any other, the insertion is dropped, is undone
# later, or closes the worker.
_OPEN_STATES = {"released", "fetch", "missing"}


class Store:
    def __init__(self, worker: Worker, park_size: int) -> None:
        self._worker = worker
        self._park_size = park_size
        self._buffer: Any = worker.data if isinstance(worker.data, SpillBuffer) else None
        if park_size and self._buffer is None:
            raise Error("a parking worker must be able to spill: give it a --memory-limit")
        self.memory = Memory(worker)
        self.folder: str = worker.local_directory

    def disk_limit(self) -> int:
        """Returns how much of its spill disk the worker may fill."""
        if self._buffer is None:
            return 0
        disk = int(shutil.disk_usage(self.folder).free * _SHARE_OF_FREE_DISK)
        max_spill = self._worker.memory_manager.max_spill
        return disk if max_spill is False else min(disk, max_spill)

    def would_spill(self, size: int, growth: int) -> bool:
        """Whether a value would take the worker past the point at which Dask spills others.

        Dask would count it as `size`, and loading it might add `growth` to the process.
        """
        if self._park_size:
            return False
        held = self._worker.state.nbytes if self._buffer is None else self._buffer.fast.total_weight
        is_full = held + size > self.memory.for_keys
        return is_full or growth >= self.memory.left_below(self.memory.spill_at)

    def prefers_disk(self, size: int, file_size: int, growth: int) -> bool:
        """Whether a value that has arrived should go straight to the spill directory."""
        if self._buffer is None or self._park_size:
            return self._buffer is not None
        if not self.would_spill(size, growth):
            return False
        max_spill = self._worker.memory_manager.max_spill
        if max_spill is not False and self._buffer.spilled_total.disk + file_size >= max_spill:
            return False
        return file_size < shutil.disk_usage(self.folder).free * _SHARE_OF_FREE_DISK

    def spill_one(self) -> bool:
        """Spills the value that was used longest ago. Returns False if there is none that can."""
        return self._buffer is not None and bool(self._buffer.fast) and self._buffer.evict() >= 0

    def tasks(self) -> Mapping[Key, TaskState]:
        return self._worker.state.tasks

    def held_keys(self) -> list[Key]:
        return [*self._worker.data]

    def sizes(self, keys: list[Key]) -> list[int]:
        """Returns the sizes of spill files, and Dask's guess for values in memory."""
        tasks = self._worker.state.tasks
        spilled = self.spilled_sizes(keys)
        return [spilled.get(key) or (key in tasks and tasks[key].nbytes) or 0 for key in keys]

    def spilled_sizes(self, keys: Iterable[Key]) -> dict[Key, int]:
        weights = self._buffer.slow.data.weight_by_key if self._buffer is not None else {}
        return {key: weights[key].disk for key in keys if key in weights}

    def in_memory(self) -> Mapping[Key, object]:
        return self._buffer.fast.d if self._buffer is not None else self._worker.data

    def read_spilled(self, key: Key) -> Spilled:
        """Returns the key's spill file, not deserialised. Raises KeyError if there is none."""
        if self._buffer is None:
            raise KeyError(key)
        files = self._buffer.slow.data.d
        with open(os.path.join(files.directory, files.filenames[key]), "rb") as file:
            if os.fstat(file.fileno()).st_size < SMALL_BYTES:
                return Spilled(file.read())
            return Spilled(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))

    def holds(self, key: Key) -> bool:
        task = self._worker.state.tasks.get(key)
        return task is not None and task.state == "memory"

    def insert(self, values: Mapping[Key, object], stimulus_id: str) -> None:
        """Inserts the values, except those whose key is busy or that do not fit on disk."""
        tasks = self._worker.state.tasks
        if len(values) > 1 and self._may_insert_in_bulk():
            new = {k: v for k, v in values.items() if k not in tasks and type(v) is not Packed}
            self._insert_in_bulk(new, stimulus_id)
        taken = {
            key: value
            for key, value in values.items()
            if key not in tasks or tasks[key].state in _OPEN_STATES
        }
        self._worker.handle_stimulus(UpdateDataEvent(data=taken, stimulus_id=stimulus_id))
        if self._buffer is None:
            return
        for key, value in taken.items():
            if type(value) is Packed and key in self._buffer.fast:
                self._spill(key, value, stimulus_id)
        if self._park_size or self.memory.left_below(self.memory.spill_at) < 0:
            for _ in range(min(len(values), len(self._buffer.fast))):
                self._buffer.evict()

    def _may_insert_in_bulk(self) -> bool:
        """A bulk insertion skips the `transition` hook, so no plugin may have one."""
        hooks = (getattr(type(p), "transition", None) for p in self._worker.plugins.values())
        return self._buffer is not None and set(hooks) <= {None, WorkerPlugin.transition}

    def _insert_in_bulk(self, values: Mapping[Key, object], stimulus_id: str) -> None:
        """Does what UpdateDataEvent does for keys that no task knows, at a fraction of the cost."""
        state, fast = self._worker.state, self._buffer.fast
        made: dict[TaskState, Any] = {}
        for key, value in values.items():
            fast.set_noevict(key, value)
            task = TaskState(key, state="memory", nbytes=fast.weights[key], type=type(value))
            state.tasks[key] = task
            state.nbytes += fast.weights[key]
            state.task_counter.new_task(task)
            made[task] = "released"
        state.task_counter.transitions(made)
        state.log.append(("receive-from-sluice", len(made), stimulus_id, time.time()))
        while fast.total_weight > fast.n and self._buffer.evict() >= 0:
            pass

    def free(self, keys: list[Key], stimulus_id: str) -> None:
        self._worker.handle_stimulus(FreeKeysEvent(keys=keys, stimulus_id=stimulus_id))

    def _spill(self, key: Key, value: Packed, stimulus_id: str) -> None:
        try:
            self._buffer.slow[key] = value
        except Exception:
            self.free([key], stimulus_id)  # The disk is full, and no task may see a Packed.
        else:
            del self._buffer.fast[key]
