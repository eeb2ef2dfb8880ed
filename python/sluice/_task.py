"""A task that a worker has admitted."""

from collections.abc import Callable
from typing import Self

from sluice import _native
from sluice._buffer import Buffer
from sluice._policy import Duration, Size, optional_seconds, to_bytes
from sluice._waits import wait_in_steps


class Task:
    """Keeps its worker from being released, even after the deadline, until it ends.

    It comes from `Worker.try_start` or `on_notice`, and ends with its `with` block, with `end`, or
    when nothing refers to it. Threads may share it, and then take turns.
    """

    def __init__(self, task: _native.Task, worker: _native.Worker, has_own_store: bool) -> None:
        self._task = task
        # A call that is under way may post to the worker's mailboxes, even after it has closed.
        self._worker = worker
        self._has_own_store = has_own_store

    def put(self, key: str, data: Buffer, *, recompute: Duration | None = None) -> None:
        """Stores a result on the task's worker, and returns once the fleet can read it.

        It raises Error with the code "no_room" if it does not fit, and "cancelled" if the worker
        has left. Without `recompute` the result is irreplaceable.
        """
        self._task.put(key, data, optional_seconds(recompute))

    def write(
        self,
        key: str,
        size: Size,
        fill: Callable[[memoryview], object],
        *,
        recompute: Duration | None = None,
    ) -> None:
        """Like `put`, but `fill` writes all `size` bytes in place, on this thread.

        If it raises, nothing is stored. If it keeps the view, or anything that is made from it,
        a copy is stored. A worker with an ObjectStore always gets a copy.
        """
        if self._has_own_store:
            result = bytearray(to_bytes(size))
            fill(memoryview(result))
            self.put(key, result, recompute=recompute)
        else:
            self._task.write(key, to_bytes(size), fill, optional_seconds(recompute))

    @property
    def stop_requested(self) -> bool:
        """True once the worker takes no more tasks and hands on its data.

        Under a deadline that is the latest safe moment. The task should store what it has, and end.
        """
        return self._task.stop_requested

    def wait_for_stop(self, timeout: Duration | None = None) -> bool:
        """Waits until `stop_requested` or the timeout, and returns `stop_requested`."""
        return wait_in_steps(self._task.wait_for_stop, timeout)

    def end(self) -> None:
        self._task.end()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.end()
