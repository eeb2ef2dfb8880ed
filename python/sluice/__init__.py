"""Sluice saves the in-memory data of workers whose machines are about to be taken away."""

from pkgutil import extend_path

# In a checkout, the extension lies in build/python/sluice.
__path__ = extend_path(__path__, __name__)

from sluice._embedding import Client, Coordinator, ListedObject
from sluice._error import Error
from sluice._policy import Policy
from sluice._status import DrainReport, Status, WorkerStatus

__all__ = [
    "Client",
    "Coordinator",
    "DrainReport",
    "Error",
    "ListedObject",
    "Policy",
    "Status",
    "WorkerStatus",
]
