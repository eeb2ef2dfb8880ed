"""Runs a send's slow work off the event loop."""

import asyncio
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")

_BUSY_EVERY_SECONDS = 0.25


async def in_thread(work: Callable[[], T], say_busy: Callable[[], None]) -> T:
    """Calls `say_busy` while the work lasts, so that the send is not given up as stalled."""
    result = asyncio.get_running_loop().run_in_executor(None, work)
    try:
        while not (await asyncio.wait([result], timeout=_BUSY_EVERY_SECONDS))[0]:
            say_busy()
        return result.result()
    finally:
        result.cancel()
