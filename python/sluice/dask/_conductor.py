"""The scheduler plugin that hosts the core. It translates, and decides nothing.

Dask guards the hooks of a plugin, `Host` guards the commands, and the rest is guarded here, so
that no fault in Sluice reaches the scheduler.
"""

import asyncio
import logging
import time
from typing import Any

from dask.typing import Key
from distributed import Scheduler, SchedulerPlugin
from distributed.core import Status
from distributed.scheduler import WorkerState

from sluice import Policy, _native
from sluice._host import Host
from sluice.dask._desk import Desk
from sluice.dask._flights import Flights
from sluice.dask._gates import Gates, expected_output_bytes
from sluice.dask._recompute import is_shuffle_output
from sluice.dask._replicas import ReplicaTruce
from sluice.dask._roster import Member, Roster
from sluice.dask._settings import configured_policy
from sluice.dask._shuffles import Shuffles
from sluice.dask._stock import Stock

logger = logging.getLogger("distributed.sluice")

TOPIC = "sluice"

_LOOK_SECONDS = 0.05
_IDLE_LOOK_SECONDS = 1.0
# However many keys the leavers hold, looking them over takes no more of the scheduler's time.
_SHARE_OF_TIME = 0.05


class Conductor(SchedulerPlugin):
    name = "sluice"

    def __init__(self, policy: Policy | None) -> None:
        self.policy = policy

    # It never yields, so of the workers that register it at the same time only one does.
    async def start(self, scheduler: Scheduler) -> None:
        self.start_now(scheduler)

    def start_now(self, scheduler: Scheduler) -> None:
        if hasattr(self, "host"):
            return
        self.policy = self.policy or configured_policy()
        self._scheduler = scheduler
        self.host = Host(self.policy, self._execute, log=logger)
        self.roster = Roster(scheduler, self.host.post, self._on_admitted)
        self.stock = Stock(scheduler, self.roster, self.host.post)
        self.flights = Flights(scheduler, self.roster, self.stock, self.host.post)
        self.gates = Gates(scheduler, self.roster)
        self.shuffles = Shuffles(scheduler, self.roster)
        self._truce = ReplicaTruce(scheduler)
        self._removals: set[asyncio.Task[object]] = set()
        self._looking = asyncio.get_running_loop().call_soon(self._look)
        desk = Desk(scheduler, self.host, self.roster, self.policy, self._report_all_usage)
        scheduler.handlers["sluice"] = desk.answer
        scheduler.stream_handlers["sluice"] = self._hear
        for ws in scheduler.workers.values():
            self.roster.welcome(ws, newcomer=False)

    async def close(self) -> None:
        self._stop()

    def _stop(self) -> None:
        self._looking.cancel()
        self._truce.end()
        self.host.close()
        self.roster.close()
        self._scheduler.handlers.pop("sluice", None)

    # Dask's hooks

    def add_worker(self, scheduler: Scheduler, worker: str) -> None:
        self.roster.welcome(scheduler.workers[worker], newcomer=True)
        self.shuffles.steer()

    def remove_worker(self, scheduler: Scheduler, worker: str, **kwargs: Any) -> None:
        if member := self.roster.by_address.get(worker):
            self.host.post(_native.WorkerLost(member.id))
            self._forget(member)
        self.shuffles.steer()
        self.stock.refresh()

    def transition(self, key: Key, start: str, finish: str, *args: Any, **kwargs: Any) -> None:
        if start == "memory" and (self.flights.under_way or self.stock.by_key):
            self.flights.void(key)
            if entry := self.stock.by_key.get(key):
                # Dask releases a dead worker's keys before it says that the worker is dead.
                if any(member.ws.status != Status.closed for member in entry.on):
                    self.stock.drop([entry])
                else:
                    self.stock.remove(entry)

    def update_graph(self, scheduler: Scheduler, *, tasks: list[Key], **kwargs: Any) -> None:
        self.shuffles.note_keys(tasks)
        self.gates.note_tasks(scheduler.tasks[key] for key in tasks)

    def log_event(self, topic: str, msg: Any) -> None:
        member = self.roster.by_address.get(topic)
        if not member or not isinstance(msg, dict):
            return
        if msg.get("action") == "worker-status-change":
            self.gates.on_status_change(member, msg)
        elif msg.get("action") == "remove-worker" and msg["expected"] and not member.leaving:
            # Dask has retired it and moved its keys, so the core need not warn of them.
            self.host.post(_native.Usage(member.id, 0, 0))

    def valid_workers_downscaling(
        self, scheduler: Scheduler, workers: list[WorkerState]
    ) -> list[WorkerState]:
        if self.roster.leavers:
            return []
        parking = {member.ws for member in self.roster.parkings}
        return [ws for ws in workers if ws not in parking]

    # What agents say

    def _hear(self, kind: str, worker: str, **fields: Any) -> None:
        try:
            if member := self.roster.by_address.get(worker):
                self._act_on(member, kind, fields)
        except Exception:
            logger.exception("could not handle %s from %s", kind, worker)

    def _act_on(self, member: Member, kind: str, fields: dict[str, Any]) -> None:
        match kind:
            case "notice":
                self._report_all_usage()
                self.host.post(_native.Noticed(member.id, _native.Notice(**fields)))
            case "withdrawn":
                self.host.post(_native.NoticeWithdrawn(member.id, **fields))
            case "risk":
                self.host.post(_native.RiskHinted(member.id, **fields))
            case "blind":
                self.host.post(_native.Blinded(member.id, **fields))
            case "probed":
                self.host.post(_native.Probed(fields["probe"], fields["result"]))
            case "stored" | "missing" | "stuck" | "unreadable" | "failed" | "forgotten":
                if fields["send"] in self.flights.under_way:
                    getattr(self.flights, kind)(**fields)

    # What the core asks

    def _execute(self, command: "_native.Command") -> None:
        match command:
            case _native.Send():
                self._truce.begin()
                self.flights.launch(command)
            case _native.Abort():
                self.flights.abort(command.send)
            case _native.Probe():
                self._probe(command)
            case _native.Publish():
                if report := self.host.report(command.drain):
                    self._log("report", **report)
            case _:
                # Reserve comes to nothing there: Dask cannot keep room free, and the core knows.
                if member := self.roster.by_id.get(getattr(command, "worker", 0)):
                    self._execute_on(member, command)

    def _execute_on(self, member: Member, command: "_native.Command") -> None:
        match command:
            case _native.SetState():
                self._set_state(member, command.state)
            case _native.Admit():
                self.gates.admit(member, command.admission)
                self.shuffles.steer()
            case _native.TakeStock():
                self._take_stock(member)
                self.host.post(_native.StockTaken(command.id))
            case _native.Unpark():
                self.flights.unpark(member, command.objects)
            case _native.Refuse():
                self._log("refused", worker=member.name, reason=command.reason)
                self._dismiss(member)
            case _native.Release():
                if member.card["acknowledges"]:
                    finished = self.host.status()["drained_machines"]
                    self.roster.tell(member, "released", finished=finished)
                self._dismiss(member)

    def _probe(self, probe: _native.Probe) -> None:
        sender, receiver = map(self.roster.by_id.get, (probe.sender, probe.to))
        if sender and receiver:
            fields = {"peer": receiver.peer, "duration": probe.duration, "leaving": sender.leaving}
            self.roster.tell(sender, "probe", probe=probe.id, **fields)
        else:
            self.host.post(_native.Probed(probe.id, None))

    def _set_state(self, member: Member, state: _native.WorkerState) -> None:
        if member.leaving != (state != _native.WorkerState.running):
            member.leaving = not member.leaving
            self.roster.leavers ^= {member}
            self.stock.leave_out(member)
        self.shuffles.steer()
        self._log(state.name, worker=member.name)
        self._look_again(_LOOK_SECONDS)

    def _take_stock(self, member: Member) -> None:
        self.stock.refresh()
        if member.leaving:
            self._list_pinned(member)
        else:
            self.stock.list_parked(member)
        self._report_usage(member)

    def _dismiss(self, member: Member) -> None:
        self.gates.set_closed(member, True)
        self._forget(member)
        removal = asyncio.create_task(
            self._scheduler.remove_worker(
                member.ws.address, stimulus_id=f"sluice-{member.id}", expected=True
            )
        )
        self._removals.add(removal)
        removal.add_done_callback(self._removals.discard)

    # What the core is told without asking

    def _on_admitted(self, member: Member) -> None:
        self.gates.set_closed(member, False)
        self._report_usage(member)

    def _forget(self, member: Member) -> None:
        self.roster.remove(member)
        self.flights.leave_out(member)
        self.stock.leave_out(member)

    def _look_again(self, seconds: float) -> None:
        self._looking.cancel()
        self._looking = asyncio.get_running_loop().call_later(seconds, self._look)

    def _look(self) -> None:
        if self._scheduler.plugins.get(self.name) is not self:
            return self._stop()  # Dask does not tell a plugin that it has been removed
        began = time.monotonic()
        try:
            if not self.flights.under_way:
                self._truce.end()
            self._tend_leavers()
            self._report_all_usage()
        except Exception:
            logger.exception("could not look over the workers")
        pause = _LOOK_SECONDS if self.roster.leavers else _IDLE_LOOK_SECONDS
        self._look_again(max(pause, (time.monotonic() - began) / _SHARE_OF_TIME))

    def _tend_leavers(self) -> None:
        if not self.roster.leavers:
            return self.gates.rest()
        self.stock.refresh()
        for member in self.roster.leavers:
            self.gates.tend(member)
            self._list_pinned(member)
        self.shuffles.steer()

    def _list_pinned(self, member: Member) -> None:
        pinned = (
            ts
            for ts in self.gates.pinned_to(member)
            if not is_shuffle_output(ts) and not self.shuffles.is_steered(ts.key)
        )
        self.stock.list_pinned(member, pinned)

    def _report_all_usage(self) -> None:
        for member in self.roster:
            self._report_usage(member)

    def _report_usage(self, member: Member) -> None:
        ws = member.ws
        held, tasks, outputs = ws.nbytes, 0, 0
        if member.leaving:
            # A shuffle that it takes part in is a task that may still end in time.
            tasks = len(ws.processing)
            tasks += self.shuffles.worth_waiting_for(member, self._seconds_left(member))
            outputs = expected_output_bytes(member)
        else:
            held = max(held, member.capacity - self._most_room(member))
        usage = (held, len(ws.has_what), tasks, outputs)
        if usage != member.usage:
            member.usage = usage
            self.host.post(_native.Usage(member.id, *usage))

    def _most_room(self, member: Member) -> int:
        """Less than its keys leave, if Dask is retiring it or other things fill its memory."""
        headroom: int = member.card["full_at"] - member.ws.metrics["memory"]
        if headroom <= 0 or not self.roster.stays(member.ws):
            return 0
        return member.capacity if member.card["spill"] or member.parking else headroom

    def _seconds_left(self, member: Member) -> float:
        report = self.host.report(self.host.core.open_drain(member.id) or 0)
        deadline = report["deadline"] if report else None
        return float("inf") if deadline is None else deadline - time.time()

    def _log(self, action: str, **fields: object) -> None:
        self._scheduler.log_event(TOPIC, {"action": action, **fields})
