import math
import time
from collections.abc import Callable
from typing import TypeVar

from sluice._policy import Duration, to_seconds

Result = TypeVar("Result")

# Python runs a signal's handler only between calls of the extension.
_STEP_SECONDS = 0.05


def wait_in_steps(wait: Callable[[float], Result], timeout: Duration | None) -> Result:
    """Calls `wait` with short timeouts until its result is true, so that Ctrl-C works."""
    seconds = to_seconds(timeout) if isinstance(timeout, str) else timeout
    deadline = math.inf if seconds is None else time.monotonic() + seconds
    while True:
        left = max(0.0, deadline - time.monotonic())
        result = wait(min(left, _STEP_SECONDS))
        if result or left <= _STEP_SECONDS:
            return result
