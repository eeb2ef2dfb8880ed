"""A preload that holds a worker back until it may join, and records the bytes that it sends."""

import asyncio
import os
from pathlib import Path
from typing import Any

from tornado.ioloop import PeriodicCallback

STEM = os.environ.get("WITNESS", "")


def record(worker: Any, agent: Any) -> None:
    by_sluice = sum(agent.port.sent_bytes.values()) if hasattr(agent, "port") else 0
    draft = Path(f"{STEM}-{os.getpid()}.draft")
    draft.write_text(str(worker.transfer_outgoing_bytes_total + by_sluice))
    draft.replace(draft.with_suffix(".sent"))


async def dask_setup(worker: Any) -> None:
    def record_now() -> None:
        worker.witnessed = worker.plugins.get("sluice", worker.witnessed)
        record(worker, worker.witnessed)

    worker.witnessed = None
    worker.periodic_callbacks["witness"] = PeriodicCallback(record_now, 250)
    Path(f"{STEM}.booted").touch()
    while not Path(f"{STEM}.join").exists():
        await asyncio.sleep(0.05)


def dask_teardown(worker: Any) -> None:
    record(worker, worker.witnessed)
