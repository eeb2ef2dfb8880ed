"""The Python threads that read what Sluice's own threads leave in a mailbox."""

import inspect
import select
import socket
import threading
from collections.abc import Callable
from typing import ParamSpec

from sluice import _native
from sluice._log import logger

P = ParamSpec("P")

# Garbage collection and the interpreter's exit wait no longer than this for a callback, which may
# need a lock that their thread holds, or may never return.
_CLOSE_WAIT_SECONDS = 1.0


class Reader:
    """Hands each message of a mailbox to `handle`, in order, on a thread of its own.

    With `lingers`, it keeps the GIL between messages that follow each other closely.
    """

    def __init__(
        self,
        name: str,
        mailbox: _native.Mailbox,
        handle: "Callable[[_native.Message], None]",
        *,
        lingers: bool = False,
    ) -> None:
        self._mailbox = mailbox
        self._handle = handle
        self._lingers = lingers
        self._running, stopped = socket.socketpair()
        self._thread = threading.Thread(target=self._run, args=(stopped,), name=name, daemon=True)
        self._thread.start()

    def close(self) -> None:
        """Ends the thread once it has emptied the mailbox, and waits briefly for that."""
        self._running.shutdown(socket.SHUT_RDWR)
        self._running.close()
        self.join(_CLOSE_WAIT_SECONDS)

    def join(self, timeout: float | None = None) -> None:
        if self._thread is not threading.current_thread():
            self._thread.join(timeout)

    def _run(self, stopped: socket.socket) -> None:
        poll = select.poll()
        poll.register(self._mailbox, select.POLLIN)
        poll.register(stopped, select.POLLIN)
        with stopped:
            running = True
            while running:
                running = stopped.fileno() not in dict(poll.poll())
                self._handle_all()
                while self._lingers and self._mailbox.linger():
                    self._handle_all()

    def _handle_all(self) -> None:
        # Each message is dropped once it is handled, because it may hold a task or memory.
        messages = self._mailbox.take()
        messages.reverse()
        while messages:
            self._handle(messages.pop())


def call_back(
    name: str, callback: Callable[P, object] | None, /, *args: P.args, **kwargs: P.kwargs
) -> bool:
    """Calls the application, and logs whatever that raises. Returns false if it did raise."""
    try:
        if callback is not None:
            callback(*args, **kwargs)
    except BaseException:  # SystemExit would end the reader, and every later callback with it.
        logger.exception("%s failed", name)
        return False
    return True


def check_callbacks(**callbacks: object) -> None:
    """Refuses now what would otherwise fail only at the moment when it is needed."""
    for name, callback in callbacks.items():
        if callback is not None and not callable(callback):
            raise TypeError(f"{name} must be callable, not {type(callback).__name__}")
        if inspect.iscoroutinefunction(callback):
            raise TypeError(f"{name} cannot be async: it is called on a thread with no event loop")
