"""What a spot-aware worker needs of its nanny."""

import logging
import os
import signal
import threading
from types import FrameType

import psutil
from distributed import Nanny, NannyPlugin, Worker

logger = logging.getLogger("distributed.sluice")

# The signals that this process has had. They stand for every worker that it starts later.
_caught: set[int] = set()


def supervisor_of(worker: Worker) -> str:
    """Identifies the worker's nanny. An address alone would also fit that of a later machine."""
    if not worker.nanny:
        return ""
    return f"{worker.nanny} {worker.name} {psutil.Process(os.getppid()).create_time()}"


def _relay(number: int, frame: FrameType | None) -> None:
    _caught.add(number)
    for nanny in Nanny._instances:
        _signal_worker(nanny, number)


def _signal_worker(nanny: Nanny, number: int) -> None:
    if nanny.is_alive() and nanny.pid:
        os.kill(nanny.pid, number)


class NannySignals(NannyPlugin):
    """Makes SIGTERM, and the setting `notice_signal`, reach a worker if and only if it is a notice.

    Each new process of the worker installs it again.
    """

    name = "sluice"

    def __init__(self, notice_signal: str | None) -> None:
        self._signals = {signal.SIGTERM}
        if text := (notice_signal or "").strip().upper().removeprefix("SIG"):
            named = signal.Signals(int(text)) if text.isdigit() else signal.Signals[f"SIG{text}"]
            self._signals.add(named)

    def setup(self, nanny: Nanny) -> None:
        # The nanny restarts a worker that is too large with SIGTERM, and expects it to die at once.
        if nanny.process and (process := nanny.process.process):
            process.terminate = process.kill  # type: ignore[method-assign]
        # A nanny inside the user's own program, as in a LocalCluster, leaves its signals alone.
        owner = getattr(signal.getsignal(signal.SIGTERM), "__module__", None)
        in_main_thread = threading.current_thread() is threading.main_thread()
        if in_main_thread and owner in ("distributed._signals", __name__):
            for number in self._signals:
                signal.signal(number, _relay)
            for caught in _caught:
                _signal_worker(nanny, caught)
            logger.info("the nanny passes SIGTERM on to its worker")
