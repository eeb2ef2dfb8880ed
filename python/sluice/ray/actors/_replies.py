"""Keeps a call from taking effect twice.

Ray repeats every call whose reply has not reached its caller when the actor exits. The stored state
may already include such a call, so the ids of the latest calls move with the state.
"""

from collections import deque

from sluice import Error

_CALLS_KEPT = 4096
_LONGEST_TEXT = 256


class _NotKept:
    """Stands for a reply that is large, or that a later call could change."""


class Replies:
    def __init__(self) -> None:
        self.latest: deque[tuple[str, object]] = deque(maxlen=_CALLS_KEPT)
        self._before_move: dict[str, object] = {}

    def __contains__(self, task: str) -> bool:
        """Returns whether the call took effect before the latest move."""
        return task in self._before_move

    def add(self, task: str, reply: object) -> None:
        is_text = isinstance(reply, str | bytes) and len(reply) <= _LONGEST_TEXT
        is_kept = is_text or isinstance(reply, int | float | None)
        self.latest.append((task, reply if is_kept else _NotKept))

    def add_stream(self, task: str) -> None:
        self.latest.append((task, _NotKept))

    def repeat(self, task: str) -> object:
        if (reply := self._before_move[task]) is _NotKept:
            raise Error(
                "the call took effect before its actor moved, and its reply is lost", "not_found"
            )
        return reply

    def take_over(self, latest: deque[tuple[str, object]]) -> None:
        self.latest, self._before_move = latest, dict(latest)
