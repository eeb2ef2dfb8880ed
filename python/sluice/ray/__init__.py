"""Saves a preempted node's objects and actors on an unpatched Ray cluster. See docs/ray.md."""

try:
    from sluice.ray._api import drain, enable, status, why
    from sluice.ray.actors._movable import movable
except ModuleNotFoundError as missing:
    missing.add_note("Install Sluice with its extra for Ray, as in: pip install '.[ray]'")
    raise

__all__ = ["drain", "enable", "movable", "status", "why"]
