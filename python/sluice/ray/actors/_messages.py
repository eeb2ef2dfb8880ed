"""The messages between the coordinator and a movable actor.

Ray pickles them by module path, class name and field order, so actors that are running depend on
all three.
"""

from typing import NamedTuple, TypeAlias

from sluice.ray._private import Process

CALLS_RUN_ON = "an actor cannot be moved while one of its calls runs"


class MovableActor(NamedTuple):
    """The actor introduces itself in every call, so a new coordinator needs no other word."""

    id: str
    process: Process
    # Ray places an actor that names no resources only where a CPU is free, but does not record it.
    needs_free_cpu: bool


# Requests, from the coordinator to the actor. Each is repeated until it is answered.


class Measure(NamedTuple):
    """Answered by Measured or Failed."""

    # Whether a Move is likely to follow, so that the actor should stay paused for it.
    stay_paused: bool


class Move(NamedTuple):
    """Answered by Stored, or at any time before the actor exits by Failed."""

    receiver: str
    # The node on which the stored state must load before the actor gives up its own, if any.
    trial_node: str | None


# Updates, from the actor to the coordinator


class Measured(NamedTuple):
    size: int


class Stored(NamedTuple):
    size: int


class Failed(NamedTuple):
    """The actor runs on where it is."""

    cause: str
    # Whether another attempt is pointless.
    is_final: bool = False


class Restarted(NamedTuple):
    """A new process has taken over. Unless it has loaded a stored state, `problem` says why."""

    problem: str


Request: TypeAlias = Measure | Move
Update: TypeAlias = Measured | Stored | Failed | Restarted
