"""What Sluice is measured against. Each move returns the seconds that it took."""

import importlib
import importlib.util
import json
import os
import shutil
import socket
import tempfile
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path

from tests.e2e.network import Host

from .machine import huge_pages, level_memory, read_line, spawn, wait_until

HOW_TO_GET = {
    "iperf3": "apt-get install iperf3",
    "valkey-server": "micromamba create -p DIR -c conda-forge 'valkey-server>=9', then put DIR/bin "
    "on the PATH",
    "minio": "scripts/test-bucket installs it, from conda-forge",
    "distributed": ".venv/bin/pip install distributed numpy",
    "pyarrow": ".venv/bin/pip install pyarrow",
    # The transfer engine needs none of its dependencies, which would change how Dask behaves.
    "mooncake": "apt-get install libibverbs1, and .venv/bin/pip install --no-deps "
    "mooncake-transfer-engine-non-cuda. It listens on every address, so it is also left out "
    "unless this runs in a network namespace that has only loopback",
}
MODULES = ("distributed", "pyarrow", "mooncake")


def only_loopback() -> bool:
    return [name for _, name in socket.if_nameindex()] == ["lo"]


def installed(peer: str) -> bool:
    if peer == "mooncake" and not only_loopback():
        return False
    return bool(importlib.util.find_spec(peer) if peer in MODULES else shutil.which(peer))


def bare_socket(count: int, size: int, *, touched: bool) -> float:
    """One TCP connection, and one blocking call for each object on each side."""
    total = count * size
    with ExitStack() as owner:
        source = owner.enter_context(huge_pages(total, touched=True))
        noise = os.urandom(size)
        for _ in range(count):
            source.write(noise)
        level_memory(total)
        target = owner.enter_context(huge_pages(total, touched=touched))
        sent, received = (owner.enter_context(memoryview(each)) for each in (source, target))
        listener = owner.enter_context(socket.create_server(("127.0.0.1", 0)))
        sender = owner.enter_context(socket.create_connection(listener.getsockname()))
        receiver = owner.enter_context(listener.accept()[0])

        def send() -> None:
            for at in range(0, total, size):
                sender.sendall(sent[at : at + size])

        began = time.perf_counter()
        sending = owner.enter_context(ThreadPoolExecutor()).submit(send)
        for at in range(0, total, size):
            receiver.recv_into(received[at : at + size], size, socket.MSG_WAITALL)
        sending.result()
        return time.perf_counter() - began


def iperf3(paths: Sequence[tuple[Host, Host]], seconds: int = 2, streams: int = 1) -> float:
    """Returns the bytes a second that arrive, over all the paths at once."""
    with ExitStack() as owner:
        for port, (_, receiver) in enumerate(paths, 5201):
            with receiver.entered():
                read_line(spawn(owner, "iperf3", "--server", "--forceflush", "--port", port))
        clients = []
        for port, (sender, receiver) in enumerate(paths, 5201):
            flags = ("--client", receiver.address, "--port", port, "--time", seconds, "--json")
            with sender.entered():
                clients.append(spawn(owner, "iperf3", *flags, "--parallel", streams))
        ends = [json.loads(client.communicate()[0])["end"] for client in clients]
        return float(sum(end["sum_received"]["bits_per_second"] for end in ends)) / 8


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


class ValkeyNode:
    def __init__(self, owner: ExitStack) -> None:
        self.port, self.bus_port = free_port(), free_port()
        folder = Path(owner.enter_context(tempfile.TemporaryDirectory()))
        settings = f"""--bind 127.0.0.1 --port {self.port} --cluster-port {self.bus_port}
            --cluster-enabled yes --cluster-allow-replica-migration no --rdbcompression no"""
        spawn(
            owner, "valkey-server", *settings.split(), "--save", "", "--logfile", "log", cwd=folder
        )
        self.socket = owner.enter_context(socket.socket())
        wait_until(lambda: self.socket.connect_ex(("127.0.0.1", self.port)) == 0)
        self.replies = owner.enter_context(self.socket.makefile("rb"))

    def reply(self) -> str:
        line = self.replies.readline().decode().strip()
        if not line or line[0] == "-":
            raise RuntimeError(f"Valkey: {line}")
        return self.replies.read(int(line[1:]) + 2).decode().strip() if line[0] == "$" else line[1:]

    def ask(self, command: str) -> str:
        self.socket.sendall(f"{command}\r\n".encode())
        return self.reply()

    def load(self, count: int, size: int) -> None:
        tail = b"$%d\r\n%b\r\n" % (size, os.urandom(size))
        for first in range(0, count, 1000):
            keys = range(first, min(first + 1000, count))
            for key in keys:
                self.socket.sendall(b"*3\r\n$3\r\nSET\r\n$8\r\n%08d\r\n%b" % (key, tail))
            for _ in keys:
                self.reply()

    def owns_slots(self) -> bool:
        mine = next(line for line in self.ask("CLUSTER NODES").splitlines() if "myself" in line)
        return mine.endswith(" 0-16383")


class Valkey(ExitStack):
    """Two nodes that pass all slots back and forth with CLUSTER MIGRATESLOTS."""

    def __init__(self, count: int, size: int) -> None:
        super().__init__()
        self.count, self.size = count, size
        self.nodes = full, empty = ValkeyNode(self), ValkeyNode(self)
        full.ask("CLUSTER ADDSLOTSRANGE 0 16383")
        full.ask(f"CLUSTER MEET 127.0.0.1 {empty.port} {empty.bus_port}")
        wait_until(lambda: all("state:ok" in node.ask("CLUSTER INFO") for node in self.nodes))
        full.load(count, size)

    def move(self) -> float:
        full, empty = self.nodes
        self.nodes = empty, full
        level_memory(self.count * self.size)
        began = time.perf_counter()
        full.ask(f"CLUSTER MIGRATESLOTS SLOTSRANGE 0 16383 NODE {empty.ask('CLUSTER MYID')}")
        wait_until(empty.owns_slots, every=0.01)
        seconds = time.perf_counter() - began
        if int(empty.ask("DBSIZE")) != self.count:
            raise RuntimeError("Valkey has not moved every key")
        wait_until(lambda: full.ask("DBSIZE") == "0")
        wait_until(lambda: "lazyfree_pending_objects:0" in full.ask("INFO memory"))
        return seconds


class Dask(ExitStack):
    """Scattered arrays, moved to a new worker by `retire_workers`."""

    def __init__(self, count: int, size: int) -> None:
        super().__init__()
        self.bytes = count * size
        distributed, numpy = map(importlib.import_module, ("distributed", "numpy"))
        self.cluster = distributed.LocalCluster(
            n_workers=1,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            memory_limit=0,
            silence_logs=50,
        )
        self.callback(self.close_cluster)
        self.client = self.enter_context(distributed.Client(self.cluster))
        arrays = [numpy.frombuffer(os.urandom(size), "u1") for _ in range(count)]
        self.futures = self.client.scatter(arrays, hash=False, direct=True)

    def close_cluster(self) -> None:
        with suppress(TimeoutError):
            self.cluster.close()

    def move(self) -> float:
        (leaver,) = self.client.nthreads()
        self.cluster.scale(2)
        self.client.wait_for_workers(2)
        level_memory(self.bytes)
        began = time.perf_counter()
        retired = self.client.retire_workers([leaver], close_workers=False, remove=False)
        seconds = time.perf_counter() - began
        if leaver not in retired:
            raise RuntimeError("Dask has not retired the worker")
        self.cluster.sync(self.cluster.scale_down, [retired[leaver]["name"]])
        wait_until(lambda: len(self.client.nthreads()) == 1, every=0.05)
        return seconds
