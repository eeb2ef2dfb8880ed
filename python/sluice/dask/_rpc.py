"""The calls that clients, agents and `Adaptive` make to the scheduler. Both ways carry JSON."""

import json
from typing import Any

from sluice import Error

# The version of these calls, of the messages between agents and the scheduler, and of batches.
PROTOCOL = 1


async def call(scheduler: Any, method: str, **arguments: object) -> Any:
    """Calls a method of the scheduler's `RpcHandlers`."""
    answer = await scheduler.sluice(question=method, arguments=json.dumps(arguments))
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
