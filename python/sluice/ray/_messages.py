"""The messages between the coordinator and its agents, which travel in Ray's actor calls.

Ray pickles them by module path, class name and field order. Agents of earlier releases depend on
all three, and on the path of `Process`. They also load every class that the coordinator's methods
name, so a new class may appear there only in a quoted annotation.
"""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias, TypeVar

from sluice import _native
from sluice.ray._private import Process

PROTOCOL = 1
# Ray cannot stop a pull after a given time, so a probe is sized for this many bytes a second.
PROBE_RATE = 200e6
# A probe also has this many objects of one byte: one for the round trip, and the rest for the cost.
TINY_PROBE_OBJECTS = 17
NAME = "sluice-conductor"
NAMESPACE = "sluice"

_Class = TypeVar("_Class", bound=type)


def _pickled_as(name: str) -> Callable[[_Class], _Class]:
    """Gives a class the name on the wire that earlier releases know it by."""

    def rename(cls: _Class) -> _Class:
        cls.__qualname__ = name
        globals()[name] = cls
        return cls

    return rename


@_pickled_as("Card")
class AgentInfo(NamedTuple):
    """What an agent reports when it joins."""

    store_size: int
    pins: dict[str, int]  # sizes by object, if the agent served an earlier coordinator
    grace: float | None  # the expected length of a notice, if the agent watches for any


# Requests, from the coordinator to an agent


class Pin(NamedTuple):
    """Pulls and pins objects. Answered by Pinned. Those with the same `queue` run in turn."""

    id: int
    queue: str
    sizes: dict[Process, dict[str, int]]  # by owner, and then by object


class PinSpares(Pin):
    """The pins last as long as the original copies. Only an agent that has sent Site knows it."""


class Cancel(NamedTuple):
    """Stops a Pin."""

    id: int


@_pickled_as("LayBait")
class MakeProbeObjects(NamedTuple):
    """Makes the objects for a probe, `seconds` long at PROBE_RATE. Answered by ProbeObjects."""

    id: int
    seconds: float


@_pickled_as("Bait")
class ProbeObjects(NamedTuple):
    """The objects for a probe. They are passed on to its receiver, which answers Timed."""

    id: int
    owner: Process
    rounds: list[dict[str, int]]  # sizes by object: for the round trip, the rate and the cost


@_pickled_as("ClearBait")
class FreeProbeObjects(NamedTuple):
    id: int


class Stay(NamedTuple):
    """Keeps a leaver up until Leave. Answered by Staying.

    Ray ends a draining node as soon as it is idle, and that would look like a death.
    """


class Leave(NamedTuple):
    """The node has been drained."""


# Updates, from an agent to the coordinator


class Pinned(NamedTuple):
    id: int
    sizes: dict[str, int]


class Unpinned(NamedTuple):
    """These pins are gone. As a request, it has the copies dropped, and is answered in kind.

    An agent of release 0.1.0 ignores the request, and frees the pins once the leaver has gone.
    """

    objects: list[str]


class Timed(NamedTuple):
    id: int
    rounds: list[tuple[int, int, float]]  # bytes, objects and seconds; none if the probe failed


class Staying(NamedTuple):
    pass


class Noticed(NamedTuple):
    source: str
    time_left: float | None
    # A coordinator of release 0.1.0 cannot load this field, so it travels only if it is set.
    firm: bool = False

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return Noticed, tuple(self) if self.firm else (self.source, self.time_left)


class AtRisk(NamedTuple):
    at_risk: bool


@_pickled_as("Blind")
class SourceHealth(NamedTuple):
    why: str


class Site(NamedTuple):
    """An agent sends it just before it joins. It is no part of `Update`."""

    zone: str
    shortest_notice: float | None


class SigtermTimes(NamedTuple):
    """How long the node has after SIGTERM to `ray start --block`. It is no part of `Update`."""

    grace: float  # by the agent's settings
    ray_timeout: float  # after which Ray ends the node by itself

    @property
    def warning(self) -> str:
        grace, timeout = map(_native.format_duration, self)
        if self.ray_timeout == 0:
            return (
                "SIGTERM ends this Ray's nodes at once: run `python -m sluice.ray pre-stop` first"
            )
        if self.ray_timeout == self.grace:
            return ""
        return (
            f"Sluice's grace is {grace} and Ray's RAY_GRACEFUL_SHUTDOWN_DRAIN_TIMEOUT_S is "
            f"{timeout}, so SIGTERM to a node is a notice of {_native.format_duration(min(self))}"
        )


Request: TypeAlias = (
    Pin | Cancel | Unpinned | MakeProbeObjects | ProbeObjects | FreeProbeObjects | Stay | Leave
)
Update: TypeAlias = (
    Pinned | Unpinned | ProbeObjects | Timed | Staying | Noticed | AtRisk | SourceHealth
)
