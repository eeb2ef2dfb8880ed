"""Carries out the core's sends, drops and probes, through the agents."""

import itertools
import time
from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple

from sluice import _native
from sluice._host import Host
from sluice.ray import _messages as messages
from sluice.ray._private import Process
from sluice.ray.head._copies import Copies
from sluice.ray.head._members import Member, Members
from sluice.ray.head._moves import Moves
from sluice.ray.head._reporter import Reporter

_DROP_ANSWERED_WITHIN = 4.0


class _PendingDrop(NamedTuple):
    holder: Member
    keys: set[str]
    leavers: set[str]  # the leaving nodes that have any of these objects
    give_up_at: float


class Transfers:
    def __init__(
        self,
        host: Host,
        members: Members,
        reporter: Reporter,
        moves: Moves,
        post_after_poll: "Callable[[_native.Event], None]",
    ) -> None:
        self._host = host
        self._members = members
        self._post_after_poll = post_after_poll
        self._moves = moves
        self.copies = Copies(reporter, members, self._pin_in_place)
        self._sends: dict[int, tuple[Member, int]] = {}  # the receiver, and how many objects
        self._probes: dict[int, tuple[Member, Member]] = {}
        self._drops: list[_PendingDrop] = []
        # Pins that belong to no send get negative ids, because the core's ids are positive.
        self._own_ids = itertools.count(-1, -1)

    def send(self, send: _native.Send) -> None:
        to = self._members.with_id(send.to)
        if to is None or to.agent not in self._members.sessions:
            return self._host.post(_native.SendFailed(send.id, "the receiver has no agent"))
        if send.is_spare and not to.takes_spares:
            return self._host.post(_native.SendFailed(send.id, "the receiver's agent is too old"))
        actors = self._moves.send(send, to)
        if keys := [key for key, _ in send.objects if key not in actors]:
            kind = messages.PinSpares if send.is_spare else messages.Pin
            pin = kind(send.id, str(send.sender), self._sizes(keys))
            self._members.send_request(to, pin)
            self._sends[send.id] = to, len(keys)

    def abort(self, send: int) -> None:
        if pending := self._sends.pop(send, None):
            self._members.send_request(pending[0], messages.Cancel(send))

    def abort_all(self) -> None:
        for send in [*self._sends]:
            self.abort(send)

    def pinned(self, member: Member, update: messages.Pinned) -> None:
        member.pins |= update.sizes
        self.copies.pinned(member, update.sizes)
        if (send := self._sends.pop(update.id, None)) and len(update.sizes) < send[1]:
            # Usually the program has dropped the missing objects. The failure waits for a poll,
            # which reports those drops first, so that the core does not blame the path.
            self._post_after_poll(_native.SendFailed(update.id, "Ray did not deliver the objects"))

    def drop_copies(self, drop: _native.DropCopies) -> None:
        member = self._members.with_id(drop.worker)
        if member is None or member.leaving:
            return
        keys = [key for key, _ in drop.objects if member.pins.pop(key, None) is not None]
        self.copies.unpinned(member, keys)
        # Until the next poll, the core would go on dropping spare copies to make the same room.
        if keys and member.usage:
            self._host.post(member.usage())
        if keys and self._members.send_request(member, messages.Unpinned(keys)):
            found = filter(None, map(self.copies.objects.get, keys))
            nodes = {node for one in found for node in one.copies.nodes}
            leavers = nodes & {leaver.node for leaver in self._members.leavers}
            give_up_at = time.monotonic() + _DROP_ANSWERED_WITHIN
            self._drops.append(_PendingDrop(member, set(keys), leavers, give_up_at))

    def unpinned(self, member: Member, update: messages.Unpinned) -> None:
        keys = [key for key in update.objects if member.pins.pop(key, None) is not None]
        self.copies.freed(keys)
        for drop in self._drops:
            if drop.holder is member:
                drop.keys.difference_update(update.objects)

    def leavers_awaiting_drops(self) -> set[str]:
        """Returns the nodes whose death would let Ray promote a copy that is being dropped."""
        now = time.monotonic()
        self._drops = [drop for drop in self._drops if drop.keys and now < drop.give_up_at]
        return {node for drop in self._drops for node in drop.leavers}

    def probe(self, probe: _native.Probe) -> None:
        sender, to = self._members.with_id(probe.sender), self._members.with_id(probe.to)
        # The core runs one probe from each sender, so it has given up on any earlier one.
        for earlier in [one for one, (other, _) in self._probes.items() if other is sender]:
            self.timed(messages.Timed(earlier, []))
        bulk_bytes = max(0, probe.most_bytes - messages.TINY_PROBE_OBJECTS)
        request = messages.MakeProbeObjects(
            probe.id, min(probe.duration, bulk_bytes / messages.PROBE_RATE)
        )
        if sender and to and self._members.send_request(sender, request):
            self._probes[probe.id] = sender, to
        else:
            self._host.post(_native.Probed(probe.id, None))

    def on_probe_objects(self, probe_objects: messages.ProbeObjects) -> None:
        if (ends := self._probes.get(probe_objects.id)) and not self._members.send_request(
            ends[1], probe_objects
        ):
            self.timed(messages.Timed(probe_objects.id, []))

    def timed(self, update: messages.Timed) -> None:
        if ends := self._probes.pop(update.id, None):
            self._members.send_request(ends[0], messages.FreeProbeObjects(update.id))
            self._host.post(_native.Probed(update.id, _probe_result(update)))

    def expire_probes(self) -> None:
        """Ends each probe that has lost a node. Its objects would keep the sender from idling."""
        for probe, ends in list(self._probes.items()):
            if any(self._members.by_node.get(end.node) is not end for end in ends):
                self.timed(messages.Timed(probe, []))

    def _pin_in_place(self, holder: Member, keys: list[str]) -> None:
        self._members.send_request(
            holder, messages.Pin(next(self._own_ids), holder.node, self._sizes(keys))
        )

    def _sizes(self, keys: list[str]) -> dict[Process, dict[str, int]]:
        sizes: defaultdict[Process, dict[str, int]] = defaultdict(dict)
        for key in keys:
            if found := self.copies.objects.get(key):
                sizes[found.owner][key] = found.copies.size
        return dict(sizes)


def _probe_result(timed: messages.Timed) -> "_native.ProbeResult | None":
    if not timed.rounds:
        return None
    round_trip = min(seconds for _, _, seconds in timed.rounds)
    # The first pull also opens connections, and one slow round trip must not inflate the rate.
    bulk, small = (
        (size, objects, max(seconds - round_trip, seconds / 2))
        for size, objects, seconds in timed.rounds[1:]
    )
    return round_trip, bulk, small
