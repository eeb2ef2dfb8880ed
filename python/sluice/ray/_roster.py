"""Ray's nodes as the core knows them, and the agents on them."""

import asyncio
import itertools
import time
from dataclasses import dataclass, field

from sluice import _native
from sluice._host import Host
from sluice.ray import _messages as say
from sluice.ray._private import Process
from sluice.ray._starter import Starter
from sluice.ray._survey import Survey

# Ray starts to spill at 80% of a store, and probes need a little of that.
_USABLE_SHARE = 0.75


@dataclass
class Link:
    """To one agent. The core's windows bound its orders."""

    joined_at: float = field(default_factory=time.monotonic)
    orders: asyncio.Queue[say.Order] = field(default_factory=asyncio.Queue)


@dataclass(eq=False)
class Member:
    id: int
    node: str
    # The one that takes orders. Any other on the node only hears notices.
    agent: Process | None = None
    pins: dict[str, int] = field(default_factory=dict)
    leaving: bool = False
    # Whether the ledger may retire it.
    adopted: bool = False
    # By its workers, as of the last survey.
    tasks_run: int = 0

    @property
    def machine(self) -> str:
        # The ledger gives up on a machine whose worker is lost, but a node outlives its agent.
        return f"{self.node}/{self.id}"


class Roster:
    def __init__(self, host: Host, starter: Starter) -> None:
        self._host = host
        self._starter = starter
        self._ids = itertools.count(1)
        self.members: dict[str, Member] = {}
        self.links: dict[Process, Link] = {}
        # Released, but perhaps not dead yet.
        self.released: set[str] = set()

    @property
    def leavers(self) -> list[Member]:
        return [member for member in self.members.values() if member.leaving]

    def with_id(self, worker: int) -> Member | None:
        return next((member for member in self.members.values() if member.id == worker), None)

    def order(self, member: Member, order: say.Order) -> bool:
        if member.agent not in self.links:
            return False
        self.links[member.agent].orders.put_nowait(order)
        return True

    def join(self, agent: Process, card: say.Card) -> None:
        self.links[agent] = Link()
        if agent.node in self.released:
            self.links[agent].orders.put_nowait(say.Leave())
            return
        room = int(card.store_size * _USABLE_SHARE)
        member = self.members.get(agent.node) or self._admit(agent.node, room, card.grace)
        if member.agent in (None, agent):
            member.agent, member.pins = agent, card.pins
            if member.leaving:
                self.order(member, say.Stay())

    def leaver(self, node: str) -> Member:
        """A node needs no agent to be drained."""
        return self.members.get(node) or self._admit(node, room=0)

    def release(self, member: Member) -> None:
        del self.members[member.node]
        self.released.add(member.node)
        for agent, link in self.links.items():
            if agent.node == member.node:
                link.orders.put_nowait(say.Leave())

    def follow(self, survey: Survey, begun_at: float) -> None:
        """Notes which nodes and agents have died, and has the missing agents started."""
        self.links = {
            agent: link
            for agent, link in self.links.items()
            if link.joined_at >= begun_at or not survey.misses(agent)
        }
        for member in list(self.members.values()):
            if member.agent in self.links:
                continue
            member.agent = next((one for one in self.links if one.node == member.node), None)
            member.pins = {}
            if not member.agent and not (member.leaving and member.node in survey.nodes):
                del self.members[member.node]
                self._host.post(_native.WorkerLost(member.id))
        self.released &= survey.nodes.keys()
        self._starter.follow(
            survey.nodes.keys() - {*self.members, *self.released, *survey.draining}
        )

    def _admit(self, node: str, room: int, grace: float | None = None) -> Member:
        member = self.members[node] = Member(next(self._ids), node)
        self._host.post(
            _native.WorkerJoined(
                member.id, node, member.machine, room, honours_reservations=False, grace=grace
            )
        )
        return member
