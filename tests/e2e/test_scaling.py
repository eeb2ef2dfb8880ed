"""The ledger with real processes: a coordinator, its provider's commands, and workers."""

import json
import os
import signal
import socket
import sys
import time
from contextlib import suppress
from pathlib import Path

import pytest
from fleet import PROGRAM, sluice, wait_until


class Cloud:
    """The folder that process_cloud.py keeps its machines in."""

    def __init__(self, folder):
        self.folder = folder
        self.state = folder / "state"
        self.config = folder / "sluice.toml"
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.address = f"127.0.0.1:{probe.getsockname()[1]}"
        script = Path(__file__).with_name("process_cloud.py")
        words = [sys.executable, "-S", str(script), str(folder), str(PROGRAM), self.address]
        self.config.write_text(
            '[fleet]\nmax = 3\nreconcile_every = "500ms"\n[provider]\nkind = "command"\n'
            + "".join(f"{a} = {json.dumps([*words, a])}\n" for a in ("launch", "terminate", "list"))
        )
        self.flags = ("--config", self.config, "--state-dir", self.state, "--listen", self.address)

    def launched(self):
        return {path.stem: int(path.read_text()) for path in self.folder.glob("*.pid")}

    def alive(self):
        return {name for name in self.launched() if not (self.folder / f"{name}.gone").exists()}

    def allow(self, step):
        (self.folder / step).touch()

    def close(self):
        self.allow("answer")
        for name in self.alive():
            with suppress(ProcessLookupError):
                os.killpg(self.launched()[name], signal.SIGKILL)


@pytest.fixture
def cloud(tmp_path):
    cloud = Cloud(tmp_path)
    yield cloud
    cloud.close()


def wait_for_machines(fleet, **counts):
    expected = {"pending": 0, "running": 0, "terminating": 0} | counts
    wait_until(lambda: fleet.status()["machines"] == expected)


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
    cloud.config.write_text(cloud.config.read_text().replace("max = 3", 'max = 1\nlease = "4s"'))
    fleet = start_fleet(*cloud.flags)
    fleet.run("scale", 1)
    wait_for_machines(fleet, running=1)
    ((name, process),) = cloud.launched().items()
    fleet.fill(name, 2, 1000)
    os.killpg(process, signal.SIGSTOP)
    wait_for_machines(fleet, terminating=1)
    let_it_reconcile()
    os.killpg(process, signal.SIGCONT)
    wait_until(lambda: fleet.workers().get(name, {}).get("objects") == 2)
    assert fleet.read_back() == fleet.stored
    assert cloud.alive() == {name}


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
