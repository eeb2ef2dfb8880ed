"""Keeps Dask's active memory manager from dropping copies while a drain makes them."""

from distributed import Scheduler
from distributed.active_memory_manager import ActiveMemoryManagerPolicy, ReduceReplicas


class ReplicaReduction:
    """Suspends `ReduceReplicas` while data moves.

    That policy would free a leaver's keys one by one just before the worker closes, which for small
    keys takes longer than moving them.
    """

    def __init__(self, scheduler: Scheduler) -> None:
        self._manager = scheduler.extensions.get("amm")
        self._suspended: set[ActiveMemoryManagerPolicy] = set()

    def suspend(self) -> None:
        if self._manager:
            policies = self._manager.policies
            self._suspended |= {policy for policy in policies if type(policy) is ReduceReplicas}
            policies -= self._suspended

    def resume(self) -> None:
        if self._manager:
            self._manager.policies |= self._suspended
            self._suspended.clear()
