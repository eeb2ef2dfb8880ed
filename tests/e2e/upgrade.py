"""An upgrade, coordinator first. scripts/test-upgrade builds the previous release for these."""

import os
import signal
import sys
from pathlib import Path

import faults
import pytest
from fleet import MIB, PROGRAM, ROOT, pause, wait_until

sys.path.append(str(ROOT / "bench"))

from drains.store import BUCKET, Minio

OLD, NEW = Path(os.environ["SLUICE_PREVIOUS"]), PROGRAM
SIGNAL = ("--spot-aware", "--notice-source", "signal", "--grace", "60s")

both_ways = pytest.mark.parametrize(
    ("sender", "receiver"), [(OLD, NEW), (NEW, OLD)], ids=["old_to_new", "new_to_old"]
)


def add_worker(fleet, program, name, *flags):
    usual, fleet.program = fleet.program, program
    worker = fleet.add_worker(name, 16, *flags)
    fleet.program = usual
    return worker


def upgrade_coordinator(fleet, *flags):
    fleet.program = NEW
    faults.restart_coordinator(fleet, *flags)


def test_old_workers_and_clients_work_with_the_new_coordinator(fleet):
    fleet.program = OLD
    for name in "ab":
        fleet.add_worker(name, 16)
        fleet.fill(name, 4)
    fleet.put({"a-0000": b"overwritten"})
    fleet.run("rm", "a-0001")
    del fleet.stored["a-0001"]
    assert faults.keys(fleet) == fleet.stored.keys()

    fleet.run("drain", "a", "--within", "10m")
    fleet.wait_for_state("a", "holding")
    fleet.run("cancel", "a")
    fleet.run("drain", "a", "--wait")
    assert fleet.processes["a"].wait(30) == 0
    assert [drain["outcome"] for drain in fleet.status()["drains"]] == ["cancelled", "complete"]
    assert "lost nothing" in fleet.run("why", "a").stdout
    assert fleet.read_back() == fleet.stored


@both_ways
def test_a_drain_crosses_releases(fleet, sender, receiver):
    leaver = add_worker(fleet, sender, "a", *SIGNAL)
    add_worker(fleet, sender, "stays")
    fleet.fill("a", 8)
    leaver.terminate()
    wait_until(lambda: fleet.workers()["stays"]["bytes"] == 8 * MIB)
    add_worker(fleet, receiver, "b")
    assert leaver.wait(30) == 0
    assert fleet.wait_for_report("a")["sent_to"] == {"b": 8 * MIB}
    assert fleet.read_back() == fleet.stored


@both_ways
def test_a_solo_drain_crosses_releases(fleet, sender, receiver):
    add_worker(fleet, receiver, "b")
    leaver = add_worker(fleet, sender, "a", *SIGNAL)
    fleet.fill("a", 8)
    pause(fleet.coordinator)
    leaver.terminate()
    assert leaver.wait(30) == 0
    fleet.coordinator.send_signal(signal.SIGCONT)
    wait_until(lambda: (fleet.drain_of("a") or {}).get("outcome") == "complete")
    assert fleet.drain_of("a")["sent_to"] == {"b": 8 * MIB}
    assert fleet.read_back() == fleet.stored


@pytest.mark.parametrize(
    ("coordinator", "worker", "client"),
    [(NEW, OLD, NEW), (OLD, OLD, NEW), (NEW, NEW, OLD)],
    ids=["old_worker", "old_coordinator", "old_client"],
)
def test_small_objects_cross_releases(start_fleet, coordinator, worker, client):
    fleet = start_fleet(program=coordinator)
    add_worker(fleet, worker, "a")
    fleet.program = client
    fleet.fill("a", 50, size=100)
    fleet.put({"single": b"x"})
    assert fleet.read_back() == fleet.stored
    fleet.run("drain", "a")
    add_worker(fleet, worker, "b")
    assert fleet.processes["a"].wait(30) == 0
    assert fleet.read_back() == fleet.stored


def test_old_workers_keep_spare_copies(start_fleet):
    fleet = start_fleet("--protect", "no-notice")
    for name in "ab":
        add_worker(fleet, OLD, name)
    fleet.fill("a", 4)
    fleet.put({"twice": b"x"}, "--copies", "2")
    wait_until(lambda: fleet.workers()["b"]["bytes"] == 4 * MIB + 1)
    fleet.processes["a"].kill()
    assert fleet.read_back() == fleet.stored


def test_an_old_coordinator_refuses_two_copies(start_fleet):
    fleet = start_fleet(program=OLD)
    for name in "ab":
        fleet.add_worker(name, 16)
    fleet.program = NEW
    (fleet.folder / "key").write_text("x")
    assert "too old" in fleet.run("put", "--copies", "2", fleet.folder / "key", status=1).stderr
    assert fleet.read_back() == {}


def test_an_old_leaver_resumes_after_a_reset(start_fleet, tmp_path):
    events = tmp_path / "events"
    fleet = start_fleet("--event-log", events)
    relay = fleet.enter_context(faults.Relay(fleet.address))
    leaver = add_worker(fleet, OLD, "a", "--coordinator", relay.address)
    add_worker(fleet, OLD, "stays")
    fleet.fill("a", 4)
    fleet.run("drain", "a", "--within", "10m")
    wait_until(lambda: "hold" in faults.decisions(events))
    relay.reset()
    wait_until(lambda: "resumed" in faults.decisions(events))
    fleet.add_worker("new", 16)
    assert leaver.wait(30) == 0
    (report,) = fleet.status()["drains"]
    assert (report["outcome"], report["saved_bytes"]) == ("complete", 4 * MIB)
    assert "worker_lost" not in faults.decisions(events)
    assert fleet.read_back() == fleet.stored


def test_an_old_journal_opens_whole_under_a_running_fleet(start_fleet, tmp_path):
    flags = ("--state-dir", tmp_path / "state")
    fleet = start_fleet(*flags, program=OLD)
    for name in ("saved", "dies", "sleeps", "holds", "stays"):
        fleet.add_worker(name, 32)
        fleet.fill(name, 2)
    fleet.run("drain", "saved", "--wait")
    fleet.run("drain", "dies", "--within", "10m")
    wait_until(lambda: fleet.drain_of("dies")["remaining_bytes"])
    fleet.processes["dies"].kill()
    for key in fleet.wait_for_report("dies")["lost_keys"]:
        del fleet.stored[key]
    pause(fleet.processes["sleeps"])
    wait_until(lambda: "sleeps" not in fleet.workers())
    fleet.run("drain", "holds", "--within", "10m")
    wait_until(lambda: fleet.drain_of("holds")["remaining_bytes"])
    # Only the journal can keep this key from coming back.
    fleet.run("rm", "sleeps-0000")
    del fleet.stored["sleeps-0000"]
    *ended, open_drain = fleet.status()["drains"]
    assert [drain["outcome"] for drain in ended] == ["complete", "partial"]

    upgrade_coordinator(fleet, *flags)
    fleet.processes["sleeps"].send_signal(signal.SIGCONT)
    faults.wait_for_all_objects(fleet)
    assert fleet.read_back(lost=ended[1]["lost_keys"]) == fleet.stored
    fleet.run("rm", "--lost")
    assert fleet.workers()["holds"]["state"] == "holding"
    fleet.add_worker("new", 32)
    assert fleet.processes["holds"].wait(30) == 0
    *kept, resumed = fleet.status()["drains"]
    assert [{field: drain[field] for field in ended[0]} for drain in kept] == ended
    assert (resumed["id"], resumed["outcome"]) == (open_drain["id"], "complete")
    assert resumed["noticed_at"] == pytest.approx(open_drain["noticed_at"], abs=0.01)
    assert resumed["saved_bytes"] == open_drain["remaining_bytes"]
    assert fleet.read_back() == fleet.stored


def test_the_machines_in_an_old_journal_stay_the_fleets_own(cloud, start_fleet):
    cloud.allow("answer")
    cloud.allow("boot")
    cloud.configure(str(NEW), str(OLD))
    fleet = start_fleet(*cloud.flags, program=OLD)
    fleet.run("scale", 2)
    wait_until(lambda: len(fleet.workers()) == 2)
    machines = cloud.alive()

    upgrade_coordinator(fleet, "--config", cloud.config, "--state-dir", cloud.state)
    wait_until(lambda: fleet.run("why").stdout.count("is up because the target is 2") == 2)
    fleet.run("scale", 0)
    wait_until(lambda: not cloud.alive())
    assert cloud.launched().keys() == machines


def test_an_old_parking_folder_opens_whole(start_fleet, tmp_path):
    parking = ("--park-dir", tmp_path / "parked", "--park-size", "32MiB")
    old = start_fleet(program=OLD)
    disk = old.add_worker("disk", 1, *parking)
    old.add_worker("a", 16)
    old.fill("a", 8)
    old.put({"empty": b"", "small": b"x"})
    old.run("drain", "a", "--within", "3s", "--wait")
    old.run("rm", "a-0003")
    del old.stored["a-0003"]
    for process in (disk, old.coordinator):
        process.kill()
        process.wait()

    new = start_fleet()
    new.add_worker("disk", 1, *parking)
    assert new.read_back() == old.stored
    new.add_worker("b", 16)
    wait_until(lambda: new.workers()["disk"]["objects"] == 0)
    assert new.read_back() == old.stored


def test_old_workers_and_clients_work_beside_a_bucket(start_fleet, tmp_path):
    with Minio(tmp_path / "minio") as minio:
        fleet = start_fleet("--park-url", f"s3://{BUCKET}/fleet", env=minio.env)
        add_worker(fleet, NEW, "a")
        fleet.fill("a", 4)
        fleet.run("drain", "a", "--within", "3s", "--wait")
        leaver = add_worker(fleet, OLD, "old", *SIGNAL)
        assert "knows no buckets" in fleet.workers()["old"]["cannot_use_bucket"]
        fleet.program = OLD
        fleet.fill("old", 4)
        assert fleet.read_back() == fleet.stored
        leaver.terminate()
        fleet.wait_for_state("old", "holding")
        add_worker(fleet, NEW, "b")
        assert leaver.wait(30) == 0
        wait_until(lambda: fleet.workers()["b"]["objects"] == 8)
        assert fleet.read_back() == fleet.stored
