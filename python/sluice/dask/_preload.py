"""What `--preload sluice.dask` runs."""

import difflib
import logging
from typing import Any

import click
import distributed
from distributed import Scheduler, Worker, WorkerPlugin

from sluice import Error
from sluice.dask._settings import (
    POLICY_NAMES,
    SCHEDULER_SETTINGS,
    WORKER_SETTINGS,
    Settings,
    configured_policy,
    page_settings,
    worker_flags,
)
from sluice.dask.scheduler._plugin import SchedulerPlugin
from sluice.dask.worker._agent import Agent

logger = logging.getLogger("distributed.sluice")

_TYPO_SIMILARITY = 0.85


class _FailingPlugin(WorkerPlugin):
    name = "sluice"

    def __init__(self, error: Error) -> None:
        self._error = error

    def setup(self, worker: Worker) -> None:
        raise self._error


class _BucketOpener(distributed.SchedulerPlugin):
    """A scheduler survives a failed preload, but a plugin that fails to start stops it."""

    name = "sluice-bucket"

    def __init__(self, plugin: SchedulerPlugin, url: str) -> None:
        self._plugin = plugin
        self._url = url

    async def start(self, scheduler: Scheduler) -> None:
        scheduler.remove_plugin(self.name)
        await self._plugin.parking.open(self._url)


class _Preload(click.Command):
    """Dask parses the flags once before it starts any process, and again in each process."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        is_early_check = ctx.info_name is None
        try:
            self._parse_own_flags(ctx, args)
            if is_early_check:
                Settings.read(worker_flags(ctx.params))
                configured_policy()
        except (Error, click.UsageError) as error:
            if is_early_check:
                raise click.UsageError(f"sluice: {error}") from None
            # Dask would only log an exception from here, and the worker would join unprotected.
            ctx.params = {"failure": Error(str(error))}
        ctx.args = []
        return []

    def _parse_own_flags(self, ctx: click.Context, args: list[str]) -> None:
        """Every preload gets all flags. One that is nearly Sluice's is taken for a typing error."""
        ctx.ignore_unknown_options = ctx.allow_extra_args = True
        others = super().parse_args(ctx, args)
        own = [flag for param in self.params for flag in param.opts]
        for word in others:
            flag = word.partition("=")[0].lower().replace("_", "-")
            if flag.removeprefix("--").replace("-", "_") in POLICY_NAMES:
                raise Error(f"there is no flag {flag}; set sluice.{flag[2:]} in Dask's config")
            for near in difflib.get_close_matches(flag, own, 1, _TYPO_SIMILARITY):
                raise Error(f"there is no flag {word}; did you mean {near}?")
        if others and ctx.info_name:
            logger.warning("Sluice ignores these, as another preload's: %s", " ".join(others))


def _set_up(server: Any, failure: Error | None = None, **flags: object) -> None:
    if isinstance(server, Scheduler):
        if failure:
            raise failure
        scheduler_plugin = SchedulerPlugin(None)
        scheduler_plugin.start_now(server)
        server.add_plugin(scheduler_plugin)
        server.add_plugin(_BucketOpener(scheduler_plugin, str(flags["park_url"] or "")))
        if "http" in (page := page_settings(flags)):
            scheduler_plugin.host.serve(**page)
        elif idle := page.keys() - {"secret_file"}:
            scheduler_plugin.host.close_unlisted_page()
            raise Error(f"{min(idle)}: it needs http")
        return
    if not isinstance(server, Worker):
        raise Error("sluice.dask is a preload for a worker: use --preload")
    plugin: WorkerPlugin
    try:
        if failure:
            raise failure
        for name, _, _ in SCHEDULER_SETTINGS:
            if flags[name]:
                raise Error(f"--{name.replace('_', '-')} belongs to the scheduler's preload")
        plugin = Agent(Settings.read(worker_flags(flags)), configured_policy())
    except Error as error:
        plugin = _FailingPlugin(error)
    # A worker survives a failed preload, and would join unprotected. A failed plugin stops it.
    server._pending_plugins = (*server._pending_plugins, plugin)


dask_setup = _Preload(
    "sluice",
    callback=_set_up,
    params=[
        click.Option(
            [f"--{name.replace('_', '-')}"],
            is_flag=not value_name,
            metavar=value_name or None,
            default=None,
            help=text,
        )
        for name, value_name, text in WORKER_SETTINGS + SCHEDULER_SETTINGS
    ],
)
