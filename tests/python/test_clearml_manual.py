"""The command of docs/clearml.md, against the stand-in for ClearML and moto's EC2."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import test_clearml
import test_ec2
from manual import example

pytestmark = pytest.mark.filterwarnings("ignore::ResourceWarning", "ignore::DeprecationWarning")

server, endpoint, aws = test_clearml.server, test_ec2.endpoint, test_ec2.aws


def test_the_dry_run_names_only_the_worker_whose_machine_is_gone(server, aws, endpoint):
    template = {"LaunchTemplateName": "workers"}
    [live] = aws.run_instances(LaunchTemplate=template, MinCount=1, MaxCount=1)["Instances"]
    for instance, task in ((live["InstanceId"], "stays"), ("i-gone", "train")):
        server.add_worker(f"dynamic_worker:gpu:g4dn.xlarge:{instance}", task=task)
    env = os.environ | {
        "AWS_ENDPOINT_URL": endpoint,
        "CLEARML_API_ACCESS_KEY": "agent",
        "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
    }

    words = ["bash", "-c", "exec " + example("docs/clearml.md", "--dry-run")]
    with subprocess.Popen(words, env=env, stderr=subprocess.PIPE, text=True) as process:
        try:
            log = ""
            while "would unregister" not in log:
                line = process.stderr.readline()
                assert line, log
                log += line
        finally:
            process.terminate()
        log += process.stderr.read()

    assert "would requeue task train" in log
    assert "task stays" not in log
    assert not server.changes
