"""A small scheduler whose workers keep their results in their own dictionary of numpy arrays.

Before the work is done, three workers get notice at once, and are killed at the deadline.
"""

import json
import multiprocessing
import threading
import zlib
from multiprocessing.connection import Connection
from typing import Any

import numpy as np

import sluice

Array = np.typing.NDArray[Any]
JOBS = 300
NOTICE_SECONDS = 15
HEADER = 128  # An array travels as this many bytes of JSON, and then its memory.


class Arrays(sluice.ObjectStore):
    """The application's dictionary. A result never changes, so every version is 0."""

    def __init__(self) -> None:
        self.arrays: dict[str, Array] = {}
        self._infos: dict[str, sluice.ObjectInfo] = {}
        self._bytes = 0
        self._lock = threading.Lock()

    def add(self, key: str, array: Array, info: sluice.ObjectInfo | None = None) -> bool:
        with self._lock:
            if info and key in self.arrays and info.version <= self._infos[key].version:
                return False
            self._bytes -= self._infos[key].size if key in self.arrays else 0
            self.arrays[key] = array
            self._infos[key] = info or sluice.ObjectInfo(key, 0, HEADER + array.nbytes)
            self._bytes += self._infos[key].size
            return True

    def totals(self) -> tuple[int, int]:
        return self._bytes, len(self.arrays)

    def list(self) -> list[sluice.ObjectInfo]:
        return list(self._infos.copy().values())

    def read(self, key: str) -> tuple[sluice.ObjectInfo, tuple[bytes, Array]] | None:
        with self._lock:
            if (array := self.arrays.get(key)) is None:
                return None
            header = json.dumps([array.dtype.str, array.shape]).encode().ljust(HEADER)
            return self._infos[key], (header, array)

    def reserve(self, info: sluice.ObjectInfo) -> Array:
        return np.empty(info.size, np.uint8)

    def accept(self, info: sluice.ObjectInfo, buffer: Array) -> bool:
        dtype, shape = json.loads(buffer[:HEADER].tobytes())
        return self.add(info.key, buffer[HEADER:].view(dtype).reshape(shape), info)

    def drop(self, key: str, version: int) -> None:
        with self._lock:
            if key in self.arrays and self._infos[key].version == version:
                self._bytes -= self._infos.pop(key).size
                del self.arrays[key]


def compute(job: int) -> Array:
    dtype = ("float64", "int32", "complex64", "uint8", "datetime64[s]")[job % 5]
    shape = ((400_000 + job,), (500, 800), (40, 100, 100), (job, 3, 1000))[job % 4]
    return np.random.default_rng(job).integers(256, size=shape, dtype=np.uint8).astype(dtype)


def fingerprint(array: Array) -> tuple[str, tuple[int, ...], int]:
    return array.dtype.str, array.shape, zlib.crc32(array.tobytes())


def work(name: str, coordinator: str, scheduler: Connection) -> None:
    """A worker's process. It runs jobs until it gets None, and then says what it holds."""
    store = Arrays()
    with sluice.Worker(name, "1GiB", coordinator, store=store) as worker:
        scheduler.send("joined")
        while (job := scheduler.recv()) is not None:
            if task := worker.try_start(duration="100ms", output_bytes="8MiB"):
                with task:  # The worker is not released until this result is saved.
                    store.add(f"result/{job}", compute(job))
            scheduler.send(task is not None)
        scheduler.send({key: fingerprint(array) for key, array in store.arrays.copy().items()})


class Machine:
    """The scheduler's end of a worker."""

    def __init__(self, name: str, coordinator: str) -> None:
        self.name = name
        self._pipe, theirs = multiprocessing.Pipe()
        self.process = multiprocessing.Process(target=work, args=(name, coordinator, theirs))
        self.process.daemon = True
        self.process.start()
        theirs.close()
        self._pipe.recv()
        print(f"{name} has joined {coordinator} as process {self.process.pid}", flush=True)

    def ask(self, job: int | None) -> Any:
        try:
            self._pipe.send(job)
            return self._pipe.recv()
        except (EOFError, ConnectionError):
            return None  # The machine is gone.


def schedule(jobs: range, machines: list[Machine]) -> None:
    """Offers each job to the machines in turn. One that is leaving may decline it."""
    for job in jobs:
        first = job % len(machines)
        if not any(machine.ask(job) for machine in machines[first:] + machines[:first]):
            raise SystemExit(f"no worker takes job {job}")


def main() -> None:
    multiprocessing.set_start_method("spawn")  # Sluice's threads do not survive a fork.
    with sluice.Coordinator() as coordinator, sluice.Client(coordinator.address) as client:
        spot = [Machine(f"spot-{n}", coordinator.address) for n in range(3)]
        schedule(range(JOBS * 3 // 4), spot)

        # The wave. The workers hold, and go on working, until their replacements have joined.
        drains = client.drain([machine.name for machine in spot], within=NOTICE_SECONDS)
        for machine in spot:
            threading.Timer(NOTICE_SECONDS, machine.process.kill).start()
        new = [Machine(f"new-{n}", coordinator.address) for n in range(3)]
        schedule(range(JOBS * 3 // 4, JOBS), spot + new)

        for machine, drain in zip(spot, drains, strict=True):
            machine.process.join()
            saved, status = client.wait_for_drain(drain)["saved_bytes"], machine.process.exitcode
            print(f"{machine.name} saved {saved} bytes, and ended with status {status}")
    found = {key: mark for machine in new for key, mark in machine.ask(None).items()}
    if found != {f"result/{job}": fingerprint(compute(job)) for job in range(JOBS)}:
        raise SystemExit("some arrays are lost or damaged")
    print(f"all {JOBS} arrays are intact")


if __name__ == "__main__":
    main()
