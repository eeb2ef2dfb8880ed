"""Gives the actor and its settings the paths under which every release pickles them.

`ray.get_actor` unpickles the actor's class in the caller, which may run an earlier release. That
pickle names each method, private ones too, and each type in their annotations. Adding, renaming or
removing a method therefore breaks earlier agents and clients.
"""

import inspect

from sluice.ray.head._actor import CoordinatorActor, Settings

__all__ = ["CoordinatorActor", "Settings"]

Conductor = CoordinatorActor
Conductor.__qualname__ = "Conductor"
Conductor.__module__ = Settings.__module__ = __name__
for _name, _method in inspect.getmembers(Conductor, inspect.isfunction):
    _method.__module__, _method.__qualname__ = __name__, f"Conductor.{_name}"
