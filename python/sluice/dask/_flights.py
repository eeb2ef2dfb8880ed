"""The Sends that are under way, as the scheduler sees them. _receiver.py explains the order."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from dask.typing import Key
from distributed import Scheduler

from sluice import _native
from sluice.dask._roster import Member, Roster
from sluice.dask._stock import Entry, Stock


@dataclass
class _Flight:
    sender: Member
    receiver: Member
    entries: list[Entry]
    # The keys that are neither stored nor void, with their places in `entries`.
    open: dict[Key, int]
    # The receiver has been told to forget it, but may have stored more before it heard.
    closing: bool = False


class Flights:
    def __init__(
        self,
        scheduler: Scheduler,
        roster: Roster,
        stock: Stock,
        post: "Callable[[_native.Event], None]",
    ) -> None:
        self._scheduler = scheduler
        self._roster = roster
        self._stock = stock
        self._post = post
        self.under_way: dict[int, _Flight] = {}
        # Parked keys that have come back to memory, until the core says to erase them.
        self._returned: dict[_native.ObjectRef, Key] = {}

    def launch(self, command: _native.Send) -> None:
        sender, receiver = map(self._roster.by_id.get, (command.sender, command.to))
        if not (sender and receiver):
            return  # the core is about to hear of the loss
        objects = command.objects
        entries = [entry for entry in map(self._stock.find, objects) if entry]
        if len(entries) < len(objects):
            self._post(
                _native.ObjectsDropped([ref for ref in objects if not self._stock.find(ref)])
            )
        if not entries:
            return
        keys = [entry.ts.key for entry in entries]
        places = dict(zip(keys, range(len(keys)), strict=True))
        self.under_way[command.id] = _Flight(sender, receiver, entries, places)
        sizes = [entry.info[2] for entry in entries]
        alone = [place for place, entry in enumerate(entries) if entry.alone]
        self._roster.tell(receiver, "expect", send=command.id, keys=keys, sizes=sizes)
        self._roster.tell(
            sender, "send", send=command.id, peer=receiver.peer, keys=keys, alone=alone
        )

    def abort(self, send: int) -> None:
        flight = self.under_way.get(send)
        if flight and not flight.closing:
            flight.closing = True
            self._roster.tell(flight.sender, "abort", send=send)
            self._roster.tell(flight.receiver, "forget", send=send)

    def leave_out(self, member: Member) -> None:
        for send, flight in [*self.under_way.items()]:
            if member in (flight.sender, flight.receiver):
                self.abort(send)
            if member is flight.receiver:
                del self.under_way[send]

    def void(self, key: Key) -> None:
        """The key has left memory. This must reach receivers before any other word of it."""
        for send, flight in self.under_way.items():
            if (place := flight.open.pop(key, None)) is None:
                continue
            if flight.closing:
                message = {"op": "free-keys", "keys": [key], "stimulus_id": f"sluice-{send}"}
                self._scheduler.worker_send(flight.receiver.ws.address, message)
            else:
                self._roster.tell(flight.receiver, "void", send=send, place=place)
                self._close_if_done(send)

    def stored(self, send: int, places: Sequence[int]) -> None:
        flight = self.under_way[send]
        receiver = flight.receiver
        is_safe = not receiver.leaving
        saved = []
        for entry in self._settle(flight, places):
            if entry.ts.state != "memory" or not entry.ts.who_has:
                continue  # the cluster was restarted
            self._scheduler.add_replica(entry.ts, receiver.ws)
            if not self._stock.is_current(entry):
                continue
            saved.append(entry)
            if is_safe:
                self._stock.remove(entry)
            elif receiver not in entry.on:
                entry.on += (receiver,)
        self._post(_native.ObjectsSaved(send, receiver.id, [entry.info[:2] for entry in saved]))
        receiver.usage = ()
        # Dask's memory manager might keep the leaver's copy, and drop the parked one.
        if receiver.parking and is_safe:
            self._drop_copies(flight.sender, [entry.ts.key for entry in saved])
        elif is_safe and flight.sender.parking and not flight.sender.leaving:
            self._returned |= {entry.info[:2]: entry.ts.key for entry in saved}
        self._close_if_done(send)

    def unpark(self, parking: Member, objects: "Sequence[_native.ObjectRef]") -> None:
        keys = [self._returned.pop(ref) for ref in objects if ref in self._returned]
        self._drop_copies(parking, keys)

    def _drop_copies(self, member: Member, keys: list[Key]) -> None:
        """As far as another worker holds them, and no task there needs them."""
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
        self._stock.drop(self._give_up(send, places))

    def stuck(self, send: int, causes: Sequence[tuple[int, str]]) -> None:
        for place, cause in causes:
            for entry in self._give_up(send, [place]):
                self._stock.mark_stuck(entry, cause)

    def unreadable(self, send: int, places: Sequence[int], cause: str) -> None:
        if len(places) == 1:
            return self.stuck(send, [(places[0], cause)])
        for place in places:
            self.under_way[send].entries[place].alone = True
        self.failed(send, cause)

    def failed(self, send: int, cause: str) -> None:
        self._post(_native.SendFailed(send, cause))
        self.abort(send)

    def forgotten(self, send: int) -> None:
        del self.under_way[send]
        if not self.under_way:
            self._returned.clear()

    def _settle(self, flight: _Flight, places: Sequence[int]) -> list[Entry]:
        entries = (flight.entries[place] for place in places)
        return [entry for entry in entries if flight.open.pop(entry.ts.key, None) is not None]

    def _give_up(self, send: int, places: Sequence[int]) -> list[Entry]:
        if (flight := self.under_way.get(send)) is None:
            return []
        entries = [*filter(self._stock.is_current, self._settle(flight, places))]
        self._close_if_done(send)
        return entries

    def _close_if_done(self, send: int) -> None:
        if not self.under_way[send].open:
            self.abort(send)
