"""Turns snapshots into reports of which nodes hold the objects of leavers and protected nodes.

Ray does not tell which copy is the primary one, and may evict any other. So every copy on a leaver
is reported, but a copy on a staying node only if it is pinned or spilled.
"""

import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping

from sluice import _native
from sluice.ray.head._members import Member, Members
from sluice.ray.head._originals import original_of, protected_reports
from sluice.ray.head._reporter import Report, Reporter, holders_among
from sluice.ray.head._snapshot import OwnedObject, Snapshot

# A copy on a staying node is pinned there. The object's report waits this long for that pin.
_PINNED_IN_PLACE_WITHIN = 2.0


class Copies:
    def __init__(
        self,
        reporter: Reporter,
        members: Members,
        pin_in_place: Callable[[Member, list[str]], None],
    ) -> None:
        self._reporter = reporter
        self._members = members
        self._pin_in_place = pin_in_place
        self._tried_in_place: dict[str, float] = {}
        self.objects: Mapping[str, OwnedObject] = {}
        # What the latest reports rest on, besides the objects. It is None while a pin is awaited.
        self._basis: object = None
        self._is_in_doubt = False

    def pinned(self, member: Member, keys: Iterable[str]) -> None:
        """Reports new pins at once, since the core measures a send by their times."""
        self._change_holders(keys, lambda holders: holders | {member.id})

    def unpinned(self, member: Member, keys: Iterable[str]) -> None:
        """Reports dropped copies at once, so that no drain's report counts them."""
        self._change_holders(keys, lambda holders: holders - {member.id})

    def freed(self, keys: list[str]) -> None:
        """An agent has freed its pins by itself, most likely because the program dropped them."""
        if not self.objects.keys().isdisjoint(keys):
            self._basis, self._is_in_doubt = None, True

    def take_doubt(self) -> bool:
        """Returns whether the next snapshot must locate the objects again."""
        is_in_doubt, self._is_in_doubt = self._is_in_doubt, False
        return is_in_doubt

    def refresh(self, snapshot: Snapshot, others: Mapping[str, Report]) -> set[str]:
        """Reports what has changed, `others` too. Returns the nodes that lack reports."""
        members, reported = self._members, self._reporter.reported
        leaving = {member.node: member.id for member in members.leavers}
        staying = snapshot.nodes.keys() - leaving.keys() - members.released
        # A staying node that did not answer may own objects anywhere, so the snapshot is partial. A
        # leaver that did not answer does not matter: its own objects die with it.
        whole = snapshot.silent.isdisjoint(staying)
        incomplete = set(snapshot.silent if whole else leaving)
        agents = [member.agent for member in members.by_node.values()]
        basis = leaving, staying, agents, snapshot.silent, others, members.protected
        if snapshot.objects is self.objects and basis == self._basis:
            return incomplete
        self.objects = snapshot.objects

        movable = {key: one for key, one in snapshot.objects.items() if one.owner.node in staying}
        kept = self._kept_copies(movable, staying)
        on_leavers = {
            key for key, one in movable.items() if not one.copies.nodes.isdisjoint(leaving)
        }
        awaited = self._try_in_place({key: movable[key] for key in on_leavers - kept.keys()})
        self._basis = None if awaited else basis
        reports = dict(others)
        relays = [member for member in members.leavers if member.pins]
        stayers = {member.node: member for member in members.stayers} if members.protected else {}
        for key, found in movable.items():
            if key in awaited and key not in reported:
                continue
            holders = {*holders_among(found.copies.nodes, leaving), *kept.get(key, ())}
            # A pin may be newer than the snapshot.
            holders.update(member.id for member in relays if key in member.pins)
            # A guess must not be all that makes a leaver's object safe.
            may_guess = stayers and (key in kept or key not in on_leavers)
            if may_guess and (original := original_of(key, found, stayers, reported.get(key))):
                holders.add(original.id)
            if key in on_leavers or not stayers:
                size, seconds = found.copies.size, found.recompute_seconds
                reports[key] = Report(size, tuple(sorted(holders)), "", seconds)
            else:
                owner, is_head = (
                    stayers.get(found.owner.node),
                    snapshot.nodes[found.owner.node].is_head,
                )
                reports.update(protected_reports(key, found, sorted(holders), owner, is_head))

        # Objects that a partial snapshot omits may still exist, so their reports stand.
        silent = set(holders_among(snapshot.silent, leaving))
        for key, report in reported.items():
            if key not in reports and whole and silent.isdisjoint(report.holders):
                reports[key] = report._replace(holders=())
        self._reporter.report(reports)
        return incomplete.union(*(movable[key].copies.nodes for key in awaited))

    def _change_holders(self, keys: Iterable[str], change: Callable[[set[int]], set[int]]) -> None:
        known = self._reporter.reported
        self._reporter.report(
            {
                key: report._replace(holders=tuple(sorted(change(set(report.holders)))))
                for key in keys
                if (report := known.get(key)) and not report.immovable_because
            }
        )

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
        stayers = {member.node: member for member in self._members.stayers}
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
