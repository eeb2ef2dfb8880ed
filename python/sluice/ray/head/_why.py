"""Names what keeps a node up, and what is lost with one that has gone."""

from collections.abc import Collection, Mapping

from sluice._status import Loss, describe_loss
from sluice.ray._private import Process
from sluice.ray.head import _snapshot
from sluice.ray.head._survey import Survey

_NAMED = 10


def explain(
    nodes: Collection[str],
    agents: Collection[Process],
    pins: dict[str, int],
    movable: Mapping[Process, str],
) -> list[str]:
    """Returns a few lines for each node. The call blocks."""
    snapshot = _snapshot.take(lambda taken: Survey().add_objects(taken, nodes, ignored=agents))
    lines = []
    for node in sorted(snapshot.nodes.keys() & nodes):
        objects = sorted(snapshot.objects.items(), key=lambda item: -item[1].copies.size)
        causes = {
            "runs task": _snapshot.running_tasks(snapshot, node),
            "hosts actor": [
                f"{one}{movable.get(one.process, '')}"
                for one in snapshot.actors
                if one.process.node == node
            ],
            "holds object": [
                f"{key} ({found.copies.size} bytes, owned on node {found.owner.node})"
                for key, found in objects
                if node in found.copies.nodes
            ],
            "owns object": [
                key
                for key, found in objects
                if found.owner.node == node and (found.is_shared or found.owner not in movable)
            ],
        }
        reasons = ["is the head"] if snapshot.nodes[node].is_head else []
        if node in snapshot.silent:
            reasons.append("does not answer")
        if snapshot.is_reserved(node):
            reasons.append("is reserved by a placement group")
        if pins.get(node):
            reasons.append(f"pins {pins[node]} objects for leavers")
        for verb, names in causes.items():
            reasons += [f"{verb} {name}" for name in names[:_NAMED]]
            if len(names) > _NAMED:
                reasons.append(f"and {len(names) - _NAMED} more")
        is_draining = node in snapshot.draining
        idle = (
            "is idle: it goes when its drain ends"
            if is_draining
            else "is idle: Ray may scale it down"
        )
        lines.append(f"node {node}{' is draining' if is_draining else ''}:")
        lines += [f"  {reason}" for reason in reasons or [idle]]
    return lines


def explain_losses(losses: Collection[Loss], with_keys: bool) -> list[str]:
    lines = []
    for loss in losses:
        lines.append(describe_loss(loss))
        lines += [f"  lost: {key}" for key in loss["lost_keys"] if with_keys]
    return lines
