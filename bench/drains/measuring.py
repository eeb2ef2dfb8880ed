"""How true the estimate is on links with delay and token buckets, and what measuring costs."""

import itertools
import json
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from tests.e2e.network import Network

from .delay_line import add_delay
from .fleet import Fleet
from .machine import KIB, MIB, wait_until
from .results import Results

MEGABITS = 100
DATA = 48 * MIB
NOTICE_SECONDS = 20
# The size of the objects, and whether the receiver writes them to disk.
KINDS = {
    "4 KiB": (4 * KIB, False),
    "1 MiB": (MIB, False),
    "16 MiB": (16 * MIB, False),
    "1 MiB to disk": (MIB, True),
}


def estimate_over_time(delay: int, bucket: int, size: int, to_disk: bool) -> float:
    with ExitStack() as owner:
        network = owner.enter_context(Network())
        fleet = owner.enter_context(Fleet(tls=True, network=network))
        fleet.load(DATA // size, size)
        (leaver,) = fleet.workers
        fleet.hosts[leaver].shape(MEGABITS, bucket)
        if delay:
            add_delay(owner, fleet.hosts[leaver], delay)
        disk = owner.enter_context(tempfile.TemporaryDirectory()) if to_disk else None
        fleet.hosts[fleet.add_worker(park_dir=disk)].shape(MEGABITS, bucket)
        time.sleep(3)
        drain = fleet.drain([leaver], within=NOTICE_SECONDS)
        return drain.estimate / drain.seconds


def delayed_estimates(_: ExitStack, repeats: int) -> Results:
    results = Results(f"Estimate over actual time, for 48 MiB on {MEGABITS} Mbit/s")
    ratios = []
    for delay, (kind, (size, to_disk)) in itertools.product((0, 5, 25), KINDS.items()):
        for bucket in (32_000, 512_000) * repeats:
            ratios.append(estimate_over_time(delay, bucket, size, to_disk))
            results.add(f"{kind}, {delay} ms each way", ratios[-1], "x")
    close = sum(0.85 <= ratio <= 1.5 for ratio in ratios)
    results.add(f"from 0.85 to 1.5, of {len(ratios)}", close, "drains")
    return results


def loopback_bytes() -> int:
    return int(Path("/proc/thread-self/net/dev").read_text().partition("lo:")[2].split()[0])


def joins(owner: ExitStack, _repeats: int) -> Results:
    count = 300
    results = Results(f"Bytes on the wire for each of {count} workers")
    fleet = owner.enter_context(Fleet())

    def until_all_have_joined(row: str, before: int) -> None:
        def members() -> int:
            return len(json.loads(fleet.run("status", "--json"))["workers"])

        wait_until(lambda: members() == count, every=1)
        time.sleep(10)
        results.add(row, (loopback_bytes() - before) / count / MIB, "MiB")

    before = loopback_bytes()
    for _ in range(count):
        fleet.add_worker()
    until_all_have_joined("joining", before)
    before = loopback_bytes()
    fleet.restart_coordinator()
    until_all_have_joined("joining a restarted coordinator", before)
    return results
