"""The copies that one node holds for leavers, and as spare copies.

Ray may evict a copy until the object's owner has made it the primary one, which the owner does only
after the old primary's node has died. A pin keeps the copy until then.
"""

import asyncio
import contextlib
import time
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass

import ray

from sluice.ray import _private
from sluice.ray._private import Process

# An owner starts to recover objects within 100 ms of hearing that their node is dead.
_RECOVERY_STARTS_WITHIN = 1.0
# Ray restarts a pull after a timeout, so the timeout must allow for the slowest link.
_SLOWEST_RATE = 5e6
_LEAST_PULL_TIMEOUT = 5.0
_CHECK_PULL_EVERY = 0.25
# A check asks about every object, so it waits for longer than Ray needs for as many small ones.
_CHECK_PER_OBJECT = 0.004
_OWNER_POLL = 0.005
# Ray deletes freed copies once a second, and not while a task uses them.
_DELETED_WITHIN = 2.5
_DELETION_POLL = 0.1


@dataclass(eq=False)
class _Pin:
    owner: Process
    size: int
    buffer: object
    # The nodes that had a copy before the pull. One of them has the primary one while all live.
    sources: frozenset[str]
    is_spare: bool
    # The time since which no leaver has had a copy, nor any source of a spare one.
    clear_since: float | None = None


class Pins:
    def __init__(self, node: str) -> None:
        self._node = node
        self._pins: dict[str, _Pin] = {}
        # Ray treats a node without a primary copy as idle, and may end it despite its pins. This
        # object is such a copy.
        self._keep_alive: object = None

    def sizes(self) -> dict[str, int]:
        return {object_id: pin.size for object_id, pin in self._pins.items()}

    async def add(self, owner: Process, sizes: dict[str, int], is_spare: bool) -> dict[str, int]:
        """Returns the objects that are pinned here, and that their owner knows to be here."""
        keep_alive = self._keep_alive or await asyncio.to_thread(ray.put, None)
        try:
            async with asyncio.timeout(timeout := _pull_timeout(sizes)):
                sources = await _holders(owner, list(sizes))
                buffers = await self._pull(owner, list(sources), timeout)
                await self._await_owner(owner, list(buffers))
        except (TimeoutError, _private.Unreachable):
            return {}
        self._keep_alive = keep_alive
        self._pins |= {
            one: _Pin(owner, sizes[one], buffer, sources[one], is_spare)
            for one, buffer in buffers.items()
        }
        return {object_id: sizes[object_id] for object_id in buffers}

    async def drop(self, objects: list[str]) -> list[str]:
        """Frees the pins and deletes the copies. Returns the objects that are not pinned again.

        A copy that was only unpinned could still be promoted in place of the better one.
        """
        dropped = {one: pin for one in objects if (pin := self._pins.pop(one, None))}
        for pin in dropped.values():
            pin.buffer = None
        with contextlib.suppress(_private.Unreachable):
            await asyncio.to_thread(_delete_secondary_copies, self._node, dropped)
        return [one for one in objects if one not in self._pins]

    async def sweep(self) -> list[str]:
        """Frees the pins that are no longer needed, and returns their objects."""
        before = dict(self._pins)
        needless = await asyncio.to_thread(_needless, self._node, before) if before else []
        # An object that was pinned again meanwhile serves another leaver, so it stays.
        freed = [one for one in needless if self._pins.get(one) is before[one]]
        for object_id in freed:
            del self._pins[object_id]
        if not self._pins:
            self._keep_alive = None
        return freed

    async def _pull(self, owner: Process, ids: list[str], timeout: float) -> dict[str, object]:
        """Pulls the objects, starting over without any that the program drops meanwhile.

        Ray would wait for a dropped object until the timeout. Nothing is sent twice, because the
        earlier pull continues.
        """
        buffers: dict[str, object] = {}
        while ids:
            pull = asyncio.create_task(asyncio.to_thread(_private.pull, owner, ids, timeout))
            asked = len(ids)
            while len(ids) == asked and not pull.done():
                await asyncio.wait([pull], timeout=_CHECK_PULL_EVERY + asked * _CHECK_PER_OBJECT)
                buffers |= pull.result() if pull.done() else {}
                ids = list(await _holders(owner, [one for one in ids if one not in buffers]))
        return buffers

    async def _await_owner(self, owner: Process, ids: list[str]) -> None:
        """Waits until the owner knows of the copies here, since it promotes only those."""
        while ids:
            located = await asyncio.to_thread(_private.locate, owner, ids)
            ids = [
                one for one, at in located.items() if at.nodes and self._node not in at.in_memory
            ]
            if ids:
                await asyncio.sleep(_OWNER_POLL)


def _pull_timeout(sizes: dict[str, int]) -> float:
    return _LEAST_PULL_TIMEOUT + sum(sizes.values()) / _SLOWEST_RATE


async def _holders(owner: Process, ids: list[str]) -> dict[str, frozenset[str]]:
    """Returns the nodes that have each object, except for objects without a copy."""
    located = await asyncio.to_thread(_private.locate, owner, ids) if ids else {}
    return {object_id: copies.nodes for object_id, copies in located.items() if copies.nodes}


def _delete_secondary_copies(node: str, pins: dict[str, _Pin]) -> None:
    """Deletes the copies that cannot be primary ones, and waits until their owners know."""
    nodes = _private.live_nodes()
    by_owner: defaultdict[Process, list[str]] = defaultdict(list)
    for object_id, pin in pins.items():
        if node not in pin.sources and pin.sources <= nodes.keys():
            by_owner[pin.owner].append(object_id)
    secondary = [object_id for ids in by_owner.values() for object_id in ids]
    if not (secondary and node in nodes and _private.free_local_copies(nodes[node], secondary)):
        return
    give_up_at = time.monotonic() + _DELETED_WITHIN
    for owner, ids in by_owner.items():
        while ids and time.monotonic() < give_up_at:
            time.sleep(_DELETION_POLL)
            ids = [one for one, at in _private.locate(owner, ids).items() if node in at.in_memory]


def _needless(node: str, pins: dict[str, _Pin]) -> list[str]:
    by_owner: defaultdict[Process, dict[str, _Pin]] = defaultdict(dict)
    for object_id, pin in pins.items():
        by_owner[pin.owner][object_id] = pin
    # Drains are read before nodes, so that a leaver that dies in between does not seem to stay.
    leaving, nodes = _private.draining_nodes(), _private.live_nodes()
    staying, others = nodes.keys() - leaving.keys(), nodes.keys() - {node}
    needless: list[str] = []
    for owner, owned in by_owner.items():
        try:
            needless += _dropped_or_promoted(owner, owned, staying, others)
        except _private.Unreachable:
            if owner.node not in nodes or _has_exited(owner, nodes[owner.node]):
                needless += owned
    return needless


def _dropped_or_promoted(
    owner: Process, pins: dict[str, _Pin], staying: Collection[str], others: Collection[str]
) -> list[str]:
    located = _private.locate(owner, list(pins))
    now = time.monotonic()
    dropped, promoted = [], []
    for object_id, pin in pins.items():
        copies = located.get(object_id)
        if copies is None or not copies.nodes:
            dropped.append(object_id)
        elif any(node not in staying for node in copies.nodes) or (
            pin.is_spare and not pin.sources.isdisjoint(others)
        ):
            pin.clear_since = None
        elif pin.clear_since is None:
            pin.clear_since = now
        elif now - pin.clear_since >= _RECOVERY_STARTS_WITHIN:
            promoted.append(object_id)
    _private.await_recovery(owner, promoted)
    return dropped + promoted


def _has_exited(process: Process, node: _private.Node) -> bool:
    try:
        return process not in _private.node_stats(node, with_refs=False).work
    except _private.Unreachable:
        return False
