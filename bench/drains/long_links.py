"""Drains over links with delay, beside iperf3 with as many streams.

The delay is on the leaver's link, so it delays the coordinator's commands too. iperf3 runs for
about as long as the drain. The congestion control is the machine's, which was BBR for the manual.
"""

import itertools
import os
from contextlib import ExitStack

from tests.e2e.network import Network

from .delay_line import add_delay
from .fleet import Fleet
from .machine import KIB, MIB
from .peers import installed, iperf3
from .results import Results

MEGABITS = 1000
DATA = 512 * MIB
SIZES = {"16 MiB": 16 * MIB, "4 KiB": 4 * KIB}
# The engine has this many connections for chunks to one peer.
STREAMS = 2 * min(max(os.cpu_count() or 1, 2), 8)


def add_rates(results: Results, delay: int, kind: str) -> None:
    with ExitStack() as owner:
        fleet = owner.enter_context(Fleet(tls=True, network=owner.enter_context(Network())))
        fleet.load(DATA // SIZES[kind], SIZES[kind])
        (leaver,) = fleet.workers
        add_delay(owner, fleet.hosts[leaver], delay)
        fleet.add_receivers(1, MEGABITS)
        peer = f"iperf3, {delay} ms each way"
        if installed("iperf3"):
            sender, receiver = fleet.hosts.values()
            seconds = round(DATA * 8e-6 / MEGABITS)
            results.add(peer, iperf3([(sender, receiver)], seconds, STREAMS) * 8e-6, "Mbit/s")
        rate = fleet.drain([leaver]).rate
        results.add(f"Sluice, {kind}, {delay} ms each way", rate * 8e-6, "Mbit/s", peer)


def long_links(_: ExitStack, repeats: int) -> Results:
    results = Results(f"512 MiB on 1 Gbit/s links with delay, with TLS and {STREAMS} streams")
    for _repeat, delay, kind in itertools.product(range(repeats), (5, 25), SIZES):
        add_rates(results, delay, kind)
    return results
