"""The path by which workers of every release name the scheduler's plugin. See _install.py."""

from sluice.dask.scheduler._plugin import SchedulerPlugin as Conductor

__all__ = ["Conductor"]
