"""Spaces out work whose cost grows with the number of objects."""

import time


def next_time(began: float, pause_per_second: float) -> float:
    """Returns when to repeat the work that has just ended. Both times are monotonic."""
    now = time.monotonic()
    return now + (now - began) * pause_per_second
