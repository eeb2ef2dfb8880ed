"""Finds the objects that the program refers to and cannot get.

Ray does not say what a dead node held. Only the owners know, each of its own objects.
"""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass

from sluice.ray import _private
from sluice.ray._private import Process
from sluice.ray.head._snapshot import ask_nodes, call_all


@dataclass
class Missing:
    # The sizes of the objects in use that have no copy. That of an object with no owner is 0.
    objects: dict[str, int]
    # The actors that have a handle in use, and are not alive.
    actors: set[str]


def find_missing(ignored: Collection[Process]) -> Missing | None:
    """Returns None if a process did not answer, since it may own anything. The call blocks."""
    nodes = _private.live_nodes()
    stats = ask_nodes(nodes.values(), with_refs=True)
    if stats.keys() != nodes.keys():
        return None
    in_use: set[str] = set()
    claims: defaultdict[Process, list[str]] = defaultdict(list)
    for node in stats.values():
        for process in node.refs.keys() - ignored:
            in_use.update(ref.id for ref in node.refs[process] if ref.in_use)
            claims[process] += [ref.id for ref in node.refs[process] if ref.owned]
    handles = set(filter(_private.is_actor_handle, in_use))
    in_use -= handles
    owned = {
        owner: keys for owner, all_ in claims.items() if (keys := [*in_use.intersection(all_)])
    }
    located = dict(call_all(owned, lambda owner: _private.locate(owner, owned[owner])))
    if located.keys() != owned.keys():
        return None

    objects = dict.fromkeys(in_use.difference(*owned.values()), 0)
    stored: set[str] = set()
    for answer in located.values():
        for key, copies in answer.items():
            if not copies.nodes.isdisjoint(nodes):
                stored.add(key)
            # A smaller result is kept in its owner, and an unfinished one has no size yet.
            elif copies.size >= _private.inline_limit():
                objects[key] = copies.size
    actors = set(filter(None, map(_private.actor_of, handles)))
    return Missing(
        {key: size for key, size in objects.items() if key not in stored},
        actors - {actor.id for actor in _private.live_actors()},
    )
