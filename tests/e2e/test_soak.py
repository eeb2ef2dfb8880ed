"""Many waves, and many workers. These sizes are small; scripts/soak sets the full ones."""

import itertools
import os
import shutil
import statistics
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from fleet import wait_until

WAVES = int(os.environ.get("SOAK_WAVES", "12"))
WORKERS = int(os.environ.get("SOAK_WORKERS", "20"))
KEYS = [f"key-{index}" for index in range(32)]


def contents(key, generation):
    return f"{generation} {key}\n".encode() * (100 << KEYS.index(key) % 7)


def footprint(process):
    """Resident KiB, and open descriptors."""
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(status.partition("VmRSS:")[2].split()[0]), len(os.listdir(f"/proc/{process.pid}/fd"))


def spread(values):
    return f"{min(values)} to {max(values)} (median {statistics.median_low(values)})"


class Traffic:
    """Overwrites half of the keys for ever, and checks that no read is wrong or stale."""

    def __init__(self, fleet):
        self.fleet = fleet
        self.done = threading.Event()
        self.acknowledged = dict.fromkeys(KEYS, 0)
        fleet.put({key: contents(key, 0) for key in KEYS})

    def write(self):
        for generation in itertools.count(1):
            self.fleet.put({key: contents(key, generation) for key in KEYS[::2]})
            self.acknowledged = self.acknowledged | dict.fromkeys(KEYS[::2], generation)
            if self.done.wait(0.05):
                return generation * len(KEYS[::2])

    def read(self):
        for rounds in itertools.count(1):
            oldest = self.acknowledged
            folder = Path(tempfile.mkdtemp(dir=self.fleet.folder))
            self.fleet.run("get", "--to", folder, *KEYS)
            for key in KEYS:
                found = (folder / key).read_bytes()
                generation = int(found.split(maxsplit=1)[0])
                assert found == contents(key, generation)
                assert generation >= oldest[key]
            shutil.rmtree(folder)
            if self.done.wait(0.05):
                return rounds * len(KEYS)


def test_waves_under_steady_reads_and_writes(start_fleet):
    fleet = start_fleet("--log-level", "warning")
    anchor = fleet.add_worker("anchor", 1, "--log-level", "warning")

    def launch(wave):
        names = [f"w{wave}-{index}" for index in range(2)]
        for name in names:
            fleet.add_worker(name, 16, "--log-level", "warning")
        return names

    leavers = launch(0)
    traffic = Traffic(fleet)
    samples = []
    with ThreadPoolExecutor() as pool:
        writes, reads = pool.submit(traffic.write), pool.submit(traffic.read)
        try:
            for wave in range(1, WAVES + 1):
                fleet.run("drain", *leavers, "--within", "60s")
                replacements = launch(wave)
                for name in leavers:
                    leaver = fleet.processes.pop(name)
                    assert leaver.wait(70) == 0
                    leaver.stdout.close()
                leavers = replacements
                samples.append((*footprint(fleet.coordinator), *footprint(anchor)))
        finally:
            traffic.done.set()
        print(f"\n{WAVES} waves, {writes.result()} writes, {reads.result()} checked reads")

    assert {drain["outcome"] for drain in fleet.status()["drains"]} == {"complete"}
    quarter = WAVES // 4
    for index, (what, slack) in enumerate(
        [
            ("coordinator KiB", 4096),
            ("coordinator fds", 8),
            ("worker KiB", 8192),
            ("worker fds", 24),
        ]
    ):
        early = [sample[index] for sample in samples[quarter : 2 * quarter]]
        late = [sample[index] for sample in samples[-quarter:]]
        print(f"{what}: {spread(early)} in the second quarter, {spread(late)} in the last")
        # Buffers and connections come and go with the transfers. A leak would raise the floor.
        assert min(late) <= min(early) + slack


def test_half_of_a_large_fleet_is_noticed_at_once(start_fleet):
    fleet = start_fleet("--log-level", "warning", "--hold", "none")
    flags = ("--spot-aware", "--notice-source", "signal", "--grace", "120s", "--log-level", "error")
    names = [f"w{index}" for index in range(WORKERS)]
    for name in names:
        fleet.add_worker(name, 8, *flags)
    for name in names[::2]:
        fleet.fill(name, 16, 64 << 10)

    began = time.monotonic()
    for name in names[::2]:
        fleet.processes[name].terminate()
    assert {fleet.processes[name].wait(120) for name in names[::2]} == {0}
    print(f"\n{WORKERS // 2} of {WORKERS} workers drained in {time.monotonic() - began:.1f} s")

    wait_until(lambda: fleet.workers().keys() == set(names[1::2]))
    assert {drain["outcome"] for drain in fleet.status()["drains"]} == {"complete"}
    assert fleet.read_back() == fleet.stored
    fleet.coordinator.kill()  # or it would report each worker that the test ends as lost
