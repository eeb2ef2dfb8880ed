"""Carries out the core's sends and probes, through the agents."""

import itertools
from collections import defaultdict
from collections.abc import Callable

from sluice import _native
from sluice._host import Host
from sluice.ray import _messages as say
from sluice.ray import _probes
from sluice.ray._private import Process
from sluice.ray._roster import Member, Roster
from sluice.ray._stock import VERSION, Stock


class Carrier:
    def __init__(
        self, host: Host, roster: Roster, post_after_survey: "Callable[[_native.Event], None]"
    ) -> None:
        self._host = host
        self._roster = roster
        self._post_after_survey = post_after_survey
        self.stock = Stock(host, roster, self._pin_in_place)
        self._sends: dict[int, tuple[Member, int]] = {}  # the receiver, and how many objects
        self._probes: dict[int, tuple[Member, Member]] = {}
        # For pins that are no sends. The core's ids are positive.
        self._own_ids = itertools.count(-1, -1)

    def send(self, send: _native.Send) -> None:
        to, keys = self._roster.with_id(send.to), [key for key, _ in send.objects]
        if to and self._roster.order(to, say.Pin(send.id, str(send.sender), self._sizes(keys))):
            self._sends[send.id] = to, len(keys)
        else:
            self._host.post(_native.SendFailed(send.id, "the receiver has no agent"))

    def abort(self, abort: _native.Abort) -> None:
        if send := self._sends.pop(abort.send, None):
            self._roster.order(send[0], say.Cancel(abort.send))

    def pinned(self, member: Member, news: say.Pinned) -> None:
        member.pins |= news.sizes
        refs = [(key, VERSION) for key in news.sizes]
        if not member.leaving:
            self.stock.saved(news.sizes)
        if news.id > 0:
            self._host.post(_native.ObjectsSaved(news.id, member.id, refs))
        elif not member.leaving:
            self._host.post(_native.ObjectsDropped(refs))
        if (send := self._sends.pop(news.id, None)) and len(refs) < send[1]:
            # Most often the program has dropped the others, and then the path is not to blame.
            self._post_after_survey(_native.SendFailed(news.id, "Ray did not deliver the objects"))

    def probe(self, probe: _native.Probe) -> None:
        sender, to = self._roster.with_id(probe.sender), self._roster.with_id(probe.to)
        # The core runs one probe from each sender, so it has given up on any earlier one.
        for earlier in [one for one, (other, _) in self._probes.items() if other is sender]:
            self.timed(say.Timed(earlier, []))
        if sender and to and self._roster.order(sender, say.LayBait(probe.id, probe.duration)):
            self._probes[probe.id] = sender, to
        else:
            self._host.post(_native.Probed(probe.id, None))

    def baited(self, bait: say.Bait) -> None:
        if (ends := self._probes.get(bait.id)) and not self._roster.order(ends[1], bait):
            self.timed(say.Timed(bait.id, []))

    def timed(self, news: say.Timed) -> None:
        if ends := self._probes.pop(news.id, None):
            self._roster.order(ends[0], say.ClearBait(news.id))
            self._host.post(_native.Probed(news.id, _probes.result(news)))

    def expire_probes(self) -> None:
        """Bait for a receiver that has gone would keep its sender from being idle."""
        for probe, ends in list(self._probes.items()):
            if any(self._roster.members.get(end.node) is not end for end in ends):
                self.timed(say.Timed(probe, []))

    def _pin_in_place(self, holder: Member, keys: list[str]) -> None:
        self._roster.order(holder, say.Pin(next(self._own_ids), holder.node, self._sizes(keys)))

    def _sizes(self, keys: list[str]) -> dict[Process, dict[str, int]]:
        sizes: defaultdict[Process, dict[str, int]] = defaultdict(dict)
        for key in keys:
            if found := self.stock.objects.get(key):
                sizes[found.owner][key] = found.place.size
        return dict(sizes)
