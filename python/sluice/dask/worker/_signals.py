"""Under a nanny, signals reach the parent process, which would close its workers undrained."""

import os
import signal
import threading
from types import FrameType

from distributed import Nanny, NannyPlugin


def _relay(number: int, frame: FrameType | None) -> None:
    for nanny in Nanny._instances:
        if nanny.is_alive() and nanny.pid:
            os.kill(nanny.pid, number)


class SignalRelay(NannyPlugin):
    """Hands SIGTERM, and the setting `notice_signal`, on to the workers of this process."""

    name = "sluice"

    def __init__(self, notice_signal: str | None) -> None:
        self._signals = {signal.SIGTERM}
        if text := (notice_signal or "").strip().upper().removeprefix("SIG"):
            named = signal.Signals(int(text)) if text.isdigit() else signal.Signals[f"SIG{text}"]
            self._signals.add(named)

    def setup(self, nanny: Nanny) -> None:
        # A nanny inside the user's own program, as in a LocalCluster, leaves its signals alone.
        owner = getattr(signal.getsignal(signal.SIGTERM), "__module__", None)
        in_main_thread = threading.current_thread() is threading.main_thread()
        if in_main_thread and owner in ("distributed._signals", __name__):
            for number in self._signals:
                signal.signal(number, _relay)
