"""Shows the core's ledger which nodes only their objects keep up, so that it may retire them."""

from sluice import _native
from sluice._host import Host
from sluice.ray.head._members import Member, Members
from sluice.ray.head._snapshot import Snapshot

# Ray's autoscaler limits the size of the cluster, so the ledger must not.
_MOST_MACHINES = 100_000


def ledger_options(idle_timeout: float | None) -> _native.LedgerOptions | None:
    if idle_timeout is None:
        return None
    fleet = _native.FleetOptions()
    fleet.max = _MOST_MACHINES
    fleet.idle_timeout = idle_timeout
    return _native.LedgerOptions(fleet, has_provider=True)


class Idleness:
    def __init__(self, host: Host, members: Members) -> None:
        self._host = host
        self._members = members

    def kept_up_by(self, member: Member, snapshot: Snapshot) -> str:
        """Returns what, other than tasks and objects, forbids retiring the node, if anything.

        The caller must post the member's Usage next, because a newly adopted machine looks idle
        until its first Usage.
        """
        node, stats = snapshot.nodes.get(member.node), snapshot.stats[member.node]
        if member.leaving or node is None or node.is_head:
            return ""
        if not member.adopted:
            member.adopted = True
            self._host.post(_native.Adopted(member.machine))
        sessions = self._members.sessions
        if any(work.is_stateful for one, work in stats.work.items() if one not in sessions):
            return "an actor, a driver or an owner of objects"
        if snapshot.is_reserved(node.id):
            return "a placement group"
        if member.pins:
            return "copies that are pinned for leavers"
        # An empty node is left to Ray's autoscaler, which knows the cluster's minimum size.
        return "" if stats.objects or stats.spilled else "Ray's autoscaler"

    def list_machines(self, command: _native.ListMachines) -> None:
        machines = [_native.ListedMachine(one.machine) for one in self._members.by_node.values()]
        self._host.post(_native.MachinesListed(command.id, machines))
