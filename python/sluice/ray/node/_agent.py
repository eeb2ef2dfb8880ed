"""The process on each node that hears notices, pins copies and times probes.

It is a driver, because an actor would keep its node from ever looking idle to Ray's autoscaler.
"""

import asyncio
import contextlib
import time
from collections import defaultdict
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import ray

from sluice import Error, _native
from sluice._log import log_note, logger
from sluice.ray import _messages as messages
from sluice.ray import _private
from sluice.ray._background import BackgroundTasks
from sluice.ray._pauses import next_time
from sluice.ray.node import _probes
from sluice.ray.node._pins import Pins

_SWEEP_EVERY = 0.5
# A sweep asks about every pin, so the pause after it is this many times as long as it took.
_PAUSE, _PAUSE_WHILE_PULLING = 10, 30
_RECONNECT_EVERY = 0.5
# Each pull blocks a thread, and many leavers may send to one node.
_THREADS = 128
# A second pull keeps the link busy while the first is confirmed.
_PULLS_PER_QUEUE = 2


class Agent:
    def __init__(
        self, notices: Mapping[str, str] | None, zone: str, outlives_coordinator: bool
    ) -> None:
        self._process = _private.own_process()
        node = _private.live_nodes()[self._process.node]
        self._store_size = _private.node_stats(node, with_refs=False).capacity
        self._outlives_coordinator = outlives_coordinator
        self._coordinator: Any = None
        self._coordinator_reads_firm = False
        self._background = BackgroundTasks()
        self._released = asyncio.Event()

        self._pins = Pins(node.id)
        self._pinning: dict[int, asyncio.Task[None]] = {}
        self._pull_slots = defaultdict[str, asyncio.Semaphore](
            lambda: asyncio.Semaphore(_PULLS_PER_QUEUE)
        )
        self._probe_objects: dict[int, object] = {}
        # This primary copy keeps Ray from treating the node as idle.
        self._keep_alive: object = None

        # These are sent again to a restarted coordinator. Each notice, by source, has a monotonic
        # deadline and says whether that is firm.
        self._notices: dict[str, tuple[float | None, bool]] = {}
        self._conditions: dict[type, object] = {}
        self._mailbox = _native.Mailbox()
        self._watcher = None if notices is None else _native.Watcher(notices, self._mailbox)
        self._site = messages.Site(*(self._watcher.site(zone) if self._watcher else (zone, None)))
        if self._watcher:
            times = messages.SigtermTimes(self._watcher.sigterm_grace, _private.sigterm_timeout())
            self._send_condition(times)
            if times.warning:
                logger.warning("%s", times.warning)

    async def run(self) -> None:
        """Ends when the node has been drained or has died."""
        loop = asyncio.get_running_loop()
        loop.set_default_executor(ThreadPoolExecutor(_THREADS))
        if self._watcher:
            loop.add_reader(self._mailbox, self._read_mailbox)
            self._watcher.start()
        tasks = map(asyncio.create_task, [self._serve(), self._sweep(), self._released.wait()])
        ended, _ = await asyncio.wait([*tasks], return_when=asyncio.FIRST_COMPLETED)
        ended.pop().result()

    async def _serve(self) -> None:
        logger.info("the agent of node %s looks for the coordinator", self._process.node)
        while self._process.node in await asyncio.to_thread(_private.live_nodes):
            try:
                await self._join()
                while True:
                    for request in await self._coordinator.orders.remote(self._process):
                        self._handle_request(request)
            except ray.exceptions.RayTaskError as error:
                if isinstance(error.cause, Error) and error.cause.code == "protocol":
                    raise error.cause from None
                logger.warning("%s", error.cause)
            except (ValueError, ray.exceptions.RayError):
                if self._coordinator:
                    logger.warning("the coordinator has gone, so this node is unprotected")
            self._coordinator = self._keep_alive = None
            self._probe_objects.clear()
            for pinning in self._pinning.values():
                pinning.cancel()
            if not self._outlives_coordinator and not self._pins.sizes():
                return
            await asyncio.sleep(_RECONNECT_EVERY)

    async def _join(self) -> None:
        """Raises ValueError if there is no coordinator."""
        coordinator: Any = await asyncio.to_thread(ray.get_actor, messages.NAME, messages.NAMESPACE)
        grace = self._watcher.grace if self._watcher else None
        info = messages.AgentInfo(self._store_size, self._pins.sizes(), grace)
        # This comes first, so that the core knows it before it plans any copy.
        with contextlib.suppress(ray.exceptions.RayTaskError):  # Release 0.1.0 cannot load it.
            await coordinator.hear.remote(self._process, self._site)
        reads_firm = await coordinator.join.remote(messages.PROTOCOL, self._process, info)
        self._coordinator_reads_firm = bool(reads_firm)
        self._coordinator = coordinator
        logger.info("the agent of node %s has joined", self._process.node)
        for source in self._notices:
            self._send_notice(source)
        for condition in self._conditions.values():
            self._send_update(condition)

    async def _sweep(self) -> None:
        while True:
            began = time.monotonic()
            if freed := await self._pins.sweep():
                self._send_update(messages.Unpinned(freed))
            pause_per_second = _PAUSE_WHILE_PULLING if self._pinning else _PAUSE
            await asyncio.sleep(
                next_time(began, pause_per_second) - time.monotonic() + _SWEEP_EVERY
            )

    # Requests

    def _handle_request(self, request: messages.Request) -> None:
        match request:
            case messages.Pin():
                pinning = self._pinning[request.id] = self._background.start(self._pin(request))
                pinning.add_done_callback(lambda _: self._pinning.pop(request.id, None))
            case messages.Cancel() if request.id in self._pinning:
                self._pinning[request.id].cancel()
            case messages.Unpinned():
                self._background.start(self._drop(request.objects))
            case messages.MakeProbeObjects():
                self._probe_objects[request.id] = None
                self._background.start(self._make_probe_objects(request))
            case messages.ProbeObjects():
                self._background.start(self._pull_probe_objects(request))
            case messages.FreeProbeObjects():
                self._probe_objects.pop(request.id, None)
            case messages.Stay():
                self._background.start(self._stay())
            case messages.Leave():
                logger.info("this node has been drained")
                self._released.set()

    async def _pin(self, request: messages.Pin) -> None:
        pinned: dict[str, int] = {}
        is_spare = isinstance(request, messages.PinSpares)

        async def pin(owner: _private.Process) -> None:
            pinned.update(await self._pins.add(owner, request.sizes[owner], is_spare))

        try:
            async with self._pull_slots[request.queue]:
                await asyncio.gather(*map(pin, request.sizes))
        finally:
            self._send_update(messages.Pinned(request.id, pinned))

    async def _drop(self, objects: list[str]) -> None:
        self._send_update(messages.Unpinned(await self._pins.drop(objects)))

    async def _make_probe_objects(self, request: messages.MakeProbeObjects) -> None:
        rounds = await asyncio.to_thread(_probes.make_objects, request.seconds, self._store_size)
        if request.id in self._probe_objects:
            self._probe_objects[request.id] = rounds
            named = [{ref.hex(): size for ref, size in sizes.items()} for sizes in rounds]
            self._send_update(messages.ProbeObjects(request.id, self._process, named))

    async def _pull_probe_objects(self, probe_objects: messages.ProbeObjects) -> None:
        self._send_update(await asyncio.to_thread(_probes.pull_objects, probe_objects))

    async def _stay(self) -> None:
        self._keep_alive = await asyncio.to_thread(ray.put, None)
        self._send_update(messages.Staying())

    # Notices

    def _read_mailbox(self) -> None:
        for message in self._mailbox.take():
            match message:
                case _native.Note():
                    log_note(message)
                case _native.Notice(source=source, time_left=left):
                    deadline = None if left is None else time.monotonic() + left
                    self._notices[source] = deadline, message.firm
                    self._send_notice(source)
                case _native.Withdrawn():
                    logger.warning("%s took its notice back, but Ray cannot", message.source)
                case _native.Risk():
                    self._send_condition(messages.AtRisk(message.at_risk))
                case _native.SourceHealthChanged():
                    self._send_condition(messages.SourceHealth(message.why))

    def _send_notice(self, source: str) -> None:
        deadline, firm = self._notices[source]
        left = None if deadline is None else max(0.0, deadline - time.monotonic())
        self._send_update(messages.Noticed(source, left, firm and self._coordinator_reads_firm))

    def _send_condition(self, condition: object) -> None:
        self._conditions[type(condition)] = condition
        self._send_update(condition)

    def _send_update(self, update: object) -> None:
        if self._coordinator:
            self._coordinator.hear.remote(self._process, update)
