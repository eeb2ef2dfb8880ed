"""A Dask worker's drain through Sluice's adapter, beside `retire_workers`."""

import json
import os
import subprocess
import sys
from contextlib import ExitStack

from .fleet import BUILD
from .results import Results

ROOT = BUILD.parent
GIGABYTES = 128 * (16 << 20) / 1e9


def timed(repeats: int, *flags: str) -> dict[str, list[float]]:
    """Returns each contender's seconds, with the Python package of this checkout."""
    script = ROOT / "bench" / "dask" / "dask_bench.py"
    command = [sys.executable, str(script), "arrays", "--json", "--runs", str(repeats), *flags]
    path = os.pathsep.join(str(folder / "python") for folder in (ROOT, BUILD))
    seconds: dict[str, list[float]] = json.loads(
        subprocess.check_output(command, env={**os.environ, "PYTHONPATH": path})
    )
    return seconds


def dask(_: ExitStack, repeats: int) -> Results:
    results = Results("A Dask worker with 128 arrays of 16 MiB, on loopback")
    for suffix, flags in (("", ()), (" with TLS", ("--tls",))):
        seconds = timed(repeats, *flags)
        peer = f"retire_workers{suffix}"
        for ours, theirs in zip(seconds["Sluice"], seconds["retire_workers"], strict=True):
            results.add(f"Sluice{suffix}", GIGABYTES / ours, "GB/s", peer)
            results.add(peer, GIGABYTES / theirs, "GB/s")
    return results
