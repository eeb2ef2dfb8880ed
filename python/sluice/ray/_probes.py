"""A probe is three timed pulls of objects made for it, so it measures Ray's own path."""

import time

import ray

from sluice import _native
from sluice.ray import _messages as say
from sluice.ray import _private

_PATIENCE = 3.0
# Ray cannot stop a pull after a given time, so a probe is sized for this rate.
_EXPECTED_RATE = 200e6
_MOST_SHARE_OF_STORE = 1 / 32
_SMALL_OBJECTS = 16


def lay_bait(seconds: float, store_size: int) -> "list[dict[ray.ObjectRef[bytes], int]]":
    """On the sender: the sizes of the objects of each round. It blocks."""
    bulk = int(min(seconds * _EXPECTED_RATE, store_size * _MOST_SHARE_OF_STORE))
    rounds = [[1], [bulk], [1] * _SMALL_OBJECTS]
    return [{ray.put(bytes(size)): size for size in sizes} for sizes in rounds]


def pull_bait(bait: say.Bait) -> say.Timed:
    """On the receiver. It blocks."""
    rounds = []
    for sizes in bait.rounds:
        began = time.monotonic()
        if len(_private.pull(bait.owner, list(sizes), _PATIENCE)) < len(sizes):
            return say.Timed(bait.id, [])
        rounds.append((sum(sizes.values()), len(sizes), time.monotonic() - began))
    return say.Timed(bait.id, rounds)


def result(timed: say.Timed) -> "_native.ProbeResult | None":
    if not timed.rounds:
        return None
    round_trip = min(seconds for _, _, seconds in timed.rounds)
    # The first pull also opens connections, and one slow round trip must not inflate the rate.
    bulk, small = (
        (size, objects, max(seconds - round_trip, seconds / 2))
        for size, objects, seconds in timed.rounds[1:]
    )
    return round_trip, bulk, small
