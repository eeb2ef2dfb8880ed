"""Keeps a preempted node's objects alive on an unpatched Ray cluster. See docs/ray.md."""

try:
    from sluice.ray._api import drain, enable, status, why
except ModuleNotFoundError as missing:
    missing.add_note("Install Sluice with its extra for Ray, as in: pip install '.[ray]'")
    raise

__all__ = ["drain", "enable", "status", "why"]
