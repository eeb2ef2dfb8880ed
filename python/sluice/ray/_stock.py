"""Turns surveys into what the core hears of each leaver's objects."""

import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, field

from sluice import _native
from sluice._host import Host
from sluice.ray._roster import Member, Roster
from sluice.ray._survey import Found, Survey

# Ray's objects never change.
VERSION = 1
# A copy that a stayer has is pinned where it is. If that takes longer, the object is sent anyway.
_PINNED_IN_PLACE_WITHIN = 2.0


@dataclass
class _Told:
    listed: set[str] = field(default_factory=set)
    stuck: set[str] = field(default_factory=set)


class Stock:
    def __init__(
        self, host: Host, roster: Roster, pin_in_place: Callable[[Member, list[str]], None]
    ) -> None:
        self._host = host
        self._roster = roster
        self._pin_in_place = pin_in_place
        self._told: dict[Member, _Told] = {}
        self._tried_in_place: dict[str, float] = {}
        self.objects: dict[str, Found] = {}

    def saved(self, objects: Collection[str]) -> None:
        for told in self._told.values():
            told.listed.difference_update(objects)

    def follow(self, survey: Survey, leavers: list[Member]) -> list[Member]:
        """Returns the leavers of which the core now knows all that needs saving."""
        leaving = {member.node for member in self._roster.leavers} | self._roster.released
        # A silent stayer may own objects anywhere. A silent leaver's die with it in any case.
        whole = survey.silent <= leaving
        self.objects = survey.objects if whole else self.objects | survey.objects
        self._told = {member: self._told.get(member, _Told()) for member in leavers}

        unsafe = self._unsafe(survey, leaving)
        awaited = self._try_in_place(unsafe)
        movable = {key: found for key, found in unsafe.items() if key not in awaited}
        at_stake = set(awaited)
        for member, told in self._told.items():
            at_stake |= self._list(member, movable)
            at_stake |= self._list_stuck(member, _doomed(survey, member.node, leaving))
            # What a silent node no longer shows may be dying with it.
            if not whole or member.node in survey.silent:
                at_stake |= told.listed | told.stuck
        self._drop_all_but(at_stake)

        unsettled = survey.silent.union(*(unsafe[key].place.nodes for key in awaited))
        return [member for member in leavers if whole and member.node not in unsettled]

    def _unsafe(self, survey: Survey, leaving: set[str]) -> dict[str, Found]:
        """Ray does not tell which copy is the primary one, so only a pin makes an object safe."""
        members = self._roster.members.values()
        pinned = set().union(*(member.pins for member in members if not member.leaving))
        staying = survey.nodes.keys() - leaving
        return {
            key: found
            for key, found in survey.objects.items()
            # Only a primary copy is ever spilled.
            if found.owner.node in staying and found.place.spilled_on not in staying
            if key not in pinned
        }

    def _try_in_place(self, unsafe: dict[str, Found]) -> set[str]:
        """Returns the objects that a stayer is pinning where they are."""
        stayers = {node: one for node, one in self._roster.members.items() if not one.leaving}
        now = time.monotonic()
        tried = {key: at for key, at in self._tried_in_place.items() if key in unsafe}
        by_holder: defaultdict[Member, list[str]] = defaultdict(list)
        for key, found in unsafe.items():
            if key not in tried and (holders := found.place.in_memory & stayers.keys()):
                tried[key] = now
                # The owner's copy is most likely the primary one, whose pin takes no room.
                holder = found.owner.node if found.owner.node in holders else min(holders)
                by_holder[stayers[holder]].append(key)
        for member, keys in by_holder.items():
            for page in _pages(keys):
                self._pin_in_place(member, page)
        self._tried_in_place = tried
        return {key for key, at in tried.items() if now - at < _PINNED_IN_PLACE_WITHIN}

    def _list(self, member: Member, movable: dict[str, Found]) -> set[str]:
        here = [key for key, found in movable.items() if member.node in found.place.nodes]
        listed = self._told[member].listed
        for page in _pages(key for key in here if key not in listed):
            objects = [(key, VERSION, movable[key].place.size, None) for key in page]
            self._host.post(_native.ObjectsListed(member.id, objects))
        listed.update(here)
        return set(here)

    def _list_stuck(self, member: Member, doomed: dict[str, dict[str, int]]) -> set[str]:
        stuck = self._told[member].stuck
        for cause, sizes in doomed.items():
            for page in _pages(key for key in sizes if key not in stuck):
                objects = [(key, VERSION, sizes[key], None) for key in page]
                self._host.post(_native.ObjectsStuck(member.id, objects, cause))
            stuck.update(sizes)
        return set().union(*doomed.values())

    def _drop_all_but(self, at_stake: set[str]) -> None:
        for told in self._told.values():
            for page in _pages((told.listed | told.stuck) - at_stake):
                self._host.post(_native.ObjectsDropped([(key, VERSION) for key in page]))
            told.listed &= at_stake
            told.stuck &= at_stake


def _doomed(survey: Survey, node: str, leaving: set[str]) -> dict[str, dict[str, int]]:
    """What no copy can save: sizes by name, by cause."""
    objects = survey.objects.items()
    return {
        "an actor's state cannot be moved": {
            f"actor {actor}": 0 for actor in survey.actors if actor.node == node
        },
        "an actor dies with its owner, which runs on this node": {
            f"actor {actor}": 0 for actor in survey.actors if actor.owner_node == node != actor.node
        },
        "an object dies with its owner, which runs on this node": {
            key: found.place.size for key, found in objects if found.owner.node == node
        },
        # These keep the node, so that the owner can use them for as long as Ray alone would let it.
        "an object dies with its owner, which runs on another node that is leaving": {
            key: found.place.size
            for key, found in objects
            if node in found.place.nodes
            and node != found.owner.node
            and found.owner.node in leaving
        },
    }


def _pages(keys: Iterable[str]) -> Iterator[list[str]]:
    keys = list(keys)
    for start in range(0, len(keys), _native.PAGE_OBJECTS):
        yield keys[start : start + _native.PAGE_OBJECTS]
