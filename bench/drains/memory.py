"""A worker's resident memory: beyond its payload in a drain, and over its bound under churn."""

import json
import subprocess
import time
from collections.abc import Callable
from contextlib import ExitStack

from .fleet import SETTLING_SECONDS, Fleet
from .machine import GIB, MIB, memory_of, read_line, wait_until
from .results import Results


def memory(_: ExitStack, repeats: int) -> Results:
    results = Results("Resident memory with TLS: beyond the payload, or over the bound")
    beyond_payload(results, repeats)
    over_bound(results, repeats)
    return results


def beyond_payload(results: Results, repeats: int) -> None:
    for name, count, size in (("1,000 x 1.1 MB", 1000, 1_100_000), ("1 x 5 GiB", 1, 5 * GIB)):
        with Fleet(tls=True) as fleet:
            fleet.load(count, size)
            for _ in range(repeats):
                seconds = fleet.hand_on().seconds
                (worker,) = fleet.workers.values()
                peak = memory_of(worker, "VmHWM") - fleet.stored
                results.add(f"{name}: rate", fleet.stored / seconds / 1e9, "GB/s")
                results.add(f"{name}: receiver's peak", peak / MIB, "MiB")
            (leaver,) = fleet.add_receivers()
            peak = sender_peak(fleet, leaver, fleet.workers.pop(leaver)) - fleet.stored
            results.add(f"{name}: sender's peak", peak / MIB, "MiB")
            fleet.run("rm", *(f"w1-{size}-{index}" for index in range(count)))
            time.sleep(1)
            (worker,) = fleet.workers.values()
            results.add(f"{name}: 1 s after rm", memory_of(worker, "VmRSS") / MIB, "MiB")


def over_bound(results: Results, repeats: int) -> None:
    # Only this group needs the Python extension.
    from tests.e2e.churn import CHURNS, Churn, bound, large_sizes, long_keys

    cases: list[tuple[str, int, Callable[[Churn], None]]] = [
        *((name, 96 * MIB, run) for name, run in CHURNS.items()),
        ("the longest keys", 96 * MIB, lambda churn: long_keys(churn, 4096)),
        ("large sizes", 2 * GIB, large_sizes),
        ("a million of 100 bytes", 128 * MIB, lambda churn: churn.fill(100, most=1_000_000)),
    ]
    for name, limit, run in cases:
        for _ in range(repeats):
            with Fleet(tls=True) as fleet:
                first = start_worker(fleet, "first", limit)
                run(Churn(f"{fleet.host}:{fleet.port}", limit, fleet.secret))
                peaks = {"peak": memory_of(first, "VmHWM")}
                second = start_worker(fleet, "second", limit)
                time.sleep(SETTLING_SECONDS)
                peaks["sender's peak"] = sender_peak(fleet, "first", first)
                peaks["receiver's peak"] = memory_of(second, "VmHWM")
                restart_coordinator(fleet)
                peaks["peak on joining again"] = memory_of(second, "VmHWM")
            for kind, peak in peaks.items():
                results.add(f"{name}, {limit // MIB} MiB: {kind}", peak / bound(limit), "x")


def start_worker(fleet: Fleet, name: str, limit: int) -> subprocess.Popen[str]:
    worker = fleet.start("worker", "--name", name, "--memory", f"{limit}B")
    read_line(worker)
    return worker


def sender_peak(fleet: Fleet, leaver: str, process: subprocess.Popen[str]) -> int:
    peak = memory_of(process, "VmHWM")
    fleet.run("drain", leaver)
    while now := memory_of(process, "VmHWM"):
        peak = now
        time.sleep(0.005)
    return peak


def restart_coordinator(fleet: Fleet) -> None:
    """Returns once the new coordinator knows all the objects again."""

    def objects() -> int:
        return sum(w["objects"] for w in json.loads(fleet.run("status", "--json"))["workers"])

    before = objects()
    fleet.restart_coordinator()
    wait_until(lambda: objects() == before, every=0.1)
