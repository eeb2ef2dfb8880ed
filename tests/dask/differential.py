"""Gives the same random values, settings and events to stock `retire_workers` and to Sluice.

python tests/dask/differential.py COUNT [FIRST_SEED]
"""

import contextlib
import logging
import random
import sys
import tempfile
import threading
import time
from dataclasses import dataclass
from pathlib import Path

import psutil
from distributed import wait

sys.path.append(str(Path(__file__).resolve().parents[2] / "bench" / "dask"))

from processes import Cluster, spot, wait_until
from values import MAKERS, assert_same

import sluice.dask

MIB = 1 << 20
NOTICE = 15
# These need imports that would fill much of a small worker's memory.
HEAVY = {"sparse", "xarray", "scikit-learn"}
THRESHOLDS_OFF = [
    "",
    "",
    "target",
    "spill",
    "target spill",
    "pause",
    "target spill pause",
    "terminate",
]
EVENTS = [None, None, "two leavers", "a receiver leaves", "a key is released", "a receiver is busy"]


@dataclass
class Case:
    env: dict
    limits: dict  # in MiB, by the worker's name; 0 for none
    nanny: bool
    values: dict  # the kind, the size and the number of each value, by the worker's name
    notice: str
    event: str | None

    @property
    def leavers(self):
        return ["a", "c"] if self.event in ("two leavers", "a receiver leaves") else ["a"]


def draw(seed):
    dice = random.Random(seed)
    prefix = "DASK_DISTRIBUTED__WORKER__MEMORY__"
    env = {prefix + name.upper(): "False" for name in dice.choice(THRESHOLDS_OFF).split()}
    if dice.random() < 0.25:
        env[prefix + "MAX_SPILL"] = dice.choice(["0", "50MiB"])
    if dice.random() < 0.25:
        env["DASK_SLUICE__EARLY_COPY"] = dice.choice(["all", "sample"])
    limits = {name: dice.choice([500, 500, 700, 0]) for name in "abc"}

    def fill(limit):
        budget, values = dice.uniform(0.15, 0.5) * (limit or 500) * MIB, []
        for kind in dice.sample(sorted(MAKERS.keys() - HEAVY), 3):
            size = dice.choice([4000, 200_000, 2 * MIB, 20 * MIB])
            values += [(kind, size, n % 200) for n in range(min(60, int(budget / 3 / size)))]
        return values

    values = {name: fill(limit) for name, limit in limits.items()}
    notice = dice.choice(["signal", "drain", "drain within"])
    return Case(env, limits, dice.random() < 0.5, values, notice, dice.choice(EVENTS))


class MemoryWatch(threading.Thread):
    """Follows the kernel's record of each worker's largest size, until the process is gone."""

    def __init__(self, pids):
        super().__init__(daemon=True)
        self._pids, self._done, self.peaks = pids, threading.Event(), dict.fromkeys(pids, 0)
        for pid in pids.values():
            Path(f"/proc/{pid}/clear_refs").write_text("5")

    def run(self):
        while not self._done.wait(0.01):
            for name, pid in self._pids.items():
                with contextlib.suppress(OSError, IndexError):
                    status = Path(f"/proc/{pid}/status").read_text()
                    self.peaks[name] = int(status.split("VmHWM:")[1].split()[0]) / 1024

    def stop(self):
        self._done.set()
        self.join()


def maker(kind):
    """A lambda is pickled by value, and so is all that it refers to."""
    make = MAKERS[kind]
    return lambda size, n: make(size, n)


def load_values(cluster, case):
    """Makes each value on its worker, and then irreplaceable, as scattered data is."""
    futures = {}
    for name, values in case.values.items():
        for place, (kind, size, n) in enumerate(values):
            key = f"{name}-{place} {kind}"
            futures[key] = cluster.client.submit(maker(kind), size, n, key=key, workers=[name])
    wait([*futures.values()], timeout=60)
    assert {future.status for future in futures.values()} == {"finished"}

    def forget_recipes(dask_scheduler):
        for ts in dask_scheduler.tasks.values():
            ts.run_spec = ts.worker_restrictions = None

    cluster.client.run_on_scheduler(forget_recipes)
    time.sleep(1)  # The scheduler learns the workers' sizes from their heartbeats.
    return futures


def give_notice(cluster, case, name, by_sluice):
    if not by_sluice:
        address = cluster.workers()[name]["address"]
        cluster.client.run_on_scheduler(
            lambda dask_scheduler: dask_scheduler.loop.add_callback(
                dask_scheduler.retire_workers, [address], close_workers=True
            )
        )
    elif case.notice == "signal":
        cluster.notify(name)
    else:
        within = NOTICE if case.notice == "drain within" else None
        sluice.dask.drain(cluster.client, name, within=within, wait=False)


def play(case, by_sluice):
    """Returns the keys that were saved, and the workers that passed their memory limits."""
    with (
        tempfile.TemporaryDirectory() as folder,
        Cluster(Path(folder), env=case.env) as cluster,
        cluster.client.as_current(),
    ):
        for name, limit in case.limits.items():
            flags = spot(NOTICE) if by_sluice else ()
            cluster.start(name, *flags, memory=f"{limit}MiB" if limit else "0", nanny=case.nanny)
            cluster.join(name)
        wait_until(lambda: len(cluster.workers()) == len(case.limits))
        futures = load_values(cluster, case)
        pids = cluster.client.run(lambda dask_worker: (dask_worker.name, psutil.Process().pid))
        watch = MemoryWatch(dict(pids.values()))
        watch.start()

        if case.event == "a receiver is busy":
            busy = cluster.client.submit(sum, range(10**8), workers=["b"])  # This holds the GIL.
        for name in case.leavers:
            give_notice(cluster, case, name, by_sluice)
            cluster.later(NOTICE, cluster.kill, name)
            time.sleep(0.2 if case.event == "a receiver leaves" else 0)
        if case.event == "a key is released" and futures:
            futures.pop(next(iter(futures))).release()
        wait_until(lambda: cluster.workers().keys().isdisjoint(case.leavers))
        watch.stop()
        if case.event == "a receiver is busy":
            busy.release()

        saved = {
            key for key, holders in cluster.client.who_has().items() if holders and key in futures
        }
        for place, (kind, size, n) in enumerate(case.values["a"]):
            if by_sluice and n == 1 and (key := f"a-{place} {kind}") in saved:
                assert_same(futures[key].result(30), MAKERS[kind](size, n))
        too_large = {name for name, peak in watch.peaks.items() if 0 < case.limits[name] < peak}
        return saved, too_large


def check(seed):
    """Returns how many keys there were, and how many stock Dask and Sluice saved."""
    case = draw(seed)
    (by_stock, _), (by_sluice, too_large) = (play(case, by) for by in (False, True))
    assert not too_large, f"seed {seed}: {too_large} passed the memory limit"
    assert by_stock <= by_sluice, f"seed {seed}: only stock Dask saved {by_stock - by_sluice}"
    return sum(map(len, case.values.values())), len(by_stock), len(by_sluice)


def main(count, first=0):
    logging.disable(logging.WARNING)
    for seed in range(first, first + count):
        print("seed {}: {} keys, stock saved {}, Sluice {}".format(seed, *check(seed)), flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
