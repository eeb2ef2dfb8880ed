"""Keeps the inputs of the shuffles that may have to start again, so that none is computed twice."""

from collections.abc import Iterable

from distributed import Scheduler
from distributed.scheduler import TaskState

from sluice.dask.scheduler._recompute import is_unfinished
from sluice.dask.scheduler._shuffle_graph import transfers

_CLIENT = "sluice-shuffle-inputs"


def keep_inputs(scheduler: Scheduler, barriers: Iterable[TaskState], most_bytes: float) -> bool:
    """Keeps the inputs of just these shuffles, by wanting them as a client would.

    Returns False if it has let go of the used ones, because they had outgrown `most_bytes`.
    """
    client = scheduler.clients.get(_CLIENT)
    kept = {*client.wants_what} if client else set()
    inputs = {
        ts
        for barrier in barriers
        for transfer in transfers(barrier)
        for ts in transfer.dependencies
        if ts.state == "memory" or is_unfinished(ts)
    }
    only_kept = {ts for ts in inputs & kept if not ts.waiters and ts.who_wants == {client}}
    fits = sum(ts.get_nbytes() for ts in only_kept) <= most_bytes
    if not fits:
        inputs -= only_kept
    if new := inputs - kept:
        scheduler.client_desires_keys([ts.key for ts in new], _CLIENT)
    if old := kept - inputs:
        scheduler.client_releases_keys([ts.key for ts in old], _CLIENT)
    if client and not inputs:
        del scheduler.clients[_CLIENT]
    return fits
