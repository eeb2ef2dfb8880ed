import os
import weakref
from collections.abc import Callable

from sluice import _native


def finalizer(owner: object, close: Callable[[], object]) -> Callable[[], object]:
    """Calls `close` once: when the result is called, `owner` is collected, or the program exits.

    A forked child never calls it, because it shares the parent's sockets and lacks its threads.
    """
    creator = os.getpid()
    return weakref.finalize(
        owner, lambda: close() if os.getpid() == creator else _native.leak(close)
    )
