"""Workers that outlive their coordinator, or that it has given up."""

import signal
import subprocess
import time

import faults
from fleet import MIB, pause, wait_until

SIGNAL = ("--spot-aware", "--notice-source", "signal", "--grace", "60s")


def kill_coordinator(fleet):
    time.sleep(0.2)  # for the last list of peers to arrive
    fleet.coordinator.kill()


def test_a_new_coordinator_rebuilds_the_directory_without_a_journal(fleet):
    for name in "ab":
        fleet.add_worker(name, 8)
        fleet.fill(name, 4)
    faults.restart_coordinator(fleet)
    faults.wait_for_all_objects(fleet)
    assert fleet.read_back() == fleet.stored
    fleet.run("drain", "a", "--wait")
    assert fleet.read_back() == fleet.stored


def test_workers_noticed_without_a_coordinator_fill_their_peers_and_then_park(fleet, tmp_path):
    fleet.add_worker("b", 5)
    fleet.add_worker("c", 5)
    fleet.add_worker("disk", 1, "--park-dir", tmp_path / "parked", "--park-size", "32MiB")
    leavers = [fleet.add_worker(name, 32, *SIGNAL) for name in "xy"]
    for name in "xy":
        fleet.fill(name, 8)
    kill_coordinator(fleet)
    for leaver in leavers:
        leaver.terminate()
    assert [leaver.wait(30) for leaver in leavers] == [0, 0]

    faults.restart_coordinator(fleet)
    faults.wait_for_all_objects(fleet)
    assert fleet.read_back() == fleet.stored


def test_leavers_do_not_take_each_other_for_safe(fleet):
    leavers = [fleet.add_worker(name, 32, *SIGNAL) for name in "xy"]
    for name in "xy":
        fleet.fill(name, 4)
    kill_coordinator(fleet)
    for leaver in leavers:
        leaver.terminate()
    time.sleep(4)
    assert [leaver.poll() for leaver in leavers] == [None, None]

    faults.restart_coordinator(fleet, "--hold", "none")
    fleet.add_worker("late", 32)
    assert [leaver.wait(30) for leaver in leavers] == [0, 0]
    assert fleet.read_back() == fleet.stored


def test_a_notice_that_never_reaches_the_coordinator_loses_nothing(shaped_fleet, network):
    fleet, host = shaped_fleet, network.add_host()
    fleet.add_worker("b", 8, host=network.add_host())
    leaver = fleet.add_worker("a", 8, *SIGNAL, host=host)
    fleet.fill("a", 4)
    faults.partition(host, network.hub)
    leaver.terminate()
    assert leaver.wait(30) == 0
    assert fleet.wait_for_report("a")["saved_bytes"] == 4 * MIB
    assert fleet.read_back() == fleet.stored


def test_a_worker_declared_dead_brings_back_nothing_stale(start_fleet, tmp_path):
    flags = ("--state-dir", tmp_path / "state")
    fleet = start_fleet(*flags)
    sleeper = fleet.add_worker("a", 8)
    fleet.add_worker("b", 8)
    fleet.fill("a", 5)
    pause(sleeper)
    fleet.run("rm", "a-0000")
    wait_until(lambda: "a" not in fleet.workers())
    fleet.put({"a-0001": b"newer", "a-0002": b"newer, and then removed"})
    fleet.run("rm", "a-0002", "a-0003")
    for key in ("a-0000", "a-0002", "a-0003"):
        del fleet.stored[key]

    time.sleep(0.2)
    faults.restart_coordinator(fleet, *flags)
    sleeper.send_signal(signal.SIGCONT)
    faults.wait_for_all_objects(fleet)
    assert fleet.read_back() == fleet.stored


def test_reports_and_an_open_drain_survive_a_restart(start_fleet, tmp_path):
    flags = ("--state-dir", tmp_path / "state", "--hold", "latest")
    fleet = start_fleet(*flags)
    for name in "abc":
        fleet.add_worker(name, 16)
        fleet.fill(name, 2)
    fleet.run("drain", "a", "--wait")
    fleet.run("drain", "b", "--within", "10m")
    time.sleep(0.5)
    ended, open_drain = fleet.status()["drains"]

    faults.restart_coordinator(fleet, *flags)
    assert fleet.read_back() == fleet.stored
    wait_until(lambda: fleet.workers().get("b", {}).get("state", "running") != "running")
    first, second = fleet.status()["drains"]
    assert first == ended
    assert (second["id"], second["noticed_at"]) == (2, open_drain["noticed_at"])
    assert abs(second["deadline"] - open_drain["deadline"]) < 5


def test_a_wait_for_a_drain_outlasts_a_restart(start_fleet, tmp_path):
    flags = ("--state-dir", tmp_path / "state")
    fleet = start_fleet(*flags)
    fleet.add_worker("a", 16)
    fleet.fill("a", 2)
    waiting = fleet.spawn("drain", "a", "--wait")
    faults.wait_for_journalled_drain(tmp_path / "state")
    faults.restart_coordinator(fleet, *flags)
    fleet.add_worker("b", 16)
    assert waiting.wait(30) == 0
    assert fleet.read_back() == fleet.stored


def test_a_wait_follows_its_worker_when_a_new_coordinator_reuses_the_id(fleet):
    leaver = fleet.add_worker("a", 16)
    fleet.fill("a", 2)
    waiting = fleet.spawn("drain", "a", "--wait", stderr=subprocess.PIPE)
    assert waiting.stderr.readline().startswith("a: ")
    for process in (waiting, leaver):
        pause(process)
    faults.restart_coordinator(fleet)
    fleet.add_worker("empty", 16)
    assert "drain 1 of empty" in fleet.run("drain", "empty", "--wait").stdout
    for process in (waiting, leaver):
        process.send_signal(signal.SIGCONT)
    wait_until(lambda: "a" in fleet.workers())
    fleet.add_worker("b", 16)
    assert "of a: complete" in waiting.stdout.readline()
    assert waiting.wait(30) == 0
    assert fleet.read_back() == fleet.stored


def test_a_leaver_that_dies_with_its_coordinator_is_reported_exactly(start_fleet, tmp_path):
    flags = ("--state-dir", tmp_path / "state")
    fleet = start_fleet(*flags)
    leaver = fleet.add_worker("a", 8)
    fleet.add_worker("b", 3)
    fleet.fill("a", 5)
    fleet.run("drain", "a")
    wait_until(lambda: fleet.workers()["b"]["objects"] == 3)
    kill_coordinator(fleet)
    fleet.coordinator.wait()
    leaver.kill()

    faults.restart_coordinator(fleet, *flags)
    report = fleet.wait_for_report("a")
    assert (report["outcome"], report["sent_to"]) == ("partial", {"b": 3 * MIB})
    assert set(report["lost_keys"]) == fleet.stored.keys() - faults.keys(fleet)


def test_a_coordinator_killed_just_after_a_notice_still_reports_exactly(start_fleet, tmp_path):
    flags = ("--state-dir", tmp_path / "state")
    fleet = start_fleet(*flags)
    fleet.add_worker("b", 8)
    leaver = fleet.add_worker("a", 8, *SIGNAL)
    fleet.fill("a", 4)
    pause(leaver)  # so that it cannot confirm what it holds
    fleet.run("drain", "a")
    faults.wait_for_journalled_drain(tmp_path / "state")
    fleet.coordinator.kill()
    leaver.send_signal(signal.SIGCONT)
    leaver.terminate()
    assert leaver.wait(30) == 0

    faults.restart_coordinator(fleet, *flags)
    report = fleet.wait_for_report("a")
    assert (report["outcome"], report["sent_to"]) == ("complete", {"b": 4 * MIB})


def test_a_notice_for_the_coordinators_machine_ends_every_hold(start_fleet):
    fleet = start_fleet("--machine-id", "i-neighbour", "--hold", "latest")
    fleet.add_spot_worker("neighbour", 8)
    holder = fleet.add_worker("a", 8)
    fleet.add_worker("b", 8)
    fleet.fill("a", 2)
    fleet.run("drain", "a", "--within", "10m")
    fleet.wait_for_state("a", "holding")
    fleet.interrupt("neighbour", int(time.time()) + 120)
    assert holder.wait(30) == 0
    assert fleet.read_back() == fleet.stored
