"""Tracks the sends in flight. worker/_receiver.py explains the order of their messages.

A key's place is its index in the send. Agents' messages call the method of the same name.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from dask.typing import Key
from distributed import Scheduler

from sluice import _native
from sluice.dask.scheduler._bucket import Parking
from sluice.dask.scheduler._copies import Copies, Entry
from sluice.dask.scheduler._members import KNOWS_NO_BUCKETS, Member, Members
from sluice.dask.scheduler._sizes import Sizes


@dataclass
class _PendingSend:
    sender: Member
    receiver: Member
    entries: list[Entry]
    # The keys that are neither stored nor void, with their places in `entries`.
    open: dict[Key, int]
    # The receiver has been told to forget the send, but stores what arrives until it answers.
    closing: bool = False
    # For an upload, the version in the bucket of each of `entries`.
    versions: range = range(0)


class SendTracker:
    def __init__(
        self,
        scheduler: Scheduler,
        members: Members,
        copies: Copies,
        sizes: Sizes,
        parking: Parking,
        post: "Callable[[_native.Event], None]",
    ) -> None:
        self._scheduler = scheduler
        self._members = members
        self._copies = copies
        self._sizes = sizes
        self._parking = parking
        self._post = post
        self.in_flight: dict[int, _PendingSend] = {}

    def start(self, command: _native.Send) -> None:
        sender, receiver = map(self._members.by_id.get, (command.sender, command.to))
        if not (sender and receiver):
            return  # One end is gone, and the core is about to get its WorkerLost.
        # The core is about to hear that the other objects have been removed.
        entries = [*filter(None, map(self._copies.find, command.objects))]
        if not entries:
            return
        if (sender.is_bucket or receiver.is_bucket) and not (
            sender.knows_buckets or receiver.knows_buckets
        ):
            return self._post(_native.SendFailed(command.id, KNOWS_NO_BUCKETS))
        keys = [entry.ts.key for entry in entries]
        places = dict(zip(keys, range(len(keys)), strict=True))
        pending = self.in_flight[command.id] = _PendingSend(sender, receiver, entries, places)
        if receiver.is_bucket:
            pending.versions = self._parking.new_versions(len(keys))
            return self._members.send_message(
                sender, "upload", send=command.id, keys=keys, first_version=pending.versions.start
            )
        sizes = [self._sizes.in_memory(entry.ts) for entry in entries]
        alone = [place for place, entry in enumerate(entries) if entry.alone]
        spare = {"is_spare": True} if command.is_spare and receiver.has_current_agent else {}
        self._members.send_message(
            receiver, "expect", send=command.id, keys=keys, sizes=sizes, **spare
        )
        if sender.is_bucket:
            objects = [one for one in enumerate(self._parking.locate(keys)) if one[1]]
            return self._members.send_message(
                receiver, "download", send=command.id, objects=objects, alone=alone
            )
        self._members.send_message(
            sender, "send", send=command.id, peer=receiver.peer, keys=keys, alone=alone
        )

    def abort(self, send: int) -> None:
        pending = self.in_flight.get(send)
        if pending is None or pending.closing:
            return
        pending.closing = True
        sender, receiver = pending.sender, pending.receiver
        self._members.send_message(receiver if sender.is_bucket else sender, "abort", send=send)
        if receiver.is_bucket:
            del self.in_flight[send]  # What arrives later is erased.
        else:
            self._members.send_message(receiver, "forget", send=send)

    def is_sending(self, member: Member) -> bool:
        return any(pending.sender is member for pending in self.in_flight.values())

    def abort_all(self) -> None:
        for send in [*self.in_flight]:
            self.abort(send)

    def forget_member(self, member: Member) -> None:
        for send, pending in [*self.in_flight.items()]:
            if member in (pending.sender, pending.receiver):
                self.abort(send)
            if member is pending.receiver:
                self.in_flight.pop(send, None)

    def void(self, key: Key) -> None:
        """Withdraws a key that has left memory from every send.

        Receivers must get this before any other message about the key.
        """
        for send, pending in [*self.in_flight.items()]:
            if (place := pending.open.pop(key, None)) is None:
                continue
            # An agent of release 0.1.0 forgets a send as soon as it is told to.
            if pending.receiver.has_current_agent or not pending.closing:
                self._members.send_message(pending.receiver, "void", send=send, place=place)
            if pending.closing:
                message = {"op": "free-keys", "keys": [key], "stimulus_id": f"sluice-{send}"}
                self._members.send(pending.receiver, message)
            self._close_if_done(send)

    def parked(self, versions: Sequence[int]) -> None:
        """The bucket has these parcels. Those that no send waits for are erased."""
        for send, pending in [*self.in_flight.items()]:
            own = pending.versions
            if own and (places := [version - own.start for version in versions if version in own]):
                self.stored(send, places)
        self._parking.erase_unheld(versions)

    def stored(self, send: int, places: Sequence[int]) -> None:
        pending = self.in_flight[send]
        sender, receiver = pending.sender, pending.receiver
        arrived = []
        for place, entry in self._take_open(pending, places).items():
            if entry.ts.state != "memory" or not entry.ts.who_has:
                continue  # The cluster was restarted.
            if receiver.is_bucket:
                self._parking.hold(entry.ts.key, pending.versions[place])
            self._scheduler.add_replica(entry.ts, receiver.ws)
            entry.keep_on(sender.id, receiver.id)
            arrived.append(entry)
        # The core has given these up with a withdrawn notice, so it will not have them dropped.
        if pending.closing and not sender.parking and self._members.stays(sender.ws):
            self._drop_copies(receiver, [one for one in arrived if one.ts in sender.ws.has_what])
        self._copies.update(filter(self._copies.is_current, arrived))
        receiver.usage = ()
        self._close_if_done(send)

    def drop_copies(self, member: Member, objects: "Sequence[_native.ObjectRef]") -> None:
        entries = [*filter(None, map(self._copies.find, objects))]
        self._drop_copies(member, entries)
        self._copies.update(entries)

    def _drop_copies(self, member: Member, entries: list[Entry]) -> None:
        """Drops the worker's copy of each key that another holds too and no task there needs."""
        ws = member.ws
        for entry in entries:
            entry.kept_on = tuple(one for one in entry.kept_on if one != member.id)
        keys = [
            ts.key
            for ts in (entry.ts for entry in entries)
            if ts in ws.has_what and len(ts.who_has or ()) > 1
            if all(waiter.processing_on is not ws for waiter in ts.waiters or ())
        ]
        if member.is_bucket:
            self._parking.release(keys)
            for key in keys:
                self._scheduler.remove_replica(self._scheduler.tasks[key], ws)
        elif keys:
            self._scheduler.request_remove_replicas(ws.address, keys, stimulus_id="sluice")

    def missing(self, send: int, places: Sequence[int]) -> None:
        self._copies.remove(self._abandon(send, places))

    def stuck(self, send: int, causes: Sequence[tuple[int, str]]) -> None:
        for place, cause in causes:
            for entry in self._abandon(send, [place]):
                self._copies.mark_immovable(entry, cause)

    def unreadable(self, send: int, places: Sequence[int], cause: str) -> None:
        if len(places) == 1:
            return self.stuck(send, [(places[0], cause)])
        for place in places:
            self.in_flight[send].entries[place].alone = True
        self.failed(send, cause)

    def busy(self, send: int) -> None:
        self._post(_native.SendBusy(send))

    def failed(self, send: int, cause: str) -> None:
        self._post(_native.SendFailed(send, cause))
        self.abort(send)

    def forgotten(self, send: int) -> None:
        del self.in_flight[send]

    def _take_open(self, pending: _PendingSend, places: Sequence[int]) -> dict[int, Entry]:
        entries = ((place, pending.entries[place]) for place in places)
        return {
            at: entry for at, entry in entries if pending.open.pop(entry.ts.key, None) is not None
        }

    def _abandon(self, send: int, places: Sequence[int]) -> list[Entry]:
        if (pending := self.in_flight.get(send)) is None:
            return []
        entries = [*filter(self._copies.is_current, self._take_open(pending, places).values())]
        self._close_if_done(send)
        return entries

    def _close_if_done(self, send: int) -> None:
        if not self.in_flight[send].open:
            self.abort(send)
