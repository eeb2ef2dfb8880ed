"""Reports the objects on the nodes that are protected, which no leaver holds.

Ray does not tell which copy is the primary one, so one unpinned copy is taken for it. If that is
wrong, the object still has every copy that is reported, and Ray's eviction corrects the guess.
"""

from collections.abc import Iterator, Mapping, Sequence

from sluice.ray import _private
from sluice.ray.head._members import Member
from sluice.ray.head._reporter import Report
from sluice.ray.head._snapshot import OwnedObject

OWNER_HERE = "an object dies with its owner, which runs on this node"
# It marks the report that stands for an object's owner, beside the report of its copies.
OWNER_SUFFIX = "/owner"


def original_of(
    key: str, found: OwnedObject, stayers: Mapping[str, Member], before: Report | None
) -> Member | None:
    """Returns None if the primary copy is spilled or pinned, and so is reported anyway."""
    if found.copies.spilled_on:
        return None
    holders = [stayers[node] for node in found.copies.in_memory if node in stayers]
    # An owner has the primary copy of what it puts, and of a task's output most likely a second.
    is_put = _private.is_put(key)
    return min(
        (member for member in holders if key not in member.pins),
        key=lambda member: (
            not before or member.id not in before.holders,
            (member.node == found.owner.node) != is_put,
            member.id,
        ),
        default=None,
    )


def protected_reports(
    key: str, found: OwnedObject, holders: Sequence[int], owner: Member | None, owner_is_head: bool
) -> Iterator[tuple[str, Report]]:
    """No copy outlives the owner's node, so an object on that node alone gets none."""
    size, seconds = found.copies.size, found.recompute_seconds
    is_beside_owner = owner is not None and list(holders) == [owner.id]
    if holders and not is_beside_owner:
        yield key, Report(size, tuple(holders), "", seconds)
    # The cluster ends with its head, so what dies with that is not worth naming.
    if owner and owner.is_listed and not owner_is_head:
        if is_beside_owner or not holders:
            yield key, Report(size, (owner.id,), OWNER_HERE, seconds)
        else:
            yield key + OWNER_SUFFIX, Report(size, (owner.id,), OWNER_HERE, seconds)
