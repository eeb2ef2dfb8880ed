"""Spare copies, with real processes that are killed."""

import signal
import threading
import time
import urllib.request
from contextlib import suppress

import pytest
from cloud_mocks import Alibaba, Aws, Azure, Gcp
from fleet import MIB, wait_until
from network import LOSSLESS_QUEUE

import sluice

SIGNALS_ONLY = ("--spot-aware", "--notice-source", "signal")


def add_machine(fleet, machine, names, memory_mib=64):
    for name in names.split():
        fleet.add_worker(name, memory_mib, "--machine-id", machine)


def kill(fleet, names):
    for name in names.split():
        fleet.processes[name].kill()
    wait_until(lambda: not fleet.workers().keys() & {*names.split()})


def total(fleet, field):
    return sum(worker[field] for worker in fleet.workers().values())


def causes(worker):
    return {part["cause"]: part["bytes"] for part in worker["unprotected"]}


def wait_for_protection(fleet):
    wait_until(lambda: total(fleet, "unprotected_bytes") == 0)


def holders(fleet):
    with sluice.Client(fleet.address) as client:
        return {one.key: sorted(one.workers) for one in client.list()}


def test_one_machine_dies_after_another_and_nothing_is_lost(start_fleet):
    fleet = start_fleet("--protect", "no-notice")
    add_machine(fleet, "m1", "a1 a2")
    for name in "bcd":
        add_machine(fleet, f"m-{name}", name)
    for name in ("a1", "a2", "b"):
        fleet.fill(name, 12)
    wait_for_protection(fleet)
    assert total(fleet, "spare_bytes") == 36 * MIB

    for names in ("a1 a2", "b"):
        kill(fleet, names)
        assert fleet.read_back() == fleet.stored
        wait_for_protection(fleet)
    assert fleet.status()["losses"] == []
    assert total(fleet, "bytes") == 2 * 36 * MIB


def test_a_death_without_protection_is_named_and_a_mode_is_recommended(fleet):
    add_machine(fleet, "m1", "a")
    add_machine(fleet, "m2", "b")
    fleet.fill("a", 2)
    assert causes(fleet.workers()["a"]) == {"off": 2 * MIB}
    kill(fleet, "a")
    [loss] = fleet.status()["losses"]
    assert (loss["worker"], loss["lost_bytes"], loss["lost_objects"]) == ("a", 2 * MIB, 2)
    assert sorted(loss["lost_keys"]) == sorted(fleet.stored)
    assert "ago: it went without notice" in fleet.run("status").stdout
    doctor = fleet.run("doctor", "--notice-source", "signal").stdout
    assert "start the coordinator with --protect no-notice" in doctor


def test_overwrites_and_removals_reach_the_spare_copy(start_fleet):
    fleet = start_fleet("--protect", "no_notice")
    add_machine(fleet, "m1", "a")
    add_machine(fleet, "m2", "b")
    fleet.put({"kept": b"old", "removed": b"x" * 100}, "--worker", "a")
    wait_for_protection(fleet)
    fleet.put({"kept": b"newer"}, "--worker", "a")
    fleet.run("rm", "removed")
    del fleet.stored["removed"]
    wait_for_protection(fleet)
    kill(fleet, "a")
    assert fleet.read_back() == fleet.stored
    assert total(fleet, "bytes") == len(b"newer")


def test_a_put_takes_the_room_of_spare_copies_and_the_shortfall_is_shown(start_fleet):
    fleet = start_fleet("--protect", "no-notice", "--http", "127.0.0.1:0")
    add_machine(fleet, "m1", "a", 32)
    add_machine(fleet, "m2", "b", 32)
    fleet.fill("a", 28)
    wait_for_protection(fleet)
    fleet.put({"large": bytes(20 * MIB)})
    fleet.fill("b", 12)
    assert fleet.read_back() == fleet.stored
    assert fleet.workers()["b"]["bytes"] == 32 * MIB
    assert causes(fleet.workers()["a"]) == {"no_room": 28 * MIB}
    with urllib.request.urlopen(f"{fleet.page.rstrip('/')}/metrics") as answer:
        sample = f'unprotected_by_cause_bytes{{worker="a",cause="no_room"}} {28 * MIB}\n'
        assert sample in answer.read().decode()


@pytest.mark.alone
def test_a_worker_that_needs_13_s_survives_a_notice_of_6_s(network, start_shaped_fleet):
    fleet = start_shaped_fleet("--protect", "short-notice")
    rate = 40e6 / 8 * 0.955  # Less the headers of Ethernet, TCP and TLS.
    large, small = network.add_host(), network.add_host()
    fleet.add_worker("home", 256, host=network.add_host())
    for name, host, count in (("large", large, round(13 * rate / MIB * 4)), ("small", small, 16)):
        fleet.add_worker(name, 128, *SIGNALS_ONLY, "--grace", "6s", host=host)
        # Only the sending is slow, so that the puts are quick.
        tbf = f"tbf rate 40mbit burst 32k latency {LOSSLESS_QUEUE}"
        host.configure("tc", f"qdisc replace dev eth0 root {tbf}")
        fleet.fill(name, count, MIB // 4)
    wait_until(lambda: causes(fleet.workers()["large"]).keys() == {"within_notice"})

    assert causes(fleet.workers()["small"]) == {"within_notice": 4 * MIB}
    # A low sample rightly has more copied, so the close bound is tested in virtual time.
    assert 7 * rate < fleet.workers()["home"]["spare_bytes"] < 11 * rate
    fleet.processes["large"].send_signal(signal.SIGTERM)
    fleet.kill_at("large", time.time() + 6)
    assert fleet.wait_for_report("large")["outcome"] == "complete"
    fleet.run("drain", "small", "--wait")
    assert fleet.read_back() == fleet.stored


@pytest.mark.parametrize("victim", ["a", "b"])
def test_two_copies_survive_the_death_of_either_holder_in_a_run_of_puts(fleet, victim):
    for name in "abc":
        add_machine(fleet, f"m-{name}", name)
    returned = {}
    with sluice.Client(fleet.address) as client:
        for n in range(300):
            if n == 100:
                threading.Timer(0.005, fleet.processes[victim].kill).start()
            client.put(f"k{n % 50}", value := bytes([n % 256]) * 50_000, copies=2)
            returned[f"k{n % 50}"] = value
            if n < 100:
                client.put(f"once{n}", value, copies=2)
                returned[f"once{n}"] = value
        assert {key: client.get(key) for key in returned} == returned
    wait_for_protection(fleet)
    assert all(len(names) == 2 for names in holders(fleet).values())


def test_two_copies_fail_clearly_without_a_second_machine_and_the_older_version_stays(fleet):
    add_machine(fleet, "m1", "a1 a2")
    add_machine(fleet, "m2", "tiny", 1)
    fleet.put({"key": b"older"})
    (fleet.folder / "key").write_bytes(bytes(2 * MIB))
    refusal = fleet.run("put", "--copies", "2", fleet.folder / "key", status=1).stderr
    assert "it needs two machines" in refusal
    assert fleet.read_back() == fleet.stored
    assert "1 or 2" in fleet.run("put", "--copies", "3", fleet.folder / "key", status=2).stderr
    with sluice.Client(fleet.address) as client, pytest.raises(sluice.Error, match="1 or 2"):
        client.put("key", b"", copies=-1)


def test_two_copies_outlast_a_coordinator_without_a_journal_and_a_drain(start_fleet):
    fleet = start_fleet()
    for name in "abc":
        add_machine(fleet, f"m-{name}", name)
    fleet.put({"key": b"value"}, "--copies", "2", "--worker", "a")
    before = holders(fleet)
    fleet.coordinator.kill()
    fleet.coordinator.wait()
    fleet.spawn("coordinator", "--listen", fleet.address).stdout.readline()

    def is_back():
        with suppress(sluice.Error):
            return holders(fleet) == before and total(fleet, "spare_bytes") == len(b"value")

    wait_until(is_back)
    fleet.run("drain", "a", "--wait")
    assert holders(fleet) == {"key": ["b", "c"]}


def test_the_zone_is_each_platforms_unless_one_is_given(fleet):
    for kind in (Aws, Gcp, Azure, Alibaba):
        cloud = fleet.enter_context(kind(f"vm-{kind.source}"))
        fleet.add_worker(kind.source, 8, *cloud.flags)
    fleet.add_worker("given", 8, *cloud.flags, "--zone", "rack 7")
    assert {name: worker["zone"] for name, worker in fleet.workers().items()} == {
        "aws": "eu-west-1b",
        "gcp": "us-central1-a",
        "azure": "2",
        "alibaba": "cn-hangzhou-i",
        "given": "rack 7",
    }
