"""A preload that holds a worker back until it may join, and records what it sends and runs."""

import asyncio
import os
from pathlib import Path
from typing import Any

from distributed import WorkerPlugin
from tornado.ioloop import PeriodicCallback

STEM = os.environ.get("RECORDER_STEM", "")


class RunRecorder(WorkerPlugin):
    """A shuffle's output is tried anywhere before it is rescheduled, which is no run."""

    def transition(self, key: object, start: str, finish: str, **_: object) -> None:
        if change := {"executing": 1, "rescheduled": -1}.get(finish):
            with open(f"{STEM}.runs", "a") as runs:
                print(change, key, file=runs)


def record(worker: Any, agent: Any) -> None:
    by_sluice = sum(agent.transport.sent_bytes.values()) if hasattr(agent, "transport") else 0
    draft = Path(f"{STEM}-{os.getpid()}.draft")
    draft.write_text(str(worker.transfer_outgoing_bytes_total + by_sluice))
    draft.replace(draft.with_suffix(".sent"))


async def dask_setup(worker: Any) -> None:
    def record_now() -> None:
        worker.recorded_agent = worker.plugins.get("sluice", worker.recorded_agent)
        record(worker, worker.recorded_agent)

    worker.recorded_agent = None
    worker.periodic_callbacks["recorder"] = PeriodicCallback(record_now, 250)
    if os.environ.get("RECORDER_COUNTS_RUNS"):
        worker._pending_plugins = (*worker._pending_plugins, RunRecorder())
    Path(f"{STEM}.booted").touch()
    while not Path(f"{STEM}.join").exists():
        await asyncio.sleep(0.05)


def dask_teardown(worker: Any) -> None:
    record(worker, worker.recorded_agent)
