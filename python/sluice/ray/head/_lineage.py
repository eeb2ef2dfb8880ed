"""Finds out which objects Ray could recompute, and how long that would take."""

import contextlib
from collections.abc import Collection

from sluice.ray import _private
from sluice.ray._private import Actor, Process

# The head is asked about one task of each name, and about no more names than this.
_MOST_NAMES = 256
# This stands in for a task of which the head has no record.
_UNKNOWN_SECONDS = 1.0


class Lineage:
    def __init__(self) -> None:
        self._seconds_by_name: dict[str, float] = {}

    def recompute_seconds(
        self, owner: Process, keys: Collection[str], actors: Collection[Actor]
    ) -> dict[str, float]:
        """Leaves out the objects that are irreplaceable, or whose owner does not answer."""
        try:
            repeatable = _private.tasks_of(owner).repeatable if keys else {}
        except _private.Unreachable:
            return {}
        # A call that is repeated may give another result, unless the actor has no state.
        stateless = {one.id for one in actors if one.module.startswith("ray.data.")} | {None}
        return {
            key: self._seconds(task, repeatable[task])
            for key in keys
            if (task := _private.task_of(key)) in repeatable and _private.actor_of(key) in stateless
        }

    def _seconds(self, task: str, name: str) -> float:
        if name not in self._seconds_by_name and len(self._seconds_by_name) < _MOST_NAMES:
            self._seconds_by_name[name] = _UNKNOWN_SECONDS
            with contextlib.suppress(_private.Unreachable):
                if (record := _private.task_record(task)) and record.seconds is not None:
                    self._seconds_by_name[name] = record.seconds
        return self._seconds_by_name.get(name, _UNKNOWN_SECONDS)
