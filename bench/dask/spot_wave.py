"""Every worker of a cluster is noticed, one second apart, and killed at its deadline.

The firm notice is `drain(within=GRACE)`, and the assumed one is SIGTERM. The stock way that waits
calls `retire_workers` when the replacement has joined, or after PATIENCE. Bytes are read from
loopback's counters, so the wave needs a network namespace of its own.

Under an assumed deadline the data moves over three times: as the notices spread, then to the first
replacement, which is the only safe place, and then to the others. Under a firm one, joins and
samples add about 10 MiB for each worker. On a busy machine a sample can stall, and leavers then
start before their replacements have joined, which spreads the data less evenly.
"""

import time
from dataclasses import dataclass
from typing import Any

import numpy as np
from processes import SLUICE, Cluster, spot, wait_until, wire_bytes

import sluice.dask

WORKERS, ARRAYS, ARRAY_BYTES = 6, 240, 1 << 20
GRACE, APART, PATIENCE = 20.0, 1.0, 15.0
FIRM, ASSUMED = "sluice, firm deadline", "sluice, assumed deadline"
METHODS = ("close_gracefully", "wait, then retire_workers", FIRM, ASSUMED)
# The probes of the first workers end within this time, so none is taken for the loading of data.
_PROBES_END_WITHIN = 2.0
# The benchmark's own questions are on the wire too.
_POLL_SECONDS = 0.5


@dataclass
class Result:
    lost: int
    recomputed: int
    # All bytes on the wire from the first join to the end of the wave, except while the client
    # loads the data, as a multiple of that data.
    moved_ratio: float
    # The part of that which was values that workers sent each other.
    values_ratio: float
    fullest_to_mean: float


def array(index: int) -> Any:
    return np.random.default_rng(index).integers(0, 256, ARRAY_BYTES, dtype=np.uint8)


def run(cluster: Cluster, method: str, replaced_after: float | None) -> Result:
    """Without `replaced_after`, replacements come too late, and Sluice has a parking worker."""
    by_sluice = method in (FIRM, ASSUMED)
    client, flags = cluster.client, spot(GRACE) if by_sluice else ()
    old, new = ([f"{age}-{n}" for n in range(WORKERS)] for age in ("old", "new"))
    uncounted = wire_bytes()
    for name in old + new:
        cluster.start(name, *flags)
    cluster.wait_for_boot(*old, *new)
    for name in old:
        cluster.join(name)
    wait_until(lambda: cluster.workers().keys() == set(old), pause=_POLL_SECONDS)
    time.sleep(_PROBES_END_WITHIN)
    addresses = {name: info["address"] for name, info in cluster.workers().items()}
    loading_from = wire_bytes()
    scattered = client.scatter([array(index) for index in range(ARRAYS)], hash=False)
    computed = client.map(lambda _: time.time_ns(), range(4 * WORKERS))
    stamps = client.gather(computed)
    uncounted += wire_bytes() - loading_from
    if by_sluice and replaced_after is None:
        cluster.add("parking", *SLUICE, "--park-size", "1GiB")

    def drain(name: str) -> None:
        sluice.dask.drain(client, name, within=GRACE, wait=False)

    for n, (leaver, replacement) in enumerate(zip(old, new, strict=True)):
        notice_at, address = n * APART, addresses[leaver]
        if by_sluice:
            cluster.later(notice_at, drain if method == FIRM else cluster.notify, leaver)
        elif method == "close_gracefully":
            cluster.later(notice_at, cluster.close_gracefully, address)
        else:
            # A replacement takes a moment to register.
            wait = min(PATIENCE, (replaced_after or PATIENCE) + 0.3)
            cluster.later(notice_at + wait, client.retire_workers, [address])
        cluster.later(notice_at + GRACE, cluster.kill, leaver)
        cluster.later(notice_at + (replaced_after or GRACE + WORKERS), cluster.join, replacement)
    wait_until(
        lambda: cluster.workers().keys() - {"parking"} == set(new), seconds=90, pause=_POLL_SECONDS
    )
    if "parking" in cluster.processes:
        parking = cluster.workers()["parking"]["address"]
        wait_until(lambda: not client.has_what([parking])[parking], pause=_POLL_SECONDS)

    time.sleep(0.5)  # The recorders write every 0.25 s.
    moved, values = wire_bytes() - uncounted, cluster.sent_bytes()
    held = [len(keys) for keys in _scattered_by_worker(cluster, scattered, new)]
    intact = sum(
        future.status == "finished" and np.array_equal(future.result(), array(index))
        for index, future in enumerate(scattered)
    )
    return Result(
        lost=ARRAYS - intact,
        recomputed=sum(a != b for a, b in zip(stamps, client.gather(computed), strict=True)),
        moved_ratio=moved / (ARRAYS * ARRAY_BYTES),
        values_ratio=values / (ARRAYS * ARRAY_BYTES),
        fullest_to_mean=max(held) * WORKERS / max(1, sum(held)),
    )


def _scattered_by_worker(cluster: Cluster, futures: list[Any], names: list[str]) -> list[set[str]]:
    keys, workers, has_what = {f.key for f in futures}, cluster.workers(), cluster.client.has_what()
    return [keys & set(has_what[workers[name]["address"]]) for name in names]
