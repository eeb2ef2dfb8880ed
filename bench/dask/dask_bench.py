"""Sluice beside plain Dask, on real processes: dask_bench.py jobs|wave|arrays|keys|overhead"""

import argparse
import contextlib
import json
import logging
import statistics
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import job_bench
import numpy as np
import spot_wave
from jobs import JOBS
from processes import Cluster, spot, tls_cluster, wait_until

import sluice.dask


@contextlib.contextmanager
def new_cluster(tls: bool = False) -> Iterator[Cluster]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        with tls_cluster(folder) if tls else Cluster(folder) as cluster:
            yield cluster


def wave(delays: list[float], methods: Sequence[str]) -> None:
    print("replacements  method                     lost  recomputed  moved  values  fullest/mean")
    for delay in delays:
        for method in methods:
            with new_cluster() as cluster:
                result = spot_wave.run(cluster, method, delay or None)
            when = f"at {delay:g} s" if delay else "too late"
            print(
                f"{when:13} {method:26} {result.lost:4} {result.recomputed:11}",
                f"{result.moved_ratio:5.2f}x {result.values_ratio:6.2f}x",
                f"{result.fullest_to_mean:13.2f}",
                flush=True,
            )


def level_memory(size: int) -> None:
    """Takes back the free pages that a hypervisor has reclaimed, as scripts/bench does."""
    np.ones(size * 5 // 4, dtype=np.uint8)


def drain_seconds(count: int, size: int, by_sluice: bool, levelled: bool, tls: bool) -> float:
    """Returns the time from the call to the leaver's removal, with one receiver."""
    with new_cluster(tls) as cluster:
        client = cluster.client
        cluster.add("a b", *(spot(120) if by_sluice else ()), memory="8GiB")
        a, b = (cluster.workers()[name]["address"] for name in "ab")
        block = np.random.default_rng(0).random(size // 8)
        futures, step = [], min(5000, (64 << 20) // size)
        for start in range(0, count, step):
            values = [block + n for n in range(start, min(count, start + step))]
            futures += client.scatter(values, workers=[a], hash=False, direct=True)
        time.sleep(1)
        if levelled:
            level_memory(count * size)

        began = time.perf_counter()
        if by_sluice:
            sluice.dask.drain(client, a)
        else:
            client.retire_workers([a])
        wait_until(lambda: "a" not in cluster.workers())
        seconds = time.perf_counter() - began

        held = client.run(lambda dask_worker: len(dask_worker.data), workers=[b])[b]
        if held != count or not np.array_equal(futures[-1].result(), block + (count - 1)):
            raise SystemExit(f"only {held} of {count} values arrived intact")
        return seconds


def speed(count: int, size: int, arguments: argparse.Namespace) -> None:
    """The two contenders take turns, each time on a new cluster.

    With large arrays Sluice fills two cores, mostly with the kernel's copies, so other load slows
    it more. `retire_workers` looks for its end only every 0.32 s at that number of keys, and the
    wait is part of its time. With `--cold`, page faults set the time, which then varies threefold.
    """
    seconds: dict[str, list[float]] = {"retire_workers": [], "Sluice": []}
    for _ in range(arguments.runs or 3):
        for name, times in seconds.items():
            by_sluice = name == "Sluice"
            times.append(drain_seconds(count, size, by_sluice, not arguments.cold, arguments.tls))
    if arguments.json:
        print(json.dumps(seconds))
        return
    medians = []
    for name, times in seconds.items():
        medians.append(median := statistics.median(times))
        spread = f"{min(times):.2f}-{max(times):.2f}"
        print(f"{name:15} {median:6.2f} s ({spread})  {count * size / median / 1e6:6.0f} MB/s")
    print(f"{count} x {size} bytes: {medians[0] / medians[1]:.2f} times as fast")


def processor_seconds(client: Any) -> float:
    """Returns the processor time of the scheduler and the workers together."""
    workers: dict[str, float] = client.run(time.process_time)
    return float(client.run_on_scheduler(time.process_time)) + sum(workers.values())


def cost_of_tasks(client: Any, count: int = 500) -> tuple[float, float]:
    """The seconds that each empty task takes, by the clock and of processor time."""
    used, began = processor_seconds(client), time.perf_counter()
    futures = client.map(abs, range(count), pure=False)
    client.gather(futures)
    del futures
    wait_until(
        lambda: not client.run_on_scheduler(lambda dask_scheduler: len(dask_scheduler.tasks)),
        pause=0.01,
    )
    return (time.perf_counter() - began) / count, (processor_seconds(client) - used) / count


def overhead(runs: int) -> None:
    """Two clusters take turns at empty tasks, so that the machine's drift touches both alike."""
    with new_cluster() as plain, new_cluster() as protected:
        plain.add("a b")
        protected.add("a b", *spot(120))
        costs: dict[Cluster, list[tuple[float, float]]] = {plain: [], protected: []}
        for run in range(runs + 1):
            for cluster in (plain, protected) if run % 2 else (protected, plain):
                costs[cluster].append(cost_of_tasks(cluster.client))
    # The first pair warms up.
    without, with_sluice = (np.array(costs[cluster][1:]).T for cluster in (plain, protected))
    for name, base, ours in zip(("time", "processor time"), without, with_sluice, strict=True):
        error = np.std(ours - base, ddof=1) / runs**0.5 / base.mean()
        print(
            f"{name} for a task: {base.mean() * 1e6:.0f} us in plain Dask,",
            f"{ours.mean() / base.mean() - 1:+.1%} with Sluice, standard error {error:.1%}",
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["jobs", "protect", "wave", "arrays", "keys", "overhead"])
    parser.add_argument("--runs", type=int, help="default: 3, and 40 for overhead")
    parser.add_argument(
        "--replaced-after", type=float, nargs="+", default=[10, 16, 0], help="0 is too late"
    )
    parser.add_argument(
        "--methods",
        nargs="+",
        choices=[*spot_wave.METHODS, *job_bench.METHODS],
        metavar="NAME",
        help="of the jobs or the wave, as it prints them",
    )
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=[*JOBS], metavar="NAME")
    parser.add_argument("--modes", nargs="+", default=["short-notice", "no-notice"])
    parser.add_argument("--cold", action="store_true", help="use no memory before a timed drain")
    parser.add_argument("--tls", action="store_true", help="a timed drain's cluster uses TLS")
    parser.add_argument("--json", action="store_true", help="print each timed drain's seconds")
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    match arguments.what:
        case "jobs":
            job_bench.compare(arguments.jobs, arguments.methods or job_bench.METHODS)
        case "protect":
            job_bench.compare_protection(arguments.jobs, arguments.modes, arguments.runs or 3)
        case "wave":
            wave(arguments.replaced_after, arguments.methods or spot_wave.METHODS)
        case "arrays":
            speed(128, 16 << 20, arguments)
        case "keys":
            speed(50_000, 4 << 10, arguments)
        case "overhead":
            overhead(arguments.runs or 40)


if __name__ == "__main__":
    main()
