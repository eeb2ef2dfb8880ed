"""Native workers park in a bucket, and their objects come back."""

import time

import pytest
from drains.bucket import park_small_objects
from drains.store import BUCKET
from fleet import MIB, wait_until
from network import LOSSLESS_QUEUE
from parked import ON_SIGTERM, fill_and_park, kill_all, park


def test_a_new_fleet_reads_back_all_that_a_dead_one_has_parked(
    start_fleet, segments, minio, prefix
):
    old = start_fleet()
    for name in "abc":
        old.add_spot_worker(name, 128)
    old.fill("a", 16)
    old.fill("b", 2, 45 * MIB + 1)
    old.fill("c", 3000, 700)
    old.put({"empty": b"", "a key with % and é": b"x"}, "--worker", "c")
    deadline = int(time.time()) + 12
    for name in "abc":
        old.interrupt(name, deadline)
    for name in "abc":
        report = old.wait_for_report(name)
        assert (report["outcome"], [*report["sent_to"]]) == ("complete", ["bucket"])
    kill_all(old)

    new = start_fleet()
    assert new.read_back() == old.stored
    assert "in 3020 objects" in new.run("why", "bucket").stdout
    new.add_worker("x", 64)
    new.add_worker("y", 128)
    wait_until(lambda: not segments())
    assert new.workers()["bucket"]["objects"] == 0
    assert new.read_back() == old.stored
    assert minio.unfinished_uploads(prefix) == []
    new.coordinator.terminate()
    assert new.coordinator.wait(30) == 0
    assert minio.names(f"{prefix}/") == []


def test_removed_and_overwritten_objects_do_not_come_back(start_fleet):
    old = start_fleet()
    fill_and_park(old, 8, 100_000, memory=64)
    old.run("rm", "a-0000")
    old.add_worker("b", 1)
    old.put({"a-0001": b"newer, and lost with its worker"})
    kill_all(old)
    del old.stored["a-0000"], old.stored["a-0001"]
    assert start_fleet().read_back() == old.stored


def test_an_upload_that_the_coordinator_never_saw_does_not_undo_a_removal(
    start_fleet, proxy, minio, segments
):
    old = start_fleet(env=proxy.env)
    old.env |= minio.env
    old.add_worker("a", 64)
    old.fill("a", 3, 1000)
    proxy.fault = lambda request: None if request.target.endswith("-lease") else "503"
    old.run("drain", "a", "--within", "3s")
    wait_until(segments)
    assert old.workers()["bucket"]["objects"] == 0
    old.run("rm", "a-0000")
    old.processes["a"].kill()
    wait_until(lambda: "a" not in old.workers())
    old.add_worker("b", 1)
    old.put({"a-0001": b"newer, and lost with its worker"})
    kill_all(old)
    assert start_fleet().read_back() == {"a-0002": old.stored["a-0002"]}


def test_leavers_park_without_a_coordinator_and_upload_nothing_twice(start_fleet, proxy):
    old = start_fleet(env=proxy.env)
    worker = old.add_worker("a", 128, *ON_SIGTERM)
    old.fill("a", 40)
    old.coordinator.kill()
    worker.terminate()
    assert worker.wait(30) == 0
    uploaded = sum(int(one.headers.get("content-length", 0)) for one in proxy.requests)
    assert 40 * MIB < uploaded < 41 * MIB
    assert start_fleet().read_back() == old.stored


def test_a_spare_copy_in_the_bucket_outlives_a_death_without_notice(start_fleet, segments):
    fleet = start_fleet("--protect", "no-notice")
    worker = fleet.add_spot_worker("a", 64)
    fleet.fill("a", 8)
    wait_until(lambda: fleet.workers()["bucket"]["spare_bytes"] == 8 * MIB)
    worker.kill()
    wait_until(lambda: "a" not in fleet.workers())
    assert fleet.status()["losses"] == []
    assert fleet.read_back() == fleet.stored
    fleet.run("rm", *fleet.stored)
    assert segments() == []


def test_early_copies_leave_the_bucket_when_a_replacement_joins(start_fleet, segments):
    fleet = start_fleet()
    worker = fleet.add_worker("a", 64, *ON_SIGTERM)
    fleet.fill("a", 8)
    worker.terminate()
    wait_until(lambda: fleet.workers()["bucket"]["objects"] == 8)
    fleet.add_worker("b", 64)
    assert fleet.wait_for_report("a")["sent_to"] == {"b": 8 * MIB}
    wait_until(lambda: not segments())


def test_no_payload_passes_through_the_coordinator(start_fleet, proxy, minio):
    fleet = start_fleet(env=proxy.env)
    fleet.env |= minio.env
    fleet.add_worker("a", 64)
    fleet.fill("a", 32)
    park(fleet)
    fleet.add_worker("b", 64)
    wait_until(lambda: fleet.workers()["b"]["objects"] == 32)
    ranges = [
        one.headers["range"][6:].split("-") for one in proxy.requests if "range" in one.headers
    ]
    assert 0 < sum(int(last) - int(first) for first, last in ranges) < 10_000
    assert sum(int(one.headers.get("content-length", 0)) for one in proxy.requests) < 10_000


def test_damage_costs_only_its_object_and_is_never_served(start_fleet, minio, segments):
    fleet = start_fleet()
    fill_and_park(fleet, 8, 10_000, memory=64)
    for name in segments():
        content = bytearray(minio.s3.get_object(Bucket=BUCKET, Key=name)["Body"].read())
        index_bytes = int(name.rpartition("-")[2])
        for key in (b"a-0003", b"a-0004"):
            if (at := content.find(key, index_bytes)) > 0:
                content[at + 100] ^= 1
        minio.s3.put_object(Bucket=BUCKET, Key=name, Body=bytes(content))
    assert "was lost" in fleet.run("get", "a-0003", "--to", fleet.folder / "out", status=1).stderr
    fleet.add_worker("b", 64)
    wait_until(lambda: not segments())
    del fleet.stored["a-0003"], fleet.stored["a-0004"]
    assert fleet.read_back(lost=["a-0003", "a-0004"]) == fleet.stored


def test_the_bucket_is_no_machine_and_takes_no_put(start_fleet, url, tmp_path):
    fleet = start_fleet()
    fleet.add_worker("a", 8)
    status = fleet.status()
    assert (fleet.workers()["bucket"]["bucket"], status["machines"]["running"]) == (url, 1)
    (tmp_path / "file").write_text("x")
    assert (
        "only parks" in fleet.run("put", "--worker", "bucket", tmp_path / "file", status=1).stderr
    )
    assert "two machines" in fleet.run("put", "--copies", "2", tmp_path / "file", status=1).stderr


def test_draining_the_bucket_empties_it_and_frees_the_prefix(start_fleet, minio, prefix):
    fleet = start_fleet()
    fill_and_park(fleet, 8, memory=64)
    fleet.add_worker("b", 64)
    assert "no deadline" in fleet.run("drain", "bucket", "--within", "1s", status=1).stderr
    fleet.run("drain", "bucket", "--wait")
    wait_until(lambda: minio.names(f"{prefix}/") == [])
    assert fleet.read_back() == fleet.stored


def test_small_objects_are_read_ahead(start_fleet, proxy):
    fleet = start_fleet(env=proxy.env)
    fill_and_park(fleet, 2000, 1000, memory=8)
    del proxy.requests[:]
    assert fleet.read_back() == fleet.stored
    assert sum("range" in request.headers for request in proxy.requests) < 100


@pytest.mark.parametrize("objects", [1, 400])
def test_a_hold_leaves_time_for_slow_links(start_fleet, shaped, objects):
    """One object is too large for a sample, so a probe measures the path."""
    fleet = start_fleet(**shaped.fleet_options)
    for name in "ab":
        fleet.add_spot_worker(name, 64, host=shaped.network.add_host())
        fleet.fill(name, objects, 40 * MIB // objects)
    for host in shaped.network.hosts:
        host.shape(80, queue=LOSSLESS_QUEUE)
    deadline = int(time.time()) + 22
    for name in "ab":
        fleet.interrupt(name, deadline)
    reports = [fleet.wait_for_report(name) for name in "ab"]
    assert {(report["outcome"], report["lost_bytes"]) for report in reports} == {("complete", 0)}
    # The two take turns at the bucket. A late answer from it can halve a sample's rate, and then
    # the first rightly starts at once.
    assert max(report["first_byte_at"] - report["noticed_at"] for report in reports) > 2
    assert fleet.read_back() == fleet.stored


def test_small_objects_take_few_requests_and_little_memory(proxy):
    parked, requests = park_small_objects(proxy)
    assert requests < 200
    assert parked.leaver_overhead < 128 * MIB
