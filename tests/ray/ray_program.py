"""A program to protect, and the commands of docs/ray.md to protect it with."""

import os
import random
import re
import subprocess
import time
from collections import Counter
from pathlib import Path

import ray

import sluice.ray

MANUAL = (Path(__file__).parents[2] / "docs" / "ray.md").read_text()
# The manual's command lines, by subcommand. The coordinator's subcommand is empty.
COMMANDS = {
    name: line.split()
    for line, name in re.findall(r"^python (-m sluice\.ray ((?:\w[\w-]*)?)[^#\n]*)", MANUAL, re.M)
}


def start(cluster, command, *flags, node="", **options):
    """Runs the manual's command line, with further flags."""
    values = {"ADDRESS": cluster.address, "NODE": node}
    words = [values.get(word, word) for word in COMMANDS[command]]
    if command == "agent":
        # No test may contact the metadata service of the cloud that it runs on.
        words += ["--node-id", node, "--notice-source", "signal"]
    return cluster.start(*words, *flags, **options)


def run(cluster, command, *flags, node=""):
    """Returns the exit status and the output."""
    process = start(cluster, command, *flags, node=node, stdout=subprocess.PIPE)
    output, _ = process.communicate()
    return process.returncode, output


def report(node):
    return next((one for one in sluice.ray.status()["drains"] if one["worker"] == node), None)


def final_report(node):
    found = report(node)
    return found and found["outcome"] != "running" and found


def all_is_saved(node):
    found = report(node)
    return found and found["saved_bytes"] > 0 and found["remaining_bytes"] == 0


def pinned_bytes(cluster, *nodes):
    """Returns the bytes that the nodes' agents pin. They are the only other drivers with any."""
    return sum(
        ref.object_size
        for node in nodes
        for row in cluster.stats(node, with_refs=True).core_workers_stats
        if row.worker_type == ray.core.generated.common_pb2.DRIVER and row.pid != os.getpid()
        for ref in row.object_refs
        if ref.pinned_in_memory
    )


def payload(name, size):
    block = random.Random(name).randbytes(4096)
    return block * (size // len(block))


def unreadable(refs, size):
    """Returns the names of the lost objects among `refs`, which maps names to references."""
    lost = set()
    for name, ref in refs.items():
        try:
            is_intact = ray.get(ref, timeout=60) == payload(name, size)
            assert is_intact, name
        except (ray.exceptions.ObjectLostError, ray.exceptions.RayActorError):
            lost.add(name)
    return lost


def await_all(refs):
    """Waits until the objects exist, without copying them here."""
    ray.wait(list(refs), num_returns=len(refs), fetch_local=False)


def count_runs(log):
    return Counter(log.read_text().splitlines())


@ray.remote
def make(name, size, log=None):
    if log:
        with open(log, "a") as file:
            print(name, file=file)
    return payload(name, size)


@ray.remote(num_cpus=0, max_retries=0)
def wait_for_file(path, size):
    path.with_suffix(".reached").touch()
    while not path.exists():
        time.sleep(0.05)
    return payload("late", size)


@ray.remote(num_cpus=0)
class Helper:
    def make(self, name, size):
        return payload(name, size)

    def put(self, name, size, **options):
        return [ray.put(payload(name, size), **options)]

    def submit(self, options, *arguments):
        return [make.options(**options).remote(*arguments)]

    def touch(self, data=None):
        pass
