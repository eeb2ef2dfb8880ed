"""Drains one of three nodes that hold 100,000 small objects, beside a plain pull."""

import os

# Ray would otherwise send outputs under 100 KiB to their owner, and store none on their node.
os.environ["RAY_max_direct_call_object_size"] = "4096"  # noqa: SIM112

# isort: off
from ray_cluster import MIB, Cluster, on

# isort: on
import argparse
import functools
import statistics
import time
from collections.abc import Iterator
from typing import Any

import ray

import sluice.ray
from sluice.ray import _api
from sluice.ray.head import _snapshot
from sluice.ray.head._survey import Survey

SIZE = 8 << 10
STORE = 1500 * MIB
BATCH = 1000
MOST_PULLED = 10_000


@ray.remote(num_returns=BATCH, max_retries=0)
def make() -> Iterator[bytes]:
    for index in range(BATCH):
        yield bytes([index % 256]) * SIZE


def fill(node: str, count: int) -> list[Any]:
    task: Any = make.options(**on(node))
    refs = [ref for _ in range(count // BATCH) for ref in task.remote()]
    ray.wait(refs, num_returns=count, fetch_local=False)
    return refs


def time_surveys(node: str, elsewhere: int) -> None:
    """Times the first survey, and later ones that locate every object on the node again."""
    survey, times = Survey(), []
    for nodes in ([], *[[node]] * 6):
        add = functools.partial(
            survey.add_objects, leaving=nodes, ignored=(), must_list=True, must_locate=True
        )
        began = time.monotonic()
        _snapshot.take(add)
        times.append(time.monotonic() - began)
    first, later = times[1], statistics.median(times[2:])
    print(f"with {elsewhere} elsewhere: first survey {first:.2f} s, later ones {later:.2f} s")


def pull_rate(refs: list[Any]) -> float:
    began = time.monotonic()
    for start in range(0, len(refs), BATCH):
        ray.wait(refs[start : start + BATCH], num_returns=BATCH)
    return len(refs) / (time.monotonic() - began)


def time_drain(node: str, count: int, within: float) -> None:
    [report] = sluice.ray.drain(node, within=within, wait=False)
    held = report
    while not report["first_byte_at"]:
        held = report
        time.sleep(0.2)
        [report] = sluice.ray.status()["drains"]
    [report] = _api.await_reports([report])
    assert report["outcome"] == "complete", report
    assert report["finished_at"]
    assert report["first_byte_at"]
    assert report["deadline"]
    took = report["finished_at"] - report["first_byte_at"]
    # The hold's sample has gone ahead, and does not count towards the rate.
    moved = count - held["copied_early_bytes"] / SIZE
    print(
        f"Sluice: {moved / took:.0f} objects a second, in {took:.1f} s,",
        f"estimated at {report['estimated_seconds']:.1f} s,",
        f"with {report['deadline'] - report['finished_at']:.1f} s to spare",
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--leaver", type=int, default=33, help="thousands of objects")
    parser.add_argument("--elsewhere", type=int, default=67, help="thousands of objects")
    arguments = parser.parse_args()
    count, elsewhere = arguments.leaver * BATCH, arguments.elsewhere * BATCH
    with Cluster(STORE) as cluster:
        sluice.ray.enable(spot_aware=False)
        leaver, other = cluster.add_workers(2, STORE)
        cluster.await_agents(cluster.head, leaver, other)
        refs = fill(leaver, count)
        time_surveys(leaver, 0)
        others = fill(other, elsewhere)
        time_surveys(leaver, elsewhere)

        rate = pull_rate(others[:MOST_PULLED])
        print(f"ray.wait: {rate:.0f} objects a second")
        time_drain(leaver, count, within=20 + 2.5 * count / rate)
        cluster.await_death(leaver)
        for n in range(0, count, 101):
            assert ray.get(refs[n])[0] == n % BATCH % 256


if __name__ == "__main__":
    main()
