"""The scheduler's side of the calls that `_rpc.call` makes."""

import asyncio
import contextlib
import inspect
import json
import secrets
from collections.abc import Awaitable, Callable

from distributed import Scheduler

from sluice import DrainReport, Error, Policy, Status, _native
from sluice._host import Host
from sluice._policy import protects
from sluice.dask._results import WaveForecast
from sluice.dask._rpc import PROTOCOL
from sluice.dask.scheduler._bucket import Parking
from sluice.dask.scheduler._copies import Copies
from sluice.dask.scheduler._doctor import choose_wave, forecast_wave
from sluice.dask.scheduler._exits import Exits
from sluice.dask.scheduler._members import Members
from sluice.dask.scheduler._sizes import Sizes
from sluice.dask.scheduler._spill_rates import SpillRates
from sluice.dask.scheduler._usage import UsageReports

_OPERATOR = "operator"
# A client that still waits asks again, so a client that has gone leaves no call behind.
_LONGEST_WAIT_SECONDS = 2.0


class RpcHandlers:
    def __init__(
        self,
        scheduler: Scheduler,
        host: Host,
        members: Members,
        policy: Policy | None,
        usage: UsageReports,
        copies: Copies,
        sizes: Sizes,
        spill_rates: SpillRates,
        exits: Exits,
        parking: Parking,
    ) -> None:
        self._scheduler = scheduler
        self._host = host
        self._members = members
        self._policy = policy
        self._usage = usage
        self._copies = copies
        self._sizes = sizes
        self._spill_rates = spill_rates
        self._exits = exits
        self._parking = parking
        self._secret = secrets.token_hex(32)
        self._published = asyncio.Event()

    def on_report_published(self) -> None:
        self._published.set()
        self._published.clear()

    def dispatch(self, question: str, arguments: str) -> str | Awaitable[str]:
        methods: list[Callable[..., object]]
        methods = [self.hello, self.status, self.reports, self.drain, self.cancel, self.scaling]
        methods += [self.wait_for_reports, self.doctor, self.open_bucket, self._host.serve]
        try:
            method = {method.__name__: method for method in methods}[question]
            result = method(**json.loads(arguments))
        except Error as error:
            return _failure(error)
        return _answer_later(result) if inspect.isawaitable(result) else _answer(result)

    def hello(self, protocol: int) -> dict[str, object]:
        if protocol != PROTOCOL:
            raise Error("the scheduler has an incompatible release of Sluice", "protocol")
        return {
            "secret": self._secret,
            "policy": repr(self._policy),
            "reads_firm": True,
            "knows_buckets": True,
            "waits_for_reports": True,
        }

    async def open_bucket(self, url: str) -> None:
        await self._parking.open(url)

    def status(self) -> Status:
        self._refresh()
        return self._host.status()

    def reports(self, ids: list[int]) -> list[DrainReport]:
        return [report for report in map(self._host.report, ids) if report]

    async def wait_for_reports(self, ids: list[int]) -> list[DrainReport]:
        """Answers as soon as all of the drains have ended, or else after a bounded wait."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_LONGEST_WAIT_SECONDS):
                for drain in ids:
                    while (report := self._host.report(drain)) and report["outcome"] == "running":
                        await self._published.wait()
        return self.reports(ids)

    def drain(self, workers: list[str], within: float | None) -> list[int | None]:
        named = [self._members.named(name) for name in workers]
        for member in named:
            if not member.has_agent:
                raise Error(f"Sluice cannot run on {member.name}", "refused")
        self._usage.report_all()
        for member in named:
            self._host.post(
                _native.Noticed(member.id, _native.Notice(_OPERATOR, within, firm=True))
            )
        self._host.flush()
        # The ids come from the reports, because a worker that held nothing may be gone already.
        latest = {report["worker"]: report["id"] for report in self._host.status()["drains"]}
        return [latest[member.name] for member in named]

    def cancel(self, workers: list[str]) -> None:
        """As on the native server, it withdraws the operator's drain even if a notice stands."""
        refusals = []
        for member in [self._members.named(name) for name in workers]:
            sources = self._host.core.notice_sources(member.id)
            if _OPERATOR in sources:
                self._host.post(_native.NoticeWithdrawn(member.id, _OPERATOR))
            if others := [source for source in sources if source != _OPERATOR]:
                refusals.append(f"{member.name} still has notice from {', '.join(others)}")
            elif not sources:
                refusals.append(f"{member.name} is not draining")
        self._host.flush()
        if refusals:
            raise Error("; ".join(refusals), "refused")

    async def doctor(self, workers: list[str] | None) -> WaveForecast:
        wave = choose_wave(self._members, workers)
        return await forecast_wave(
            self._host, self._members, self._sizes, self._spill_rates, wave, self._refresh
        )

    def scaling(
        self, target_duration: float, since: int, expected: tuple[int, float] | None
    ) -> dict[str, object]:
        members = self._members
        self._exits.note_adaptive()
        if expected:
            self._host.post(_native.Expected(*expected))
        unseen = members.departures - since
        return {
            "leaving": [member.dask_name for member in members.leavers],
            "parking": [member.dask_name for member in members.parking_workers],
            "target": self._scheduler.adaptive_target(target_duration),
            "connected": len(self._scheduler.aliases),
            "addresses": {str(name): address for name, address in self._scheduler.aliases.items()},
            "departures": members.departures,
            "departed": [*members.departed][-unseen:] if unseen > 0 else [],
        }

    def _refresh(self) -> None:
        if protects(self._policy):
            self._copies.refresh()
        self._usage.report_all()
        self._host.flush()


def _answer(result: object) -> str:
    return json.dumps({"result": result})


def _failure(error: Error) -> str:
    return json.dumps({"error": str(error), "code": error.code})


async def _answer_later(result: Awaitable[object]) -> str:
    try:
        return _answer(await result)
    except Error as error:
        return _failure(error)
