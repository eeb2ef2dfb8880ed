"""Handles P2P shuffles, which Dask restarts whenever a worker that has taken part is removed.

A shuffle really needs a worker only until its shards have been delivered and, if it owns outputs,
until those are computed. A leaver stays for that if it can, and is then taken out of the shuffle.
If it cannot, the shuffle starts again at once, without it. That may leave all outputs to a few
workers, so it starts once more when the replacements have joined, if that costs little.
"""

import asyncio
import functools
import logging
import time
from collections.abc import Callable, Iterator
from typing import Any
from weakref import WeakKeyDictionary

from dask.typing import Key
from distributed import Scheduler
from distributed.scheduler import TaskState
from distributed.shuffle._core import SchedulerShuffleState, barrier_key, id_from_key
from distributed.system import MEMORY_LIMIT

from sluice import _native
from sluice._host import Host
from sluice.dask.scheduler import _shuffle_graph as graph
from sluice.dask.scheduler._members import Member, Members
from sluice.dask.scheduler._overrides import Overrides
from sluice.dask.scheduler._recompute import is_shuffle_output, is_unfinished
from sluice.dask.scheduler._shuffle_inputs import keep_inputs

logger = logging.getLogger("distributed.sluice")

Shuffle = SchedulerShuffleState[Any]

_STIMULUS = "sluice-shuffle"
# A leaver gets outputs of a new shuffle only if it has this multiple of the time that they need.
_SAFETY_FACTOR = 1.5
# Dask computes outputs only as they are consumed, which saves memory. A leaver's are computed
# ahead of other work once it has no more than this time to spare.
_HURRY_WITHIN_SECONDS = 20.0
# A shuffle starts again to use this many times as many workers, once they have stopped joining.
_WIDER_BY = 1.5
_JOINS_SETTLE_SECONDS = 2.0
_MOST_SECONDS_TO_WIDEN = 3.0
# A shuffle may be far larger than the cluster's memory, of which kept inputs get only this share.
_SHARE_FOR_INPUTS = 0.25


class Shuffles:
    def __init__(
        self, scheduler: Scheduler, host: Host, members: Members, overrides: Overrides
    ) -> None:
        self._scheduler = scheduler
        self._host = host
        self._members = members
        self._plugin: Any = scheduler.plugins.get("shuffle")
        self._owners: WeakKeyDictionary[Shuffle, dict[TaskState, str | None]] = WeakKeyDictionary()
        # The barriers of the shuffles that began on too few workers, because others were leaving.
        self._narrow: set[TaskState] = set()
        self._last_join_at = 0.0
        if self._plugin:
            overrides.wrap(self._plugin, "_calculate_worker_for", self._assign_outputs)

    def needs(self, member: Member) -> bool:
        return any(self._needs(shuffle, member) for shuffle in self._joined_by(member))

    def update(self) -> None:
        at_risk = set()
        until_barrier = functools.cache(lambda ts: graph.seconds_until_barrier(self._scheduler, ts))
        for member in self._members.leavers:
            for shuffle in self._joined_by(member):
                if not shuffle.archived and self._needs(shuffle, member):
                    self._plan_exit(shuffle, member, until_barrier)
                    at_risk.add(shuffle)
        barriers = {self._barrier(shuffle) for shuffle in at_risk if not shuffle.archived}
        self._narrow = {barrier for barrier in self._narrow if barrier.state == "waiting"}
        for barrier in [*self._narrow]:
            self._widen(barrier)
        memory = self._scheduler.total_memory or MEMORY_LIMIT
        if not keep_inputs(self._scheduler, barriers | self._narrow, memory * _SHARE_FOR_INPUTS):
            self._narrow.clear()

    def on_worker_joined(self) -> None:
        self._last_join_at = time.monotonic()

    def close(self) -> None:
        keep_inputs(self._scheduler, (), 0)

    def on_shards_delivered(self, member: Member) -> None:
        member.is_delivering_shards, member.has_delivered_shards = False, True

    def on_task_finished(self, key: Key, member: Member) -> None:
        if member.has_delivered_shards and graph.is_transfer(self._scheduler.tasks[key]):
            member.has_delivered_shards = False

    def on_task_without_worker(self, ts: TaskState) -> None:
        """An output that is needed again has no shards, if its owner was taken out and has gone."""
        owners = ts.worker_restrictions or ()
        if is_shuffle_output(ts) and self._scheduler.workers.keys().isdisjoint(owners):
            for barrier in filter(graph.is_barrier, ts.dependencies):
                if shuffle := self._plugin.active_shuffles.get(id_from_key(barrier.key)):
                    asyncio.get_running_loop().call_soon(self._restart, shuffle)

    def before_removal(self, leaver: Member) -> None:
        restarts = 0
        for shuffle in self._joined_by(leaver):
            if self._needs(shuffle, leaver):
                restarts += 1
                asyncio.get_running_loop().call_soon(self._release_fused, self._barrier(shuffle))
            else:
                shuffle.participating_workers.remove(leaver.ws.address)
        if restarts:
            self._host.post(_native.WorkRestarted(leaver.id, shuffles=restarts))

    def _joined_by(self, member: Member) -> list[Shuffle]:
        active = self._plugin.active_shuffles.values() if self._plugin else ()
        return [shuffle for shuffle in active if member.ws.address in shuffle.participating_workers]

    def _barrier(self, shuffle: Shuffle) -> TaskState:
        return self._scheduler.tasks[barrier_key(shuffle.id)]

    def _needs(self, shuffle: Shuffle, member: Member) -> bool:
        state = self._barrier(shuffle).state
        if state == "memory":
            return any(self._outputs_left(shuffle, member))
        return (
            state == "processing"
            or _owns_outputs(member, shuffle)
            or not member.has_delivered_shards
            or any(map(graph.is_transfer, member.ws.processing))
        )

    def _outputs_left(self, shuffle: Shuffle, member: Member) -> Iterator[TaskState]:
        """Yields the unfinished outputs whose shards are on the worker, or may be."""
        if not _owns_outputs(member, shuffle):
            return
        owners = self._owners.setdefault(shuffle, {})
        for ts in filter(is_unfinished, self._barrier(shuffle).dependents):
            if is_shuffle_output(ts) and ts.worker_restrictions:
                [owners[ts]] = ts.worker_restrictions
            elif ts not in owners:
                owners[ts] = graph.owner_of(ts, shuffle.run_spec.worker_for)
            if owners[ts] in (member.ws.address, None):
                yield ts

    def _plan_exit(
        self, shuffle: Shuffle, member: Member, until_barrier: Callable[[TaskState], float]
    ) -> None:
        seconds_left = self._host.seconds_left(member.id)
        if member.has_current_agent and not member.has_delivered_shards:
            self._ask_for_delivery(member)
        if member.has_current_agent and not _owns_outputs(member, shuffle) and seconds_left > 0:
            return
        barrier, outputs = self._barrier(shuffle), [*self._outputs_left(shuffle, member)]
        seconds = until_barrier(barrier)
        seconds += len(outputs) * graph.output_seconds(barrier) / member.ws.nthreads
        if seconds >= seconds_left:
            any_stays = any(map(self._members.stays, self._scheduler.running))
            if member.gate_closed or any_stays:
                member.is_out_of_time |= not any_stays
                restarts = self._restart(shuffle)
                self._host.post(_native.WorkRestarted(member.id, shuffles=restarts))
        elif member.gate_closed or seconds_left < _SAFETY_FACTOR * seconds + _HURRY_WITHIN_SECONDS:
            for ts in outputs:
                if self._owners[shuffle][ts] and ts not in member.hurried_outputs:
                    self._hurry(ts, member)

    def _widen(self, barrier: TaskState) -> None:
        shuffle = self._plugin.active_shuffles.get(id_from_key(barrier.key))
        if shuffle is None or time.monotonic() - self._last_join_at < _JOINS_SETTLE_SECONDS:
            return
        owners = {*shuffle.run_spec.worker_for.values()}
        staying = sum(map(self._members.stays, self._scheduler.running))
        available = min(staying, len(barrier.dependents))
        if available < _WIDER_BY * len(owners):
            return
        self._narrow.remove(barrier)
        if graph.seconds_to_repeat(self._scheduler, barrier) <= _MOST_SECONDS_TO_WIDEN:
            logger.info("shuffle %s starts again, to use %d workers", shuffle.id, available)
            self._restart(shuffle)

    def _ask_for_delivery(self, member: Member) -> None:
        if not member.is_delivering_shards:
            member.is_delivering_shards = True
            self._members.send_message(member, "flush_shuffles")

    def _hurry(self, ts: TaskState, member: Member) -> None:
        """Pins the output to its owner, as Dask would at its first try, and puts it first there."""
        member.hurried_outputs.add(ts)
        if ts.state == "queued" or ts in member.ws.executing:
            return
        self._plugin._set_restriction(ts, member.ws.address)
        users_priority, *rest = ts.priority or (0,)
        ts.priority = (users_priority - 1, *rest)
        self._scheduler._reschedule(ts.key, stimulus_id=_STIMULUS)

    def _restart(self, shuffle: Shuffle) -> int:
        """Returns how many shuffles have started again."""
        if shuffle.archived:
            return 0
        linked = [id_from_key(ts.key) for ts in graph.linked_barriers(self._barrier(shuffle))]
        active = [*filter(None, map(self._plugin.active_shuffles.get, linked))]
        # These are the steps that Dask takes when a participant is removed.
        for one in active:
            self._plugin._fail_on_workers(one, f"{one} has a worker that is leaving")
            self._plugin._clean_on_scheduler(one.id, _STIMULUS)
        for one in active:
            self._release_fused(self._barrier(one))
            self._plugin._restart_shuffle(one.id, self._scheduler, stimulus_id=_STIMULUS)
        for member in self._members.leavers:
            member.hurried_outputs.clear()
        return len(active)

    def _release_fused(self, barrier: TaskState) -> None:
        """Dask restarts only their aliases, so one that is running would fail the whole job."""
        fused = {*graph.transfers(barrier)} - barrier.dependencies
        begun = {ts.key: "released" for ts in fused if ts.state in ("processing", "memory")}
        self._scheduler.transitions(begun, _STIMULUS)  # type: ignore[arg-type]

    def _assign_outputs(self, assign: Callable[[Any], object], spec: Any) -> object:
        """Dask spreads the outputs over the workers to which the barrier is restricted."""
        barrier = self._scheduler.tasks[barrier_key(spec.id)]
        members = self._members
        if barrier.worker_restrictions or not (members.leavers or members.parking_workers):
            return assign(spec)
        barrier.worker_restrictions = self._may_own_outputs(barrier)
        if any(member.ws.address not in barrier.worker_restrictions for member in members.leavers):
            self._narrow.add(barrier)
        try:
            return assign(spec)
        finally:
            barrier.worker_restrictions = None

    def _may_own_outputs(self, barrier: TaskState) -> set[str]:
        scheduler, leavers = self._scheduler, self._members.leavers
        threads = max(1, sum(ws.nthreads for ws in scheduler.running))
        seconds = graph.seconds_until_barrier(scheduler, barrier)
        seconds += len(barrier.dependents) * graph.output_seconds(barrier) / threads
        working = scheduler.workers.keys() - {m.ws.address for m in self._members.parking_workers}
        closed = {member.ws.address for member in leavers if member.gate_closed}
        too_soon = {
            member.ws.address
            for member in leavers
            if self._host.seconds_left(member.id) < _SAFETY_FACTOR * seconds
        }
        return working - closed - too_soon or working - closed or working


def _owns_outputs(member: Member, shuffle: Shuffle) -> bool:
    return member.ws.address in shuffle.run_spec.worker_for.values()
