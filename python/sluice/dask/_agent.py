"""The path by which schedulers of every release name the worker's plugin. See _install.py."""

from sluice.dask.worker._agent import Agent

__all__ = ["Agent"]
