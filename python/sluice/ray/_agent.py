"""The process on each node that hears notices, pins copies and times probes.

It is a driver, because an actor would keep its node from ever looking idle to Ray's autoscaler.
"""

import asyncio
import time
from collections import defaultdict
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import ray

from sluice import Error, _native
from sluice._log import log_note, logger
from sluice.ray import _messages as say
from sluice.ray import _private, _probes
from sluice.ray._chores import Chores
from sluice.ray._pins import Pins

_SWEEP_EVERY = 0.5
_RECONNECT_EVERY = 0.5
# Each pull blocks a thread, and many leavers may send to one node.
_THREADS = 128
# A second pull keeps the link busy while the first is confirmed.
_PULLS_PER_LANE = 2


class Agent:
    def __init__(self, notices: Mapping[str, str] | None, outlives_conductor: bool) -> None:
        self._process = _private.own_process()
        node = _private.live_nodes()[self._process.node]
        self._store_size = _private.node_stats(node, with_refs=False).capacity
        self._outlives_conductor = outlives_conductor
        self._conductor: Any = None
        self._chores = Chores()
        self._released = asyncio.Event()

        self._pins = Pins(node.id)
        self._pinning: dict[int, asyncio.Task[None]] = {}
        self._lanes = defaultdict[str, asyncio.Semaphore](
            lambda: asyncio.Semaphore(_PULLS_PER_LANE)
        )
        self._bait: dict[int, object] = {}
        # A primary copy, which keeps Ray from taking the node for idle.
        self._anchor: object = None

        # What a restarted conductor must hear again: each source's deadline, on our clock.
        self._deadlines: dict[str, float | None] = {}
        self._conditions: dict[type, say.News] = {}
        self._mailbox = _native.Mailbox()
        self._watcher = None if notices is None else _native.Watcher(notices, self._mailbox)

    async def run(self) -> None:
        """Ends when the node has been drained or has died."""
        loop = asyncio.get_running_loop()
        loop.set_default_executor(ThreadPoolExecutor(_THREADS))
        if self._watcher:
            loop.add_reader(self._mailbox, self._read_mail)
            self._watcher.start()
        duties = map(asyncio.create_task, [self._serve(), self._sweep(), self._released.wait()])
        ended, _ = await asyncio.wait([*duties], return_when=asyncio.FIRST_COMPLETED)
        ended.pop().result()

    async def _serve(self) -> None:
        logger.info("the agent of node %s looks for the conductor", self._process.node)
        while self._process.node in await asyncio.to_thread(_private.live_nodes):
            try:
                await self._join()
                while True:
                    for order in await self._conductor.orders.remote(self._process):
                        self._obey(order)
            except ray.exceptions.RayTaskError as error:
                if isinstance(error.cause, Error) and error.cause.code == "protocol":
                    raise error.cause from None
                logger.warning("%s", error.cause)
            except (ValueError, ray.exceptions.RayError):
                if self._conductor:
                    logger.warning("the conductor has gone, so this node is unprotected")
            self._conductor = self._anchor = None
            self._bait.clear()
            for pinning in self._pinning.values():
                pinning.cancel()
            if not self._outlives_conductor and not self._pins.sizes():
                return
            await asyncio.sleep(_RECONNECT_EVERY)

    async def _join(self) -> None:
        """Raises ValueError if there is no conductor."""
        conductor: Any = await asyncio.to_thread(ray.get_actor, say.NAME, say.NAMESPACE)
        grace = self._watcher.grace if self._watcher else None
        card = say.Card(self._store_size, self._pins.sizes(), grace)
        await conductor.join.remote(say.PROTOCOL, self._process, card)
        self._conductor = conductor
        logger.info("the agent of node %s has joined", self._process.node)
        for source in self._deadlines:
            self._tell_notice(source)
        for condition in self._conditions.values():
            self._tell(condition)

    async def _sweep(self) -> None:
        while True:
            await asyncio.sleep(_SWEEP_EVERY)
            if freed := await self._pins.sweep():
                self._tell(say.Unpinned(freed))

    # Orders

    def _obey(self, order: say.Order) -> None:
        match order:
            case say.Pin():
                pinning = self._pinning[order.id] = self._chores.start(self._pin(order))
                pinning.add_done_callback(lambda _: self._pinning.pop(order.id, None))
            case say.Cancel() if order.id in self._pinning:
                self._pinning[order.id].cancel()
            case say.LayBait():
                self._bait[order.id] = None
                self._chores.start(self._lay_bait(order))
            case say.Bait():
                self._chores.start(self._pull_bait(order))
            case say.ClearBait():
                self._bait.pop(order.id, None)
            case say.Stay():
                self._chores.start(self._stay())
            case say.Leave():
                logger.info("this node has been drained")
                self._released.set()

    async def _pin(self, order: say.Pin) -> None:
        pinned: dict[str, int] = {}

        async def pin(owner: _private.Process) -> None:
            pinned.update(await self._pins.add(owner, order.sizes[owner]))

        try:
            async with self._lanes[order.lane]:
                await asyncio.gather(*map(pin, order.sizes))
        finally:
            self._tell(say.Pinned(order.id, pinned))

    async def _lay_bait(self, order: say.LayBait) -> None:
        rounds = await asyncio.to_thread(_probes.lay_bait, order.seconds, self._store_size)
        if order.id in self._bait:
            self._bait[order.id] = rounds
            named = [{ref.hex(): size for ref, size in sizes.items()} for sizes in rounds]
            self._tell(say.Bait(order.id, self._process, named))

    async def _pull_bait(self, bait: say.Bait) -> None:
        self._tell(await asyncio.to_thread(_probes.pull_bait, bait))

    async def _stay(self) -> None:
        self._anchor = await asyncio.to_thread(ray.put, None)
        self._tell(say.Staying())

    # Notices

    def _read_mail(self) -> None:
        for message in self._mailbox.take():
            match message:
                case _native.Note():
                    log_note(message)
                case _native.Notice(source=source, time_left=left):
                    self._deadlines[source] = None if left is None else time.monotonic() + left
                    self._tell_notice(source)
                case _native.Withdrawn():
                    logger.warning("%s took its notice back, but Ray cannot", message.source)
                case _native.Risk():
                    self._tell_condition(say.AtRisk(message.at_risk))
                case _native.Blind():
                    self._tell_condition(say.Blind(message.why))

    def _tell_notice(self, source: str) -> None:
        deadline = self._deadlines[source]
        left = None if deadline is None else max(0.0, deadline - time.monotonic())
        self._tell(say.Noticed(source, left))

    def _tell_condition(self, condition: say.News) -> None:
        self._conditions[type(condition)] = condition
        self._tell(condition)

    def _tell(self, news: say.News) -> None:
        if self._conductor:
            self._conductor.hear.remote(self._process, news)
