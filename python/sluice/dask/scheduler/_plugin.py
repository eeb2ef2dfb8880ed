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
from distributed.scheduler import TaskState, WorkerState

from sluice import Policy, _native
from sluice._host import Host
from sluice.dask import _install
from sluice.dask._settings import configured_policy
from sluice.dask.scheduler._copies import Copies
from sluice.dask.scheduler._gates import Gates, expected_output_bytes
from sluice.dask.scheduler._handlers import RpcHandlers
from sluice.dask.scheduler._members import Member, Members
from sluice.dask.scheduler._recompute import is_shuffle_output
from sluice.dask.scheduler._replicas import ReplicaReduction
from sluice.dask.scheduler._sends import SendTracker
from sluice.dask.scheduler._shuffles import Shuffles

logger = logging.getLogger("distributed.sluice")

TOPIC = "sluice"

_POLL_SECONDS = 0.05
_IDLE_POLL_SECONDS = 1.0
# Polling takes at most this share of the scheduler's time, however many keys the leavers hold.
_SHARE_OF_TIME = 0.05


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
        self._scheduler = scheduler
        self.host = Host(self.policy, self._execute, on_rebuild=self._on_rebuild, log=logger)
        self.members = Members(scheduler, self.host.post, self._on_joined)
        self.copies = Copies(scheduler, self.members, self.host.post, self._pinned_to)
        self.sends = SendTracker(scheduler, self.members, self.copies, self.host.post)
        self.gates = Gates(scheduler, self.members)
        self.shuffles = Shuffles(scheduler, self.members)
        self._replica_reduction = ReplicaReduction(scheduler, self.copies.by_key)
        self._removals: set[asyncio.Task[object]] = set()
        self._poll_timer = asyncio.get_running_loop().call_soon(self._poll)
        handlers = RpcHandlers(
            scheduler, self.host, self.members, self.policy, self._report_all_usage
        )
        scheduler.handlers["sluice"] = handlers.dispatch
        scheduler.stream_handlers["sluice"] = self._on_message
        for ws in scheduler.workers.values():
            self.members.register(ws, is_new=False)

    async def close(self) -> None:
        self._stop()

    def _stop(self) -> None:
        self._poll_timer.cancel()
        self._replica_reduction.restore()
        self.host.close()
        self.members.close()
        self._scheduler.handlers.pop("sluice", None)

    # Dask's hooks

    def add_worker(self, scheduler: Scheduler, worker: str) -> None:
        self.members.register(scheduler.workers[worker], is_new=True)
        self.shuffles.update_restrictions()

    def remove_worker(self, scheduler: Scheduler, worker: str, **kwargs: Any) -> None:
        if member := self.members.by_address.get(worker):
            self.host.post(_native.WorkerLost(member.id))
            self._forget(member)
        self.shuffles.update_restrictions()
        self.copies.refresh()

    def transition(self, key: Key, start: str, finish: str, *args: Any, **kwargs: Any) -> None:
        if start == "memory" and (self.sends.in_flight or self.copies.by_key):
            self.sends.void(key)
            self.copies.released(key)

    def update_graph(self, scheduler: Scheduler, *, tasks: list[Key], **kwargs: Any) -> None:
        self.shuffles.note_keys(tasks)
        self.gates.note_tasks(scheduler.tasks[key] for key in tasks)

    def log_event(self, topic: str, msg: Any) -> None:
        member = self.members.by_address.get(topic)
        if not member or not isinstance(msg, dict):
            return
        if msg.get("action") == "worker-status-change":
            was_retiring = member.retiring
            self.gates.on_status_change(member, msg)
            if member.retiring != was_retiring:
                self.host.post(_native.Retiring(member.id, member.retiring))
        elif msg.get("action") == "remove-worker":
            # Dask has moved the keys only of a worker whose removal it expected.
            self.host.post(_native.Retiring(member.id, bool(msg["expected"])))

    def valid_workers_downscaling(
        self, scheduler: Scheduler, workers: list[WorkerState]
    ) -> list[WorkerState]:
        if self.members.leavers:
            return []
        parking = {member.ws for member in self.members.parking_workers}
        return [ws for ws in workers if ws not in parking]

    # Messages from agents

    def _on_message(self, kind: str, worker: str, **fields: Any) -> None:
        try:
            if member := self.members.by_address.get(worker):
                self._handle_message(member, kind, fields)
        except Exception:
            logger.exception("could not handle %s from %s", kind, worker)

    def _handle_message(self, member: Member, kind: str, fields: dict[str, Any]) -> None:
        match kind:
            case "notice":
                self._report_all_usage()
                self.host.post(_native.Noticed(member.id, _native.Notice(**fields)))
            case "withdrawn":
                self.host.post(_native.NoticeWithdrawn(member.id, **fields))
            case "risk":
                self.host.post(_native.RiskHinted(member.id, **fields))
            case "blind":
                self.host.post(_native.SourceHealth(member.id, **fields))
            case "probed":
                # Agents of release 0.1.0 send no costs, but include them in the result.
                costs = fields.get("costs", ())
                self.host.post(_native.Probed(fields["probe"], fields["result"], *costs))
            case "stored" | "missing" | "stuck" | "unreadable" | "failed" | "forgotten":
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
            case _:
                # Reserve is ignored: Dask cannot keep room free, as WorkerJoined told the core.
                if member := self.members.by_id.get(getattr(command, "worker", 0)):
                    self._execute_on(member, command)

    def _execute_on(self, member: Member, command: "_native.Command") -> None:
        match command:
            case _native.SetState():
                self._set_state(member, command.state)
            case _native.Admit():
                self.gates.admit(member, command.admission)
                self.shuffles.update_restrictions()
            case _native.ListObjects():
                self.copies.start_listing(member)
            case _native.StopListing():
                self.copies.stop_listing(member)
            case _native.Sync():
                self.copies.refresh()
                self._report_usage(member)
                self.host.post(_native.Synced(command.id, member.id))
            case _native.DropCopies():
                self.sends.drop_copies(member, command.objects)
                self._report_usage(member)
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
        if sender and receiver:
            fields = {"peer": receiver.peer, "duration": probe.duration, "leaving": sender.leaving}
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
            member.runs_discarded_task = False
        self.shuffles.update_restrictions()
        self._log(state.name, worker=member.name)
        self._schedule_poll(_POLL_SECONDS)

    def _on_rebuild(self) -> None:
        self.sends.abort_all()
        self.copies.report_all_again()

    def _remove_worker(self, member: Member) -> None:
        self.gates.set_closed(member, True)
        self._forget(member)
        removal = asyncio.create_task(
            self._scheduler.remove_worker(
                member.ws.address, stimulus_id=f"sluice-{member.id}", expected=True
            )
        )
        self._removals.add(removal)
        removal.add_done_callback(self._removals.discard)

    # Membership and polling

    def _on_joined(self, member: Member) -> None:
        self.gates.set_closed(member, False)
        if member.retiring:
            self.host.post(_native.Retiring(member.id))
        self._report_usage(member)

    def _forget(self, member: Member) -> None:
        self.members.remove(member)
        self.sends.forget_member(member)
        self.copies.stop_listing(member)

    def _schedule_poll(self, seconds: float) -> None:
        self._poll_timer.cancel()
        self._poll_timer = asyncio.get_running_loop().call_later(seconds, self._poll)

    def _poll(self) -> None:
        if self._scheduler.plugins.get(self.name) is not self:
            return self._stop()  # Dask does not tell a plugin that it has been removed.
        began = time.monotonic()
        try:
            if not self.copies.by_key:
                self._replica_reduction.restore()
            self.copies.refresh()
            self._update_leavers()
            self._report_all_usage()
        except Exception:
            logger.exception("could not poll the workers")
        pause = _POLL_SECONDS if self.members.leavers else _IDLE_POLL_SECONDS
        self._schedule_poll(max(pause, (time.monotonic() - began) / _SHARE_OF_TIME))

    def _update_leavers(self) -> None:
        if not self.members.leavers:
            return self.gates.reset()
        for member in self.members.leavers:
            if self.host.deadline_is_firm(member.id):
                self.gates.restart_tasks_that_cannot_end(member, self._seconds_left(member))
            self.gates.update(member)
        self.shuffles.update_restrictions()

    def _seconds_left(self, member: Member) -> float:
        deadline = self.host.deadline(member.id)
        return float("inf") if deadline is None else deadline - time.time()

    def _pinned_to(self, member: Member) -> list[TaskState]:
        return [
            ts
            for ts in self.gates.pinned_to(member)
            if not is_shuffle_output(ts) and not self.shuffles.is_restricted(ts.key)
        ]

    def _report_all_usage(self) -> None:
        for member in self.members:
            self._report_usage(member)

    def _report_usage(self, member: Member) -> None:
        ws = member.ws
        tasks, outputs, kept_up_by = 0, 0, ""
        if member.leaving:
            tasks, outputs = len(ws.processing), expected_output_bytes(member)
            if self.shuffles.is_worth_waiting_for(member, self._seconds_left(member)):
                kept_up_by = "a shuffle"
        usage = (ws.nbytes, len(ws.has_what), tasks, outputs, self._most_room(member), kept_up_by)
        if usage != member.usage:
            member.usage = usage
            self.host.post(_native.Usage(member.id, *usage))

    def _most_room(self, member: Member) -> int | None:
        """Returns the worker's room, if other things than its keys limit that."""
        headroom: int = member.agent_info["full_at"] - member.ws.metrics["memory"]
        if headroom <= 0:
            return 0
        if member.agent_info["spill"] or member.parking:
            return None
        return headroom if headroom < member.capacity - member.ws.nbytes else None

    def _log(self, action: str, **fields: object) -> None:
        self._scheduler.log_event(TOPIC, {"action": action, **fields})
