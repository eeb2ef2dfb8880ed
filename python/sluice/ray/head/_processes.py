"""Reports what would end with the leavers' processes: actors, and the objects that they own."""

import time
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from sluice.ray._private import Actor, Process
from sluice.ray.head._members import Members
from sluice.ray.head._moves import Moves, key_of
from sluice.ray.head._originals import OWNER_HERE
from sluice.ray.head._reporter import Report, holders_among
from sluice.ray.head._snapshot import Snapshot

_ACTOR = "an actor's state cannot be moved"
_ACTORS_OWNER = "an actor dies with its owner, which runs on this node"
_OWNER_LEAVES = "an object dies with its owner, which runs on a node that is leaving"

# These libraries replace their actors themselves. They need time for that, to finish requests or to
# write a checkpoint.
_LIBRARIES = ("ray.serve.", "ray.train.", "ray.tune.")
# An actor that Ray would restart is still in use this long after its last call.
_IN_USE_FOR = 3.0


class AtStake(NamedTuple):
    reports: dict[str, Report]
    # The leavers that run something that the program may still use.
    serving: set[str]


class _LastCall(NamedTuple):
    calls: int
    seen_at: float


class Processes:
    def __init__(self, members: Members, moves: Moves) -> None:
        self._members = members
        self._moves = moves
        self._last_calls: dict[Process, _LastCall] = {}

    def refresh(self, snapshot: Snapshot, begun_at: float) -> AtStake:
        leaving = {member.node: member.id for member in self._members.leavers}
        at_stake = AtStake({}, set())
        movable: dict[Process, Actor] = {}
        replaced: dict[Process, Actor] = {}
        owned: defaultdict[Process, dict[str, Report]] = defaultdict(dict)
        for actor in snapshot.actors:
            node, owner = actor.process.node, actor.owner
            if owner and owner.node in leaving:
                cause = (
                    _ACTOR if node in leaving and not self._is_restarted(actor) else _ACTORS_OWNER
                )
                holders = holders_among([node, owner.node], leaving)
                owned[owner][key_of(actor)] = Report(0, holders, cause)
            elif node not in leaving:
                continue
            elif self._moves.is_movable(actor):
                movable[actor.process] = actor
            elif self._is_restarted(actor):
                replaced[actor.process] = actor
            else:
                owned[actor.process][key_of(actor)] = Report(0, (leaving[node],), _ACTOR)

        for key, owner, report in self._owned_objects(snapshot, leaving):
            # An object that only such an actor refers to is a part of its state.
            lives_on = owner in movable or owner in replaced or self._moves.is_moving(owner)
            if snapshot.objects[key].is_shared or not lives_on:
                owned[owner][key] = report

        at_stake.reports.update(self._moves.refresh(snapshot, begun_at, movable, owned))
        for process in owned.keys() - movable.keys():
            # A move reports what its actor owned before it began, and so none of its own chunks.
            if not self._moves.is_moving(process):
                at_stake.reports.update(owned[process])
        needed = {holder for one in owned.values() for r in one.values() for holder in r.holders}
        at_stake.serving.update(node for node, worker in leaving.items() if worker in needed)
        at_stake.serving.update(self._moves.busy_nodes(), self._nodes_in_use(snapshot, replaced))
        return at_stake

    def _is_restarted(self, actor: Actor) -> bool:
        return actor.has_restarts_left or actor.module.startswith(_LIBRARIES)

    def _nodes_in_use(self, snapshot: Snapshot, actors: Mapping[Process, Actor]) -> set[str]:
        now = time.monotonic()
        before, self._last_calls = self._last_calls, {}
        for process in actors:
            stats = snapshot.stats.get(process.node)
            calls = stats.work[process].ended if stats and process in stats.work else -1
            last = before.get(process)
            self._last_calls[process] = (
                last if last and last.calls == calls else _LastCall(calls, now)
            )
        return {
            process.node
            for process, last in self._last_calls.items()
            if now - last.seen_at < _IN_USE_FOR or actors[process].module.startswith(_LIBRARIES)
        }

    def _owned_objects(
        self, snapshot: Snapshot, leaving: Mapping[str, int]
    ) -> Iterator[tuple[str, Process, Report]]:
        """Yields the objects that no copy can save, each held by the leavers that it needs."""
        for key, found in snapshot.objects.items():
            node = found.owner.node
            if node not in leaving and node not in self._members.released:
                continue
            # Other leavers with a copy stay up too, so that the owner can use the object for as
            # long as it could without Sluice.
            if holders := holders_among([node, *found.copies.nodes], leaving):
                cause = OWNER_HERE if holders == (leaving.get(node),) else _OWNER_LEAVES
                yield key, found.owner, Report(found.copies.size, holders, cause)
