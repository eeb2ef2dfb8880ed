"""Finds out whether Ray could restart an actor on a node that stays."""

import re
from collections import defaultdict
from collections.abc import Collection, Mapping

from sluice.ray._private import Actor
from sluice.ray.head._snapshot import Snapshot

# A placement group takes a node's resource, and offers it again under such a name.
_RESERVED = re.compile(r"(.+)_group_[0-9a-f]{36}")
_ROUNDING = 1e-4


class Placement:
    """Tasks do not count against a node's resources, because they end."""

    def __init__(self, snapshot: Snapshot, staying: Collection[str]) -> None:
        self._offers = {node: one for node, one in snapshot.offers.items() if node in staying}
        self._taken = defaultdict[tuple[str, str], float](float)
        for node, offer in self._offers.items():
            for name, amount in offer.resources.items():
                if reserved := _RESERVED.fullmatch(name):
                    self.take(node, {reserved[1]: amount})
        for actor in snapshot.actors:
            self.take(actor.process.node, actor.resources)

    def take(self, node: str, resources: Mapping[str, float]) -> None:
        for name, amount in resources.items():
            self._taken[node, name] += amount

    def node_for(self, actor: Actor, needs_free_cpu: bool) -> str | None:
        needs = {**actor.resources, "CPU": 1.0} if needs_free_cpu else actor.resources
        for node, (resources, labels) in self._offers.items():
            has_room = all(
                resources.get(name, 0) - self._taken[node, name] >= amount - _ROUNDING
                for name, amount in needs.items()
            )
            selectors = actor.label_selector.items()
            if has_room and all(_matches(one, labels.get(key)) for key, one in selectors):
                return node
        return None


def _matches(selector: str, label: str | None) -> bool:
    """A selector is `a`, `in(a,b)`, or either after `!`."""
    values = selector.removeprefix("!").removeprefix("in(").removesuffix(")").split(",")
    return (label in [one.strip() for one in values]) != selector.startswith("!")
