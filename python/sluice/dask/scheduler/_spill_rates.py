"""Has workers measure their spill disks, each only once."""

import asyncio
from collections.abc import Iterable
from weakref import WeakKeyDictionary

from sluice.dask.scheduler._members import Member, Members


class SpillRates:
    def __init__(self, members: Members) -> None:
        self._members = members
        self._answers: WeakKeyDictionary[Member, asyncio.Future[None]] = WeakKeyDictionary()

    def request(self, member: Member) -> None:
        has_disk = member.has_current_agent and member.agent_info["disk"] and not member.parking
        if has_disk and member not in self._answers:
            self._answers[member] = asyncio.get_running_loop().create_future()
            self._members.send_message(member, "measure_spill")

    async def measure(self, members: Iterable[Member], timeout: float) -> None:
        for member in members:
            self.request(member)
        if self._answers:
            await asyncio.wait([*self._answers.values()], timeout=timeout)

    def on_measured(self, member: Member, rate: int) -> None:
        member.spill_rate = rate
        self._answers[member].set_result(None)

    def forget(self, member: Member) -> None:
        if answer := self._answers.pop(member, None):
            answer.cancel()
