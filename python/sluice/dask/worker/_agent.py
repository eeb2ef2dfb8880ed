"""The worker plugin: it reports notices, and sends and receives data as the scheduler directs."""

import asyncio
import functools
import logging
from collections.abc import Callable, Coroutine
from typing import Any

from distributed import Worker, WorkerPlugin
from distributed.protocol.pickle import dumps

from sluice import Error, Policy, _native
from sluice._log import log_note
from sluice.dask import _install, _rpc
from sluice.dask._settings import Settings
from sluice.dask.worker._nanny import NannySignals, supervisor_of
from sluice.dask.worker._parking import Parking
from sluice.dask.worker._receiver import Receiver
from sluice.dask.worker._sender import Sender
from sluice.dask.worker._shuffles import wait_until_shards_are_delivered
from sluice.dask.worker._sizes import Sizes
from sluice.dask.worker._store import Store
from sluice.dask.worker._transport import Peer, Transport

logger = logging.getLogger("distributed.sluice")

_ROOM_EVERY_SECONDS = 0.25
_COSTS_WAIT_SECONDS = 0.25
# A scheduler of release 0.1.0 sets no limit on a probe.
_DEFAULT_PROBE_BYTES = 8 << 20


class Agent(WorkerPlugin):
    name = _install.PLUGIN_NAME

    def __init__(self, settings: Settings, policy: Policy | None) -> None:
        self._settings = settings
        self._policy = policy
        self._mailbox: _native.Mailbox | None = None
        self._watcher: _native.Watcher | None = None
        self._parking: Parking | None = None
        # The machines that have been drained, as of this worker's release.
        self._finished: list[str] | None = None

    async def setup(self, worker: Worker) -> None:
        try:
            await self._start(worker)
        except Exception as error:
            await self.teardown(worker)
            raise Error(f"Sluice cannot protect this worker: {error}", "refused") from error

    async def teardown(self, worker: Worker) -> None:
        if (mailbox := self._mailbox) is None:
            return
        self._mailbox = None
        asyncio.get_running_loop().remove_reader(mailbox)
        for task in self._tasks:
            task.cancel()
        if self._watcher:
            if self._finished is not None:
                await asyncio.to_thread(self._watcher.drained, self._machine, self._finished)
            self._watcher.close()
        self.transport.close()
        mailbox.take()
        if self._parking:
            await self._parking.close()

    async def _start(self, worker: Worker) -> None:
        settings = self._settings
        self._worker = worker
        self._tasks: set[asyncio.Task[None]] = set()
        self._sends: dict[int, asyncio.Task[None]] = {}
        store = Store(worker, settings.park_size)
        mailbox = _native.Mailbox()
        self.receiver = Receiver(
            store, self._send_message, lambda: self.transport.update_room(), self._pending_bytes
        )
        self.transport = Transport(worker, mailbox, self.receiver.room, self.receiver.arrive)
        self._sizes = Sizes(store, self._send_message)
        self.sender = Sender(store, self._sizes, self.transport, self._send_message)
        self._mailbox = mailbox
        asyncio.get_running_loop().add_reader(mailbox, self._read_mailbox)

        port = self.transport.listen(settings.ports, await self._install_scheduler_plugin())
        self._machine = settings.machine_id
        site: _native.Site = settings.zone, None
        if settings.spot_aware:
            self._watcher = _native.Watcher(settings.notices, mailbox)
            self._machine = self._machine or await asyncio.to_thread(self._watcher.machine_id)
            site = await asyncio.to_thread(self._watcher.site, settings.zone)
            # This is not awaited, because a nanny answers nothing until its worker has started.
            self._spawn(self._install_nanny_plugin())
        agent_info = {
            "port": port,
            "machine": self._machine,
            "site": site,
            **await self._describe_room(store),
            "parking": settings.park_size > 0,
            "spot_aware": settings.spot_aware,
            "grace": self._watcher.grace if self._watcher else None,
            "acknowledges": "acknowledge" in settings.notices,
            "limits_probes": True,
            "knows_buckets": True,
            # An agent of release 0.1.0 knows no "measure", "measure_spill", "flush_shuffles"
            # or "log", and no spare copies.
            "revision": 1,
            "supervisor": supervisor_of(worker),
            "restarts": bool(worker.nanny and worker.lifetime_restart),
        }
        worker.startup_information["sluice"] = lambda _: agent_info
        worker.handlers["sluice_card"] = lambda: agent_info
        self._handlers: dict[str, Callable[..., object]] = {
            "welcome": self._on_welcome,
            "released": self._on_released,
            "probe": self._on_probe,
            "send": self._on_send,
            "abort": self._on_abort,
            "use_bucket": self._on_use_bucket,
            "upload": self._on_upload,
            "download": self._on_download,
            "measure": lambda: self._spawn(self._measure()),
            "measure_spill": lambda: self._spawn(self._measure_spill_rate()),
            "flush_shuffles": lambda: self._spawn(self._flush_shuffles()),
            "log": lambda level, text: logger.log(level, "%s", text),
            "expect": self.receiver.expect,
            "void": self.receiver.void,
            "forget": self._on_forget,
        }
        worker.stream_handlers["sluice"] = self._on_scheduler_message
        self._spawn(self.receiver.run())
        self._spawn(self._keep_room_current())

    async def _describe_room(self, store: Store) -> dict[str, int]:
        memory, disk = store.memory, store.disk_limit()
        room = {"full_at": memory.full_at, "ceiling": memory.ceiling, "disk": disk}
        if size := self._settings.park_size:
            rate = await asyncio.to_thread(_native.measure_disk_rate, store.folder)
            return room | {"memory": size, "spill": 0, "disk": size, "disk_rate": rate}
        spill = disk + memory.ceiling - memory.for_keys
        return room | {
            "memory": memory.for_keys,
            "spill": spill,
            "spill_at": memory.spill_at,
            "disk_rate": 0,
        }

    async def _install_scheduler_plugin(self) -> str:
        """Installs the plugin unless the scheduler has it, and returns the cluster's secret."""
        scheduler = self._worker.scheduler
        while True:
            try:
                await scheduler.register_scheduler_plugin(
                    plugin=_install.pickled_scheduler_plugin(self._policy),
                    name=_install.PLUGIN_NAME,
                    idempotent=True,
                )
                break
            except ImportError as error:
                raise Error(f"install sluice on the scheduler too ({error})") from None
            except OSError:
                # The worker retries until --death-timeout, as Dask itself does.
                logger.info("waiting for the scheduler at %s", scheduler.address)
                await asyncio.sleep(0.5)
        hello = await _rpc.call(scheduler, "hello", protocol=_rpc.PROTOCOL)
        if self._policy is not None and repr(self._policy) != hello["policy"]:
            logger.warning("the cluster keeps the policy that it has: %s", hello["policy"])
        self._scheduler_reads_firm = hello.get("reads_firm", False)
        if hello.get("knows_buckets"):
            await _rpc.call(scheduler, "open_bucket", url=self._settings.park_url)
        elif self._settings.park_url:
            raise Error("park_url: the scheduler's release of Sluice knows no buckets")
        return str(hello["secret"])

    async def _install_nanny_plugin(self) -> None:
        if self._worker.nanny:
            plugin = NannySignals(self._settings.notices.get("notice_signal"))
            nanny = self._worker.rpc(str(self._worker.nanny))
            answer = await nanny.plugin_add(plugin=dumps(plugin), name=plugin.name)
            if answer["status"] != "OK":
                self._send_message(
                    "blind", why=f"no signal passes its nanny: {answer['exception_text']}"
                )

    def _spawn(self, work: Coroutine[Any, Any, None]) -> "asyncio.Task[None]":
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    def _pending_bytes(self) -> int:
        return self.transport.pending_bytes + (self._parking.pending_bytes if self._parking else 0)

    async def _keep_room_current(self) -> None:
        while True:
            await asyncio.sleep(_ROOM_EVERY_SECONDS)
            await self.receiver.make_room()
            self.transport.update_room()

    def _send_message(self, kind: str, **fields: object) -> None:
        self._worker.batched_send({"op": "sluice", "kind": kind, **fields})

    def _read_mailbox(self) -> None:
        assert self._mailbox
        for message in self._mailbox.take():
            try:
                self._on_native_message(message)
            except Exception:
                logger.exception("could not handle %s", type(message).__name__)
        self.transport.update_room()

    def _on_native_message(self, message: "_native.Message") -> None:
        match message:
            case _native.Note():
                log_note(message, logger)
            case _native.Notice(source=source, time_left=left, whole_machine=whole):
                # A scheduler of release 0.1.0 would drop a notice with a field that it lacks.
                firm = {"firm": message.firm} if self._scheduler_reads_firm else {}
                self._send_message(
                    "notice", source=source, time_left=left, whole_machine=whole, **firm
                )
            case _native.Withdrawn():
                self._send_message("withdrawn", source=message.source)
            case _native.Risk():
                self._send_message("risk", at_risk=message.at_risk)
            case _native.SourceHealthChanged():
                self._send_message("blind", why=message.why)
            case _native.Identified(machine=machine, site=(zone, shortest_notice)):
                self._machine = self._machine or machine
                # A scheduler of an earlier release ignores a kind of message that it lacks.
                site = self._settings.zone or zone, shortest_notice
                self._send_message("identified", machine=self._machine, site=site)
            case _native.Sent() | _native.Probed() | _native.Arrived():
                self.transport.on_engine_message(message)

    def _on_scheduler_message(self, kind: str, **fields: Any) -> None:
        # An exception would close the worker's stream, and with it the worker.
        try:
            if self._mailbox:
                self._handlers[kind](**fields)
        except Exception:
            logger.exception("could not carry out %s", kind)

    def _on_welcome(self) -> None:
        if self._watcher:
            self._watcher.start()

    async def _measure_spill_rate(self) -> None:
        try:
            rate = await asyncio.to_thread(_native.measure_disk_rate, self._worker.local_directory)
        except Error as error:
            logger.warning("could not measure the spill disk: %s", error)
            rate = 0
        self._send_message("spill_rate", rate=rate)

    async def _measure(self) -> None:
        await self._sizes.measure_all()
        self._send_message("measured", has_own_loaders=self._sizes.has_own_loaders)

    async def _flush_shuffles(self) -> None:
        await wait_until_shards_are_delivered(self._worker)
        self._send_message("shuffles_flushed")

    def _on_released(self, finished: list[str]) -> None:
        self._finished = finished

    def _on_send(self, send: int, peer: Any, keys: Any, alone: Any) -> None:
        self._start_send(send, self.sender.send(send, Peer(*peer), keys, set(alone)))

    def _on_use_bucket(self, address: "_native.BucketAddress", holder: str) -> None:
        if self._parking is None:
            self._parking = Parking(
                self._worker, address, holder, self.receiver, self._send_message
            )
            self._spawn(self._parking.keep_checking())

    def _on_upload(self, send: int, keys: Any, first_version: int) -> None:
        assert self._parking
        upload = functools.partial(self._parking.upload, first_version)
        self._start_send(send, self.sender.upload(send, upload, keys))

    def _on_download(self, send: int, objects: Any, alone: Any) -> None:
        assert self._parking
        self._start_send(send, self._parking.download(send, objects, set(alone)))

    def _start_send(self, send: int, work: Coroutine[Any, Any, None]) -> None:
        task = self._sends[send] = self._spawn(work)
        task.add_done_callback(lambda _: self._sends.pop(send))

    def _on_forget(self, send: int) -> None:
        self._read_mailbox()
        self.receiver.forget(send)

    def _on_abort(self, send: int) -> None:
        if task := self._sends.get(send):
            task.cancel()

    def _on_probe(
        self,
        probe: int,
        peer: Any,
        duration: float,
        leaving: bool,
        most_bytes: int = _DEFAULT_PROBE_BYTES,
    ) -> None:
        """Without a peer, the bucket is probed."""
        self._spawn(self._probe(probe, peer and Peer(*peer), duration, most_bytes, leaving))

    async def _probe(
        self, probe: int, peer: Peer | None, duration: float, most_bytes: int, leaving: bool
    ) -> None:
        result = None
        try:
            if leaving:
                measured = self._spawn(self._sizes.wait_until_measured())
                await asyncio.wait([measured], timeout=_COSTS_WAIT_SECONDS)
            if peer:
                result = await self.transport.probe(peer, duration, most_bytes)
            elif self._parking:
                result = await self._parking.bucket.probe(duration, most_bytes)
        except Exception as error:
            logger.debug("a probe to %s failed: %s", peer.address if peer else "the bucket", error)
        self._send_message("probed", probe=probe, result=result, costs=self._sizes.costs.seconds())
