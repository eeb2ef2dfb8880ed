"""Pauses an actor between its calls, whether they run in turn, in threads or on event loops."""

import asyncio
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

Result = TypeVar("Result")

_WORK_STARTS_WITHIN = 10.0
_ADMITS_ONE_AFTER = 0.25


class Gate:
    """Every call enters and leaves it. One other thread may close it, and open it again."""

    def __init__(self) -> None:
        self._lock = threading.Condition()
        self._running = 0
        self._is_closed = self._admits_one = False
        self._first_wait_at: float | None = None
        self._work: Callable[[], None] | None = None
        self._changed = _uncancellable_future()

    def enter(self) -> None:
        while changed := self._try_to_enter():
            changed.result()

    async def enter_async(self) -> None:
        while changed := self._try_to_enter():
            await asyncio.wrap_future(changed)

    def leave(self) -> None:
        with self._lock:
            self._running -= 1
            self._lock.notify()

    def close(self, within: float, longest_stall: float) -> bool:
        """Admits no more calls, and returns whether the running ones have ended in time.

        A running call may need a later one to end, as a mailbox's reader needs a writer. So one
        call is admitted soon, and none waits for longer than `longest_stall`.
        """
        give_up_at = time.monotonic() + within
        with self._lock:
            self._is_closed = True
            if not self._wait_until_idle(give_up_at, min(_ADMITS_ONE_AFTER, longest_stall)):
                self._admits_one = longest_stall > _ADMITS_ONE_AFTER
                self._wake_calls()
                self._wait_until_idle(give_up_at, longest_stall)
                self._admits_one = False
            return not self._running

    def open(self) -> None:
        with self._lock:
            self._is_closed, self._first_wait_at = False, None
            self._wake_calls()

    def run(self, function: Callable[[], Result], make_a_call: Callable[[], object]) -> Result:
        """Has a call that waits at the closed gate run the function.

        The function so runs on the actor's own thread, to which its state may be bound. On an event
        loop, that also holds up the actor's background tasks.
        """
        result: Future[Result] = Future()
        started = threading.Event()

        def work() -> None:
            if not result.set_running_or_notify_cancel():
                return
            started.set()
            try:
                result.set_result(function())
            except BaseException as error:
                result.set_exception(error)

        with self._lock:
            self._work = work
            self._wake_calls()
        make_a_call()
        if not started.wait(_WORK_STARTS_WITHIN) and result.cancel():
            raise TimeoutError("the actor's own thread did not answer")
        return result.result()

    def _wait_until_idle(self, give_up_at: float, longest_stall: float) -> bool:
        while self._running:
            if self._first_wait_at is not None:
                give_up_at = min(give_up_at, self._first_wait_at + longest_stall)
            if (left := give_up_at - time.monotonic()) <= 0:
                return False
            self._lock.wait(left)
        return True

    def _try_to_enter(self) -> "Future[None] | None":
        """Returns what to wait for before the next try, if the gate is closed."""
        with self._lock:
            if not self._is_closed or self._admits_one:
                self._running, self._admits_one = self._running + 1, False
                return None
            if self._first_wait_at is None:
                self._first_wait_at = time.monotonic()
                self._lock.notify()
            work, self._work = self._work, None
            changed = self._changed
        if work:
            work()
        return changed

    def _wake_calls(self) -> None:
        changed, self._changed = self._changed, _uncancellable_future()
        changed.set_result(None)


def _uncancellable_future() -> "Future[None]":
    """All waiting calls share the future, so cancelling one call must not cancel it."""
    future: Future[None] = Future()
    future.set_running_or_notify_cancel()
    return future
