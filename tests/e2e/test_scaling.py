"""The ledger with real processes: a coordinator, its provider's commands, and workers."""

import os
import signal
import time

import faults
import pytest
from fleet import MIB, pause, sluice, wait_until


@pytest.fixture
def relay(cloud):
    """Stands between the cloud's workers and the coordinator."""
    with faults.Relay(cloud.address) as relay:
        cloud.configure(cloud.address, relay.address)
        yield relay


def wait_for_machines(fleet, **counts):
    expected = {"pending": 0, "running": 0, "terminating": 0} | counts
    wait_until(lambda: fleet.status()["machines"] == expected)


def add_bystander(fleet):
    """Silence counts against a worker only while the coordinator hears another."""
    fleet.add_worker("bystander", 1)


def let_it_reconcile():
    time.sleep(2)


def test_slow_boots_cause_no_extra_launch_and_a_killed_worker_is_replaced_once(cloud, start_fleet):
    cloud.allow("answer")
    fleet = start_fleet(*cloud.flags)
    assert fleet.run("scale", 5).stdout == "the target is 3 machines, the fleet's max\n"
    wait_until(lambda: len(cloud.launched()) == 3)
    let_it_reconcile()
    wait_for_machines(fleet, pending=3)
    cloud.allow("boot")
    wait_for_machines(fleet, running=3)
    assert len(cloud.launched()) == 3

    victim, process = cloud.launched().popitem()
    os.kill(process, signal.SIGKILL)
    wait_until(lambda: victim not in cloud.alive())
    wait_for_machines(fleet, running=3)
    let_it_reconcile()
    assert len(cloud.launched()) == 4
    assert f"its worker {victim} was lost" in fleet.run("why", victim).stdout


def test_a_machine_outlives_the_lease_of_a_worker_that_holds_data(cloud, start_fleet):
    cloud.allow("answer")
    cloud.allow("boot")
    cloud.configure("max = 3", 'max = 2\nlease = "4s"')
    fleet = start_fleet(*cloud.flags)
    add_bystander(fleet)
    fleet.run("scale", 2)
    wait_for_machines(fleet, running=2)
    ((name, process),) = cloud.launched().items()
    fleet.fill(name, 2, 1000)
    os.killpg(process, signal.SIGSTOP)
    wait_for_machines(fleet, running=1, terminating=1)
    let_it_reconcile()
    os.killpg(process, signal.SIGCONT)
    wait_until(lambda: fleet.workers().get(name, {}).get("objects") == 2)
    assert fleet.read_back() == fleet.stored
    assert cloud.alive() == {name}


def test_a_reset_keeps_the_machine_of_an_empty_worker(cloud, relay, start_fleet, tmp_path):
    cloud.allow("answer")
    cloud.allow("boot")
    fleet = start_fleet(*cloud.flags, "--event-log", tmp_path / "events")
    fleet.run("scale", 1)
    wait_for_machines(fleet, running=1)
    before = cloud.alive()
    relay.reset()
    wait_until(lambda: '"resumed"' in (tmp_path / "events").read_text())
    let_it_reconcile()
    assert fleet.workers().keys() == cloud.launched().keys() == cloud.alive() == before


def test_a_cut_off_machine_that_was_empty_keeps_what_a_solo_drain_sent_it(
    cloud, relay, start_fleet
):
    cloud.allow("answer")
    cloud.allow("boot")
    cloud.configure("max = 3", 'max = 3\nlease = "4s"')
    fleet = start_fleet(*cloud.flags)
    add_bystander(fleet)
    leaver = fleet.add_worker("a", 16, "--coordinator", relay.address)
    fleet.fill("a", 4, 2 * MIB)
    fleet.run("scale", 3)
    wait_for_machines(fleet, running=3)
    (receiver,) = cloud.alive()
    (cloud.folder / "boot").unlink()
    fleet.run("drain", "a", "--within", "2m")
    wait_until(lambda: fleet.workers()[receiver]["reserved"])
    time.sleep(0.2)  # for the leaver to hear the plan

    with relay.cut():
        assert leaver.wait(30) == 0
        wait_until(lambda: receiver not in fleet.workers())
        let_it_reconcile()
    faults.wait_for_all_objects(fleet)
    assert fleet.read_back() == fleet.stored
    assert receiver in cloud.alive()
    wait_until(lambda: fleet.drain_of("a")["outcome"] == "complete")


def test_a_pause_of_the_coordinator_condemns_nobody(cloud, start_fleet):
    cloud.allow("answer")
    cloud.allow("boot")
    fleet = start_fleet(*cloud.flags)
    fleet.run("scale", 2)
    wait_for_machines(fleet, running=2)
    before = cloud.alive()
    for name in before:
        fleet.fill(name, 2)
    pause(fleet.coordinator)
    time.sleep(12)  # longer than a lease, and workers give up their connections after as long
    fleet.coordinator.send_signal(signal.SIGCONT)
    let_it_reconcile()
    assert fleet.workers().keys() == cloud.launched().keys() == cloud.alive() == before
    assert fleet.status()["vanished_bytes"] == 0
    assert fleet.read_back() == fleet.stored


@pytest.mark.parametrize("answered", [True, False])
def test_a_coordinator_killed_between_launch_and_join_launches_no_extra(
    cloud, start_fleet, answered
):
    if answered:
        cloud.allow("answer")
    first = start_fleet(*cloud.flags)
    first.run("scale", 2)
    wait_until(lambda: len(cloud.launched()) == 2)
    if answered:
        wait_until(lambda: first.run("why").stdout.count("has been booting") == 2)
    first.coordinator.kill()
    first.coordinator.wait()

    cloud.allow("answer")
    second = start_fleet(*cloud.flags)
    wait_for_machines(second, pending=2)
    let_it_reconcile()
    cloud.allow("boot")
    wait_for_machines(second, running=2)
    second.run("scale", 0)
    wait_for_machines(second)
    assert len(cloud.launched()) == 2
    assert not cloud.alive()


def test_the_local_provider_scales_down_as_far_as_the_data_allows(start_fleet, tmp_path):
    config = tmp_path / "sluice.toml"
    config.write_text('[fleet]\nmin = 0\n[provider]\nkind = "local"\n[worker]\nmemory = "10MiB"\n')
    fleet = start_fleet("--config", config, env={"TMPDIR": str(tmp_path)})
    fleet.run("scale", 3)
    wait_for_machines(fleet, running=3)
    for name in fleet.workers():
        fleet.fill(name, 4)

    fleet.run("scale", 0)
    wait_until(lambda: " went " in fleet.run("why").stdout)
    wait_for_machines(fleet, running=2)
    assert fleet.read_back() == fleet.stored
    assert fleet.run("why").stdout.count("no room for the data") == 2
    fleet.run("rm", *fleet.stored)
    wait_for_machines(fleet)


def test_without_a_provider_there_is_a_why_but_no_scale(fleet):
    fleet.add_worker("a", 1)
    assert "no provider" in fleet.run("scale", 1, status=1).stderr
    assert "a is up because Sluice did not launch it" in fleet.run("why").stdout
    assert 'no worker or machine is named "b"' in fleet.run("why", "b", status=1).stderr


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[fleet]\nmin = 3\nmax = 2", "min (3) is above max (2)"),
        ("[fleet]\nidle_timout = 1", "did you mean idle_timeout"),
        ('[provider]\nkind = "command"\nlaunch = "./launch"', "expected a list of strings"),
        ('[provider]\nkind = "command"\nlaunch = ["./launch"]', "terminate: a command provider"),
    ],
)
def test_a_wrong_config_names_its_cause(tmp_path, text, cause):
    config = tmp_path / "sluice.toml"
    config.write_text(text)
    assert cause in sluice("coordinator", "--config", config, "--listen", ":0", status=2).stderr
