"""The leaver's part in P2P shuffles. See scheduler/_shuffles.py."""

import asyncio

from distributed import Worker

_POLL_SECONDS = 0.02


async def wait_until_shards_are_delivered(worker: Worker) -> None:
    """A transfer task ends before its shards have left, and Dask flushes them at the barrier."""
    runs = worker.extensions["shuffle"].shuffle_runs._active_runs.values()
    while any(run._comm_buffer.bytes_memory or run._comm_buffer._exception for run in runs):
        await asyncio.sleep(_POLL_SECONDS)
