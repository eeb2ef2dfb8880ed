"""docs/examples/scheduler.py, run outside the checkout with the package that this test imports.

It needs no fixture of the checkout's, so `--confcutdir tests/examples` tests an installed package.
"""

import os
import re
import shutil
import signal
import subprocess
import sys
import time
from collections import Counter
from contextlib import closing, suppress
from pathlib import Path

import sluice

EXAMPLE = Path(__file__).resolve().parents[2] / "docs" / "examples" / "scheduler.py"
MIB = 1 << 20
WORKERS = {f"{kind}-{number}" for kind in ("spot", "new") for number in range(3)}


def bound(data_bytes):
    return 1.15 * data_bytes + 64 * MIB


class Observer:
    """Watches the example's workers from outside, as its output names them."""

    def __init__(self):
        self.peak_resident = Counter()
        self.peak_data = Counter()
        self.extensions = set()
        self._client = None

    def sample(self, output):
        # A process may end at any moment, and so may the coordinator.
        for name, address, pid in re.findall(r"(\S+) has joined (\S+) as process (\d+)\n", output):
            with suppress(FileNotFoundError, ProcessLookupError, sluice.Error):
                self._sample_process(name, Path("/proc", pid))
                self._client = self._client or sluice.Client(address)
        with suppress(sluice.Error):
            workers = self._client.status()["workers"] if self._client else []
            self.peak_data |= {worker["name"]: worker["bytes"] for worker in workers}

    def close(self):
        if self._client:
            self._client.close()

    def _sample_process(self, name, folder):
        if name not in self.peak_resident:
            self.extensions |= {
                *re.findall(r"/\S*/sluice/_native\S*", (folder / "maps").read_text())
            }
        if peak := re.search(r"VmHWM:\s*(\d+) kB", (folder / "status").read_text()):
            self.peak_resident[name] = int(peak[1]) * 1024


def test_it_is_short():
    assert len(EXAMPLE.read_text().splitlines()) < 150


def test_a_wave_loses_nothing_and_nothing_is_held_twice(tmp_path):
    said = tmp_path / "said"
    words = [sys.executable, shutil.copy(EXAMPLE, tmp_path)]
    with said.open("w") as file:
        example = subprocess.Popen(words, cwd=tmp_path, stdout=file, process_group=0)
    try:
        with closing(Observer()) as seen:
            while example.poll() is None:
                seen.sample(said.read_text())
                time.sleep(0.05)
    finally:
        with suppress(ProcessLookupError):
            os.killpg(example.pid, signal.SIGKILL)
        example.wait()

    output = said.read_text()
    assert example.returncode == 0, output
    assert output.endswith("all 300 arrays are intact\n")
    saved = re.findall(rf"(\S+) saved (\d+) bytes, and ended with status {-signal.SIGKILL}", output)
    assert len(saved) == 3
    assert seen.extensions == {os.path.realpath(sluice._native.__file__)}

    # A leaver's last results may have come and gone between two samples.
    data = seen.peak_data | Counter({name: int(size) for name, size in saved})
    assert seen.peak_resident.keys() == WORKERS
    for name, resident in seen.peak_resident.items():
        print(f"{name}: {resident / MIB:.0f} MiB resident for {data[name] / MIB:.0f} MiB of data")
        assert data[name] <= resident <= bound(data[name]), name
    # A second copy of the data would break the bound, on a leaver and on a receiver alike.
    for kind in ("spot", "new"):
        most = max(data[name] for name in WORKERS if name.startswith(kind))
        assert 2 * most > bound(most)
