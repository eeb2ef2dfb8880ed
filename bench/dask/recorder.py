"""A preload that holds a worker back until it may join, and records the bytes that it sends."""

import asyncio
import os
from pathlib import Path
from typing import Any

from tornado.ioloop import PeriodicCallback

STEM = os.environ.get("RECORDER_STEM", "")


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
    Path(f"{STEM}.booted").touch()
    while not Path(f"{STEM}.join").exists():
        await asyncio.sleep(0.05)


def dask_teardown(worker: Any) -> None:
    record(worker, worker.recorded_agent)
