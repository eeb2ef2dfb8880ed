"""Drains of real processes, which are killed at their deadlines."""

import math
import signal
import subprocess
import time

import pytest
from fleet import MIB, digests, pause, sleep_until, wait_until

# These are the defaults for a notice of up to 20 s.
MARGIN, SAFETY_FACTOR = 2, 1.25


@pytest.mark.alone
def test_a_wave_lands_on_the_late_replacements(fleet):
    for index in range(6):
        fleet.add_spot_worker(f"old{index}", 300)
        fleet.fill(f"old{index}", 200)

    start = math.ceil(time.time())
    for index in range(5):
        sleep_until(start + index)
        fleet.interrupt(f"old{index}", start + index + 20)
    for index in range(5):
        sleep_until(start + index + 8)
        fleet.add_spot_worker(f"new{index}", 300)
    assert [fleet.processes[f"old{index}"].wait(30) for index in range(5)] == [0] * 5

    drains = [fleet.wait_for_report(f"old{index}") for index in range(5)]
    assert {(drain["source"], drain["outcome"]) for drain in drains} == {("aws", "complete")}
    assert fleet.read_back() == fleet.stored
    moved = sum(sum(drain["sent_to"].values()) for drain in drains)
    on_new = [worker["bytes"] for name, worker in fleet.workers().items() if "new" in name]
    assert moved <= 1.02 * 1000 * MIB
    assert sum(on_new) >= 0.95 * 1000 * MIB
    assert max(on_new) <= 1.25 * sum(on_new) / 5


@pytest.mark.alone
def test_without_a_replacement_the_worker_holds_and_then_saves_everything(fleet):
    leaver = fleet.add_spot_worker("a", 300)
    fleet.add_worker("b", 300)
    fleet.fill("a", 256)

    start = math.ceil(time.time())
    sleep_until(start)
    fleet.interrupt("a", start + 15)
    fleet.wait_for_state("a", "holding")
    assert fleet.read_back("a-0007") == {"a-0007": fleet.stored["a-0007"]}
    assert fleet.workers()["b"]["bytes"] <= 0.05 * 256 * MIB

    assert leaver.wait(30) == 0
    drain = fleet.wait_for_report("a")
    # A busy machine measures loopback at any speed, so the start is checked against the estimate.
    latest_safe_moment = drain["deadline"] - MARGIN - SAFETY_FACTOR * drain["estimated_seconds"]
    assert drain["first_byte_at"] > max(latest_safe_moment - 1, drain["noticed_at"] + 3)
    assert (drain["outcome"], drain["sent_to"]) == ("complete", {"b": 256 * MIB})
    assert fleet.read_back() == fleet.stored


def test_with_too_little_room_it_saves_what_fits_and_names_the_rest(fleet):
    fleet.add_worker("a", 64)
    fleet.add_worker("b", 10)
    fleet.add_worker("c", 6)
    fleet.fill("a", 40)

    wait = fleet.spawn("drain", "a", "--within", "6s", "--wait", stderr=subprocess.PIPE)
    fleet.kill_at("a", wait_until(lambda: fleet.drain_of("a"))["deadline"])
    while wait.poll() is None:
        assert all(worker["bytes"] <= worker["memory"] for worker in fleet.workers().values())
        time.sleep(0.1)
    report, progress = wait.communicate()
    assert wait.returncode == 3
    assert " left (firm), " in progress

    wait_until(lambda: "a" not in fleet.workers())
    saved = fleet.read_back(lost=fleet.drain_of("a")["lost_keys"])
    lost = fleet.stored.keys() - saved.keys()
    assert len(saved) == 16
    assert saved.items() <= fleet.stored.items()
    assert {key for key in fleet.stored if key in report} == lost
    drain = fleet.drain_of("a")
    assert (set(drain["lost_keys"]), drain["lost_bytes"]) == (lost, 24 * MIB)


def test_reads_overwrites_and_removals_during_a_drain(fleet):
    leaver = fleet.add_worker("a", 200)
    fleet.add_worker("b", 200)
    fleet.fill("a", 2000, size=64 << 10)
    untouched = list(fleet.stored)

    def churn():
        overwritten, removed, read = (untouched.pop(fleet.random.randrange(1000)) for _ in range(3))
        fleet.put({overwritten: fleet.random.randbytes(1000)})
        fleet.run("rm", removed)
        del fleet.stored[removed]
        assert fleet.read_back(overwritten, read) == {
            key: fleet.stored[key] for key in (overwritten, read)
        }
        fleet.run("get", removed, "--to", fleet.folder / "none", status=1)

    fleet.run("drain", "a", "--within", "1m")
    fleet.kill_at("a", time.time() + 60)
    fleet.wait_for_state("a", "holding")
    for _ in range(5):
        churn()
    # The new worker ends the hold, so these reads and writes race with the transfer.
    reader = fleet.spawn("get", "--to", fleet.folder / "raced", *untouched[1100:])
    raced = {key: fleet.stored[key] for key in untouched[1100:]}
    del untouched[1100:]
    fleet.spawn("worker", "--name", "c", "--memory", "200MiB")
    for _ in range(20):
        churn()
    assert reader.wait(30) == 0
    assert digests(fleet.folder / "raced") == raced
    assert leaver.wait(30) == 0
    assert fleet.read_back() == fleet.stored


@pytest.mark.parametrize("fate", ["killed", "noticed"])
def test_losing_a_receiver_mid_transfer_costs_nothing_that_the_leaver_has(fleet, fate):
    leaver = fleet.add_worker("a", 128)
    receiver = fleet.add_spot_worker("b", 128)
    fleet.fill("a", 64)

    # A stopped receiver keeps the transfer in flight for as long as the test needs.
    pause(receiver)
    fleet.run("drain", "a")
    wait_until(lambda: fleet.drain_of("a")["first_byte_at"])
    if fate == "killed":
        receiver.kill()
    else:
        fleet.run("drain", "b", "--within", "20s")
        fleet.kill_at("b", time.time() + 20)
        receiver.send_signal(signal.SIGCONT)
    fleet.add_worker("c", 128)

    assert leaver.wait(30) == 0
    assert receiver.wait(30) == (-signal.SIGKILL if fate == "killed" else 0)
    assert fleet.wait_for_report("a")["outcome"] == "complete"
    assert fleet.read_back() == fleet.stored


@pytest.mark.parametrize("form", ["flag", "variable", "key"])
def test_early_copy_all_covers_a_firm_deadline_until_it_is_withdrawn(start_fleet, tmp_path, form):
    (tmp_path / "sluice.toml").write_text('[policy]\nearly_copy = "all"\n')
    flags = {"flag": ("--early-copy", "all"), "key": ("--config", tmp_path / "sluice.toml")}
    env = {"SLUICE_EARLY_COPY": "all"} if form == "variable" else {}
    fleet = start_fleet(*flags.get(form, ()), env=env)
    fleet.add_worker("a", 32)
    fleet.add_worker("b", 32)
    fleet.fill("a", 16)
    fleet.run("drain", "a", "--within", "2m")
    wait_until(lambda: fleet.drain_of("a")["copied_early_bytes"] == 16 * MIB)
    assert fleet.drain_of("a")["deadline_is_firm"]

    fleet.run("cancel", "a")
    wait_until(lambda: fleet.workers()["b"]["bytes"] == 0)
    assert fleet.read_back() == fleet.stored


def test_a_cancelled_drain_leaves_a_normal_worker(fleet):
    worker = fleet.add_worker("a", 32)
    fleet.add_worker("b", 32)
    fleet.fill("a", 8)
    wait = fleet.spawn("drain", "a", "--within", "1m", "--wait")
    fleet.wait_for_state("a", "holding")

    fleet.run("cancel", "a")
    assert wait.wait(10) == 1
    assert fleet.drain_of("a")["outcome"] == "cancelled"
    assert {(w["state"], w["reserved"]) for w in fleet.workers().values()} == {("running", 0)}
    fleet.put({"later": b"x"}, "--worker", "a")
    fleet.run("cancel", "a", status=1)

    assert "complete" in fleet.run("drain", "a", "--wait").stdout
    assert worker.wait(10) == 0
    assert fleet.read_back() == fleet.stored
