"""The measurements. Within a group the contenders take turns, so that noise hits them alike."""

import time
from collections.abc import Callable
from contextlib import ExitStack
from statistics import median

from tests.e2e.network import Network

from .bucket import bucket, bucket_links
from .calls import calls, local_reads
from .dask_drains import dask
from .engines import ArrowFlight, Mooncake
from .files import file_trees, files
from .fleet import MARGIN, Fleet
from .long_links import long_links
from .machine import KIB, MIB, level_memory
from .measuring import delayed_estimates, joins
from .memory import memory
from .peers import Dask, Valkey, bare_socket, installed, iperf3
from .results import Results
from .tls import tls

GIGABIT = 1000


def loaded(
    owner: ExitStack,
    count: int,
    size: int,
    *,
    tls: bool = False,
    shaped: bool = False,
    ratio: int = 1,
) -> Fleet:
    network = owner.enter_context(Network()) if shaped else None
    fleet = owner.enter_context(Fleet(tls=tls or shaped, network=network))
    fleet.load(count, size, ratio)
    return fleet


def large(owner: ExitStack, repeats: int) -> Results:
    count, size = 64, 16 * MIB
    results = Results(f"{count} objects of 16 MiB on loopback")
    plain = loaded(owner, count, size)
    valkey = owner.enter_context(Valkey(count, size)) if installed("valkey-server") else None
    dask = owner.enter_context(Dask(count, size)) if installed("distributed") else None
    mooncake = owner.enter_context(Mooncake(count, size)) if installed("mooncake") else None
    flight = owner.enter_context(ArrowFlight(count, size)) if installed("pyarrow") else None

    def add(name: str, seconds: float, *against: str) -> None:
        results.add(name, count * size / seconds / 1e9, "GB/s", *against)

    for _ in range(repeats):
        peers = ("bare socket", "Mooncake", "Arrow Flight", "Valkey", "Dask")
        add("Sluice", plain.hand_on().command_seconds, *peers)
        add("Sluice after a hold", plain.hand_on(within=2).seconds, "bare socket")
        add("bare socket", bare_socket(count, size, touched=False))
        add("bare socket into touched memory", bare_socket(count, size, touched=True))
        if valkey:
            add("Valkey", valkey.move())
        if dask:
            add("Dask", dask.move())
        if mooncake:
            add("Mooncake", mooncake.move())
        if flight:
            add("Arrow Flight", flight.move())
    return results


def small(owner: ExitStack, repeats: int) -> Results:
    count, size = 100_000, 4 * KIB
    results = Results(f"{count:,} objects of 4 KiB on loopback")
    many, few = loaded(owner, count, size), loaded(owner, count // 10, size)
    valkey = owner.enter_context(Valkey(count, size)) if installed("valkey-server") else None
    dask = owner.enter_context(Dask(count // 20, size)) if installed("distributed") else None
    for _ in range(repeats):
        seconds = many.hand_on().seconds
        results.add("Sluice", count / seconds, "objects/s", "Valkey", "Dask, a twentieth as many")
        results.add("time for all", seconds * 1000, "ms", "time for a tenth")
        results.add("time for a tenth", few.hand_on().seconds * 1000, "ms")
        if valkey:
            results.add("Valkey", count / valkey.move(), "objects/s")
        if dask:
            results.add("Dask, a twentieth as many", count // 20 / dask.move(), "objects/s")
    return results


def links(owner: ExitStack, repeats: int) -> Results:
    results = Results("256 objects of 1 MiB on 1 Gbit/s links, with TLS")
    fleet = loaded(owner, 256, MIB, shaped=True)
    cases = (("1 to 1", 1, None), ("1 to 4", 4, None), ("4 to 1", 1, None), ("300 a flow", 1, 300))
    for _ in range(repeats):
        for name, receivers, flow_megabits in cases:
            leavers = fleet.add_receivers(receivers, GIGABIT)
            hosts = fleet.hosts
            paths = [
                (hosts[a], hosts[b]) for a in leavers for b in fleet.workers if b not in leavers
            ]
            if flow_megabits:
                hosts[leavers[0]].cap_flows(flow_megabits)
            peer = iperf3(paths) if installed("iperf3") else None
            rate = fleet.drain(leavers).rate
            results.add(f"Sluice, {name}", rate * 8e-6, "Mbit/s", f"iperf3, {name}")
            if peer:
                results.add(f"iperf3, {name}", peer * 8e-6, "Mbit/s")
    return results


def lz4(owner: ExitStack, repeats: int) -> Results:
    results = Results("Compression: objects of 1 MiB")
    for ratio, kind in ((3, "3:1"), (1, "random")):
        with ExitStack() as inner:
            fleet = loaded(inner, 256 * ratio, MIB, shaped=True, ratio=ratio)
            for _ in range(repeats):
                leavers = fleet.add_receivers(1, GIGABIT)
                if ratio == 1 and installed("iperf3"):
                    sender, receiver = (fleet.hosts[name] for name in fleet.workers)
                    results.add("iperf3", iperf3([(sender, receiver)]) * 8e-6, "Mbit/s")
                rate = fleet.drain(leavers).rate
                results.add(f"Sluice, {kind}, 1 Gbit/s", rate * 8e-6, "Mbit/s", "iperf3")
    shrinks, noise = loaded(owner, 1024, MIB, ratio=3), loaded(owner, 1024, MIB)
    for _ in range(repeats):
        results.add("3:1, loopback", shrinks.hand_on().rate / 1e9, "GB/s", "random, loopback")
        results.add("random, loopback", noise.hand_on().rate / 1e9, "GB/s")
    return results


def estimate_errors(total: int, megabits: int | None, repeats: int) -> dict[str, list[float]]:
    """By how many percent the estimate exceeds the actual time, for each mix of sizes."""
    mixes = {
        "4 KiB": [(total // (4 * KIB), 4 * KIB)],
        "1 MiB": [(total // MIB, MIB)],
        "one object": [(1, total)],
        "mixed": [(total // (32 * KIB), KIB), (total // (256 * KIB), 100_000), (2, total // 4)],
    }
    errors = {}
    for name, mix in mixes.items():
        with ExitStack() as owner:
            fleet = loaded(owner, *mix[0], tls=True, shaped=bool(megabits))
            for count, size in mix[1:]:
                fleet.load(count, size)
            # Long enough for a short hold, whose probes the estimate rests on.
            within = 1.25 * fleet.stored * 8e-6 / (megabits or 3000) + MARGIN + 0.3
            drains = [fleet.hand_on(1, megabits, within) for _ in range(repeats)]
            errors[name] = [100 * (drain.estimate / drain.seconds - 1) for drain in drains]
    return errors


def count_close(results: Results) -> Results:
    errors = [error for row in results.rows.values() for error in row.samples]
    results.add(f"within 15%, of {len(errors)}", sum(abs(e) <= 15 for e in errors), "drains")
    return results


def estimates(_: ExitStack, repeats: int) -> Results:
    results = Results("Error of the estimate, for a second's worth of data, with TLS")
    for megabits in (100, 300, GIGABIT):
        for name, errors in estimate_errors(megabits * MIB // 8, megabits, repeats).items():
            for error in errors:
                results.add(f"{name}, {megabits} Mbit/s", error, "%")
    return count_close(results)


def loopback_estimates(_: ExitStack, repeats: int) -> Results:
    results = Results("Error of the estimate, for 256 MiB on loopback, with TLS")
    for name, errors in estimate_errors(256 * MIB, None, repeats).items():
        for error in errors:
            results.add(name, error, "%")
    return count_close(results)


def response(owner: ExitStack, repeats: int) -> Results:
    """Reads go to the leaver, and writes to the receiver."""
    results = Results("During a drain of 2 GiB on loopback, and a hold on a 1 Gbit/s link")
    fleet = loaded(owner, 128, 16 * MIB)
    for _ in range(repeats):
        (leaver,) = fleet.add_receivers()
        level_memory(fleet.stored)
        lines = [line.split() for line in fleet.tool("watch", *fleet.workers).splitlines()]
        fleet.workers.pop(leaver).wait()
        for kind in ("read", "write"):
            times = [1000 * float(seconds) for name, seconds in lines if name == kind]
            results.add(f"1 KiB {kind}, typical", median(times), "ms")
            results.add(f"1 KiB {kind}, slowest", max(times), "ms")

    seconds = 12
    fleet = loaded(owner, 16, MIB, shaped=True)
    (leaver,) = fleet.add_receivers(1, GIGABIT)
    before, _ = fleet.hosts[leaver].traffic()
    fleet.run("drain", leaver, "--within", "60s")
    time.sleep(seconds)
    sent = fleet.hosts[leaver].traffic()[0] - before
    results.add("link used by a hold", 100 * sent * 8e-6 / seconds / GIGABIT, "%")
    return results


GROUPS: dict[str, Callable[[ExitStack, int], Results]] = {
    group.__name__.replace("_", "-"): group
    for group in (
        large,
        small,
        tls,
        links,
        long_links,
        lz4,
        estimates,
        loopback_estimates,
        delayed_estimates,
        joins,
        memory,
        response,
        calls,
        local_reads,
        dask,
        files,
        file_trees,
        bucket,
        bucket_links,
    )
}
