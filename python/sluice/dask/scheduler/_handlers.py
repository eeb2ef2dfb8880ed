"""The scheduler's side of the calls that `_rpc.call` makes."""

import json
import secrets
from collections.abc import Callable

from distributed import Scheduler

from sluice import DrainReport, Error, Policy, Status, _native
from sluice._host import Host
from sluice.dask._rpc import PROTOCOL
from sluice.dask.scheduler._members import Members

_OPERATOR = "operator"


class RpcHandlers:
    def __init__(
        self,
        scheduler: Scheduler,
        host: Host,
        members: Members,
        policy: Policy | None,
        report_usage: Callable[[], None],
    ) -> None:
        self._scheduler = scheduler
        self._host = host
        self._members = members
        self._policy = policy
        self._report_usage = report_usage
        self._secret = secrets.token_hex(32)

    def dispatch(self, question: str, arguments: str) -> str:
        methods: list[Callable[..., object]]
        methods = [self.hello, self.status, self.reports, self.drain, self.cancel, self.scaling]
        methods.append(self._host.serve)
        try:
            method = {method.__name__: method for method in methods}[question]
            return json.dumps({"result": method(**json.loads(arguments))})
        except Error as error:
            return json.dumps({"error": str(error), "code": error.code})

    def hello(self, protocol: int) -> dict[str, object]:
        if protocol != PROTOCOL:
            raise Error("the scheduler has an incompatible release of Sluice", "protocol")
        return {"secret": self._secret, "policy": repr(self._policy), "reads_firm": True}

    def status(self) -> Status:
        self._report_usage()
        self._host.flush()
        return self._host.status()

    def reports(self, ids: list[int]) -> list[DrainReport]:
        return [report for report in map(self._host.report, ids) if report]

    def drain(self, workers: list[str], within: float | None) -> list[int | None]:
        named = [self._members.named(name) for name in workers]
        self._report_usage()
        for member in named:
            self._host.post(
                _native.Noticed(member.id, _native.Notice(_OPERATOR, within, firm=True))
            )
        self._host.flush()
        # The ids come from the reports, because a worker that held nothing may be gone already.
        latest = {report["worker"]: report["id"] for report in self._host.status()["drains"]}
        return [latest[member.name] for member in named]

    def cancel(self, workers: list[str]) -> None:
        named = [self._members.named(name) for name in workers]
        for member in named:
            sources = self._host.core.notice_sources(member.id)
            if sources != [_OPERATOR]:
                why = f"has notice from {', '.join(sources)}" if sources else "is not draining"
                raise Error(f"{member.name} {why}", "refused")
        for member in named:
            self._host.post(_native.NoticeWithdrawn(member.id, _OPERATOR))
        self._host.flush()

    def scaling(
        self, target_duration: float, since: int, expected: tuple[int, float] | None
    ) -> dict[str, object]:
        members = self._members
        if expected:
            self._host.post(_native.Expected(*expected))
        unseen = members.departures - since
        return {
            "leaving": [member.name for member in members.leavers],
            "parking": [member.name for member in members.parking_workers],
            "target": self._scheduler.adaptive_target(target_duration),
            "connected": len(self._scheduler.workers),
            "departures": members.departures,
            "departed": [*members.departed][-unseen:] if unseen > 0 else [],
        }
