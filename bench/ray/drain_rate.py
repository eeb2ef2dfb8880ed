"""Measures drains beside a driver's own pull of as many objects, on loopback. See docs/ray.md.

A drain is timed from the notice to the release. It does more than the pull: it lists the objects,
pins each copy, waits until the owner knows of it, and checks once more before the release.
"""

# isort: off
from ray_cluster import MIB, Cluster, on, wait_for

# isort: on
import argparse
import statistics
import time
from collections.abc import Iterator
from typing import Any

import ray

import sluice.ray

# Ray keeps a task's output in the store only above 100 KiB.
SHAPES = {"large": (64, 8 * MIB), "small": (2000, 128 << 10)}
STORE = 1000 * MIB


@ray.remote
def make(count: int, size: int) -> Iterator[bytes]:
    for index in range(count):
        yield bytes([index % 256]) * size


def fill(node: str, count: int, size: int) -> list[Any]:
    refs: Any = make.options(num_returns=count, max_retries=0, **on(node)).remote(count, size)
    ray.wait(refs, num_returns=count, fetch_local=False)
    return list(refs)


def measure(cluster: Cluster, count: int, size: int) -> dict[str, float]:
    """Returns times in seconds. Only the head can receive, so both methods use the same path."""

    def await_empty_head() -> None:
        wait_for(lambda: cluster.stats(cluster.head).store_stats.object_store_bytes_used < size)

    [node] = cluster.add_workers(1, STORE)
    cluster.await_agents(cluster.head, node)
    # The first pull touches the memory that the others use.
    for _ in range(2):
        await_empty_head()
        refs = fill(node, count, size)
        began = time.monotonic()
        ray.wait(refs, num_returns=count)
        pull = time.monotonic() - began
        del refs

    await_empty_head()
    refs = fill(node, count, size)
    [report] = sluice.ray.drain(node, within=60)
    cluster.await_death(node)
    for index, ref in enumerate(refs):
        assert ray.get(ref) == bytes([index % 256]) * size
    assert report["finished_at"]
    assert report["first_byte_at"]
    return {
        "ray.wait": pull,
        "first byte to release": report["finished_at"] - report["first_byte_at"],
        "notice to release": report["finished_at"] - report["noticed_at"],
        "estimate": report["estimated_seconds"] or float("nan"),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shape", choices=SHAPES, help="Default: each")
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    with Cluster(STORE) as cluster:
        sluice.ray.enable(policy=sluice.Policy(hold="none"), spot_aware=False)
        for count, size in [SHAPES[arguments.shape]] if arguments.shape else SHAPES.values():
            runs = [measure(cluster, count, size) for _ in range(arguments.repeats)]
            print(f"{count} x {size >> 10} KiB, median (least to most) of {len(runs)}:")
            for name in runs[0]:
                times = [run[name] for run in runs]
                median = statistics.median(times)
                print(
                    f"  {name:22} {median:5.2f} s ({min(times):.2f} to {max(times):.2f})"
                    f" {count * size / median / 1e6:6.0f} MB/s"
                )


if __name__ == "__main__":
    main()
