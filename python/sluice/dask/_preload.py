"""What `--preload sluice.dask` runs."""

from typing import Any

import click
from distributed import Scheduler, Worker, WorkerPlugin

from sluice import Error
from sluice.dask._settings import (
    SCHEDULER_SETTINGS,
    WORKER_SETTINGS,
    Settings,
    configured_policy,
    page_settings,
    worker_flags,
)
from sluice.dask.scheduler._plugin import SchedulerPlugin
from sluice.dask.worker._agent import Agent


class _FailingPlugin(WorkerPlugin):
    name = "sluice"

    def __init__(self, error: Error) -> None:
        self._error = error

    def setup(self, worker: Worker) -> None:
        raise self._error


class _Preload(click.Command):
    # Dask parses the flags once before it starts any process, so bad settings are refused there.
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        rest = super().parse_args(ctx, args)
        if ctx.info_name is None:
            try:
                Settings.read(worker_flags(ctx.params))
                configured_policy()
            except Error as error:
                raise click.UsageError(f"sluice: {error}") from None
        return rest


def _set_up(server: Any, **flags: object) -> None:
    if isinstance(server, Scheduler):
        scheduler_plugin = SchedulerPlugin(None)
        scheduler_plugin.start_now(server)
        server.add_plugin(scheduler_plugin)
        if "http" in (page := page_settings(flags)):
            scheduler_plugin.host.serve(**page)
        return
    if not isinstance(server, Worker):
        raise Error("sluice.dask is a preload for a worker: use --preload")
    plugin: WorkerPlugin
    try:
        if flags["http"] or flags["secret_file"]:
            raise Error("--http and --secret-file belong to the scheduler's preload")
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
