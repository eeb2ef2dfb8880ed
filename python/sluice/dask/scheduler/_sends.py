"""Tracks the sends in flight. worker/_receiver.py explains the order of their messages.

A key's place is its index in the send. Agents' messages call the method of the same name.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from dask.typing import Key
from distributed import Scheduler

from sluice import _native
from sluice.dask.scheduler._members import Member, Members
from sluice.dask.scheduler._unsafe import Entry, UnsafeObjects


@dataclass
class _PendingSend:
    sender: Member
    receiver: Member
    entries: list[Entry]
    # The keys that are neither stored nor void, with their places in `entries`.
    open: dict[Key, int]
    # The receiver has been told to forget the send, but may store more keys before it hears.
    closing: bool = False


class SendTracker:
    def __init__(
        self,
        scheduler: Scheduler,
        members: Members,
        unsafe: UnsafeObjects,
        post: "Callable[[_native.Event], None]",
    ) -> None:
        self._scheduler = scheduler
        self._members = members
        self._unsafe = unsafe
        self._post = post
        self.in_flight: dict[int, _PendingSend] = {}
        # The parked keys that are in memory again. The core's Unpark erases their parked copies.
        self._returned: dict[_native.ObjectRef, Key] = {}

    def start(self, command: _native.Send) -> None:
        sender, receiver = map(self._members.by_id.get, (command.sender, command.to))
        if not (sender and receiver):
            return  # One end is gone, and the core is about to get its WorkerLost.
        objects = command.objects
        entries = [entry for entry in map(self._unsafe.find, objects) if entry]
        if len(entries) < len(objects):
            self._post(
                _native.ObjectsDropped([ref for ref in objects if not self._unsafe.find(ref)])
            )
        if not entries:
            return
        keys = [entry.ts.key for entry in entries]
        places = dict(zip(keys, range(len(keys)), strict=True))
        self.in_flight[command.id] = _PendingSend(sender, receiver, entries, places)
        sizes = [entry.info[2] for entry in entries]
        alone = [place for place, entry in enumerate(entries) if entry.alone]
        self._members.send_message(receiver, "expect", send=command.id, keys=keys, sizes=sizes)
        self._members.send_message(
            sender, "send", send=command.id, peer=receiver.peer, keys=keys, alone=alone
        )

    def abort(self, send: int) -> None:
        pending = self.in_flight.get(send)
        if pending and not pending.closing:
            pending.closing = True
            self._members.send_message(pending.sender, "abort", send=send)
            self._members.send_message(pending.receiver, "forget", send=send)

    def forget_member(self, member: Member) -> None:
        for send, pending in [*self.in_flight.items()]:
            if member in (pending.sender, pending.receiver):
                self.abort(send)
            if member is pending.receiver:
                del self.in_flight[send]

    def void(self, key: Key) -> None:
        """Withdraws a key that has left memory from every send.

        Receivers must get this before any other message about the key.
        """
        for send, pending in self.in_flight.items():
            if (place := pending.open.pop(key, None)) is None:
                continue
            if pending.closing:
                message = {"op": "free-keys", "keys": [key], "stimulus_id": f"sluice-{send}"}
                self._scheduler.worker_send(pending.receiver.ws.address, message)
            else:
                self._members.send_message(pending.receiver, "void", send=send, place=place)
                self._close_if_done(send)

    def stored(self, send: int, places: Sequence[int]) -> None:
        pending = self.in_flight[send]
        receiver = pending.receiver
        is_safe = not receiver.leaving
        saved = []
        for entry in self._take_open(pending, places):
            if entry.ts.state != "memory" or not entry.ts.who_has:
                continue  # The cluster was restarted.
            self._scheduler.add_replica(entry.ts, receiver.ws)
            if not self._unsafe.is_current(entry):
                continue
            saved.append(entry)
            if is_safe:
                self._unsafe.remove(entry)
            elif receiver not in entry.on:
                entry.on += (receiver,)
        self._post(_native.ObjectsSaved(send, receiver.id, [entry.info[:2] for entry in saved]))
        receiver.usage = ()
        # The leaver's copy is dropped here, or Dask's memory manager might drop the parked one.
        if receiver.parking and is_safe:
            self._drop_copies(pending.sender, [entry.ts.key for entry in saved])
        elif is_safe and pending.sender.parking and not pending.sender.leaving:
            self._returned |= {entry.info[:2]: entry.ts.key for entry in saved}
        self._close_if_done(send)

    def unpark(self, parking: Member, objects: "Sequence[_native.ObjectRef]") -> None:
        keys = [self._returned.pop(ref) for ref in objects if ref in self._returned]
        self._drop_copies(parking, keys)

    def _drop_copies(self, member: Member, keys: list[Key]) -> None:
        """Drops the worker's copy of each key that another holds too and no task there needs."""
        ws = member.ws
        spare = [
            ts.key
            for ts in map(self._scheduler.tasks.get, keys)
            if ts and ts in ws.has_what and len(ts.who_has or ()) > 1
            if all(waiter.processing_on is not ws for waiter in ts.waiters or ())
        ]
        if spare:
            self._scheduler.request_remove_replicas(ws.address, spare, stimulus_id="sluice")

    def missing(self, send: int, places: Sequence[int]) -> None:
        self._unsafe.drop(self._abandon(send, places))

    def stuck(self, send: int, causes: Sequence[tuple[int, str]]) -> None:
        for place, cause in causes:
            for entry in self._abandon(send, [place]):
                self._unsafe.mark_stuck(entry, cause)

    def unreadable(self, send: int, places: Sequence[int], cause: str) -> None:
        if len(places) == 1:
            return self.stuck(send, [(places[0], cause)])
        for place in places:
            self.in_flight[send].entries[place].alone = True
        self.failed(send, cause)

    def failed(self, send: int, cause: str) -> None:
        self._post(_native.SendFailed(send, cause))
        self.abort(send)

    def forgotten(self, send: int) -> None:
        del self.in_flight[send]
        if not self.in_flight:
            self._returned.clear()

    def _take_open(self, pending: _PendingSend, places: Sequence[int]) -> list[Entry]:
        entries = (pending.entries[place] for place in places)
        return [entry for entry in entries if pending.open.pop(entry.ts.key, None) is not None]

    def _abandon(self, send: int, places: Sequence[int]) -> list[Entry]:
        if (pending := self.in_flight.get(send)) is None:
            return []
        entries = [*filter(self._unsafe.is_current, self._take_open(pending, places))]
        self._close_if_done(send)
        return entries

    def _close_if_done(self, send: int) -> None:
        if not self.in_flight[send].open:
            self.abort(send)
