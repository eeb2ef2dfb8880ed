"""Has workers measure their values, and corrects Dask's `nbytes` with the result.

Dask's own totals are then right too, on the leaver and on each receiver.
"""

import asyncio
from collections.abc import Sequence
from weakref import WeakKeyDictionary

from dask.typing import Key
from distributed import Scheduler
from distributed.scheduler import TaskState

from sluice.dask.scheduler._members import Member, Members


class Sizes:
    def __init__(self, scheduler: Scheduler, members: Members) -> None:
        self._scheduler = scheduler
        self._members = members
        # The answer that each worker owes, and the workers that must be asked again after it.
        self._answers: WeakKeyDictionary[Member, asyncio.Future[None]] = WeakKeyDictionary()
        self._ask_again: set[Member] = set()
        # Dask's own figure, where that was larger.
        self._in_memory: WeakKeyDictionary[TaskState, int] = WeakKeyDictionary()

    def in_memory(self, ts: TaskState) -> int:
        """Returns the most that the value is thought to need once it is loaded."""
        return self._in_memory.get(ts, ts.get_nbytes()) if self._in_memory else ts.get_nbytes()

    def request(self, member: Member) -> None:
        """Has the worker measure the values that it has not measured yet."""
        if member in self._answers:
            self._ask_again.add(member)
        elif member.has_current_agent:
            self._answers[member] = asyncio.get_running_loop().create_future()
            self._members.send_message(member, "measure")

    async def measure(self, member: Member, timeout: float) -> bool:
        """Returns whether the sizes of all of the worker's values have become known in time."""
        if not member.ws.has_what:
            return True
        self.request(member)
        if (answer := self._answers.get(member)) is None:
            return False
        done, _ = await asyncio.wait([answer], timeout=timeout)
        return bool(done)

    def on_measured(self, member: Member) -> None:
        if member in self._ask_again:
            self._ask_again.remove(member)
            self._members.send_message(member, "measure")
        elif answer := self._answers.pop(member, None):
            answer.set_result(None)

    def on_sizes(self, member: Member, sizes: Sequence[tuple[Key, int | None]]) -> list[TaskState]:
        """Returns the tasks whose sizes have changed."""
        changed = []
        for key, size in sizes:
            ts = self._scheduler.tasks.get(key)
            if ts is None or ts not in member.ws.has_what or size == ts.nbytes:
                continue
            if size is None:
                member.unserialisable.add(ts)
                continue
            if size < ts.nbytes:
                self._in_memory.setdefault(ts, ts.nbytes)
            ts.set_nbytes(size)
            changed.append(ts)
        return changed

    def forget(self, member: Member) -> None:
        self._answers.pop(member, None)
        self._ask_again.discard(member)
