"""Keeps Dask's active memory manager from dropping the copies that a drain relies on."""

from collections.abc import Container

from dask.typing import Key
from distributed import Scheduler
from distributed.active_memory_manager import (
    ActiveMemoryManagerPolicy,
    ReduceReplicas,
    SuggestionGenerator,
)


class _Filtered(ActiveMemoryManagerPolicy):
    """Makes the suggestions of another policy, except those for the exempt keys."""

    def __init__(self, policy: ActiveMemoryManagerPolicy, exempt: Container[Key]) -> None:
        self.policy = policy
        self._exempt = exempt

    def run(self) -> SuggestionGenerator:
        for suggestion in self.policy.run():
            if suggestion.ts.key not in self._exempt:
                yield suggestion


class ReplicaReduction:
    """Exempts the keys that the core tracks from `ReduceReplicas`, which goes on for all others.

    Within seconds, that policy would drop either an early copy or the leaver's own. It would also
    free a leaver's keys one by one just before the worker closes, which for small keys takes longer
    than moving them.
    """

    def __init__(self, scheduler: Scheduler, exempt: Container[Key]) -> None:
        self._manager = scheduler.extensions.get("amm")
        self._exempt = exempt

    def restrict(self) -> None:
        if self._manager:
            for policy in [one for one in self._manager.policies if type(one) is ReduceReplicas]:
                self._manager.policies.remove(policy)
                self._manager.add_policy(_Filtered(policy, self._exempt))

    def restore(self) -> None:
        if self._manager:
            for filtered in [one for one in self._manager.policies if type(one) is _Filtered]:
                self._manager.policies.remove(filtered)
                self._manager.add_policy(filtered.policy)
