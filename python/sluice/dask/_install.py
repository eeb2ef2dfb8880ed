"""The pickles with which a worker and the scheduler install each other's plugin.

Each pickle names a class by a path that every release has, and the process that loads it calls its
own release's constructor. Neither side imports the other, and their releases may differ.
"""

import operator
import pickle
import pkgutil
from collections.abc import Callable

from sluice import Policy
from sluice.dask._settings import Settings

PLUGIN_NAME = "sluice"


def pickled_scheduler_plugin(policy: Policy | None) -> bytes:
    return _pickled_instance("sluice.dask._conductor:Conductor", policy)


def pickled_agent(settings: Settings) -> bytes:
    return _pickled_instance("sluice.dask._agent:Agent", settings, None)


def _pickled_instance(path: str, *arguments: object) -> bytes:
    return pickle.dumps(_Call(operator.call, _Call(pkgutil.resolve_name, path), *arguments))


class _Call:
    """Unpickles as the result of `function(*arguments)`."""

    def __init__(self, function: Callable[..., object], *arguments: object) -> None:
        self._call = function, arguments

    def __reduce__(self) -> tuple[Callable[..., object], tuple[object, ...]]:
        return self._call
