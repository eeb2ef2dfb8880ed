"""Sluice saves the in-memory data of workers whose machines are about to be taken away."""

from pkgutil import extend_path

# In a checkout, the extension lies in build/python/sluice.
__path__ = extend_path(__path__, __name__)

from sluice._client import Client, ListedObject
from sluice._coordinator import Coordinator, Decision
from sluice._error import Error
from sluice._fleet import FleetOptions, LostTasks, ProviderOptions
from sluice._policy import Policy
from sluice._status import DrainReport, Status, WorkerStatus

__all__ = [
    "Client",
    "Coordinator",
    "Decision",
    "DrainReport",
    "Error",
    "FleetOptions",
    "ListedObject",
    "LostTasks",
    "Policy",
    "ProviderOptions",
    "Status",
    "WorkerStatus",
]
