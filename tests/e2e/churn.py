"""Ways to fill and churn a worker, for the tests and the benchmark of its resident memory."""

import random
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from threading import Event

from sluice import Client

KIB, MIB = 1 << 10, 1 << 20
BATCH_BYTES, BATCH_OBJECTS = 2 * MIB, 4000
LARGEST = 40 * MIB


def bound(limit: int) -> float:
    return 1.15 * limit + 32 * MIB


class Churn:
    """Keeps a fleet of one worker as full as its limit allows, and knows what each key holds."""

    def __init__(self, address: str, limit: int, secret: str = "") -> None:
        self.connect: Callable[[], Client] = lambda: Client(address, secret=secret)
        self.client = self.connect()
        self.limit = limit
        self.random = random.Random(1)
        self.pool = memoryview(self.random.randbytes(MIB + 1) * (LARGEST // MIB + 1))
        # Each key's offset in the pool, and its size.
        self.objects: dict[str, tuple[int, int]] = {}
        self.made = 0

    def value(self, key: str) -> memoryview:
        offset, size = self.objects[key]
        return self.pool[offset : offset + size]

    def batches(self, keys: Sequence[str]) -> Iterator[list[str]]:
        batch, total = [], 0
        for key in keys:
            batch.append(key)
            total += self.objects[key][1]
            if total >= BATCH_BYTES or len(batch) == BATCH_OBJECTS:
                yield batch
                batch, total = [], 0
        if batch:
            yield batch

    def put(self, keys: Sequence[str]) -> None:
        for batch in self.batches(keys):
            self.client.put_many([(key, self.value(key)) for key in batch])

    def fill(self, *sizes: int, spare: int = 0, key_bytes: int = 12, most: int = 1 << 30) -> None:
        """Adds objects of these sizes, at random, until one would leave less than `spare`."""
        room = self.limit - spare - sum(size for _, size in self.objects.values())
        keys: list[str] = []
        while (size := self.random.choice(sizes)) <= room and len(keys) < most:
            room -= size
            self.made += 1
            keys.append(f"{self.made:0{key_bytes}}")
            self.objects[keys[-1]] = (self.random.randrange(MIB), size)
        self.put(keys)

    def sample(self, share: float) -> list[str]:
        return self.random.sample(list(self.objects), int(share * len(self.objects)))

    def remove(self, keys: Sequence[str]) -> None:
        self.client.remove_many(keys)
        for key in keys:
            del self.objects[key]

    def overwrite(self, keys: Sequence[str]) -> None:
        for key in keys:
            self.objects[key] = (self.random.randrange(MIB), self.objects[key][1])
        self.put(keys)

    def check(self, keys: Sequence[str], client: Client | None = None) -> None:
        for batch in self.batches(keys):
            for key, found in zip(batch, (client or self.client).get_many(batch), strict=True):
                if found != self.value(key).tobytes():
                    raise AssertionError(f"{key} has changed")

    @contextmanager
    def reading(self, keys: Sequence[str]) -> Iterator[None]:
        """Checks these keys again and again meanwhile."""
        done = Event()

        def read() -> None:
            client = self.connect()
            while not done.is_set():
                self.check(keys, client)

        with ThreadPoolExecutor(1) as pool:
            reader = pool.submit(read)
            try:
                yield
            finally:
                done.set()
            reader.result()


def small_then_large(churn: Churn) -> None:
    churn.fill(1600)
    churn.remove(churn.sample(0.75))
    churn.fill(MIB)


def every_size(churn: Churn) -> None:
    """Most sizes are just above one of jemalloc's classes, or a number of huge pages."""
    above = [size + 1 for size in (KIB, 16 * KIB, 128 * KIB, MIB, 2 * MIB, 8 * MIB, 32 * MIB)]
    for size in (*above, 700 * KIB, 4 * KIB):
        churn.fill(size)
        churn.remove(churn.sample(0.6))
    churn.fill(1, 100, *above[:5])


def large_sizes(churn: Churn) -> None:
    """For a limit of some GiB, at which longer segments are used."""
    for size in (100_000, 1_100_000, 5_000_000, 17 * MIB, 22 * MIB + 1, 32 * MIB + 1, 700_000):
        churn.remove(churn.sample(0.4))
        churn.fill(size)


def overwrites_under_a_reader(churn: Churn) -> None:
    churn.fill(*[2000] * 100, 50_000, spare=4 * BATCH_BYTES)
    keys = churn.sample(1)
    read, written = keys[: len(keys) // 10], keys[len(keys) // 10 :]
    with churn.reading(read):
        for _ in range(3):
            churn.overwrite(churn.random.sample(written, len(written) // 2))


def long_keys(churn: Churn, key_bytes: int = 1024) -> None:
    for size in (40_000, 60_000, 50_000):
        churn.remove(churn.sample(0.5))
        churn.fill(size, key_bytes=key_bytes)


CHURNS: dict[str, Callable[[Churn], None]] = {
    churn.__name__.replace("_", " "): churn
    for churn in (small_then_large, every_size, overwrites_under_a_reader, long_keys)
}
