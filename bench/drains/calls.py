"""A client's calls with values of 1 KiB, beside Valkey's, and a worker's local reads.

One program drives both servers from one thread, without TLS: a coordinator with one worker, and a
Valkey that saves nothing, through hiredis. A Valkey batch is a pipeline, and each batch ends before
the next begins. Each run starts new servers. It puts new keys in random order, gets them and
compares every byte, and then overwrites them. A local read does not touch the object's bytes.

Sluice's single call is four messages among three processes, where Valkey's is two between two. A
page of puts takes three round trips, where a pipeline takes one. An overwrite stores the new
version beside the old one, records a tombstone, and then has the worker erase the old one.
"""

import socket
import subprocess
import tempfile
from contextlib import ExitStack

from .fleet import BUILD, Fleet
from .machine import KIB, level_memory, spawn, wait_until
from .peers import free_port, installed
from .results import Results

# For each length of a batch, how many objects are timed.
COUNTS = {1: 10_000, 100: 100_000, 1000: 100_000}


def timed(*words: object) -> dict[str, float]:
    command = [str(BUILD / "bench" / "calls_bench"), *map(str, words)]
    lines = subprocess.check_output(command, text=True).splitlines()
    return {name: float(time) for name, time in map(str.split, lines)}


def start_sluice(owner: ExitStack) -> int:
    fleet = owner.enter_context(Fleet())
    fleet.add_worker()
    return int(fleet.port)


def start_valkey(owner: ExitStack) -> int:
    port = free_port()
    folder = owner.enter_context(tempfile.TemporaryDirectory())
    settings = ("--bind", "127.0.0.1", "--port", port, "--save", "", "--logfile", "log")
    spawn(owner, "valkey-server", *settings, cwd=folder)
    with socket.socket() as probe:
        wait_until(lambda: probe.connect_ex(("127.0.0.1", port)) == 0)
    return port


def calls(_: ExitStack, repeats: int) -> Results:
    results = Results("Time for each object of 1 KiB, from one client on loopback")
    servers = {"Sluice": start_sluice}
    if installed("valkey-server"):
        servers["Valkey"] = start_valkey
    for batch, count in COUNTS.items():
        for _run in range(repeats):
            times = {}
            for server, start in servers.items():
                with ExitStack() as owner:
                    port = start(owner)
                    level_memory(4 * count * KIB)
                    times[server] = timed(server.lower(), port, batch, count)
            for call in times["Sluice"]:
                row = f"single {call}" if batch == 1 else f"{call} in batches of {batch:,}"
                for server in servers:
                    against = [f"Valkey, {row}"] if server == "Sluice" else []
                    results.add(f"{server}, {row}", times[server][call], "µs", *against)
    return results


def local_reads(_: ExitStack, repeats: int) -> Results:
    results = Results("Worker::read, of keys in random order")
    for _run in range(repeats):
        for name, time in timed("local").items():
            count, size = map(int, name.split("x"))
            results.add(f"{count:,} x {size // KIB:,} KiB", time * 1000, "ns")
    return results
