"""The EC2 provider against moto's server on loopback."""

import json
import os
import subprocess
import sys
import time
import urllib.request
from pathlib import Path

import boto3
import pytest
from botocore.stub import Stubber

from sluice import ec2

PROGRAM = os.environ.get("SLUICE_PROGRAM", Path(__file__).parents[2] / "build" / "sluice")
TAG = ("--tag", "fleet=test")

pytestmark = pytest.mark.filterwarnings("ignore::ResourceWarning", "ignore::DeprecationWarning")


@pytest.fixture(scope="module")
def endpoint():
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            patch.delenv(name)
        for name, value in {
            "AWS_ACCESS_KEY_ID": "made-up",
            "AWS_SECRET_ACCESS_KEY": "made-up",
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
            "MOTO_EC2_LOAD_DEFAULT_AMIS": "false",
            "no_proxy": "*",
        }.items():
            patch.setenv(name, value)
        from moto.server import ThreadedMotoServer

        server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
        server.start()
        yield f"http://127.0.0.1:{server.get_host_and_port()[1]}"
        server.stop()


@pytest.fixture
def aws(endpoint):
    urllib.request.urlopen(f"{endpoint}/moto-api/reset", data=b"").close()
    client = boto3.client("ec2", endpoint_url=endpoint)
    image = client.register_image(Name="worker")["ImageId"]
    client.create_launch_template(
        LaunchTemplateName="workers",
        LaunchTemplateData={"ImageId": image, "InstanceType": "m5.large"},
    )
    return client


@pytest.fixture
def run(aws, endpoint, monkeypatch, capsys):
    def run(action, *words, token="t-1", pool="", status=0):
        monkeypatch.setenv("SLUICE_LAUNCH_TOKEN", token)
        monkeypatch.setenv("SLUICE_POOL", pool)
        template = ["--template", "workers"] if action == "launch" else []
        capsys.readouterr()
        assert ec2.main([action, "--endpoint-url", endpoint, *template, *words]) == status
        printed = capsys.readouterr()
        return (printed.err if status else printed.out).strip()

    return run


def instances(aws):
    found = aws.describe_instances()["Reservations"]
    return {one["InstanceId"]: one for group in found for one in group["Instances"]}


def test_a_launch_follows_its_template_and_pool_and_carries_its_token(aws, run):
    spot = run("launch", *TAG, pool="spot:r5.large")
    on_demand = run("launch", *TAG, token="t-2", pool="on-demand")

    found = instances(aws)
    assert len(found) == 2
    assert found[spot]["ClientToken"] == "t-1"
    assert (found[spot]["InstanceLifecycle"], found[spot]["InstanceType"]) == ("spot", "r5.large")
    assert found[on_demand].get("InstanceLifecycle") != "spot"
    assert found[on_demand]["InstanceType"] == "m5.large"


def test_the_list_has_every_page_of_our_fleet_and_nothing_else(run, monkeypatch):
    monkeypatch.setattr(ec2, "_PAGE_SIZE", 5)
    lines = {f"{run('launch', *TAG, token=f't-{n}')} token=t-{n}" for n in range(7)}
    run("launch", "--tag", "fleet=other", token="theirs")
    assert set(run("list", *TAG).splitlines()) == lines
    assert len(run("list", "--any").splitlines()) == 8


def test_terminate_can_be_repeated_and_spares_other_fleets(aws, run):
    ours = run("launch", *TAG)
    theirs = run("launch", "--tag", "fleet=other", token="theirs")
    run("terminate", *TAG, ours)
    run("terminate", *TAG, ours)
    assert run("list", *TAG) == ""
    assert "not among the instances" in run("terminate", *TAG, theirs, status=1)
    assert instances(aws)[theirs]["State"]["Name"] == "running"


def test_an_instance_that_is_not_visible_yet_does_not_pass_for_terminated(run):
    assert "or not yet" in run("terminate", *TAG, "i-0123456789abcdef0", status=1)


@pytest.mark.parametrize(
    ("code", "status"),
    [("InsufficientInstanceCapacity", 75), ("RequestLimitExceeded", 69), ("InternalError", 1)],
)
def test_a_launch_is_one_call_whose_error_sets_the_status(aws, run, monkeypatch, code, status):
    """moto never runs out, so these answers are botocore's stubs, which refuse any other call."""
    monkeypatch.setattr(boto3, "client", lambda *_, **__: aws)
    with Stubber(aws) as stubs:
        stubs.add_client_error("run_instances", code, http_status_code=500)
        assert code in run("launch", *TAG, pool="spot", status=status)


def test_a_coordinator_falls_back_to_on_demand_and_ends_what_never_joins(aws, endpoint, tmp_path):
    def command(*words):
        return json.dumps(
            [sys.executable, "-m", "sluice.ec2", *words, *TAG, "--endpoint-url", endpoint]
        )

    config = tmp_path / "sluice.toml"
    config.write_text(f"""
        [fleet]
        min = 1
        pools = ["spot", "on-demand"]
        fallback_after = "1s"
        boot_timeout = "15s"
        [provider]
        kind = "command"
        launch = {command("launch", "--template", "workers")}
        terminate = {command("terminate")}
        list = {command("list")}
    """)

    def has_happened():
        states = {(i.get("InstanceLifecycle"), i["State"]["Name"]) for i in instances(aws).values()}
        return ("spot", "terminated") in states and any(market != "spot" for market, _ in states)

    words = [PROGRAM, "coordinator", "--listen", "127.0.0.1:0", "--config", config]
    with subprocess.Popen(words) as coordinator:
        try:
            give_up_at = time.monotonic() + 120
            while not has_happened():
                assert time.monotonic() < give_up_at
                time.sleep(0.5)
        finally:
            coordinator.terminate()
