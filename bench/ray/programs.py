"""Times whole programs through a notice from a mock of AWS, with and without Sluice."""

# isort: off
from ray_cluster import MIB, Cluster

# isort: on
import argparse
import contextlib
import subprocess
import sys
import time

import workloads
from metadata_service import MetadataService  # type: ignore[import-not-found]

import sluice.ray
from sluice.ray import _private

NO_HANDLING, DRAIN_NODE, SLUICE = METHODS = ("no handling", "drain_node", "sluice")
STORE, CPUS = 400 * MIB, 2
# These count from the program's start.
NOTICE_AT, REPLACEMENT_AT, DEADLINE_AT = 8, 12, 24


def run(name: str, method: str) -> None:
    with Cluster(STORE) as cluster, contextlib.closing(MetadataService("i-1")) as cloud:
        leaver, other = (cluster.add_node(STORE, CPUS) for _ in range(2))
        cluster.await_tasks(leaver, other)
        if method == SLUICE:
            sluice.ray.enable(spot_aware=False)
            cluster.await_agents(cluster.head, leaver, other)
            agent = cluster.start(
                *("-m", "sluice.ray", "agent", "--address", cluster.address, "--node-id", leaver),
                *("--spot-aware", "--notice-source", "aws", "--metadata-url", cloud.url),
                stderr=subprocess.PIPE,
            )
            assert agent.stderr
            assert any("has joined" in line for line in agent.stderr)
        timed = workloads.WORKLOADS[name](cluster.folder, leaver, method == SLUICE)

        began = time.time()
        cluster.at(began + NOTICE_AT, cloud.interrupt, began + DEADLINE_AT)
        if method == DRAIN_NODE:
            cluster.at(began + NOTICE_AT, _private.drain_node, leaver, began + DEADLINE_AT)
        cluster.at(began + REPLACEMENT_AT, cluster.add_node, STORE, CPUS)
        cluster.kill_at(began + DEADLINE_AT, leaver)
        outcome = timed()
        seconds = time.time() - began
        for report in sluice.ray.status()["drains"] if method == SLUICE else ():
            outcome += f"; drain {report['outcome']} {report['lost_because']}"
        print(f"{name:17} {method:12} {seconds:5.1f} s  {outcome}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--programs", nargs="+", choices=workloads.WORKLOADS)
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=METHODS)
    arguments = parser.parse_args()
    names = arguments.programs or workloads.WORKLOADS
    runs = [(name, method) for name in names for method in arguments.methods]
    if len(runs) == 1:
        return run(*runs[0])
    # Ray's libraries keep state of their cluster, so each run has a process of its own.
    for name, method in runs:
        command = [sys.executable, __file__, "--programs", name, "--methods", method]
        subprocess.run(command, check=True)


if __name__ == "__main__":
    main()
