"""Drains one of three nodes that hold 100,000 small objects, beside a plain pull."""

import os

# Ray would otherwise send outputs under 100 KiB to their owner, and store none on their node.
os.environ["RAY_max_direct_call_object_size"] = "4096"  # noqa: SIM112

# isort: off
from ray_cluster import MIB, Cluster, on, wait_for

# isort: on
import argparse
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
# Each case has so many objects on the leaver, and so many on the other worker.
CASES = [(1000, 0), (1000, 99_000), (33_000, 67_000), (100_000, 0)]


@ray.remote(num_returns=BATCH, max_retries=0)
def make() -> Iterator[bytes]:
    for index in range(BATCH):
        yield bytes([index % 256]) * SIZE


def fill(node: str, count: int) -> list[Any]:
    task: Any = make.options(**on(node))
    refs = [ref for _ in range(count // BATCH) for ref in task.remote()]
    ray.wait(refs, num_returns=count, fetch_local=False)
    return refs


def time_surveys(node: str) -> tuple[float, float]:
    """Returns how long the first survey takes, and a later one that locates every object again."""
    survey, times = Survey(), []
    for nodes in ([], [node], [node]):
        began = time.monotonic()
        _snapshot.take(lambda one, nodes=nodes: survey.add_objects(one, nodes, (), True, True))  # type: ignore[misc]
        times.append(time.monotonic() - began)
    return times[1], times[2]


def measure(count: int, elsewhere: int) -> None:
    with Cluster(STORE) as cluster:
        sluice.ray.enable(policy=sluice.Policy(hold="latest"), spot_aware=False)
        leaver, other = cluster.add_workers(2, STORE)
        cluster.await_agents(cluster.head, leaver, other)
        others = fill(other, elsewhere)

        refs = fill(leaver, count)
        began = time.monotonic()
        for start in range(0, count, BATCH):
            ray.wait(refs[start : start + BATCH], num_returns=BATCH)
        pull = time.monotonic() - began
        del refs
        wait_for(lambda: cluster.stats(cluster.head).store_stats.num_local_objects < BATCH)

        refs = fill(leaver, count)
        first, later = time_surveys(leaver)
        [report] = sluice.ray.drain(leaver, within=20 + 3 * pull, wait=False)
        sampled = 0
        while not report["first_byte_at"]:
            sampled = report["copied_early_bytes"]
            time.sleep(0.2)
            [report] = sluice.ray.status()["drains"]
        [report] = _api.await_reports([report])
        cluster.await_death(leaver)
        assert all(value[0] == n % BATCH % 256 for n, value in enumerate(ray.get(refs)))
        assert report["finished_at"]
        assert report["first_byte_at"]
        assert report["deadline"]
        took = report["finished_at"] - report["first_byte_at"]
        # The hold's sample has gone ahead, and does not count towards the rate.
        share = 1 - sampled / (count * SIZE)
        print(
            f"{count:7} {len(others):9} {first:7.2f} s {later:7.2f} s {count / pull:9.0f}/s",
            f"{count * share / took:7.0f}/s {took:6.1f} s {report['estimated_seconds']:7.1f} s",
            f"{report['deadline'] - report['finished_at']:6.1f} s",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--case", type=int, nargs=2, metavar=("LEAVER", "ELSEWHERE"))
    arguments = parser.parse_args()
    print(
        " leaver elsewhere   survey 1  survey 2    ray.wait    Sluice     took  estimate  to spare"
    )
    for count, elsewhere in [arguments.case] if arguments.case else CASES:
        measure(count, elsewhere)


if __name__ == "__main__":
    main()
