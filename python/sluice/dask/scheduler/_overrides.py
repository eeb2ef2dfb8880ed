"""Wraps methods of the scheduler and its extensions, where Dask has no hook."""

import functools
from collections.abc import Callable
from typing import Any


class Overrides:
    def __init__(self) -> None:
        self._undo: list[Callable[[], object]] = []

    def wrap(self, owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
        """Has `wrapper` called in place of the method, with the method as its first argument."""
        original = getattr(owner, name)
        wrapped = functools.update_wrapper(functools.partial(wrapper, original), original)
        setattr(owner, name, wrapped)
        self._undo.append(lambda: setattr(owner, name, original))
        # A server has bound its handlers to the methods already.
        for table in ("handlers", "stream_handlers"):
            self._rebind(getattr(owner, table, {}), original, wrapped)

    def _rebind(self, handlers: dict[str, Any], original: object, wrapped: object) -> None:
        bound = [op for op, handler in handlers.items() if handler == original]
        handlers.update(dict.fromkeys(bound, wrapped))
        self._undo.append(lambda: handlers.update(dict.fromkeys(bound, original)))

    def undo(self) -> None:
        while self._undo:
            self._undo.pop()()
