"""The jobs of job_bench.py. Tasks sleep in place of work, so that two cores can run four workers.

A job's `prepare` loads its inputs, and returns the timed part, which says whether it was right.
"""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
from distributed import wait

Timed = Callable[[], bool]

MIB = 1 << 20
ROWS = 40_000


@dataclass(frozen=True)
class Job:
    prepare: Callable[[Any], Timed]
    # The first `leavers` workers get a notice of `notice` seconds, `apart` seconds apart.
    leavers: int
    first_notice_at: float
    apart: float
    notice: float
    # Each replacement joins this long after its notice.
    boot: float
    workers: int = 4
    memory: str = "1GiB"
    flags: tuple[str, ...] = ()
    env: Mapping[str, str] = field(default_factory=dict)


def independent_tasks(client: Any) -> Timed:
    def task(n: int) -> bytes:
        time.sleep(1)
        return bytes([n]) * 100_000

    expected = [bytes([n]) * 100_000 for n in range(160)]
    return lambda: bool(client.gather(client.map(task, range(160))) == expected)


def task_that_cannot_finish(client: Any) -> Timed:
    def long(n: int) -> int:
        time.sleep(45)
        return n

    return lambda: bool(client.gather(client.map(long, range(2))) == [0, 1])


def _reader(seconds: float) -> Callable[[int], Any]:
    def read(n: int) -> Any:
        time.sleep(seconds)
        noise = np.random.default_rng(n)
        columns = {name: noise.integers(0, end, ROWS) for name, end in ends.items()}
        return pd.DataFrame({"id": np.arange(n * ROWS, (n + 1) * ROWS), **columns})

    ends = {"k": 50_000, "g": 50, "v": 1000}
    return read


def _facts(parts: int, seconds: float) -> Any:
    return dd.from_map(_reader(seconds), range(parts), meta=_reader(0)(0).iloc[:0])


def _slowly(frame: Any, seconds: float) -> Any:
    def work(part: Any) -> Any:
        time.sleep(seconds)
        return part

    return frame.map_partitions(work, meta=frame._meta)


def chained_shuffles(client: Any) -> Timed:
    def lookup(n: int) -> Any:
        return pd.DataFrame({"k": np.arange(n * 6250, (n + 1) * 6250), "w": np.arange(6250) % 7})

    parts = 24
    facts = client.persist(_facts(parts, 1.0))
    table = client.persist(dd.from_map(lookup, range(8), meta=lookup(0).iloc[:0]))
    wait([facts, table])
    whole = pd.concat(map(_reader(0), range(parts))).merge(pd.concat(map(lookup, range(8))), on="k")
    expected = whole.groupby("g")[["v", "w"]].sum()

    def run() -> bool:
        merged = _slowly(facts, 1.0).merge(table, on="k", shuffle_method="p2p", broadcast=False)
        divisions = [n * ROWS for n in range(parts + 1)]
        indexed = _slowly(merged, 0.7).set_index("id", divisions=divisions, shuffle_method="p2p")
        sums = _slowly(indexed, 0.7).groupby("g")[["v", "w"]].sum()
        return bool(client.compute(sums).result().sort_index().equals(expected))

    return run


def long_shuffle(client: Any) -> Timed:
    """Its inputs are read as it goes, for twice as long as the notice."""
    parts = 64
    expected = pd.concat(map(_reader(0), range(parts))).groupby("g")["v"].sum()

    def run() -> bool:
        shuffled = _facts(parts, 2.0).shuffle("k", shuffle_method="p2p")
        sums = _slowly(shuffled, 0.3).groupby("g")["v"].sum()
        return bool(client.compute(sums).result().sort_index().equals(expected))

    return run


def iterative_array(client: Any) -> Timed:
    """Each step needs the whole of the previous one, which is then released."""

    def step(block: Any, mean: Any) -> Any:
        time.sleep(0.3)
        return (block + mean) / 2 + 1

    steps = 25
    start = client.persist(da.random.default_rng(0).random((16 * 128, 1024), chunks=(128, 1024)))
    expected = client.compute(start.mean()).result() + steps

    def run() -> bool:
        x = start
        for _ in range(steps):
            x = client.persist(x.map_blocks(step, x.mean(), dtype=float))
            wait(x)
        return bool(np.isclose(client.compute(x.mean()).result(), expected))

    return run


def nearly_full(client: Any) -> Timed:
    """It passes over data that fills 85% of what the workers hold before they spill."""

    def load(n: int) -> Any:
        time.sleep(0.25)
        return np.full(2 * MIB, n, dtype=float)

    def score(block: Any, weight: int) -> float:
        time.sleep(0.25)
        return float(block[-1]) * weight

    count, passes = 128, 4
    blocks = client.map(load, range(count))
    wait(blocks)

    def run() -> bool:
        scores = [sum(client.gather(client.map(score, blocks, weight=n))) for n in range(passes)]
        return scores == [sum(range(count)) * n for n in range(passes)]

    return run


# A worker that first imports dask.dataframe in two threads at once can die of it.
_DATAFRAMES = ("--preload", "dask.dataframe")
_KNOWN_DURATION = {"DASK_DISTRIBUTED__SCHEDULER__DEFAULT_TASK_DURATIONS": '{"long": "45s"}'}

JOBS = {
    job.prepare.__name__: job
    for job in (
        Job(independent_tasks, leavers=3, first_notice_at=5, apart=1, notice=30, boot=15),
        Job(
            task_that_cannot_finish,
            leavers=1,
            first_notice_at=3,
            apart=1,
            notice=30,
            boot=5,
            workers=2,
            env=_KNOWN_DURATION,
        ),
        Job(
            chained_shuffles,
            leavers=3,
            first_notice_at=2,
            apart=3,
            notice=20,
            boot=10,
            flags=_DATAFRAMES,
        ),
        Job(iterative_array, leavers=3, first_notice_at=5, apart=1, notice=20, boot=15),
        Job(
            long_shuffle,
            leavers=3,
            first_notice_at=5,
            apart=1,
            notice=16,
            boot=10,
            flags=_DATAFRAMES,
        ),
        Job(nearly_full, leavers=3, first_notice_at=5, apart=1, notice=20, boot=15),
    )
}
