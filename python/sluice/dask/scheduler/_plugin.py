"""The scheduler plugin that hosts the core. It translates events and commands, and decides nothing.

No exception from Sluice reaches the scheduler: Dask catches those of a plugin's hooks, `Host`
catches those of commands, and this module catches the rest.
"""

import asyncio
import logging
import time
from typing import Any

import distributed
from dask.typing import Key
from distributed import Scheduler
from distributed.core import Status
from distributed.scheduler import WorkerState

from sluice import Policy, _native
from sluice._host import Host
from sluice._log import level_of
from sluice._policy import protects
from sluice.dask import _install
from sluice.dask._settings import configured_policy
from sluice.dask.scheduler import _dashboard
from sluice.dask.scheduler._bucket import Parking
from sluice.dask.scheduler._copies import Copies
from sluice.dask.scheduler._downscaling import Downscaling
from sluice.dask.scheduler._exits import Exits
from sluice.dask.scheduler._gates import Gates
from sluice.dask.scheduler._handlers import RpcHandlers
from sluice.dask.scheduler._listings import Listings
from sluice.dask.scheduler._losses import Losses
from sluice.dask.scheduler._members import Member, Members
from sluice.dask.scheduler._namesakes import Namesakes
from sluice.dask.scheduler._overrides import Overrides
from sluice.dask.scheduler._replicas import ReplicaReduction
from sluice.dask.scheduler._sends import SendTracker
from sluice.dask.scheduler._shuffles import Shuffles
from sluice.dask.scheduler._sizes import Sizes
from sluice.dask.scheduler._spill_rates import SpillRates
from sluice.dask.scheduler._stayers import StayerScans
from sluice.dask.scheduler._usage import UsageReports

logger = logging.getLogger("distributed.sluice")

TOPIC = "sluice"

_POLL_SECONDS = 0.05
# Spare copies give way only once a poll has seen that their room is needed.
_PROTECTING_POLL_SECONDS = 0.1
_IDLE_POLL_SECONDS = 1.0
# Polling takes at most this share of the scheduler's time, however many keys the leavers hold.
_SHARE_OF_TIME = 0.05
_SHARE_OF_TIME_WITHOUT_LEAVERS = 0.01


def _can_probe(sender: Member, receiver: Member) -> bool:
    if receiver.is_bucket:
        return sender.knows_buckets
    return sender.has_agent and receiver.has_agent and not sender.is_bucket


class SchedulerPlugin(distributed.SchedulerPlugin):
    name = _install.PLUGIN_NAME

    def __init__(self, policy: Policy | None) -> None:
        self.policy = policy

    # This method never yields, so only one of several concurrent registrations takes effect.
    async def start(self, scheduler: Scheduler) -> None:
        self.start_now(scheduler)

    def start_now(self, scheduler: Scheduler) -> None:
        if hasattr(self, "host"):
            return
        self.policy = self.policy or configured_policy()
        self._protects = protects(self.policy)
        self._scheduler = scheduler
        host = self.host = Host(
            self.policy,
            self._execute,
            on_rebuild=self._on_rebuild,
            on_note=self._tell_leaver,
            releases_stranded=True,
            log=logger,
        )
        self._overrides = Overrides()
        self._losses = Losses(scheduler, host, self._overrides)
        members = self.members = Members(scheduler, host.post, self._on_joined, self._on_replaced)
        self._namesakes = Namesakes(scheduler, members, self._overrides)
        self._downscaling = Downscaling(scheduler, members, self._namesakes, self._overrides)
        self.usage = UsageReports(members, host.post, self._kept_up_by, self._protects)
        self.gates = Gates(scheduler, members)
        self.sizes = Sizes(scheduler, members)
        self.spill_rates = SpillRates(members)
        self.copies = Copies(
            scheduler, members, host.post, self.gates.pinned_to, self.sizes.request
        )
        self.listings = Listings(host, members, self.copies, self.sizes, self.usage.report)
        self._stayers = StayerScans(members, self.copies, self.sizes, self._protects)
        self.parking = Parking(
            scheduler,
            members,
            lambda versions: self.sends.parked(versions),
            self.copies.update_tasks,
        )
        self.sends = SendTracker(
            scheduler, members, self.copies, self.sizes, self.parking, host.post
        )
        self.shuffles = Shuffles(scheduler, host, members, self._overrides)
        self.exits = Exits(scheduler, host, members, self._overrides, self.sends.is_sending)
        self._replica_reduction = ReplicaReduction(scheduler, self.copies.reported_workers)
        self._bucket_failure = ""
        self._removals: set[asyncio.Task[object]] = set()
        self._poll_timer = asyncio.get_running_loop().call_soon(self._poll)
        self._handlers = RpcHandlers(
            scheduler,
            host,
            members,
            self.policy,
            self.usage,
            self.copies,
            self.sizes,
            self.spill_rates,
            self.exits,
            self.parking,
        )
        scheduler.handlers["sluice"] = self._handlers.dispatch
        scheduler.stream_handlers["sluice"] = self._on_message
        for ws in scheduler.workers.values():
            self.members.register(ws, is_new=False)
        try:
            _dashboard.add_page(scheduler, host.local_page_url)
        except Exception:
            logger.exception("could not add the page to the dashboard")

    async def close(self) -> None:
        self._stop()
        await self.parking.wait_until_closed()

    def _stop(self) -> None:
        self.parking.close()
        self._poll_timer.cancel()
        self._replica_reduction.restore()
        self._overrides.undo()
        self._namesakes.close()
        self.listings.close()
        self.shuffles.close()
        self.host.close()
        self.members.close()
        self._scheduler.handlers.pop("sluice", None)

    # Dask's hooks

    def add_worker(self, scheduler: Scheduler, worker: str) -> None:
        self._namesakes.on_worker_added(scheduler.workers[worker])
        self.members.register(scheduler.workers[worker], is_new=True)
        self.shuffles.on_worker_joined()

    def remove_worker(self, scheduler: Scheduler, worker: str, **kwargs: Any) -> None:
        self._namesakes.update()
        if member := self.members.by_address.get(worker):
            self.copies.update_before_loss(member)
            self.host.post(_native.WorkerLost(member.id))
            self._forget(member)
            self.members.drop(member)
        self.copies.refresh()
        self.parking.scan_soon()
        # A released leaver is no member any more, but Dask may have lost keys with it too.
        self._losses.after_removal(worker)

    def remove_client(self, scheduler: Scheduler, client: str) -> None:
        self._losses.on_client_removed(client)

    def restart(self, scheduler: Scheduler) -> None:
        self.parking.release_all()
        self._losses.on_restart()

    def transition(self, key: Key, start: str, finish: str, *args: Any, **kwargs: Any) -> None:
        self._losses.on_transition(key, finish)
        if start == "memory" and (self.sends.in_flight or self.copies.by_key):
            self.sends.void(key)
            self.copies.released(key)
        if start == "memory" and self.members.bucket:
            self.parking.release([key])
        if finish == "memory" and (member := self.members.by_address.get(kwargs.get("worker", ""))):
            self.shuffles.on_task_finished(key, member)
        elif finish == "no-worker":
            self.shuffles.on_task_without_worker(self._scheduler.tasks[key])

    def update_graph(self, scheduler: Scheduler, *, tasks: list[Key], **kwargs: Any) -> None:
        self.gates.note_tasks(scheduler.tasks[key] for key in tasks)

    def log_event(self, topic: str, msg: Any) -> None:
        member = self.members.find(topic)
        if not member or member.ws.address != topic or not isinstance(msg, dict):
            return
        if msg.get("action") == "worker-status-change":
            was_retiring = member.retiring
            self.gates.on_status_change(member, msg)
            if member.retiring != was_retiring:
                self.host.post(_native.Retiring(member.id, member.retiring))
        elif msg.get("action") == "remove-worker":
            self._before_removal(member, bool(msg["expected"]))
            self._note_loss(member, [*msg["lost-scattered-tasks"], *msg["lost-computed-tasks"]])

    def valid_workers_downscaling(
        self, scheduler: Scheduler, workers: list[WorkerState]
    ) -> list[WorkerState]:
        return self._downscaling.candidates(workers)

    # Messages from agents

    def _on_message(self, kind: str, worker: str, **fields: Any) -> None:
        try:
            if member := self.members.by_address.get(worker):
                self._handle_message(member, kind, fields)
        except Exception:
            logger.exception("could not handle %s from %s", kind, worker)

    def _handle_message(self, member: Member, kind: str, fields: dict[str, Any]) -> None:
        match kind:
            case "notice" if member.is_shutting_down and time.monotonic() < member.may_close_until:
                self._scheduler.close_worker(member.ws.address)
            case "notice":
                self.usage.report_all()
                self.host.post(_native.Noticed(member.id, _native.Notice(**fields)))
            case "withdrawn":
                self.host.post(_native.NoticeWithdrawn(member.id, **fields))
            case "risk":
                self.host.post(_native.RiskHinted(member.id, **fields))
            case "blind":
                self.host.post(_native.SourceHealth(member.id, **fields))
            case "identified":
                self.host.post(_native.MachineIdentified(member.id, fields["machine"]))
                self.host.post(_native.SiteReported(member.id, fields["site"]))
            case "bucket_health":
                self.host.post(_native.BucketHealth(member.id, **fields))
            case "uploaded":
                self.parking.adopt(**fields)
            case "verify":
                self.parking.verify(**fields)
            case "probed":
                # Agents of release 0.1.0 send no costs, but include them in the result.
                costs = fields.get("costs", ())
                self.host.post(_native.Probed(fields["probe"], fields["result"], *costs))
            case "sizes":
                self.copies.resize(self.sizes.on_sizes(member, **fields))
            case "measured":
                if fields["has_own_loaders"]:
                    self.host.post(_native.CostsUnknown(member.id))
                self.sizes.on_measured(member)
            case "spill_rate":
                self.spill_rates.on_measured(member, **fields)
            case "shuffles_flushed":
                self.shuffles.on_shards_delivered(member)
            case "busy" | "stored" | "missing" | "stuck" | "unreadable" | "failed" | "forgotten":
                if fields["send"] in self.sends.in_flight:
                    getattr(self.sends, kind)(**fields)

    # Commands from the core

    def _execute(self, command: "_native.Command") -> None:
        match command:
            case _native.Send():
                self._replica_reduction.restrict()
                self.sends.start(command)
            case _native.Abort():
                self.sends.abort(command.send)
            case _native.Probe():
                self._probe(command)
            case _native.Publish():
                if report := self.host.report(command.drain):
                    self._log("report", **report)
                self._handlers.on_report_published()
            case _:
                # Reserve is ignored: Dask cannot keep room free, as WorkerJoined told the core.
                if member := self.members.by_id.get(getattr(command, "worker", 0)):
                    self._execute_on(member, command)

    def _execute_on(self, member: Member, command: "_native.Command") -> None:
        match command:
            case _native.SetState() | _native.Admit() if member.is_bucket:
                pass  # It takes no tasks, and never leaves.
            case _native.SetState():
                self._set_state(member, command.state)
            case _native.Admit():
                self.gates.admit(member, command.admission)
            case _native.ListObjects():
                self.listings.start(member)
            case _native.StopListing():
                self.listings.stop(member)
            case _native.Sync():
                self.listings.sync(member, command.id)
            case _native.MeasureSpill():
                self.spill_rates.request(member)
            case _native.DropCopies():
                self.sends.drop_copies(member, command.objects)
                self.usage.report(member)
            case _native.Refuse():
                self._log("refused", worker=member.name, reason=command.reason)
                self._remove_worker(member)
            case _native.Release():
                if member.agent_info["acknowledges"]:
                    finished = self.host.status()["drained_machines"]
                    self.members.send_message(member, "released", finished=finished)
                self._remove_worker(member)

    def _probe(self, probe: _native.Probe) -> None:
        sender, receiver = map(self.members.by_id.get, (probe.sender, probe.to))
        if sender and receiver and _can_probe(sender, receiver):
            # With "leaving", the answer waits briefly for the costs of the sender's values.
            needs_costs = sender.leaving or self._protects
            peer = None if receiver.is_bucket else receiver.peer
            fields = {"peer": peer, "duration": probe.duration, "leaving": needs_costs}
            # An agent of release 0.1.0 would refuse a probe with a field that it lacks.
            if sender.agent_info.get("limits_probes"):
                fields["most_bytes"] = probe.most_bytes
            self.members.send_message(sender, "probe", probe=probe.id, **fields)
        else:
            self.host.post(_native.Probed(probe.id, None))

    def _set_state(self, member: Member, state: _native.WorkerState) -> None:
        if state == member.state:
            return
        member.state = state
        if member.leaving:
            self.members.leavers.add(member)
        else:
            self.members.leavers.discard(member)
            member.runs_discarded_task = member.is_out_of_time = False
        self._namesakes.update()
        self._log(state.name, worker=member.name)
        self._schedule_poll(_POLL_SECONDS)

    def _on_rebuild(self) -> None:
        self.sends.abort_all()
        self.copies.report_again()

    def _remove_worker(self, member: Member) -> None:
        self.gates.set_closed(member, True)
        self._forget(member)
        removal = asyncio.create_task(
            self._scheduler.remove_worker(
                member.ws.address,
                stimulus_id=f"sluice-{member.id}",
                expected=True,
                close=not member.closes_itself,
            )
        )
        self._removals.add(removal)
        removal.add_done_callback(self._removals.discard)
        removal.add_done_callback(lambda _: self.members.drop(member))

    def _tell_leaver(self, note: _native.Note) -> None:
        """Copies the lines about a drain to its leaver's own log."""
        if not note.drain or note.level == _native.LogLevel.debug:
            return
        member = self.members.find(note.subject)
        if member and member.has_current_agent:
            self.members.send_message(member, "log", level=level_of(note), text=note.text)

    # Membership and polling

    def _on_joined(self, member: Member) -> None:
        self.gates.set_closed(member, False)
        if member.retiring:
            self.host.post(_native.Retiring(member.id))
        self.usage.report(member)
        self.parking.introduce(member)

    def _on_replaced(self, member: Member) -> None:
        """The worker gets a new agent, and joins again with it."""
        self.host.post(_native.Retiring(member.id))
        self.host.post(_native.WorkerLost(member.id))
        self._forget(member)

    def _before_removal(self, member: Member, is_retired: bool) -> None:
        if member.leaving:
            self.shuffles.before_removal(member)
        # A worker that closes for any other reason says so too, but loses its keys.
        member.own_status = Status.closing_gracefully if is_retired else Status.running
        is_expected = is_retired or time.monotonic() < member.may_close_until
        self.host.post(_native.Retiring(member.id, is_expected))

    def _note_loss(self, member: Member, keys: list[Key]) -> None:
        self._losses.before_removal(member, keys)
        # The last poll may be older than the keys, and the log says what the worker held.
        if keys and not member.leaving:
            self.usage.report_at_least(member, [self._scheduler.tasks[key] for key in keys])
        # The core counts a leaver's unlisted keys as lost, but Dask may have moved them itself.
        if not keys and self.listings.is_waiting(member):
            self.usage.report_no_keys(member)

    def _forget(self, member: Member) -> None:
        self.members.remove(member)
        self.sends.forget_member(member)
        self.sizes.forget(member)
        self.spill_rates.forget(member)
        self.listings.stop(member)

    def _schedule_poll(self, seconds: float) -> None:
        self._poll_timer.cancel()
        self._poll_timer = asyncio.get_running_loop().call_later(seconds, self._poll)

    def _poll(self) -> None:
        if self._scheduler.plugins.get(self.name) is not self:
            return self._stop()  # Dask does not tell a plugin that it has been removed.
        try:
            self._stayers.run_if_due()
        except Exception:
            logger.exception("could not scan the workers")
        began = time.monotonic()
        try:
            if not self.copies.by_key:
                self._replica_reduction.restore()
            if self.members.leavers:
                self.copies.refresh(self.members.leavers | self.members.parking_workers)
            self._update_bucket()
            self._update_leavers()
            self.shuffles.update()
            self.usage.report_all()
        except Exception:
            logger.exception("could not poll the workers")
        pause, share = _POLL_SECONDS, _SHARE_OF_TIME
        if not self.members.leavers:
            pause = _PROTECTING_POLL_SECONDS if self._protects else _IDLE_POLL_SECONDS
            share = _SHARE_OF_TIME_WITHOUT_LEAVERS
        self._schedule_poll(max(pause, (time.monotonic() - began) / share))

    def _update_bucket(self) -> None:
        if (bucket := self.members.bucket) is None:
            return
        if self.parking.has_lost_prefix:
            self.host.post(_native.WorkerLost(bucket.id))
            self.parking.close()
            self._forget(bucket)
        elif (failure := self.parking.failure) != self._bucket_failure:
            self._bucket_failure = failure
            self.host.post(_native.BucketHealth(bucket.id, failure))

    def _update_leavers(self) -> None:
        if not self.members.leavers:
            return self.gates.reset()
        for member in self.members.leavers:
            seconds_left = self.host.seconds_left(member.id)
            if restarted := self.gates.restart_tasks_that_cannot_end(member, seconds_left):
                self.host.post(_native.WorkRestarted(member.id, tasks=restarted))
            self.gates.update(member)

    def _kept_up_by(self, leaver: Member) -> str:
        if self.exits.is_restarting:
            return "a restart"
        return "a shuffle" if self.shuffles.needs(leaver) else ""

    def _log(self, action: str, **fields: object) -> None:
        self._scheduler.log_event(TOPIC, {"action": action, **fields})
