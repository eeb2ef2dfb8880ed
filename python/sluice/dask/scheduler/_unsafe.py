"""Keeps the core's list of unsafe objects in step with the scheduler's state."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeVar

from dask.typing import Key
from distributed import Scheduler
from distributed.scheduler import TaskState, WorkerState

from sluice import _native
from sluice.dask.scheduler._members import Member, Members
from sluice.dask.scheduler._recompute import Recompute

T = TypeVar("T")

_ACTOR = "an actor cannot be moved"
_PINNED = "a task is pinned to the worker"


def _pages(items: Sequence[T]) -> Iterator[Sequence[T]]:
    for start in range(0, len(items), _native.PAGE_OBJECTS):
        yield items[start : start + _native.PAGE_OBJECTS]


class Entry:
    """One version of a key. A key that is dropped and listed again gets a new one."""

    __slots__ = ("alone", "info", "on", "stuck", "ts")

    def __init__(self, ts: TaskState, info: "_native.ObjectInfo") -> None:
        self.ts = ts
        self.info = info
        self.on: tuple[Member, ...] = ()
        # Why the key cannot be moved, or empty if it can.
        self.stuck = ""
        # The key is pickled by itself, because a pickle that it shared could not be loaded.
        self.alone = False


class UnsafeObjects:
    def __init__(
        self, scheduler: Scheduler, members: Members, post: "Callable[[_native.Event], None]"
    ) -> None:
        self._scheduler = scheduler
        self._members = members
        self._post = post
        self._versions = itertools.count(1)
        self._by_name: dict[str, Entry] = {}
        self._pinned: dict[tuple[Key, Member], _native.ObjectRef] = {}
        self.by_key: dict[Key, Entry] = {}

    def find(self, ref: "_native.ObjectRef") -> Entry | None:
        entry = self._by_name.get(ref[0])
        return entry if entry and entry.info[1] == ref[1] else None

    def is_current(self, entry: Entry) -> bool:
        return self.by_key.get(entry.ts.key) is entry

    def refresh(self) -> None:
        """Rescans the leavers' keys, because Dask has no hook for added or removed replicas."""
        safe = self._safe_workers()
        in_memory = safe - {member.ws for member in self._members.parking_workers}

        def is_unsaved(entry: Entry) -> bool:
            holders = entry.ts.who_has
            if holders and len(holders) == len(entry.on) == 1 and entry.on[0].leaving:
                return entry.on[0].ws in holders  # This is by far the most common case.
            if not holders or any(member.ws not in holders for member in entry.on):
                return False
            parked = not any(member.leaving for member in entry.on)
            if parked and not all(member.parking for member in entry.on):
                return False
            return entry.ts.actor or holders.isdisjoint(in_memory if parked else safe)

        self.drop([entry for entry in self.by_key.values() if not is_unsaved(entry)])
        for member in self._members.leavers:
            self._list(member, safe, again=False)

    def list_parked(self, parking: Member) -> None:
        safe = self._safe_workers() - {member.ws for member in self._members.parking_workers}
        self._list(parking, safe, again=True)

    def list_pinned(self, member: Member, tasks: Iterable[TaskState]) -> None:
        """Reports the unfinished tasks that can run nowhere else, replacing the earlier list."""
        keys = {ts.key for ts in tasks}
        over = [pin for pin in self._pinned if pin[1] is member and pin[0] not in keys]
        if over:
            self._post(_native.ObjectsDropped([self._pinned.pop(pin) for pin in over]))
        new: list[_native.ObjectInfo] = []
        for key in keys:
            if (key, member) not in self._pinned:
                self._pinned[key, member] = ref = str(key), next(self._versions)
                new.append((*ref, 0, None))
        for page in _pages(new):
            self._post(_native.ObjectsStuck(member.id, page, _PINNED))

    def forget_member(self, member: Member) -> None:
        """Forgets a worker that is gone or has changed its role, as the core does."""
        self._pinned = {pin: ref for pin, ref in self._pinned.items() if pin[1] is not member}
        for entry in [entry for entry in self.by_key.values() if member in entry.on]:
            entry.on = tuple(other for other in entry.on if other is not member)
            if not entry.on:
                self.remove(entry)

    def mark_stuck(self, entry: Entry, cause: str) -> None:
        entry.stuck = cause
        for member in entry.on:
            if member.leaving:
                self._post(_native.ObjectsStuck(member.id, [entry.info], cause))

    def drop(self, entries: Sequence[Entry]) -> None:
        for entry in entries:
            self.remove(entry)
        for page in _pages(entries):
            self._post(_native.ObjectsDropped([entry.info[:2] for entry in page]))

    def remove(self, entry: Entry) -> None:
        del self.by_key[entry.ts.key], self._by_name[entry.info[0]]

    def _safe_workers(self) -> set[WorkerState]:
        return set(filter(self._members.stays, self._scheduler.workers.values()))

    def _list(self, member: Member, safe: set[WorkerState], again: bool) -> None:
        recompute = Recompute(self._scheduler, {ws.address for ws in safe})
        listed = []
        for ts in member.ws.has_what:
            entry = self.by_key.get(ts.key)
            if entry is None:
                if not ts.actor and not safe.isdisjoint(ts.who_has or ()):
                    continue
                if ts.actor and ts not in member.ws.actors:
                    continue  # This worker holds only a handle to the actor.
                entry = self._add(ts, recompute)
            if member not in entry.on:
                entry.on += (member,)
            elif not again:
                continue
            if entry.stuck:
                self.mark_stuck(entry, entry.stuck)
            else:
                listed.append(entry.info)
        for page in _pages(listed):
            self._post(_native.ObjectsListed(member.id, page))

    def _add(self, ts: TaskState, recompute: Recompute) -> Entry:
        name = str(ts.key)
        while name in self._by_name:  # Different keys, such as 1 and "1", can print alike.
            name += "'"
        entry = Entry(ts, (name, next(self._versions), ts.get_nbytes(), recompute.seconds(ts)))
        entry.stuck = _ACTOR if ts.actor else ""
        self.by_key[ts.key] = self._by_name[name] = entry
        return entry
