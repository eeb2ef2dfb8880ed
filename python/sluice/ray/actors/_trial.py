"""Loads a stored state in a process of its own, while the actor can still take its move back."""

import contextlib
from collections.abc import Iterator
from typing import Any

import ray

from sluice.ray.actors import _keeper, _state


@contextlib.contextmanager
def trial_on(node: str, is_async: bool) -> Iterator[Any]:
    """The process inherits the caller's runtime environment, and is killed without any cleanup."""
    trial: Any = ray.remote(_AsyncTrial if is_async else _Trial)
    handle = trial.options(num_cpus=0, scheduling_strategy=_keeper.on_node(node)).remote()
    try:
        yield handle
    finally:
        ray.kill(handle)


class _Trial:
    def load(self, cls: type, state: _state.StoredState) -> str:
        """Returns the error, if there is one."""
        # The instance is kept, since its destructor could remove what the real one needs.
        self._instance: object = cls.__new__(cls)  # type: ignore[call-overload]
        try:
            _state.load(self._instance, state)
        except Exception as error:
            return repr(error)
        return ""


class _AsyncTrial(_Trial):
    async def run_on_an_event_loop(self) -> None:
        """Ray gives an actor an event loop if it has any such method."""
