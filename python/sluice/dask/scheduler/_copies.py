"""Tells the core which workers hold the keys of the workers that it has asked to list."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence

from dask.typing import Key
from distributed import Scheduler
from distributed.core import Status
from distributed.scheduler import TaskState, WorkerState

from sluice import _native
from sluice._host import Holders, copies_reported
from sluice.dask.scheduler._members import Member, Members
from sluice.dask.scheduler._recompute import Recompute

_ACTOR = "an actor cannot be moved"
_PINNED = "a task is pinned to the worker"
# A recompute time is corrected once it has grown by this factor.
_DEARER = 2


class Entry:
    """One version of a key. A key that is removed and listed again gets a new one."""

    __slots__ = ("alone", "holders", "immovable_because", "info", "kept_on", "ts")

    def __init__(self, ts: TaskState, info: "_native.ObjectInfo", immovable_because: str) -> None:
        self.ts = ts
        self.info = info
        self.immovable_because = immovable_because
        # As last reported.
        self.holders: Holders = ()
        # The key is pickled by itself, because a pickle that it shared could not be loaded.
        self.alone = False
        # The ends of its sends. The core relies on these copies, so Dask may not drop them.
        self.kept_on: Holders = ()

    def keep_on(self, *workers: int) -> None:
        self.kept_on = tuple({*self.kept_on, *workers})


class _HolderIds(dict[frozenset[WorkerState], Holders]):
    """Translates Dask's workers into the core's. It caches, so make a new one for each scan."""

    def __init__(self, members: Members) -> None:
        self._members = members

    def __missing__(self, workers: frozenset[WorkerState]) -> Holders:
        ids = set()
        for ws in workers:
            if member := self._members.by_address.get(ws.address):
                ids.add(member.id)
            elif self._members.stays(ws):
                ids.add(_native.OUTSIDE_FLEET)
        holders = self[workers] = tuple(sorted(ids))
        return holders

    def of(self, ts: TaskState) -> Holders:
        if ts.actor:  # The other workers hold only a handle to it.
            return self[frozenset(ws for ws in ts.who_has or () if ts in ws.actors)]
        return self[frozenset(ts.who_has or ())]


class Copies:
    """Tracks the keys on listed workers.

    Dask drops its own replicas within seconds. Unless a leaver holds the key, only one of them is
    therefore reported, beside the copies that sends have made.

    The result of an unfinished task that can run only on leavers is reported too, as an empty
    object that cannot be moved: it is lost if those leavers go first.
    """

    def __init__(
        self,
        scheduler: Scheduler,
        members: Members,
        post: "Callable[[_native.Event], None]",
        pinned_to: Callable[[Member], Iterable[TaskState]],
        on_new_keys: Callable[[Member], None],
    ) -> None:
        self._scheduler = scheduler
        self._members = members
        self._post = post
        self._pinned_to = pinned_to
        self._on_new_keys = on_new_keys
        self._versions = itertools.count(1)
        self._listed: dict[int, Member] = {}
        self._by_name: dict[str, Entry] = {}
        self._pinned: dict[TaskState, Entry] = {}
        self.by_key: dict[Key, Entry] = {}
        # An irreplaceable key has been released, so those that were made from it may be so too.
        self.has_lost_an_input = False

    def find(self, ref: "_native.ObjectRef") -> Entry | None:
        entry = self._by_name.get(ref[0])
        return entry if entry and entry.info[1] == ref[1] else None

    def is_current(self, entry: Entry) -> bool:
        return self.by_key.get(entry.ts.key) is entry

    def start_listing(self, member: Member) -> None:
        self._listed[member.id] = member
        # Triage needs today's costs, also of the keys that protection has listed long ago.
        if self.by_key:
            self.estimate_again([member])

    def stop_listing(self, member: Member) -> None:
        """Forgets the keys that no other listed worker holds, as the core does."""
        if self._listed.pop(member.id, None):
            self._forget([entry for entry in self.by_key.values() if not self._is_listed(entry)])
            self._refresh_pinned()

    def report_again(self, only: Member | None = None) -> None:
        entries = self._by_name.values()
        self._report(entries if only is None else (e for e in entries if only.id in e.holders))

    def refresh(self, only: Collection[Member] | None = None) -> None:
        """Rescans listed workers, because Dask has no hook for added or removed replicas."""
        if not self._listed and not self._by_name:
            return
        self._refresh_pinned()
        by_key = self.by_key
        scanned = [one for one in self._listed.values() if only is None or one in only]
        for member, recompute in self._with_estimators(scanned):
            known = len(by_key)
            for ts in member.ws.has_what:
                if ts.key not in by_key and (not ts.actor or ts in member.ws.actors):
                    cause = _ACTOR if ts.actor else ""
                    by_key[ts.key] = self._add(ts, ts.get_nbytes(), recompute.seconds(ts), cause)
            if len(by_key) > known and (member.leaving or member.parking):
                self._on_new_keys(member)
        if len(scanned) == len(self._listed):
            return self.update(by_key.values())
        ids = {member.id for member in only or ()}
        entries = {entry for entry in by_key.values() if not ids.isdisjoint(entry.holders)}
        held = (by_key.get(ts.key) for member in scanned for ts in member.ws.has_what)
        self.update(entries.union(filter(None, held)))

    def estimate_again(self, members: Iterable[Member]) -> None:
        """A key gets dearer as its inputs are released, and irreplaceable if a scattered one is."""
        changed = []
        for member, recompute in self._with_estimators(members):
            for entry in filter(None, (self.by_key.get(ts.key) for ts in member.ws.has_what)):
                name, version, size, before = entry.info
                if before is None or not entry.holders:
                    continue
                now = recompute.seconds(entry.ts)
                if now is None or now > before * _DEARER:
                    entry.info = name, version, size, now
                    changed.append(entry)
        self._report(changed)

    def reported_workers(self, ts: TaskState) -> set[WorkerState] | None:
        """Returns the workers whose copies the core relies on. With a leaver, that is all."""
        if (entry := self.by_key.get(ts.key)) is None:
            bucket = self._members.bucket
            return set(ts.who_has or ()) if bucket and ts in bucket.ws.has_what else None
        holders = [*filter(None, map(self._members.by_id.get, entry.holders))]
        if any(member.leaving for member in holders):
            return set(ts.who_has or ())
        return {member.ws for member in holders}

    def _with_estimators(self, members: Iterable[Member]) -> Iterator[tuple[Member, Recompute]]:
        staying = {ws.address for ws in self._scheduler.workers.values() if self._members.stays(ws)}
        for member in members:
            yield member, Recompute(self._scheduler, staying, without=member.ws.address)

    def _lasting(self, entry: Entry, holders: Holders) -> Holders:
        members = [*filter(None, map(self._members.by_id.get, holders))]
        if any(member.leaving or member.retiring for member in members):
            return holders
        kept = {member.id for member in members if member.parking or member.id in entry.kept_on}
        if all(member.parking for member in members if member.id in kept):
            others = [one for one in holders if one not in kept]
            others.sort(key=lambda one: (one not in self._listed, one not in entry.holders))
            kept.update(others[:1])
        return tuple(sorted(kept))

    def update(self, entries: Iterable[Entry]) -> None:
        """Reports the holders of those of these keys whose holders have changed."""
        ids, changed = _HolderIds(self._members), []
        for entry in entries:
            holders = ids.of(entry.ts)
            if len(holders) > 1:
                holders = self._lasting(entry, holders)
            if holders != entry.holders:
                entry.holders = holders
                changed.append(entry)
        self._report(changed)
        self._forget([entry for entry in changed if not self._is_listed(entry)])

    def update_tasks(self, tasks: Iterable[TaskState]) -> None:
        self.update([*filter(None, (self.by_key.get(ts.key) for ts in tasks))])

    def update_before_loss(self, member: Member) -> None:
        """Reports the copies that others have gained since the last scan, or they would be lost.

        Dask has taken the worker out of each key's holders already, but the core has yet to.
        """
        ids, changed = _HolderIds(self._members), []
        for entry in self.by_key.values():
            if member.id in entry.holders:
                holders = tuple(sorted({member.id, *ids.of(entry.ts)}))
                if holders != entry.holders:
                    entry.holders = holders
                    changed.append(entry)
        self._report(changed)

    def resize(self, tasks: Iterable[TaskState]) -> None:
        entries = [*filter(None, (self.by_key.get(ts.key) for ts in tasks))]
        for entry in entries:
            name, version, _, recompute = entry.info
            entry.info = name, version, entry.ts.get_nbytes(), recompute
        self._report(entry for entry in entries if entry.holders)

    def mark_immovable(self, entry: Entry, cause: str) -> None:
        entry.immovable_because = cause
        if entry.holders:
            self._report([entry])

    def released(self, key: Key) -> None:
        """Notes that the key has left the memory of the whole cluster."""
        if (entry := self.by_key.get(key)) is None:
            return
        self.has_lost_an_input |= entry.info[3] is None
        # Dask releases a dead worker's keys before it says that the worker is dead. The core must
        # find them still there, or it would not count them as lost.
        holders = map(self._members.by_id.get, entry.holders)
        if any(member and member.ws.status != Status.closed for member in holders):
            self.remove([entry])
        else:
            self._forget([entry])

    def remove(self, entries: Sequence[Entry]) -> None:
        for entry in entries:
            entry.holders = ()
        self._report(entries)
        self._forget(entries)

    def _refresh_pinned(self) -> None:
        pinned: defaultdict[TaskState, Holders] = defaultdict(tuple)
        for number, member in self._listed.items():
            for ts in self._pinned_to(member) if member.leaving else ():
                pinned[ts] += (number,)
        for ts in pinned.keys() - self._pinned.keys():
            self._pinned[ts] = self._add(ts, 0, None, _PINNED)
        changed = []
        for ts, entry in [*self._pinned.items()]:
            if ts not in pinned:
                del self._pinned[ts], self._by_name[entry.info[0]]
            if pinned[ts] != entry.holders:
                entry.holders = pinned[ts]
                changed.append(entry)
        self._report(changed)

    def _is_listed(self, entry: Entry) -> bool:
        return not self._listed.keys().isdisjoint(entry.holders)

    def _add(self, ts: TaskState, size: int, recompute: float | None, cause: str) -> Entry:
        name = str(ts.key)
        while name in self._by_name:  # Different keys, such as 1 and "1", can print alike.
            name += "'"
        entry = self._by_name[name] = Entry(
            ts, (name, next(self._versions), size, recompute), cause
        )
        return entry

    def _forget(self, entries: Iterable[Entry]) -> None:
        for entry in entries:
            del self.by_key[entry.ts.key], self._by_name[entry.info[0]]

    def _report(self, entries: Iterable[Entry]) -> None:
        lasting = _native.Immovability.lasting
        for event in copies_reported(
            (entry.info, entry.holders, entry.immovable_because, lasting) for entry in entries
        ):
            self._post(event)
