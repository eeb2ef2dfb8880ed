"""What a client can do. With an asynchronous client, each function returns an awaitable."""

import asyncio
from collections.abc import Iterable
from typing import Any, cast

import distributed
from distributed import Client, Scheduler

from sluice import DrainReport, Error, Policy, Status
from sluice._page import File, given_paths
from sluice._policy import Duration, to_seconds
from sluice.dask import _rpc
from sluice.dask._results import ForecastTables, StatusTables, WaveForecast
from sluice.dask._settings import Settings, configured_policy
from sluice.dask.scheduler._plugin import SchedulerPlugin

Workers = str | int | Iterable[str | int]

_POLL_SECONDS = 0.05


class Plugin(distributed.SchedulerPlugin):
    """Protects a running cluster, and every worker that joins it later.

        client.register_plugin(sluice.dask.Plugin(spot_aware=True, grace="2m"))

    It takes the preload's flags as keywords. A spot-aware worker keeps the settings that it has.
    """

    name = "sluice-setup"

    def __init__(self, *, policy: Policy | None = None, **settings: object) -> None:
        self._settings = Settings.read(settings)
        self._policy = policy or configured_policy()
        if self._settings.park_size or self._settings.machine_id:
            raise Error("park_size and machine_id differ by worker: give them to its preload")

    async def start(self, scheduler: Scheduler) -> None:
        await scheduler.register_scheduler_plugin(SchedulerPlugin(self._policy), idempotent=True)
        plugin = cast(SchedulerPlugin, scheduler.plugins[SchedulerPlugin.name])
        if self._policy not in (None, plugin.policy):
            raise Error(f"this cluster already has another policy: {plugin.policy}", "refused")
        await plugin.parking.open(self._settings.park_url)
        await plugin.members.install_agents(self._settings)


def _names(workers: Workers) -> list[str]:
    return [str(workers)] if isinstance(workers, str | int) else [str(name) for name in workers]


def status(client: Client) -> Status:
    """The workers and the drains, as `sluice status --json` gives them."""

    async def run() -> Any:
        return StatusTables(await _rpc.call(client.scheduler, "status"))

    return cast(Status, client.sync(run))


def doctor(client: Client, workers: Workers | None = None) -> WaveForecast:
    """Names the unprotected workers, and says what a wave of notices would lose now.

    The wave is over `workers`, or else over all that are spot-aware. Nothing is moved.
    """
    names = None if workers is None else _names(workers)

    async def run() -> Any:
        return ForecastTables(await _rpc.call(client.scheduler, "doctor", workers=names))

    return cast(WaveForecast, client.sync(run))


def serve(
    client: Client,
    http: str = "127.0.0.1:7480",
    *,
    secret_file: str | None = None,
    http_token_file: File = None,
    http_cert_file: File = None,
    http_key_file: File = None,
) -> str:
    """Has the scheduler serve the live page and /metrics, and returns the URL.

    The address and the files are on the scheduler's machine. Beyond loopback it needs the token.
    With a certificate chain and its key, it serves HTTPS.
    """
    files = given_paths(
        http_token_file=http_token_file, http_cert_file=http_cert_file, http_key_file=http_key_file
    )
    answer = client.sync(
        _rpc.call, client.scheduler, "serve", http=http, secret_file=secret_file, **files
    )
    return cast(str, answer)


def drain(
    client: Client, workers: Workers, *, within: Duration | None = None, wait: bool = True
) -> list[DrainReport]:
    """Retires the workers, given by name or address, and returns a report for each.

    Without `within` they start at once, and wait for room as long as it takes.
    """
    seconds = None if within is None else to_seconds(within)

    async def run() -> Any:
        ids = await _rpc.call(client.scheduler, "drain", workers=_names(workers), within=seconds)
        if not wait:
            return await _rpc.call(client.scheduler, "reports", ids=ids)
        # A scheduler of an earlier release answers only at once, so it is polled.
        hello = await _rpc.call(client.scheduler, "hello", protocol=_rpc.PROTOCOL)
        method = "wait_for_reports" if hello.get("waits_for_reports") else "reports"
        while True:
            reports = await _rpc.call(client.scheduler, method, ids=ids)
            if all(report["outcome"] != "running" for report in reports):
                return reports
            await asyncio.sleep(_POLL_SECONDS)

    return cast(list[DrainReport], client.sync(run))


def cancel(client: Client, workers: Workers) -> Any:
    """Withdraws a `drain`. A platform's notice or a signal cannot be withdrawn."""
    return client.sync(_rpc.call, client.scheduler, "cancel", workers=_names(workers))
