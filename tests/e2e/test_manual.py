"""The manual's commands, run as they are printed, in a network where the default ports are free."""

import json
import os
import re
import signal
import subprocess
from contextlib import suppress

import pytest
import yaml
from fleet import ENVIRONMENT, MIB, PROGRAM, ROOT, digests, sluice, wait_until
from manual import example, examples, replaced
from web import fetch, promtool

# Whatever machine this is, `--spot-aware` must not look for its platform.
SHELL_ENVIRONMENT = ENVIRONMENT | {
    "PATH": f"{PROGRAM.parent}:{ENVIRONMENT['PATH']}",
    "SLUICE_NOTICE_SOURCE": "signal",
}


@pytest.fixture
def shell(network, tmp_path):
    """Starts a script, and ends all that it has started after the test."""
    started = []

    def start(script, **env):
        words = ["bash", "-ec", script]
        environment = SHELL_ENVIRONMENT | {"HOME": str(tmp_path)} | env
        started.append(subprocess.Popen(words, cwd=tmp_path, env=environment, process_group=0))
        return started[-1]

    yield start
    for process in started:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def workers():
    answer = subprocess.run([PROGRAM, "status", "--json"], env=ENVIRONMENT, capture_output=True)
    return [worker["name"] for worker in json.loads(answer.stdout or "{}").get("workers", [])]


def test_the_readme_saves_your_own_files(shell, tmp_path):
    (tmp_path / "build").symlink_to(PROGRAM.parent)
    (tmp_path / "my-data" / "sub").mkdir(parents=True)
    (tmp_path / "my-data" / "model.bin").write_bytes(os.urandom(5 * MIB))
    (tmp_path / "my-data" / "sub" / "notes.txt").write_text("hello")
    assert shell(example("README.md", "put my-data")).wait(60) == 0
    assert workers() == ["b"]
    assert digests(tmp_path / "restored") == digests(tmp_path / "my-data")
    assert '"outcome":"complete"' in fetch("http://127.0.0.1:7480/api/status").text


def test_protection(shell, tmp_path):
    (tmp_path / "my-data").mkdir()
    (tmp_path / "my-data" / "model.bin").write_bytes(os.urandom(MIB))
    assert shell(example("docs/protection.md", "kill -9")).wait(60) == 0
    assert digests(tmp_path / "restored") == digests(tmp_path / "my-data")


def test_scaling(shell):
    script = re.sub(r"^\$ ", "", example("docs/fleet.md", "sluice scale 3"), flags=re.M)
    assert shell(script).wait(60) == 0
    wait_until(lambda: len(workers()) == 3)


def test_parking(shell, tmp_path):
    worker, coordinator = example("docs/parking.md", "--park-dir").splitlines()
    shell(replaced(coordinator, {"/var/lib/sluice": "first", "500GB": "1MB"}))
    wait_until(lambda: workers() == ["parking"])
    shell(replaced(worker, {"/var/lib/sluice": "second", "500GB": "1MB"}))
    wait_until(lambda: workers() == ["disk", "parking"])


def test_operating(shell, tmp_path):
    shell(example("docs/operating.md", "--event-log"))
    shell("sleep 1; sluice worker --name a --memory 1MB")
    wait_until(workers)
    assert 'worker="a"' in fetch("http://127.0.0.1:7480/metrics").text
    wait_until(lambda: '"kind":"joined"' in (tmp_path / "events.jsonl").read_text())
    (tmp_path / "prometheus.yml").write_text(example("docs/operating.md", "scrape_configs"))
    promtool("check", "config", "--syntax-only", tmp_path / "prometheus.yml")


@pytest.mark.parametrize("page", ["docs/cli.md", "docs/fleet.md"])
def test_every_config_file_is_understood(network, page, tmp_path):
    (tmp_path / "fleet.secret").write_text("sesame")
    files = [block for block in examples(page) if re.match(r"\[\w+\]\n", block)]
    assert files
    for text in files:
        (tmp_path / "sluice.toml").write_text(text)
        # It gets as far as listening, on an address that this machine does not have.
        flags = ("--config", tmp_path / "sluice.toml", "--listen", "192.0.2.1:1", "--insecure")
        assert "192.0.2.1:1" in sluice("coordinator", *flags, status=1).stderr


def test_the_simulation(shell, tmp_path):
    (tmp_path / "docs").symlink_to(ROOT / "docs")
    command = re.sub(r"[][]", "", example("docs/simulate.md", "sluice simulate"))
    assert shell(command).wait(60) == 0
    assert (tmp_path / "wave.svg").read_text().startswith("<svg")


@pytest.fixture
def platform_fleet(shell, start_fleet, tmp_path):
    """A fleet with a secret, and one worker that stays."""
    (tmp_path / "fleet.secret").write_text("sesame")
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
    unit = example("docs/platforms.md", "[Unit]")
    unit = replaced(unit, {"/usr/local/bin/sluice": PROGRAM, "/etc/": "", "%H": "host"})
    worker = shell("exec " + re.search("ExecStart=(.*)", unit)[1], **platform_fleet.env)
    name = fill(platform_fleet)
    worker.terminate()
    assert_saved(platform_fleet, name, worker)


def test_the_pod(shell, platform_fleet):
    [container] = yaml.safe_load(example("docs/platforms.md", "kind: Pod"))["spec"]["containers"]
    env = {each["name"]: each.get("value", "pod") for each in container["env"]}
    env |= platform_fleet.env
    worker = shell("exec " + " ".join(container["command"]), **env)
    name = fill(platform_fleet)
    worker.terminate()
    assert_saved(platform_fleet, name, worker)


def test_the_notice_file(shell, platform_fleet):
    script = replaced(example("docs/platforms.md", "echo 90s"), {"/run/sluice/": ""})
    start, notify = script.splitlines()
    worker = shell(start + " wait $!", **platform_fleet.env)
    name = fill(platform_fleet)
    shell(notify)
    assert_saved(platform_fleet, name, worker)
