"""Turns snapshots into reports of which nodes hold the leavers' objects.

Ray does not tell which copy is the primary one, and may evict any other. So every copy on a leaver
is reported, but a copy on a staying node only if it is pinned or spilled.
"""

import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import NamedTuple

from sluice import _native
from sluice._host import Holders, Host, copies_reported
from sluice.ray.head._members import Member, Members
from sluice.ray.head._snapshot import OwnedObject, Snapshot

# Ray's objects never change.
_VERSION = 1
# A copy on a staying node is pinned there. The object's report waits this long for that pin.
_PINNED_IN_PLACE_WITHIN = 2.0

_ACTOR = "an actor's state cannot be moved"
_ACTORS_OWNER = "an actor dies with its owner, which runs on this node"
_OWNER_HERE = "an object dies with its owner, which runs on this node"
_OWNER_LEAVES = "an object dies with its owner, which runs on a node that is leaving"


class _Report(NamedTuple):
    size: int
    holders: Holders
    immovable_because: str = ""


class Copies:
    def __init__(
        self, host: Host, members: Members, pin_in_place: Callable[[Member, list[str]], None]
    ) -> None:
        self._host = host
        self._members = members
        self._pin_in_place = pin_in_place
        self._reported: dict[str, _Report] = {}
        self._tried_in_place: dict[str, float] = {}
        self.objects: dict[str, OwnedObject] = {}

    def report_all_again(self) -> None:
        reports, self._reported = self._reported, {}
        self._report(reports)

    def pinned(self, member: Member, keys: Iterable[str]) -> None:
        """Reports new pins at once, since the core measures a send by their times."""
        known = {key: report for key in keys if (report := self._reported.get(key))}
        self._report(
            {
                key: report._replace(holders=tuple(sorted({*report.holders, member.id})))
                for key, report in known.items()
                if not report.immovable_because
            }
        )

    def unpinned(self, member: Member, keys: Iterable[str]) -> None:
        """Reports dropped copies at once, so that no drain's report counts them."""
        known = {key: report for key in keys if (report := self._reported.get(key))}
        self._report(
            {
                key: report._replace(holders=tuple(sorted({*report.holders} - {member.id})))
                for key, report in known.items()
            }
        )

    def refresh(self, snapshot: Snapshot, leavers: list[Member]) -> list[Member]:
        """Reports what has changed, and returns the leavers whose objects are all reported now."""
        members = self._members
        leaving = {member.node: member.id for member in members.leavers}
        staying = snapshot.nodes.keys() - leaving.keys() - members.released
        # A staying node that did not answer may own objects anywhere, so the snapshot is partial. A
        # leaver that did not answer does not matter: its own objects die with it.
        whole = snapshot.silent.isdisjoint(staying)
        self.objects = snapshot.objects if whole else self.objects | snapshot.objects

        movable = {key: one for key, one in snapshot.objects.items() if one.owner.node in staying}
        kept = self._kept_copies(movable, staying)
        awaited = self._try_in_place({key: movable[key] for key in movable.keys() - kept.keys()})
        reports = dict(_immovable(snapshot, leaving, members.released))
        relays = [member for member in members.leavers if member.pins]
        for key, found in movable.items():
            if key in self._reported or key not in awaited:
                holders = {*_ids(found.copies.nodes, leaving), *kept.get(key, ())}
                # A pin may be newer than the snapshot.
                holders.update(member.id for member in relays if key in member.pins)
                reports[key] = _Report(found.copies.size, tuple(sorted(holders)))

        # Objects that a partial snapshot omits may still exist, so their reports stand.
        silent = set(_ids(snapshot.silent, leaving))
        for key, report in self._reported.items():
            if key not in reports and whole and silent.isdisjoint(report.holders):
                reports[key] = report._replace(holders=())
        self._report(reports)

        incomplete = snapshot.silent.union(*(movable[key].copies.nodes for key in awaited))
        return [member for member in leavers if whole and member.node not in incomplete]

    def _kept_copies(
        self, objects: dict[str, OwnedObject], staying: set[str]
    ) -> dict[str, list[int]]:
        """Returns the holders of the copies that Ray cannot evict from staying nodes."""
        by_node = self._members.by_node
        kept: defaultdict[str, list[int]] = defaultdict(list)
        for member in by_node.values():
            for key in () if member.leaving else member.pins.keys() & objects.keys():
                kept[key].append(member.id)
        for key, found in objects.items():
            # Only a primary copy is ever spilled.
            if (node := found.copies.spilled_on) in staying:
                kept[key].append(by_node[node].id if node in by_node else _native.OUTSIDE_FLEET)
        return kept

    def _try_in_place(self, unpinned: dict[str, OwnedObject]) -> set[str]:
        """Returns the objects that a staying node is pinning where they are."""
        stayers = {node: one for node, one in self._members.by_node.items() if not one.leaving}
        now = time.monotonic()
        tried = {key: at for key, at in self._tried_in_place.items() if key in unpinned}
        by_holder: defaultdict[Member, list[str]] = defaultdict(list)
        for key, found in unpinned.items():
            if key not in tried and (holders := found.copies.in_memory & stayers.keys()):
                tried[key] = now
                # The owner's copy is most likely the primary one, whose pin takes no room.
                holder = found.owner.node if found.owner.node in holders else min(holders)
                by_holder[stayers[holder]].append(key)
        for member, keys in by_holder.items():
            for start in range(0, len(keys), _native.PAGE_OBJECTS):
                self._pin_in_place(member, keys[start : start + _native.PAGE_OBJECTS])
        self._tried_in_place = tried
        return {key for key, at in tried.items() if now - at < _PINNED_IN_PLACE_WITHIN}

    def _report(self, reports: dict[str, _Report]) -> None:
        changed = {key: one for key, one in reports.items() if one != self._reported.get(key)}
        for event in copies_reported(
            ((key, _VERSION, size, None), holders, cause)
            for key, (size, holders, cause) in changed.items()
        ):
            self._host.post(event)
        for key, report in changed.items():
            if report.holders:
                self._reported[key] = report
            else:
                self._reported.pop(key, None)


def _ids(nodes: Iterable[str], ids: Mapping[str, int]) -> Holders:
    return tuple(sorted({ids[node] for node in nodes if node in ids}))


def _immovable(
    snapshot: Snapshot, leaving: Mapping[str, int], released: set[str]
) -> Iterator[tuple[str, _Report]]:
    """Yields the actors and objects that no copy can save, each held by the leavers it needs."""
    for actor in snapshot.actors:
        if holders := _ids([actor.node, actor.owner_node], leaving):
            cause = _ACTOR if actor.node in leaving else _ACTORS_OWNER
            yield f"actor {actor}", _Report(0, holders, cause)
    for key, (owner, copies) in snapshot.objects.items():
        if owner.node not in leaving and owner.node not in released:
            continue
        # Other leavers with a copy stay up too, so that the owner can use the object for as long as
        # it could without Sluice.
        if holders := _ids([owner.node, *copies.nodes], leaving):
            cause = _OWNER_HERE if holders == (leaving.get(owner.node),) else _OWNER_LEAVES
            yield key, _Report(copies.size, holders, cause)
