"""A probe is three timed pulls of objects made for it, so it measures Ray's own path."""

import time

import ray

from sluice.ray import _messages as messages
from sluice.ray import _private

_PULL_TIMEOUT = 3.0
_MOST_SHARE_OF_STORE = 1 / 32


def make_objects(seconds: float, store_size: int) -> "list[dict[ray.ObjectRef[bytes], int]]":
    """Puts each round's objects on the sender, and returns their sizes. The call blocks."""
    bulk = int(min(seconds * messages.PROBE_RATE, store_size * _MOST_SHARE_OF_STORE))
    rounds = [[1], [bulk], [1] * (messages.TINY_PROBE_OBJECTS - 1)]
    return [{ray.put(bytes(size)): size for size in sizes} for sizes in rounds]


def pull_objects(probe_objects: messages.ProbeObjects) -> messages.Timed:
    """Times the pull of each round on the receiver. The call blocks."""
    rounds = []
    for sizes in probe_objects.rounds:
        began = time.monotonic()
        if len(_private.pull(probe_objects.owner, list(sizes), _PULL_TIMEOUT)) < len(sizes):
            return messages.Timed(probe_objects.id, [])
        rounds.append((sum(sizes.values()), len(sizes), time.monotonic() - began))
    return messages.Timed(probe_objects.id, rounds)
