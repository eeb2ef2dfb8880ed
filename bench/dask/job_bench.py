"""Times whole jobs through a wave of notices, with Sluice and with each of Dask's own ways."""

import contextlib
import statistics
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from jobs import JOBS, Job
from processes import COUNTS_RUNS, Cluster, spot, wait_until, wire_bytes

CALM, SLUICE = "calm", "sluice"
NO_HANDLING, GRACEFUL, WAIT = STOCK = ("no handling", "close_gracefully", "wait, then retire")
METHODS = (CALM, *STOCK, SLUICE)
# Waiting for the replacement ends this long before the deadline.
_LAST_MOMENT_SECONDS = 5.0
_SETTLING_SECONDS = 1.5


class Result(NamedTuple):
    seconds: float
    reruns: int
    wire_bytes: int


def run(cluster: Cluster, job: Job, method: str, has_sluice: bool = False) -> Result:
    old = [f"old-{n}" for n in range(job.workers)]
    new = [f"new-{n}" for n in range(0 if method == CALM else job.leavers)]
    for name in old + new:
        flags = spot(job.notice) if method == SLUICE or has_sluice else ()
        cluster.start(name, *job.flags, *flags, memory=job.memory)
    cluster.wait_for_boot(*old, *new)
    for name in old:
        cluster.join(name)
    wait_until(lambda: len(cluster.workers()) == job.workers)
    time.sleep(_SETTLING_SECONDS)
    addresses = {name: info["address"] for name, info in cluster.workers().items()}
    timed = job.prepare(cluster.client)

    def notify(leaver: str, replacement: str) -> None:
        if method == SLUICE:
            cluster.notify(leaver)
        elif method == GRACEFUL:
            cluster.close_gracefully(addresses[leaver])
        elif method == WAIT:
            patience = job.notice - _LAST_MOMENT_SECONDS
            with contextlib.suppress(TimeoutError):
                wait_until(lambda: replacement in cluster.workers(), patience, pause=0.25)
            cluster.client.retire_workers([addresses[leaver]])

    began, bytes_before = time.perf_counter(), wire_bytes()
    for n, (leaver, replacement) in enumerate(zip(old, new, strict=False)):
        at = job.first_notice_at + n * job.apart
        cluster.later(at, notify, leaver, replacement)
        cluster.later(at + job.boot, cluster.join, replacement)
        cluster.later(at + job.notice, cluster.kill, leaver)
    if not timed():
        raise SystemExit(f"{job.prepare.__name__} gave a wrong result with {method}")
    return Result(time.perf_counter() - began, cluster.reruns(), wire_bytes() - bytes_before)


def measure(job: Job, method: str, protect: str | None = None) -> Result:
    env = {**COUNTS_RUNS, **job.env, **({"DASK_SLUICE__PROTECT": protect} if protect else {})}
    with (
        tempfile.TemporaryDirectory() as folder,
        Cluster(Path(folder), env=env) as cluster,
        cluster.client.as_current(),
    ):
        return run(cluster, job, method, has_sluice=protect is not None)


def compare_protection(names: Sequence[str], modes: Sequence[str], runs: int) -> None:
    """Times the jobs on a calm cluster, in plain Dask and with each mode, in turns."""
    print(f"{'job':24} {'protect':14} {'mean':>7} {'slower':>7} {'on the wire':>12}  each run")
    for name in names:
        results: dict[str | None, list[Result]] = {mode: [] for mode in (None, *modes)}
        for _ in range(runs):
            for mode, found in results.items():
                found.append(measure(JOBS[name], CALM, mode))
        plain = statistics.mean(one.seconds for one in results[None])
        for mode, found in results.items():
            mean = statistics.mean(one.seconds for one in found)
            print(
                f"{name:24} {mode or 'plain Dask':14} {mean:5.1f} s {mean / plain - 1:+7.1%}",
                f"{statistics.mean(one.wire_bytes for one in found) / 1e6:9.0f} MB ",
                *(f"{one.seconds:.1f}" for one in found),
                flush=True,
            )


def compare(names: Sequence[str], methods: Sequence[str]) -> None:
    print(f"{'job':24} {'method':18} {'time':>7} {'run again':>10} {'on the wire':>12}")
    ratios = []
    for name in names:
        job, seconds = JOBS[name], {}
        for method in methods:
            result = measure(job, method)
            seconds[method] = result.seconds
            print(
                f"{name:24} {method:18} {result.seconds:5.1f} s {result.reruns:10}",
                f"{result.wire_bytes / 1e6:9.0f} MB",
                flush=True,
            )
        if seconds.keys() >= {SLUICE, *STOCK}:
            best = min(seconds[method] for method in STOCK)
            print(f"{name:24} sluice takes {seconds[SLUICE] / best:.2f}x the best stock way")
            ratios.append(seconds[SLUICE] / seconds[GRACEFUL])
    if ratios:
        print(f"geometric mean: {statistics.geometric_mean(ratios):.2f}x {GRACEFUL}")
