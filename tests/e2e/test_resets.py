"""Broken connections and a paused coordinator, none of which is a worker's death."""

import signal
import time

import faults
import pytest
from fleet import pause, wait_until

# This is twice what the sample of a hold may copy.
OBJECTS, SIZE = 32, 512 << 10
# The objects take over 2 s at this rate.
MEGABITS = 64


@pytest.fixture
def events(tmp_path):
    return tmp_path / "events"


def add_relay(fleet):
    return fleet.enter_context(faults.Relay(fleet.address))


def add_slow_leaver(fleet, network, *flags, megabits=MEGABITS):
    host = network.add_host()
    leaver = fleet.add_worker("a", 32, *flags, host=host)
    fleet.fill("a", OBJECTS, SIZE)
    host.shape(megabits)
    return leaver


def wait_until_under_way(fleet):
    wait_until(lambda: fleet.drain_of("a")["saved_bytes"] > 0)


def expect_one_whole_drain(fleet, events):
    assert fleet.processes["a"].wait(20) == 0
    (report,) = fleet.status()["drains"]
    assert (report["outcome"], report["saved_bytes"]) == ("complete", OBJECTS * SIZE)
    assert fleet.read_back() == fleet.stored
    assert {"suspect", "resumed"} <= set(faults.decisions(events))
    assert not {"worker_lost", "objects_lost", "partial"} & set(faults.decisions(events))


def test_a_reset_during_a_hold_is_no_loss(start_fleet, events):
    fleet = start_fleet("--event-log", events)
    relay = add_relay(fleet)
    fleet.add_worker("a", 32, "--coordinator", relay.address)
    fleet.add_worker("stays", 32)
    fleet.fill("a", OBJECTS, SIZE)
    waiter = fleet.spawn("drain", "a", "--within", "10m", "--wait")
    wait_until(lambda: "hold" in faults.decisions(events))
    relay.reset()
    wait_until(lambda: "resumed" in faults.decisions(events))
    assert fleet.workers()["a"]["state"] == "holding"
    fleet.add_worker("new", 32)
    assert waiter.wait(30) == 0
    expect_one_whole_drain(fleet, events)


def test_a_reset_of_the_receiver_keeps_the_report(start_shaped_fleet, network, events):
    fleet = start_shaped_fleet("--event-log", events)
    relay = add_relay(fleet)
    add_slow_leaver(fleet, network)
    fleet.add_worker("b", 32, "--coordinator", relay.address, host=network.add_host())
    fleet.run("drain", "a")
    wait_until_under_way(fleet)
    relay.reset()
    expect_one_whole_drain(fleet, events)


def test_a_reset_of_the_leaver_does_not_make_it_hold_again(start_shaped_fleet, network, events):
    fleet = start_shaped_fleet("--event-log", events)
    relay = add_relay(fleet)
    add_slow_leaver(fleet, network, "--coordinator", relay.address)
    fleet.add_worker("stays", 32, host=network.add_host())
    fleet.run("drain", "a", "--within", "10m")
    wait_until(lambda: "hold" in faults.decisions(events))
    fleet.add_worker("new", 32, host=network.add_host())
    wait_until_under_way(fleet)
    relay.reset()
    expect_one_whole_drain(fleet, events)
    assert [faults.decisions(events).count(kind) for kind in ("notice", "start")] == [1, 1]


def test_a_cancel_during_a_pause_stops_the_solo_drain(start_shaped_fleet, network, events):
    fleet = start_shaped_fleet("--event-log", events)
    leaver = add_slow_leaver(fleet, network, megabits=MEGABITS / 2)
    receiver = network.add_host()
    fleet.add_worker("b", 32, host=receiver)
    fleet.run("drain", "a", "--within", "10m")
    wait_until(lambda: fleet.drain_of("a")["copied_early_bytes"] >= 12 * SIZE)

    pause(fleet.coordinator)
    time.sleep(1)  # for the last of the sample to arrive
    before = receiver.traffic()[1]
    wait_until(lambda: receiver.traffic()[1] > before + 4 * SIZE)
    cancel = fleet.spawn("cancel", "a")
    fleet.coordinator.send_signal(signal.SIGCONT)
    assert cancel.wait(30) == 0

    time.sleep(5)  # longer than the rest of the solo drain would take
    assert leaver.poll() is None
    workers = fleet.workers()
    assert (workers["a"]["state"], workers["a"]["objects"]) == ("running", OBJECTS)
    assert workers["b"]["objects"] == 0
    assert fleet.read_back() == fleet.stored
