"""The manual's commands, run as they are printed, in a network where the default ports are free."""

import itertools
import json
import os
import re
import ssl
import subprocess
import sys
from contextlib import closing
from http.client import HTTPSConnection
from pathlib import Path

import boto3
import pytest
from fleet import ENVIRONMENT, MIB, PROGRAM, ROOT, digests, sluice, wait_until
from manual import example, replaced
from web import metrics, promtool


def status(*flags):
    """Is empty while there is no coordinator."""
    words = [PROGRAM, "status", "--json", *flags]
    return json.loads(subprocess.run(words, env=ENVIRONMENT, capture_output=True).stdout or "{}")


def workers(*flags):
    return {worker["name"]: worker for worker in status(*flags).get("workers", [])}


@pytest.fixture
def my_data(tmp_path):
    folder = tmp_path / "my-data"
    (folder / "sub").mkdir(parents=True)
    (folder / "model.bin").write_bytes(os.urandom(MIB))
    (folder / "sub" / "notes.txt").write_text("hello")
    return folder


@pytest.fixture
def run_example(shell, tmp_path):
    """Runs a script to its end. So that a slow machine passes, each `sleep` awaits a condition."""

    def run(script, *conditions):
        steps = itertools.count()
        script, sleeps = re.subn(
            r"^sleep \d+",
            lambda sleep: f"until [ -e step-{next(steps)} ]; do {sleep[0]}; done",
            script,
            flags=re.M,
        )
        assert sleeps == len(conditions)
        process = shell(script)
        for step, condition in enumerate(conditions):
            wait_until(condition)
            (tmp_path / f"step-{step}").touch()
        assert process.wait(60) == 0

    return run


def test_the_readme_saves_your_own_files(run_example, my_data, tmp_path):
    (tmp_path / "build").symlink_to(PROGRAM.parent)
    run_example(
        example("README.md", "put my-data"), status, workers, lambda: status().get("drains")
    )
    assert digests(tmp_path / "restored") == digests(my_data)
    wait_until(lambda: not status())


def test_the_commands_for_losses(shell, my_data, tmp_path):
    shell(example("docs/operating.md", "--event-log"))
    wait_until(status)
    worker = shell("exec sluice worker --name a --memory 8MB")
    wait_until(workers)
    sluice("put", my_data)
    worker.kill()
    wait_until(lambda: metrics("http://127.0.0.1:7480/")["sluice_lost_now_objects"] == 2)
    wait_until(lambda: '"kind":"vanished"' in (tmp_path / "events.jsonl").read_text())

    script = "exec >output 2>&1\n" + example("docs/operating.md", "ls --lost")
    assert shell(script).wait(60) == 0
    output = (tmp_path / "output").read_text()
    assert output.count("sub/notes.txt") == 4
    assert output.endswith("\n3\ngave up 2 lost objects\n")
    assert status()["losses"] == []


def test_the_page_for_other_machines(shell, tmp_path):
    certificate = "-x509 -newkey rsa:2048 -noenc -subj /CN=localhost -out page.crt -keyout page.key"
    assert shell(f"openssl req {certificate}").wait(60) == 0
    shell(example("docs/operating.md", "--http-token-file"))
    wait_until(status)
    token = (tmp_path / "page.token").read_text().strip()
    trust = ssl.create_default_context(cafile=tmp_path / "page.crt")
    with closing(HTTPSConnection("localhost", 7480, context=trust, timeout=30)) as connection:
        connection.request("GET", "/metrics", headers={"Authorization": f"Bearer {token}"})
        assert b"sluice_workers" in connection.getresponse().read()

    scrape = example("docs/operating.md", "scrape_configs")
    (tmp_path / "prometheus.yml").write_text(
        replaced(scrape, {"/usr/share/sluice": ROOT / "deploy"})
    )
    promtool("check", "config", tmp_path / "prometheus.yml")


def test_the_first_commands(run_example, my_data, tmp_path):
    run_example(example("docs/cli.md", "put --worker a"), status, lambda: len(workers()) == 2)
    assert list(workers()) == ["b"]
    assert digests(tmp_path / "restored") == digests(my_data)


def test_across_machines(network, shell, tmp_path):
    config = tmp_path / "sluice.toml"
    config.write_text(example("docs/cli.md", "[common]"))
    secret, coordinator, worker = example("docs/cli.md", "openssl").splitlines()
    host = network.add_host()
    network.hub.configure("ip", "address add 10.0.0.5/32 dev bridge0")
    host.configure("ip", "route add 10.0.0.5 dev eth0")

    assert shell(secret).wait(30) == 0
    assert (tmp_path / "fleet.secret").stat().st_mode & 0o077 == 0
    shell(coordinator)
    wait_until(lambda: status("--config", config))
    with host.entered():
        shell(worker)
    assert wait_until(lambda: workers("--config", config))["a"]["memory"] == 48 << 30
    sluice("put", "--config", config, config)
    assert workers() == {}, "a client without the secret is refused"


def test_a_drain_holds_until_its_replacement_joins(shell, start_fleet):
    fleet = start_fleet(listen="127.0.0.1:7420")
    leaver = fleet.add_worker("a", 8)
    fleet.fill("a", 2)
    drain = shell(example("docs/drains.md", "sluice drain"))
    fleet.wait_for_state("a", "holding")
    fleet.add_worker("replacement", 8)
    assert drain.wait(60) == 0
    assert leaver.wait(30) == 0
    assert fleet.drain_of("a")["sent_to"] == {"replacement": 2 * MIB}


def test_protection(run_example, my_data, tmp_path):
    run_example(
        example("docs/protection.md", "kill -9"),
        status,
        lambda: len(workers()) == 2,
        lambda: workers()["b"]["objects"] == 2,
    )
    assert digests(tmp_path / "restored") == digests(my_data)
    wait_until(lambda: list(workers()) == ["b"])


def test_parking(run_example):
    run_example(example("docs/parking.md", "--park-dir").rstrip() + " &", status)
    wait_until(lambda: list(workers()) == ["disk", "parking"])
    assert all(worker["parking"] for worker in workers().values())


def test_scaling(run_example):
    run_example(example("docs/fleet.md", "sluice scale 3"), status)
    wait_until(lambda: len(workers()) == 3)


@pytest.mark.filterwarnings("ignore::ResourceWarning", "ignore::DeprecationWarning")
def test_the_ec2_provider(shell, tmp_path, monkeypatch):
    env = {
        "AWS_ACCESS_KEY_ID": "made-up",
        "AWS_SECRET_ACCESS_KEY": "made-up",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_ENDPOINT_URL": "http://127.0.0.1:5000",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "MOTO_EC2_LOAD_DEFAULT_AMIS": "false",
        "no_proxy": "*",
    }
    for name, value in env.items():
        monkeypatch.setenv(name, value)
    env["PATH"] = f"{Path(sys.executable).parent}:{PROGRAM.parent}:{ENVIRONMENT['PATH']}"
    log = tmp_path / "moto.log"
    log.touch()
    shell(f"moto_server --host 127.0.0.1 --port 5000 2> {log}", **env)
    wait_until(lambda: "Running on" in log.read_text(), 90)
    ec2 = boto3.Session().client("ec2")
    image = ec2.register_image(Name="worker")["ImageId"]
    ec2.create_launch_template(LaunchTemplateName="workers", LaunchTemplateData={"ImageId": image})

    (tmp_path / "sluice.toml").write_text(example("docs/fleet.md", "sluice.ec2"))
    shell("sluice coordinator --config sluice.toml", **env)
    wait_until(status)
    sluice("scale", 1)
    [launch] = wait_until(lambda: ec2.describe_instances()["Reservations"], 90)
    [instance] = launch["Instances"]
    assert (instance["InstanceLifecycle"], instance["InstanceType"]) == ("spot", "r6i.large")
    wait_until(lambda: instance["InstanceId"] in sluice("why").stdout, 90)
