"""Makes an unpatched Dask cluster survive the loss of its spot workers. See docs/dask.md.

dask worker tcp://scheduler:8786 --preload sluice.dask --spot-aware
"""

from sluice.dask._adaptive import Adaptive
from sluice.dask._api import Plugin, cancel, doctor, drain, serve, status
from sluice.dask._preload import dask_setup

__all__ = ["Adaptive", "Plugin", "cancel", "dask_setup", "doctor", "drain", "serve", "status"]
