"""Shows the core's ledger which nodes only their objects keep up, so that it may retire them."""

from sluice import _native
from sluice._host import Host
from sluice.ray._roster import Member, Roster
from sluice.ray._survey import Survey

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
    def __init__(self, host: Host, roster: Roster) -> None:
        self._host = host
        self._roster = roster

    def is_engaged(self, member: Member, survey: Survey) -> bool:
        """Whether something other than tasks and objects keeps the ledger from retiring it.

        The caller must post the member's Usage next: until its first, an adopted one looks idle.
        """
        node, stats = survey.nodes.get(member.node), survey.stats[member.node]
        if member.leaving or node is None or node.is_head:
            return False
        if not member.adopted:
            member.adopted = True
            self._host.post(_native.Adopted(member.machine))
        return bool(
            stats.residents - self._roster.links.keys()
            or node.id in survey.reserved
            or member.pins
            # Ray scales down an empty node by itself, and knows the least size of the cluster.
            or not (stats.objects or stats.has_spilled)
        )

    def list_machines(self, command: _native.ListMachines) -> None:
        machines = [_native.ListedMachine(one.machine) for one in self._roster.members.values()]
        self._host.post(_native.MachinesListed(command.id, machines))
