"""Finds the objects that the program refers to and cannot get.

Ray does not say what a dead node held. Only the owners know, each of its own objects.
"""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from sluice.ray import _private
from sluice.ray._private import Actor, Node, Process
from sluice.ray.head._snapshot import ask_nodes, call_all

# A node may have to start a process for the check.
_CHECK_SECONDS = 30.0


@dataclass
class Missing:
    # The sizes of the objects in use that have no copy. That of an object with no owner is 0.
    objects: dict[str, int]
    # The actors that have a handle in use, and are not alive.
    actors: set[str]
    # Those of them that have ended for good with one of the dead nodes.
    dead_actors: list[Actor]


class Search:
    """Use it on one thread at a time."""

    def __init__(self) -> None:
        # Ray has given these up for good, so they need no second check.
        self._given_up: set[str] = set()

    def run(self, ignored: Collection[Process], known: set[str], dead: set[str]) -> Missing | None:
        """Checks the objects that are known to be lost, and if nodes are `dead`, all others too.

        Returns None if a process did not answer, since it may own anything. The call blocks.
        """
        nodes = _private.live_nodes()
        stats = ask_nodes(nodes.values(), with_refs=True)
        if stats.keys() != nodes.keys():
            return None
        in_use: set[str] = set()
        claims: defaultdict[Process, set[str]] = defaultdict(set)
        for node in stats.values():
            for process in node.refs.keys() - ignored:
                in_use.update(ref.id for ref in node.refs[process] if ref.in_use)
                claims[process].update(ref.id for ref in node.refs[process] if ref.owned)
        self._given_up &= in_use
        handles = set(filter(_private.is_actor_handle, in_use))
        wanted = in_use - handles if dead else in_use & known
        owned = {owner: [*keys & wanted] for owner, keys in claims.items() if keys & wanted}
        answers = dict(call_all(owned, lambda owner: self._ask(owner, owned[owner], known, nodes)))
        if answers.keys() != owned.keys():
            return None

        objects = dict.fromkeys(wanted.difference(*owned.values()), 0)
        for answer in answers.values():
            objects |= answer
        actors = set(filter(None, map(_private.actor_of, handles)))
        actors -= {actor.id for actor in _private.live_actors()}
        ended = _private.actors_lost_with(dead) if dead else []
        return Missing(objects, actors, [actor for actor in ended if actor.id in actors])

    def _ask(
        self, owner: Process, keys: list[str], known: set[str], nodes: dict[str, Node]
    ) -> dict[str, int]:
        """Returns the sizes of those of the owner's objects that are missing."""
        located = _private.locate(owner, keys)
        # A smaller result is kept in its owner, and an unfinished one has no size yet.
        stored = {
            key: one
            for key, one in located.items()
            if key in known or one.size >= _private.inline_limit()
        }
        in_doubt = [
            key
            for key, one in stored.items()
            if one.nodes & nodes.keys() == {owner.node}
            and not (one.spilled_on or key in self._given_up or _private.is_put(key))
        ]
        if in_doubt:
            self._given_up.update(_given_up(owner, in_doubt, nodes[owner.node]))
        return {
            key: one.size
            for key, one in stored.items()
            if one.nodes.isdisjoint(nodes) or key in self._given_up
        }


def _given_up(owner: Process, keys: list[str], node: Node) -> list[str]:
    """A node that takes no task, as when it drains, counts as one that does not answer."""
    try:
        if node.is_head:
            return _private.given_up(owner, keys)
        there = NodeAffinitySchedulingStrategy(node.id, soft=False)
        check = ray.remote(_private.given_up).options(num_cpus=0, scheduling_strategy=there)
        return ray.get(check.remote(owner, keys), timeout=_CHECK_SECONDS)
    except ray.exceptions.RayError as error:
        raise _private.Unreachable from error
