"""Transfer engines that Sluice is measured against, with the best settings found for each.

A sender process holds the objects. Each move starts a new receiver process, as a drain has a new
worker, and is timed there from the first request to the last byte. Starting, connecting,
registering memory and comparing checksums are outside the timing, and the page faults of the
receiver's fresh memory are inside it. Neither engine checksums or encrypts on the way.
"""

import ctypes
import importlib
import mmap
import os
import subprocess
import sys
import time
import zlib
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from typing import Any, ClassVar

from tests.e2e.network import ENVIRONMENT, LIBC

from .fleet import BUILD
from .machine import MADV_POPULATE_WRITE, MIB, huge_pages, level_memory, read_line, spawn
from .peers import only_loopback

FLIGHT_STREAMS = 8
FLIGHT_BATCH_BYTES = MIB


def address_of(memory: mmap.mmap) -> int:
    return ctypes.addressof(ctypes.c_char.from_buffer(memory))


def random_objects(count: int, size: int) -> mmap.mmap:
    memory = huge_pages(count * size, touched=True)
    noise = memoryview(os.urandom(size + count))
    for index in range(count):
        memory.write(noise[index : index + size])
    return memory


def serve(memory: mmap.mmap, *address: object) -> None:
    """Tells the parent process what to expect and where, and lasts as long as it does."""
    print(zlib.crc32(memory), *address, flush=True)
    sys.stdin.read()


def receive(memory: mmap.mmap, *tasks: Callable[[], None]) -> None:
    """Runs the tasks at once, and tells the parent process their time and what has arrived."""
    level_memory(len(memory))
    with ThreadPoolExecutor(len(tasks)) as threads:
        began = time.perf_counter()
        for running in [threads.submit(task) for task in tasks]:
            running.result()
        seconds = time.perf_counter() - began
    print(seconds, zlib.crc32(memory), flush=True)


def check_mooncake(status: int) -> None:
    if status != 0:
        raise RuntimeError(f"Mooncake has failed with {status}")


def start_mooncake(memory: mmap.mmap) -> Any:
    if not only_loopback():
        raise RuntimeError("Mooncake listens on every address, so it needs a network namespace")
    engine = importlib.import_module("mooncake.engine").TransferEngine()
    check_mooncake(engine.initialize("127.0.0.1", "P2PHANDSHAKE", "tcp", ""))
    check_mooncake(engine.register_memory(address_of(memory), len(memory)))
    return engine


def mooncake_sender(count: int, size: int) -> None:
    memory = random_objects(count, size)
    engine = start_mooncake(memory)
    serve(memory, engine.get_rpc_port(), address_of(memory))


def mooncake_receiver(count: int, size: int, port: int, source: int) -> None:
    memory = huge_pages(count * size, touched=False)
    engine, target = start_mooncake(memory), address_of(memory)

    def read(length: int) -> None:
        here, there = (list(range(at, at + count * size, size)) for at in (target, source))
        lengths = [length] * count
        check_mooncake(engine.batch_transfer_sync_read(f"127.0.0.1:{port}", here, there, lengths))

    # The first batch makes the connections. The pages that it touches are given back.
    read(1)
    memory.madvise(mmap.MADV_DONTNEED)

    # Mooncake receives on one thread, so another faults the pages in ahead of it.
    def fault_in() -> None:
        for at in range(target, target + len(memory), size):
            LIBC.madvise(ctypes.c_void_p(at), ctypes.c_size_t(size), MADV_POPULATE_WRITE)

    receive(memory, partial(read, size), fault_in)


def flight_sender(count: int, size: int) -> None:
    arrow, flight = map(importlib.import_module, ("pyarrow", "pyarrow.flight"))
    memory = random_objects(count, size)
    share = len(memory) // FLIGHT_STREAMS

    def batch_at(offset: int) -> Any:
        part = arrow.py_buffer(memory).slice(offset, FLIGHT_BATCH_BYTES)
        column = arrow.Array.from_buffers(arrow.uint8(), len(part), [None, part])
        return arrow.record_batch({"bytes": column})

    tables = [
        arrow.Table.from_batches(map(batch_at, range(at, at + share, FLIGHT_BATCH_BYTES)))
        for at in range(0, len(memory), share)
    ]

    # A stream of a table is written by C++, without the interpreter's lock.
    def do_get(_server: object, _context: object, ticket: Any) -> Any:
        return flight.RecordBatchStream(tables[int(ticket.ticket)])

    server = type("Server", (flight.FlightServerBase,), {"do_get": do_get})("grpc://127.0.0.1:0")
    serve(memory, server.port)


def flight_receiver(count: int, size: int, port: int) -> None:
    flight = importlib.import_module("pyarrow.flight")
    clients = [flight.connect(f"grpc://127.0.0.1:{port}") for _ in range(FLIGHT_STREAMS)]
    for client in clients:
        client.wait_for_available()
    memory = huge_pages(count * size, touched=False)

    # Copying each batch lets gRPC use its buffers again, which is faster than keeping them.
    def read(stream: int) -> None:
        at = address_of(memory) + len(memory) // FLIGHT_STREAMS * stream
        for chunk in clients[stream].do_get(flight.Ticket(str(stream))):
            ctypes.memmove(at, chunk.data[0].buffers()[1].address, len(chunk.data))
            at += len(chunk.data)

    receive(memory, *(partial(read, stream) for stream in range(FLIGHT_STREAMS)))


ROLES: dict[str, Callable[..., None]] = {
    role.__name__: role
    for role in (mooncake_sender, mooncake_receiver, flight_sender, flight_receiver)
}


class Engine(ExitStack):
    name: ClassVar[str]
    settings: ClassVar[dict[str, str]] = {}

    def __init__(self, count: int, size: int) -> None:
        super().__init__()
        self.shape = count, size
        self.checksum, *self.address = self.start(self, "sender")

    def start(self, owner: ExitStack, role: str, *address: str) -> list[str]:
        """Returns the words of the process's first line."""
        words = (sys.executable, "-m", __name__, f"{self.name}_{role}", *self.shape, *address)
        log = owner.enter_context((BUILD / "bench.log").open("a"))
        # Dask puts settings for malloc in os.environ, which would halve gRPC's rate.
        env = ENVIRONMENT | self.settings
        process = spawn(owner, *words, stdin=subprocess.PIPE, stderr=log, env=env)
        return read_line(process).split()

    def move(self) -> float:
        with ExitStack() as owner:
            seconds, received = self.start(owner, "receiver", *self.address)
        if received != self.checksum:
            raise RuntimeError(f"{type(self).__name__} has delivered other bytes")
        return float(seconds)


class Mooncake(Engine):
    """Mooncake's transfer engine over TCP. The receiver reads all the objects in one batch.

    The settings come from its source, as no tuning for TCP was found in its docs.
    """

    name = "mooncake"
    settings: ClassVar = {
        "MC_FORCE_TCP": "1",
        "MC_TCP_ENABLE_CONNECTION_POOL": "1",
        "MC_TCP_LANES_PER_PEER": "1",
        "MC_TCP_SLICE_SIZE": str(MIB),
    }


class ArrowFlight(Engine):
    """Arrow Flight's DoGet, in parallel streams of record batches."""

    name = "flight"


if __name__ == "__main__":
    ROLES[sys.argv[1]](*map(int, sys.argv[2:]))
