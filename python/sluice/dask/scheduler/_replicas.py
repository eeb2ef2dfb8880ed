"""Keeps Dask's active memory manager from dropping the copies that Sluice relies on."""

from collections.abc import Callable
from typing import TypeAlias

from distributed import Scheduler
from distributed.active_memory_manager import (
    ActiveMemoryManagerPolicy,
    ReduceReplicas,
    SuggestionGenerator,
)
from distributed.scheduler import TaskState, WorkerState

# Returns the workers that must keep a key, or None if the core does not track it.
Keepers: TypeAlias = Callable[[TaskState], set[WorkerState] | None]


class _Filtered(ActiveMemoryManagerPolicy):
    """Makes the suggestions of another policy, but not for the copies that must be kept."""

    def __init__(self, policy: ActiveMemoryManagerPolicy, keepers: Keepers) -> None:
        self.policy = policy
        self._keepers = keepers

    def run(self) -> SuggestionGenerator:
        for suggestion in self.policy.run():
            if (keepers := self._keepers(suggestion.ts)) is None:
                yield suggestion
            elif others := (suggestion.ts.who_has or set()) - keepers:
                yield suggestion._replace(candidates=others)


class ReplicaReduction:
    """Exempts the copies that the core relies on from `ReduceReplicas`, which goes on for others.

    Within seconds, that policy would drop either an early or spare copy, or the original. It would
    also free a leaver's keys one by one just before the worker closes, which for small keys takes
    longer than moving them.
    """

    def __init__(self, scheduler: Scheduler, keepers: Keepers) -> None:
        self._manager = scheduler.extensions.get("amm")
        self._keepers = keepers

    def restrict(self) -> None:
        if self._manager:
            for policy in [one for one in self._manager.policies if type(one) is ReduceReplicas]:
                self._manager.policies.remove(policy)
                self._manager.add_policy(_Filtered(policy, self._keepers))

    def restore(self) -> None:
        if self._manager:
            for filtered in [one for one in self._manager.policies if type(one) is _Filtered]:
                self._manager.policies.remove(filtered)
                self._manager.add_policy(filtered.policy)
