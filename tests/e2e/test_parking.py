"""Parking: every worker is noticed, and no replacement comes in time."""

import socket
import subprocess
import time
from contextlib import suppress

import faults
import pytest
from fleet import MIB, wait_until


def add_parking(fleet, folder, size="64MiB", **options):
    process = fleet.spawn(
        "worker", "--name", "disk", "--park-dir", folder, "--park-size", size, **options
    )
    assert process.stdout.readline() == "worker disk joined\n"
    return process


def park(fleet, count=8):
    worker = fleet.add_worker("a", 64)
    fleet.fill("a", count)
    fleet.run("drain", "a", "--within", "4s", "--wait")
    assert worker.wait(30) == 0


def kill(fleet, process):
    process.kill()
    wait_until(lambda: "disk" not in fleet.workers())


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "parked"


def test_a_whole_wave_is_parked_and_returns_to_memory(fleet, folder):
    add_parking(fleet, folder)
    for name in "ab":
        fleet.add_spot_worker(name, 32)
        fleet.fill(name, 16)
    deadline = int(time.time()) + 12
    for name in "ab":
        fleet.interrupt(name, deadline)
    for name in "ab":
        report = fleet.wait_for_report(name)
        assert (report["outcome"], report["sent_to"]) == ("complete", {"disk": 16 * MIB})
    assert fleet.read_back() == fleet.stored

    fleet.add_worker("small", 8)
    wait_until(lambda: fleet.workers()["disk"]["objects"] == 24)
    fleet.add_worker("large", 64)
    wait_until(lambda: not list(folder.glob("*.park")))
    assert fleet.workers()["disk"]["objects"] == 0
    assert fleet.read_back() == fleet.stored


def test_objects_return_to_memory_past_a_worker_that_cannot_be_reached(fleet, folder):
    add_parking(fleet, folder)
    park(fleet)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        fleet.add_worker("bad", 128, "--advertise", f"127.0.0.1:{deaf.getsockname()[1]}")
        fleet.add_worker("good", 64)
        wait_until(lambda: fleet.workers()["good"]["objects"] == 8)
    assert fleet.read_back() == fleet.stored


def test_a_removal_fails_if_its_holder_is_away_and_the_journal_is_full(
    start_fleet, folder, tmp_path
):
    with faults.small_disk(tmp_path / "small", "256k") as disk:
        flags = ("--state-dir", disk / "state")
        fleet = start_fleet(*flags)
        parking = add_parking(fleet, folder)
        fleet.add_worker("a", 8)
        fleet.fill("a", 100, 1000)
        fleet.run("drain", "a", "--within", "3s", "--wait")
        kill(fleet, parking)
        with suppress(OSError):
            (disk / "filler").write_bytes(bytes(MIB))

        # The journal's last page has room for a few removals, and those must last.
        for key in sorted(fleet.stored):
            removal = fleet.spawn("rm", key, stderr=subprocess.PIPE)
            if removal.wait(30) != 0:
                break
            del fleet.stored[key]
        assert f'"{key}" may come back after a restart' in removal.stderr.read()
        fleet.coordinator.kill()
        fleet.coordinator.wait()
        (disk / "filler").unlink()

        faults.restart_coordinator(fleet, *flags)
        add_parking(fleet, folder)
        assert fleet.read_back() == fleet.stored


def test_it_is_marked_and_takes_no_put(fleet, folder, tmp_path):
    add_parking(fleet, folder)
    assert fleet.workers()["disk"]["parking"] is True
    assert "parking" in fleet.run("status").stdout
    (tmp_path / "file").write_text("x")
    fleet.run("put", tmp_path / "file", status=1)
    assert "only parks" in fleet.run("put", "--worker", "disk", tmp_path / "file", status=1).stderr


def test_a_restart_keeps_all_but_what_changed_meanwhile(fleet, folder):
    disk = add_parking(fleet, folder)
    park(fleet)
    kill(fleet, disk)

    fleet.run("rm", "a-0000")
    del fleet.stored["a-0000"]
    fleet.add_worker("b", 1)
    fleet.put({"a-0001": b"newer", "a-0002": b"newer, and then removed"})
    fleet.run("rm", "a-0002")
    del fleet.stored["a-0002"]

    add_parking(fleet, folder)
    assert fleet.read_back() == fleet.stored
    assert fleet.workers()["disk"]["objects"] == 5


def test_a_coordinator_parks_and_survives_its_own_death(start_fleet, folder):
    flags = ("--park-dir", folder, "--park-size", "64MiB")
    first = start_fleet(*flags)
    park(first)
    first.run("rm", "a-0000")
    first.coordinator.kill()
    first.coordinator.wait()
    del first.stored["a-0000"]
    assert start_fleet(*flags).read_back() == first.stored


def test_peers_reach_a_coordinator_that_parks_on_every_address(network, start_fleet, folder):
    flags = ("--park-dir", folder, "--park-size", "64MiB", "--insecure")
    fleet = start_fleet(*flags, listen="0.0.0.0:7420")
    fleet.env["SLUICE_COORDINATOR"] = f"{network.hub.address}:7420"
    fleet.add_worker("a", 8, "--insecure", host=network.add_host())
    fleet.fill("a", 4)
    fleet.run("drain", "a", "--within", "4s", "--wait")
    with network.add_host().entered():
        assert fleet.read_back() == fleet.stored


def test_damage_is_reported_and_never_served(fleet, folder):
    add_parking(fleet, folder)
    park(fleet)
    (segment,) = folder.glob("*.park")
    with segment.open("r+b") as file:
        file.seek(file.read().index(b"a-0003") + 1000)
        file.write(b"rot on the disk")
    assert "was lost" in fleet.run("get", "a-0003", "--to", fleet.folder / "out", status=1).stderr
    del fleet.stored["a-0003"]
    assert fleet.read_back(lost=["a-0003"]) == fleet.stored


def test_a_full_disk_is_a_clear_error_that_damages_nothing(fleet, small_disk):
    log = fleet.folder / "disk.log"
    with log.open("w") as stderr:
        disk = add_parking(fleet, small_disk, stderr=stderr)
    leaver = fleet.add_worker("a", 64)
    fleet.fill("a", 16)
    fleet.run("drain", "a", "--within", "4s")
    wait_until(lambda: "the parking disk is full" in log.read_text())
    wait_until(lambda: fleet.workers()["disk"]["objects"] == 5)
    assert fleet.read_back() == fleet.stored

    leaver.kill()
    report = fleet.wait_for_report("a")
    assert (report["saved_bytes"], report["lost_objects"]) == (5 * MIB, 11)
    kill(fleet, disk)
    add_parking(fleet, small_disk)
    saved = {key: sum for key, sum in fleet.stored.items() if key not in report["lost_keys"]}
    assert fleet.read_back(lost=report["lost_keys"]) == saved


@pytest.fixture
def small_disk(folder):
    with faults.small_disk(folder, "6m") as disk:
        yield disk
