"""What the conductor and its agents say to each other, through Ray's actor calls."""

from typing import NamedTuple, TypeAlias

from sluice.ray._private import Process

PROTOCOL = 1
NAME = "sluice-conductor"
NAMESPACE = "sluice"


class Card(NamedTuple):
    """How an agent introduces itself."""

    store_size: int
    pins: dict[str, int]  # sizes by object, if it has served an earlier conductor
    grace: float | None  # how long a notice is expected to be, if it hears any


# Orders


class Pin(NamedTuple):
    """Answered by Pinned. Orders with the same `lane` are carried out in turn."""

    id: int
    lane: str
    sizes: dict[Process, dict[str, int]]  # by owner, and then by object


class Cancel(NamedTuple):
    """Stops a Pin."""

    id: int


class LayBait(NamedTuple):
    """Makes the objects for a probe. Answered by Bait."""

    id: int
    seconds: float


class Bait(NamedTuple):
    """Passed on to the probe's receiver, which answers Timed."""

    id: int
    owner: Process
    rounds: list[dict[str, int]]  # sizes by object: for the round trip, the rate and the cost


class ClearBait(NamedTuple):
    id: int


class Stay(NamedTuple):
    """Keeps a leaver up until Leave. Answered by Staying.

    Ray ends a draining node as soon as it is idle, and that would look like a death.
    """


class Leave(NamedTuple):
    """The node has been drained."""


# News


class Pinned(NamedTuple):
    id: int
    sizes: dict[str, int]


class Unpinned(NamedTuple):
    objects: list[str]


class Timed(NamedTuple):
    id: int
    rounds: list[tuple[int, int, float]]  # bytes, objects and seconds; none if the probe failed


class Staying(NamedTuple):
    pass


class Noticed(NamedTuple):
    source: str
    time_left: float | None


class AtRisk(NamedTuple):
    at_risk: bool


class Blind(NamedTuple):
    why: str


Order: TypeAlias = Pin | Cancel | LayBait | Bait | ClearBait | Stay | Leave
News: TypeAlias = Pinned | Unpinned | Bait | Timed | Staying | Noticed | AtRisk | Blind
