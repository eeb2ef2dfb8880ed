"""The actor on the head that owns the state of actors that are between two nodes.

An object dies with its owner, so the state cannot belong to the actor that moves. Its chunks lie on
the receiver, as ordinary objects. The keeper outlives the coordinator, which may be restarted.
"""

import asyncio
import contextlib
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from sluice.ray import _head_actors, _private
from sluice.ray import _messages as messages
from sluice.ray._background import BackgroundTasks
from sluice.ray.actors._state import StoredState

_NAME = "sluice-actor-states"
_SWEEP_EVERY = 10.0


def start() -> None:
    """Does nothing if the keeper runs already."""
    keeper: Any = ray.remote(_Keeper)
    keeper.options(name=_NAME, lifetime="detached", **_head_actors.OPTIONS).remote()


def find() -> Any:
    """Raises ValueError if no coordinator has ever heard of a movable actor."""
    return ray.get_actor(_NAME, messages.NAMESPACE)


def on_node(node: str) -> NodeAffinitySchedulingStrategy:
    return NodeAffinitySchedulingStrategy(node, soft=False)


class _Keeper:
    def __init__(self) -> None:
        self._states: dict[str, StoredState] = {}
        self._background = BackgroundTasks()
        self._background.start(self._sweep())

    async def copy(self, chunk: "list[ray.ObjectRef[bytes]]", node: str) -> list[object]:
        """Returns a copy of the chunk on that node. In lists, Ray fetches neither to the head."""
        task: Any = _copy.options(scheduling_strategy=on_node(node))
        copy, done = task.remote(*chunk)
        await done
        return [copy]

    async def keep(self, actor: str, state: StoredState) -> None:
        self._states[actor] = state

    async def state_of(self, actor: str) -> StoredState | None:
        return self._states.get(actor)

    async def forget(self, actor: str) -> None:
        self._states.pop(actor, None)

    async def _sweep(self) -> None:
        """Frees the state of actors that the program ended before they were running again."""
        while True:
            await asyncio.sleep(_SWEEP_EVERY)
            for actor in list(self._states):
                with contextlib.suppress(_private.Unreachable):
                    if await asyncio.to_thread(_private.actor_is_dead, actor):
                        await self.forget(actor)


@ray.remote(num_cpus=0, num_returns=2, max_retries=0)
def _copy(chunk: bytes) -> tuple[bytes, None]:
    return chunk, None
