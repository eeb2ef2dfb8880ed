"""Ray's nodes as the core knows them, and the agents on them."""

import asyncio
import itertools
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field

from sluice import _native
from sluice._host import Host
from sluice.ray import _messages as messages
from sluice.ray._private import Process
from sluice.ray.head._snapshot import Snapshot
from sluice.ray.head._starter import AgentStarter

# Ray starts to spill at 80% of a store, and probes need a little room below that.
_USABLE_SHARE = 0.75
_DEATHS_KEPT = 10_000


@dataclass
class AgentSession:
    """The coordinator's state for one agent. The core's send windows bound the queue."""

    joined_at: float = field(default_factory=time.monotonic)
    requests: asyncio.Queue[messages.Request] = field(default_factory=asyncio.Queue)


@dataclass(eq=False)
class Member:
    id: int
    node: str
    # The agent that takes requests. Any other agent on the node only reports notices.
    agent: Process | None = None
    pins: dict[str, int] = field(default_factory=dict)
    leaving: bool = False
    # Whether the core has issued ListObjects, and whether its agent knows PinSpares.
    is_listed: bool = False
    takes_spares: bool = False
    # Whether the core has issued ForceMoves.
    moves_are_forced: bool = False
    # Whether the ledger may retire the node.
    adopted: bool = False
    # How many tasks the node's workers had run at the last snapshot.
    tasks_run: int = 0
    # The part of its store that may be filled, and how much of that was free at the last snapshot.
    limit: int = 0
    room: int = 0
    sigterm: messages.SigtermTimes | None = None
    # Makes its latest Usage anew, with the pins that it has now.
    usage: Callable[[], _native.Usage] | None = None

    @property
    def machine(self) -> str:
        # The ledger writes off a machine whose worker is lost, but a node outlives its agent, so
        # each membership counts as a new machine.
        return f"{self.node}/{self.id}"


class Members:
    def __init__(self, host: Host, starter: AgentStarter) -> None:
        self._host = host
        self._starter = starter
        self._ids = itertools.count(1)
        self.by_node: dict[str, Member] = {}
        self.sessions: dict[Process, AgentSession] = {}
        # What agents have said just before they join.
        self.sites: dict[Process, messages.Site] = {}
        # The nodes that have been released, but may not have died yet.
        self.released: set[str] = set()
        # The latest nodes to die without notice, until their losses have been found.
        self.dead: deque[Member] = deque(maxlen=_DEATHS_KEPT)

    @property
    def leavers(self) -> list[Member]:
        return [member for member in self.by_node.values() if member.leaving]

    @property
    def stayers(self) -> list[Member]:
        return [member for member in self.by_node.values() if not member.leaving]

    @property
    def protected(self) -> list[Member]:
        return [member for member in self.stayers if member.is_listed]

    def with_id(self, worker: int) -> Member | None:
        return next((member for member in self.by_node.values() if member.id == worker), None)

    def send_request(self, member: Member, request: messages.Request) -> bool:
        if member.agent not in self.sessions:
            return False
        self.sessions[member.agent].requests.put_nowait(request)
        return True

    def join(self, agent: Process, info: messages.AgentInfo) -> None:
        self.sessions[agent] = AgentSession()
        site = self.sites.pop(agent, None)
        if agent.node in self.released:
            self.sessions[agent].requests.put_nowait(messages.Leave())
            return
        room = int(info.store_size * _USABLE_SHARE)
        member = self.by_node.get(agent.node) or self._add(agent.node, room, info.grace)
        # An agent that Sluice has started beside the node's own knows no zone.
        if site and (member.agent in (None, agent) or site.zone):
            self._host.post(_native.SiteReported(member.id, site))
        if member.agent in (None, agent):
            member.agent, member.pins, member.takes_spares = agent, info.pins, site is not None
            if member.leaving:
                self.send_request(member, messages.Stay())

    def leaver(self, node: str) -> Member:
        """Returns the node's member, adding it if necessary: a leaver needs no agent."""
        return self.by_node.get(node) or self._add(node, room=0)

    def release(self, member: Member) -> None:
        del self.by_node[member.node]
        self.released.add(member.node)
        for agent, session in self.sessions.items():
            if agent.node == member.node:
                session.requests.put_nowait(messages.Leave())

    def refresh(self, snapshot: Snapshot, begun_at: float) -> None:
        """Notes which nodes and agents have died, and has the missing agents started."""
        self.sessions = {
            agent: session
            for agent, session in self.sessions.items()
            if session.joined_at >= begun_at or not snapshot.has_ended(agent)
        }
        for member in list(self.by_node.values()):
            if member.agent in self.sessions:
                continue
            member.agent = next((one for one in self.sessions if one.node == member.node), None)
            member.pins = {}
            if not member.agent and not (member.leaving and member.node in snapshot.nodes):
                del self.by_node[member.node]
                self._host.post(_native.WorkerLost(member.id))
                if member.leaving and member.node not in snapshot.nodes:
                    continue
                # A node outlives its agent, and only a search tells what is lost with a dead one.
                self._host.post(_native.ObjectsLost(member.id, []))
                if member.node not in snapshot.nodes:
                    self.dead.append(member)
        self.released &= snapshot.nodes.keys()
        self._starter.refresh(
            snapshot.nodes.keys() - {*self.by_node, *self.released, *snapshot.draining}
        )

    def _add(self, node: str, room: int, grace: float | None = None) -> Member:
        member = self.by_node[node] = Member(next(self._ids), node, limit=room, room=room)
        self._host.post(
            _native.WorkerJoined(
                member.id, node, member.machine, room, honours_reservations=False, grace=grace
            )
        )
        return member
