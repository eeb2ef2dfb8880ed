"""Parking in a bucket, against a real MinIO on the same machine.

A drain is timed from its notice to the last leaver's release. boto3 uploads from memory, with its
transfer manager's default settings. Links are shaped by `tbf`, and TCP's headers take 4.4% of them.
Memory is the leaver's peak, less the payload.
"""

import itertools
import json
import os
import tempfile
import time
from collections.abc import Mapping
from contextlib import ExitStack
from io import BytesIO
from pathlib import Path
from typing import NamedTuple

from boto3.s3.transfer import TransferConfig, create_transfer_manager

from tests.e2e.network import Network

from .fleet import Fleet
from .machine import GIB, KIB, MIB, level_memory, memory_of
from .results import Results
from .store import BUCKET, Minio, Proxy

MEGABITS = 200
PREFIXES = itertools.count()


class Parked(NamedTuple):
    # From the notice, until the last leaver has been released.
    seconds: float
    # The most that a leaver or the coordinator has had resident, less the leaver's payload.
    leaver_overhead: int
    coordinator_memory: int


def fleet_with_bucket(env: Mapping[str, str], network: Network | None = None) -> Fleet:
    url = f"s3://{BUCKET}/bench-{next(PREFIXES)}"
    return Fleet(
        tls=bool(network),
        network=network,
        env={**env, "SLUICE_PARK_URL": url, "SLUICE_HOLD": "none"},
    )


def park_all(fleet: Fleet) -> Parked:
    peaks = dict.fromkeys(fleet.workers.values(), 0)
    fleet.run("drain", *fleet.workers, "--within", "120s")
    while live := [worker for worker in peaks if worker.poll() is None]:
        for worker in live:
            peaks[worker] = max(peaks[worker], memory_of(worker, "VmHWM"))
        time.sleep(0.02)
    drains = json.loads(fleet.run("status", "--json"))["drains"]
    if sum(drain["sent_to"].get("bucket", 0) for drain in drains) != fleet.stored:
        raise RuntimeError(f"not all was parked: {drains}")
    seconds = max(one["finished_at"] for one in drains) - min(one["noticed_at"] for one in drains)
    overhead = max(peaks.values()) - fleet.stored // len(peaks)
    return Parked(seconds, overhead, memory_of(fleet.coordinator, "VmHWM"))


def purge(fleet: Fleet) -> None:
    fleet.coordinator.terminate()
    fleet.coordinator.wait()
    fleet.run("purge", fleet.env["SLUICE_PARK_URL"])


def park_small_objects(proxy: Proxy) -> tuple[Parked, int]:
    """Also returns the number of all processes' requests, from the coordinator's start."""
    before = len(proxy.requests)
    with fleet_with_bucket(proxy.env) as fleet:
        fleet.load(100_000, KIB)
        return park_all(fleet), len(proxy.requests) - before


def _start_minio(owner: ExitStack, host: str = "127.0.0.1") -> Minio:
    return owner.enter_context(
        Minio(Path(owner.enter_context(tempfile.TemporaryDirectory())), host)
    )


def _managed_uploads(minio: Minio, count: int, size: int) -> float:
    """Returns the seconds of boto3's transfer manager, which gets all objects at once."""
    contents = os.urandom(size)
    level_memory(count * size)
    began = time.monotonic()
    with create_transfer_manager(minio.s3, TransferConfig()) as manager:
        for upload in [
            manager.upload(BytesIO(contents), BUCKET, f"boto3/{n}") for n in range(count)
        ]:
            upload.result()
    seconds = time.monotonic() - began
    for name in minio.names("boto3/"):
        minio.s3.delete_object(Bucket=BUCKET, Key=name)
    return seconds


def bucket(owner: ExitStack, repeats: int) -> Results:
    results = Results("One leaver parks in MinIO on loopback")
    minio = _start_minio(owner)
    proxy = owner.enter_context(Proxy(minio))
    for _ in range(repeats):
        for name, count, size in (("1 GiB", 1, GIB), ("64 x 16 MiB", 64, 16 * MIB)):
            with fleet_with_bucket(minio.env) as fleet:
                fleet.load(count, size)
                level_memory(count * size)
                parked = park_all(fleet)
                purge(fleet)
            results.add(f"Sluice, {name}", GIB / parked.seconds / 1e6, "MB/s", f"boto3, {name}")
            results.add(f"boto3, {name}", GIB / _managed_uploads(minio, count, size) / 1e6, "MB/s")
            results.add(f"memory beyond the payload, {name}", parked.leaver_overhead / MIB, "MiB")
        parked, requests = park_small_objects(proxy)
        results.add("requests, 100,000 x 1 KiB", requests, "")
        results.add("memory beyond the payload, the same", parked.leaver_overhead / MIB, "MiB")
        results.add("the coordinator's memory, the same", parked.coordinator_memory / MIB, "MiB")
    return results


def bucket_links(owner: ExitStack, repeats: int) -> Results:
    leavers = 4
    results = Results(f"{leavers} leavers on links of {MEGABITS} Mbit/s park 256 MiB each in MinIO")
    network = owner.enter_context(Network())
    owner.enter_context(network.hub.entered())
    minio = _start_minio(owner, network.hub.address)
    for _ in range(repeats):
        for name, size in (("256 MiB", 256 * MIB), ("16 MiB", 16 * MIB), ("64 KiB", 64 * KIB)):
            with fleet_with_bucket(minio.env, network) as fleet:
                for _ in range(leavers):
                    fleet.load(256 * MIB // size, size, worker=fleet.add_worker())
                for host in fleet.hosts.values():
                    host.shape(MEGABITS)
                megabits = fleet.stored * 8e-6 / park_all(fleet).seconds
                purge(fleet)
            results.add(
                f"objects of {name}", 100 * megabits / (leavers * MEGABITS), "% of the links"
            )
    return results
