"""Finds the objects on some nodes, and follows them from one snapshot to the next.

Ray cannot list a node's objects. Only their owners know of them, and each lists all of its own,
wherever they are. So that listing is repeated only when the nodes' work may have made new objects.
"""

import time
from collections import defaultdict
from collections.abc import Collection, Mapping

from sluice.ray import _private
from sluice.ray._pauses import next_time
from sluice.ray._private import Copies, NodeStats, Process
from sluice.ray.head._lineage import Lineage
from sluice.ray.head._snapshot import OwnedObject, Snapshot, ask_nodes, call_all

# Asking costs the program's own processes time. Unless it is urgent, the pause before the next time
# is this many times as long as it took. A listing of a leaver is urgent enough to come sooner.
_LISTING_PAUSE, _LOCATING_PAUSE = 10, 30


class Survey:
    """Use it on one thread at a time."""

    def __init__(self) -> None:
        self._lineage = Lineage()
        self._surveyed: frozenset[str] = frozenset()
        self._leaving: frozenset[str] = frozenset()
        self._live: frozenset[str] = frozenset()
        self._objects: Mapping[str, OwnedObject] = {}
        # These have their primary copy on another node, and that stays so until a node dies.
        self._elsewhere: set[str] = set()
        # Each node's activity at the latest snapshot, and at the latest listing that was complete.
        self._activity: dict[str, object] = {}
        self._listed_activity: dict[str, object] = {}
        self._list_at = self._locate_at = 0.0

    def add_objects(
        self,
        snapshot: Snapshot,
        leaving: Collection[str],
        protected: Collection[str] = (),
        *,
        ignored: Collection[Process],
        must_list: bool = False,
        must_locate: bool = False,
    ) -> None:
        """With `must_list`, no new object is missed. With `must_locate`, no freed one remains."""
        nodes = {*leaving, *protected}
        before = self._activity
        self._activity = {node: _activity(one, ignored) for node, one in snapshot.stats.items()}
        activity = {node: self._activity.get(node) for node in nodes}
        if not nodes:
            self._surveyed, self._objects, self._elsewhere = frozenset(), {}, set()
            return
        snapshot.actors = _private.live_actors()
        has_more_nodes = not (self._surveyed >= nodes and self._leaving.issuperset(leaving))
        if has_more_nodes or not self._live <= snapshot.nodes.keys():
            self._elsewhere, self._listed_activity, self._list_at = set(), {}, 0.0
        self._surveyed, self._live = frozenset(nodes), frozenset(snapshot.nodes)
        self._leaving = frozenset(leaving)

        began = time.monotonic()
        # Who refers to an object shows only in a listing, and matters if its owner is leaving.
        has_owners = any(one.owner.node in leaving for one in self._objects.values())
        is_stale = has_owners or activity != self._listed_activity
        if is_stale and (must_list or began >= self._list_at):
            self._list(snapshot, ignored)
            # The reply of a task that has only just ended may not have reached its owner.
            is_settled = all(before.get(node) == activity[node] for node in nodes)
            self._listed_activity = activity if is_settled and not snapshot.silent else {}
            self._list_at = self._locate_at = next_time(
                began, _LISTING_PAUSE if leaving else _LOCATING_PAUSE
            )
        elif must_locate or began >= self._locate_at:
            self._locate_known(snapshot)
            self._locate_at = next_time(began, _LOCATING_PAUSE)
        snapshot.objects = self._objects

    def _list(self, snapshot: Snapshot, ignored: Collection[Process]) -> None:
        stats = ask_nodes(snapshot.nodes.values(), with_refs=True)
        snapshot.silent |= snapshot.nodes.keys() - stats.keys()
        claims: defaultdict[str, list[Process]] = defaultdict(list)
        in_use, borrowed = set(), set()
        for node in stats.values():
            for process in node.refs.keys() - ignored:
                is_surveyed = process.node in self._surveyed
                for key, is_owned, is_in_use in node.refs[process]:
                    if not is_owned:
                        borrowed.add(key)
                    elif key not in self._elsewhere:
                        claims[key].append(process)
                    if is_surveyed and is_in_use:
                        in_use.add(key)

        objects = {}
        for owner, located in _locate(snapshot, _by_owner(snapshot, claims)).items():
            owner_is_surveyed = owner.node in self._surveyed
            found = {}
            for key, copies in located.items():
                holders = copies.nodes
                # An owner also remembers freed objects, for their lineage.
                is_alive = holders or key in in_use or key in borrowed
                if (owner_is_surveyed and is_alive) or not self._surveyed.isdisjoint(holders):
                    found[key] = copies
                elif holders:
                    self._elsewhere.add(key)
            new = [] if owner.node in self._leaving else found.keys() - self._objects.keys()
            seconds = self._lineage.recompute_seconds(owner, new, snapshot.actors)
            for key, copies in found.items():
                known = self._objects.get(key)
                cost = known.recompute_seconds if known else seconds.get(key)
                is_shared = key in borrowed or len(claims[key]) > 1
                objects[key] = OwnedObject(owner, copies, is_shared, cost)
        self._keep(snapshot, objects)

    def _locate_known(self, snapshot: Snapshot) -> None:
        owned: defaultdict[Process, list[str]] = defaultdict(list)
        for key, known in self._objects.items():
            owned[known.owner].append(key)
        objects = {
            key: self._objects[key]._replace(copies=copies)
            for owner, located in _locate(snapshot, owned).items()
            for key, copies in located.items()
            if owner.node in self._surveyed or not self._surveyed.isdisjoint(copies.nodes)
        }
        self._keep(snapshot, objects)

    def _keep(self, snapshot: Snapshot, objects: dict[str, OwnedObject]) -> None:
        if snapshot.silent:
            # The objects of an owner that did not answer may still exist.
            self._listed_activity = {}
            old = self._objects.items()
            objects = {key: one for key, one in old if one.owner.node in snapshot.silent} | objects
        if objects != self._objects:
            self._objects = objects


def _activity(stats: NodeStats, ignored: Collection[Process]) -> object:
    """Returns a value that changes whenever the node may have gained an object that matters."""
    owned = sum(work.owned for process, work in stats.work.items() if process not in ignored)
    # A generator stores its outputs while it runs.
    stored = stats.running and stats.objects + stats.spilled
    return stats.ended, stats.running, owned, stored


def _locate(
    snapshot: Snapshot, owned: Mapping[Process, list[str]]
) -> dict[Process, dict[str, Copies]]:
    alive = [owner for owner in owned if owner.node in snapshot.nodes]
    answers = dict(call_all(alive, lambda owner: _private.locate(owner, owned[owner])))
    snapshot.silent |= {
        one.node for one in alive if not (one in answers or snapshot.has_ended(one))
    }
    return answers


def _by_owner(snapshot: Snapshot, claims: Mapping[str, list[Process]]) -> dict[Process, list[str]]:
    # An object that a task puts can bear the task's id. The task's submitter then also seems to own
    # it.
    disputed = {one for claimants in claims.values() if len(claimants) > 1 for one in claimants}
    submitted = {
        process: tasks.pending | tasks.repeatable
        for process, tasks in call_all(disputed, _private.tasks_of)
    }
    owned: defaultdict[Process, list[str]] = defaultdict(list)
    for key, claimants in claims.items():
        if _private.is_actor_handle(key):
            continue
        if len(claimants) > 1:
            task = _private.task_of(key)
            owners = [one for one in claimants if task not in submitted.get(one, [task])]
            if len(owners) != 1:
                snapshot.silent |= {one.node for one in claimants}
                continue
            claimants = owners
        owned[claimants[0]].append(key)
    return owned
