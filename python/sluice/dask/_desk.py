"""The questions that clients, agents and `Adaptive` put to the scheduler. Both ways carry JSON."""

import json
import secrets
from collections.abc import Callable
from typing import Any

from distributed import Scheduler

from sluice import DrainReport, Error, Policy, Status, _native
from sluice._host import Host
from sluice.dask._roster import Roster

# Of these questions, of the messages between agents and the conductor, and of parcels.
PROTOCOL = 1

_OPERATOR = "operator"


async def ask(scheduler: Any, question: str, **arguments: object) -> Any:
    """Calls a method of the scheduler's Desk."""
    answer = await scheduler.sluice(question=question, arguments=json.dumps(arguments))
    if answer is None:
        raise Error(
            "Sluice is not running on this cluster: start a worker with --preload sluice.dask, "
            "or register sluice.dask.Plugin",
            "not_found",
        )
    answer = json.loads(answer)
    if "error" in answer:
        raise Error(answer["error"], answer["code"])
    return answer["result"]


class Desk:
    def __init__(
        self,
        scheduler: Scheduler,
        host: Host,
        roster: Roster,
        policy: Policy | None,
        report_usage: Callable[[], None],
    ) -> None:
        self._scheduler = scheduler
        self._host = host
        self._roster = roster
        self._policy = policy
        self._report_usage = report_usage
        self._secret = secrets.token_hex(32)

    def answer(self, question: str, arguments: str) -> str:
        answers: list[Callable[..., object]]
        answers = [self.hello, self.status, self.reports, self.drain, self.cancel, self.scaling]
        answers.append(self._host.serve)
        try:
            method = {method.__name__: method for method in answers}[question]
            return json.dumps({"result": method(**json.loads(arguments))})
        except Error as error:
            return json.dumps({"error": str(error), "code": error.code})

    def hello(self, protocol: int) -> dict[str, str]:
        if protocol != PROTOCOL:
            raise Error("the scheduler has an incompatible release of Sluice", "protocol")
        return {"secret": self._secret, "policy": repr(self._policy)}

    def status(self) -> Status:
        self._report_usage()
        self._host.flush()
        return self._host.status()

    def reports(self, ids: list[int]) -> list[DrainReport]:
        return [report for report in map(self._host.report, ids) if report]

    def drain(self, workers: list[str], within: float | None) -> list[int | None]:
        members = [self._roster.named(name) for name in workers]
        self._report_usage()
        for member in members:
            self._host.post(_native.Noticed(member.id, _native.Notice(_OPERATOR, within)))
        self._host.flush()
        # A worker that holds nothing may be gone already.
        latest = {report["worker"]: report["id"] for report in self._host.status()["drains"]}
        return [latest[member.name] for member in members]

    def cancel(self, workers: list[str]) -> None:
        members = [self._roster.named(name) for name in workers]
        for member in members:
            sources = self._host.core.notice_sources(member.id)
            if sources != [_OPERATOR]:
                why = f"has notice from {', '.join(sources)}" if sources else "is not draining"
                raise Error(f"{member.name} {why}", "refused")
        for member in members:
            self._host.post(_native.NoticeWithdrawn(member.id, _OPERATOR))
        self._host.flush()

    def scaling(
        self, target_duration: float, since: int, expected: tuple[int, float] | None
    ) -> dict[str, object]:
        roster = self._roster
        if expected:
            self._host.post(_native.Expected(*expected))
        news = roster.departures - since
        return {
            "leaving": [member.name for member in roster.leavers],
            "parking": [member.name for member in roster.parkings],
            "target": self._scheduler.adaptive_target(target_duration),
            "connected": len(self._scheduler.workers),
            "departures": roster.departures,
            "departed": [*roster.departed][-news:] if news > 0 else [],
        }
