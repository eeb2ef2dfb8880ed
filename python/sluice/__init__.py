"""Sluice saves the in-memory data of workers whose machines are about to be taken away."""

from pkgutil import extend_path

# In a checkout, the extension lies in build/python/sluice.
__path__ = extend_path(__path__, __name__)

from sluice._client import Client, ListedObject, ObjectLocation
from sluice._coordinator import Coordinator, Decision
from sluice._error import BatchError, Error
from sluice._fleet import FleetOptions, LostTasks, ProviderOptions
from sluice._policy import Policy
from sluice._status import DrainReport, Loss, Status, WorkerStatus
from sluice._store import ObjectInfo, ObjectStore, check_store
from sluice._task import Task
from sluice._worker import Worker, WorkerNotice

__all__ = [
    "BatchError",
    "Client",
    "Coordinator",
    "Decision",
    "DrainReport",
    "Error",
    "FleetOptions",
    "ListedObject",
    "Loss",
    "LostTasks",
    "ObjectInfo",
    "ObjectLocation",
    "ObjectStore",
    "Policy",
    "ProviderOptions",
    "Status",
    "Task",
    "Worker",
    "WorkerNotice",
    "WorkerStatus",
    "check_store",
]
