"""How long a notice takes from each source to the coordinator, against the tests' loopback mocks.

Usage: .venv/bin/python tests/e2e/notice_latency.py
"""

import random
import signal
import statistics
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from cloud_mocks import NOTICES
from fleet import Fleet, wait_until

WORKERS_PER_SOURCE = 8
SIGNALS_ONLY = ("--spot-aware", "--notice-source", "signal")


def start_worker(fleet: Fleet, source: str, name: str) -> Callable[[], object]:
    """Returns what gives the worker its notice."""
    if source == "signal":
        return partial(fleet.add_worker(name, 1, *SIGNALS_ONLY).send_signal, signal.SIGTERM)
    if source == "file":
        file = fleet.folder / name
        fleet.add_worker(name, 1, *SIGNALS_ONLY, "--notice-file", file)
        return partial(Path.touch, file)
    kind, trigger = NOTICES[source]
    cloud = fleet.enter_context(kind(name))
    fleet.add_worker(name, 1, *cloud.flags)
    return partial(trigger, cloud, time.time() + 120)


def measure(source: str, folder: Path) -> list[float]:
    with Fleet(folder, env={"SLUICE_LOG_LEVEL": "error"}) as fleet:
        names = [f"{source}-{index}" for index in range(WORKERS_PER_SOURCE)]
        triggers = {name: start_worker(fleet, source, name) for name in names}
        given_at = {}
        # Spread over more than a second, to meet every phase of the polling.
        for name, trigger in triggers.items():
            time.sleep(random.uniform(0.1, 0.2))
            given_at[name] = time.time()
            trigger()
        time.sleep(1.5)
        drains = [wait_until(partial(fleet.drain_of, name)) for name in names]
        return [drain["noticed_at"] - given_at[drain["worker"]] for drain in drains]


def main() -> None:
    for source in (*NOTICES, "file", "signal"):
        with tempfile.TemporaryDirectory() as folder:
            delays = measure(source, Path(folder))
        print(f"{source:<16} median {statistics.median(delays):.2f} s, most {max(delays):.2f} s")


if __name__ == "__main__":
    main()
