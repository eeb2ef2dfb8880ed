"""Names what keeps a node up."""

from collections.abc import Collection

from sluice.ray import _survey
from sluice.ray._private import Process

_NAMED = 10


def explain(nodes: Collection[str], agents: Collection[Process], pins: dict[str, int]) -> list[str]:
    """A few lines for each node. It blocks."""
    survey = _survey.take(nodes, agents)
    lines = []
    for node in sorted(survey.nodes.keys() & nodes):
        objects = sorted(survey.objects.items(), key=lambda item: -item[1].place.size)
        keepers = {
            "runs task": _survey.running_tasks(survey, node),
            "hosts actor": [str(one) for one in survey.actors if one.node == node],
            "holds object": [
                f"{key} ({found.place.size} bytes, owned on node {found.owner.node})"
                for key, found in objects
                if node in found.place.nodes
            ],
            "owns object": [key for key, found in objects if found.owner.node == node],
        }
        reasons = ["is the head"] if survey.nodes[node].is_head else []
        if node in survey.silent:
            reasons.append("does not answer")
        if node in survey.reserved:
            reasons.append("is reserved by a placement group")
        if pins.get(node):
            reasons.append(f"pins {pins[node]} objects for leavers")
        for verb, names in keepers.items():
            reasons += [f"{verb} {name}" for name in names[:_NAMED]]
            if len(names) > _NAMED:
                reasons.append(f"and {len(names) - _NAMED} more")
        lines.append(f"node {node}{' is draining' if node in survey.draining else ''}:")
        lines += [f"  {reason}" for reason in reasons or ["is idle: Ray may scale it down"]]
    return lines
