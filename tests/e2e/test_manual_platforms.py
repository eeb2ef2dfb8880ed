"""The commands of docs/platforms.md, the files that it links to, and the packages to install."""

import re

import pytest
import yaml
from fleet import MIB, PROGRAM, ROOT, wait_until
from manual import example, replaced

EXAMPLES = ROOT / "docs" / "examples"


@pytest.fixture
def platform_fleet(shell, start_fleet, tmp_path):
    """A fleet with a secret, and one worker that stays."""
    (tmp_path / "fleet.secret").write_text("a secret of the test")
    env = {"SLUICE_SECRET_FILE": str(tmp_path / "fleet.secret")}
    fleet = start_fleet("--hold", "none", env=env)
    fleet.add_worker("stays", 8)
    return fleet


def fill(fleet):
    """Waits for the example's worker, and gives it data."""
    [name] = wait_until(lambda: fleet.workers().keys() - {"stays"})
    fleet.fill(name, 2)
    return name


def assert_saved(fleet, name, process):
    assert process.wait(30) == 0
    assert fleet.drain_of(name)["sent_to"] == {"stays": 2 * MIB}


def test_the_systemd_unit(shell, platform_fleet, tmp_path):
    (tmp_path / "sluice.toml").write_text('[worker]\nmemory = "8MiB"\n')
    unit = (EXAMPLES / "sluice-worker.service").read_text()
    unit = replaced(unit, {"/usr/local/bin/sluice": PROGRAM, "/etc/": "", "%H": "host"})
    worker = shell("exec " + re.search("ExecStart=(.*)", unit)[1], **platform_fleet.env)
    name = fill(platform_fleet)
    worker.terminate()
    assert_saved(platform_fleet, name, worker)


def test_the_pod(shell, platform_fleet):
    [container] = yaml.safe_load((EXAMPLES / "worker.yaml").read_text())["spec"]["containers"]
    env = {each["name"]: each.get("value", "pod") for each in container["env"]}
    env |= platform_fleet.env
    worker = shell("exec " + " ".join(container["command"]), **env)
    name = fill(platform_fleet)
    worker.terminate()
    assert_saved(platform_fleet, name, worker)


def test_the_notice_file(shell, platform_fleet):
    script = replaced(example("docs/platforms.md", "echo 90s"), {"/tmp/": ""})
    start, notify = script.splitlines()
    worker = shell(start + " wait $!", **platform_fleet.env)
    name = fill(platform_fleet)
    shell(notify)
    assert_saved(platform_fleet, name, worker)


def test_the_doctor(shell, platform_fleet, tmp_path):
    command = example("docs/platforms.md", "sluice doctor").strip()
    assert shell(f"{command} >report", **platform_fleet.env).wait(60) == 0
    assert "could be saved within a notice" in (tmp_path / "report").read_text()


def test_the_packages_to_install_are_all_that_pips_build_looks_for():
    wanted = re.findall(r"\b\w+=([a-z][\w.+-]+)", (ROOT / "python" / "needs.cmake").read_text())
    assert "libssl-dev" in wanted
    assert set(wanted) <= set(example("docs/install.md", "apt-get install").split())
