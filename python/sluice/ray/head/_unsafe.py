"""Turns snapshots into the core's list of each leaver's unsafe objects."""

import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, field

from sluice import _native
from sluice._host import Host
from sluice.ray.head._members import Member, Members
from sluice.ray.head._snapshot import OwnedObject, Snapshot

# Ray's objects never change.
VERSION = 1
# A copy on a staying node is pinned there. If that takes longer than this, the object is sent.
_PINNED_IN_PLACE_WITHIN = 2.0


@dataclass
class _Reported:
    listed: set[str] = field(default_factory=set)
    stuck: set[str] = field(default_factory=set)


class UnsafeObjects:
    def __init__(
        self, host: Host, members: Members, pin_in_place: Callable[[Member, list[str]], None]
    ) -> None:
        self._host = host
        self._members = members
        self._pin_in_place = pin_in_place
        self._reported: dict[Member, _Reported] = {}
        self._tried_in_place: dict[str, float] = {}
        self.objects: dict[str, OwnedObject] = {}

    def saved(self, objects: Collection[str]) -> None:
        for reported in self._reported.values():
            reported.listed.difference_update(objects)

    def refresh(self, snapshot: Snapshot, leavers: list[Member]) -> list[Member]:
        """Updates the core's lists, and returns the leavers whose list is now complete."""
        leaving = {member.node for member in self._members.leavers} | self._members.released
        # A staying node that did not answer may own objects anywhere, so the snapshot is partial. A
        # leaver that did not answer does not matter: its own objects die with it.
        whole = snapshot.silent <= leaving
        self.objects = snapshot.objects if whole else self.objects | snapshot.objects
        self._reported = {member: self._reported.get(member, _Reported()) for member in leavers}

        unsafe = self._find_unsafe(snapshot, leaving)
        awaited = self._try_in_place(unsafe)
        movable = {key: found for key, found in unsafe.items() if key not in awaited}
        still_unsafe = set(awaited)
        for member, reported in self._reported.items():
            still_unsafe |= self._list(member, movable)
            still_unsafe |= self._list_stuck(member, _unsavable(snapshot, member.node, leaving))
            # Objects that a partial snapshot omits may still exist, so they stay listed.
            if not whole or member.node in snapshot.silent:
                still_unsafe |= reported.listed | reported.stuck
        self._drop_all_but(still_unsafe)

        incomplete = snapshot.silent.union(*(unsafe[key].copies.nodes for key in awaited))
        return [member for member in leavers if whole and member.node not in incomplete]

    def _find_unsafe(self, snapshot: Snapshot, leaving: set[str]) -> dict[str, OwnedObject]:
        """Ray does not tell which copy is the primary one, so only a pin makes an object safe."""
        members = self._members.by_node.values()
        pinned = set().union(*(member.pins for member in members if not member.leaving))
        staying = snapshot.nodes.keys() - leaving
        return {
            key: found
            for key, found in snapshot.objects.items()
            # Only a primary copy is ever spilled.
            if found.owner.node in staying and found.copies.spilled_on not in staying
            if key not in pinned
        }

    def _try_in_place(self, unsafe: dict[str, OwnedObject]) -> set[str]:
        """Returns the objects that a staying node is pinning where they are."""
        stayers = {node: one for node, one in self._members.by_node.items() if not one.leaving}
        now = time.monotonic()
        tried = {key: at for key, at in self._tried_in_place.items() if key in unsafe}
        by_holder: defaultdict[Member, list[str]] = defaultdict(list)
        for key, found in unsafe.items():
            if key not in tried and (holders := found.copies.in_memory & stayers.keys()):
                tried[key] = now
                # The owner's copy is most likely the primary one, whose pin takes no room.
                holder = found.owner.node if found.owner.node in holders else min(holders)
                by_holder[stayers[holder]].append(key)
        for member, keys in by_holder.items():
            for page in _pages(keys):
                self._pin_in_place(member, page)
        self._tried_in_place = tried
        return {key for key, at in tried.items() if now - at < _PINNED_IN_PLACE_WITHIN}

    def _list(self, member: Member, movable: dict[str, OwnedObject]) -> set[str]:
        here = [key for key, found in movable.items() if member.node in found.copies.nodes]
        listed = self._reported[member].listed
        for page in _pages(key for key in here if key not in listed):
            objects = [(key, VERSION, movable[key].copies.size, None) for key in page]
            self._host.post(_native.ObjectsListed(member.id, objects))
        listed.update(here)
        return set(here)

    def _list_stuck(self, member: Member, unsavable: dict[str, dict[str, int]]) -> set[str]:
        stuck = self._reported[member].stuck
        for cause, sizes in unsavable.items():
            for page in _pages(key for key in sizes if key not in stuck):
                objects = [(key, VERSION, sizes[key], None) for key in page]
                self._host.post(_native.ObjectsStuck(member.id, objects, cause))
            stuck.update(sizes)
        return set().union(*unsavable.values())

    def _drop_all_but(self, still_unsafe: set[str]) -> None:
        for reported in self._reported.values():
            for page in _pages((reported.listed | reported.stuck) - still_unsafe):
                self._host.post(_native.ObjectsDropped([(key, VERSION) for key in page]))
            reported.listed &= still_unsafe
            reported.stuck &= still_unsafe


def _unsavable(snapshot: Snapshot, node: str, leaving: set[str]) -> dict[str, dict[str, int]]:
    """Returns the actors and objects that no copy can save, as {cause: {name: size}}."""
    objects = snapshot.objects.items()
    return {
        "an actor's state cannot be moved": {
            f"actor {actor}": 0 for actor in snapshot.actors if actor.node == node
        },
        "an actor dies with its owner, which runs on this node": {
            f"actor {actor}": 0
            for actor in snapshot.actors
            if actor.owner_node == node != actor.node
        },
        "an object dies with its owner, which runs on this node": {
            key: found.copies.size for key, found in objects if found.owner.node == node
        },
        # These objects keep the node up, so that their owner can use them for as long as it could
        # without Sluice.
        "an object dies with its owner, which runs on another node that is leaving": {
            key: found.copies.size
            for key, found in objects
            if node in found.copies.nodes
            and node != found.owner.node
            and found.owner.node in leaving
        },
    }


def _pages(keys: Iterable[str]) -> Iterator[list[str]]:
    keys = list(keys)
    for start in range(0, len(keys), _native.PAGE_OBJECTS):
        yield keys[start : start + _native.PAGE_OBJECTS]
