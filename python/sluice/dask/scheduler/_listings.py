"""Carries out ListObjects and Sync. A listing waits briefly for the true sizes of the keys."""

import asyncio
from collections.abc import Callable

from sluice import _native
from sluice._host import Host
from sluice.dask.scheduler._copies import Copies
from sluice.dask.scheduler._members import Member, Members
from sluice.dask.scheduler._sizes import Sizes

_SHORTEST_WAIT_SECONDS = 0.25
_LONGEST_WAIT_SECONDS = 2.5
# Only a hold under a firm deadline rests on the sizes, so only that waits longer than the least.
_SHARE_OF_FIRM_NOTICE = 0.02


class Listings:
    def __init__(
        self,
        host: Host,
        members: Members,
        copies: Copies,
        sizes: Sizes,
        report_usage: Callable[[Member], None],
    ) -> None:
        self._host = host
        self._members = members
        self._copies = copies
        self._sizes = sizes
        self._report_usage = report_usage
        # The listings that are waiting, each with the Syncs that have come meanwhile.
        self._waiting: dict[Member, tuple[asyncio.Task[None], list[int]]] = {}

    def start(self, member: Member) -> None:
        # Only a leaver's hold rests on the sizes.
        if not member.ws.has_what or not self._host.core.notice_sources(member.id):
            self._copies.start_listing(member)
            # A rebuilt core has ignored the keys of the workers that it had not listed yet.
            self._copies.report_again(member)
            self._copies.refresh([member])
        elif member not in self._waiting:
            self._waiting[member] = asyncio.create_task(self._measure_and_list(member)), []

    def stop(self, member: Member) -> None:
        self._copies.stop_listing(member)
        if waiting := self._waiting.pop(member, None):
            measuring, syncs = waiting
            measuring.cancel()
            self._answer(member, syncs)

    def is_waiting(self, member: Member) -> bool:
        return member in self._waiting

    def sync(self, member: Member, sync: int) -> None:
        if member in self._waiting:
            self._waiting[member][1].append(sync)
        else:
            self._answer(member, [sync])

    def close(self) -> None:
        for measuring, _ in self._waiting.values():
            measuring.cancel()

    async def _measure_and_list(self, member: Member) -> None:
        wait = 0.0
        if self._host.deadline_is_firm(member.id):
            wait = self._host.seconds_left(member.id) * _SHARE_OF_FIRM_NOTICE
        wait = min(max(wait, _SHORTEST_WAIT_SECONDS), _LONGEST_WAIT_SECONDS)
        if not await self._sizes.measure(member, wait):
            self._host.post(_native.CostsUnknown(member.id))
        _, syncs = self._waiting.pop(member)
        self._copies.start_listing(member)
        self._answer(member, syncs)

    def _answer(self, member: Member, syncs: list[int]) -> None:
        self._copies.refresh({member, *self._members.leavers, *self._members.parking_workers})
        self._report_usage(member)
        for sync in syncs:
            self._host.post(_native.Synced(sync, member.id))
