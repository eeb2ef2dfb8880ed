"""The ways of using a bucket that docs/parking.md gives."""

import os
import signal
import subprocess
import sys
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest
from distributed import Client
from drains.store import BUCKET
from fleet import ENVIRONMENT, MIB, PROGRAM, ROOT, digests, sluice, wait_until
from manual import example, replaced


def kill_group(process):
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)


def test_the_example_survives_the_death_of_every_process(minio, tmp_path):
    (tmp_path / "my-data").mkdir()
    (tmp_path / "my-data" / "model.bin").write_bytes(os.urandom(5 * MIB))
    script = example("docs/parking.md", "sluice purge").partition("\n")[2]
    script = replaced(script, {"my-bucket": BUCKET})
    env = ENVIRONMENT | minio.env | {"PATH": f"{PROGRAM.parent}:{os.environ['PATH']}"}
    subprocess.run(["bash", "-c", script], cwd=tmp_path, env=env, timeout=60, check=True)
    assert digests(tmp_path / "restored") == digests(tmp_path / "my-data")
    assert minio.names("fleet-1/") == []


@pytest.mark.filterwarnings("ignore::ResourceWarning", "ignore::DeprecationWarning")
def test_the_dask_example_keeps_a_key_without_any_worker(shaped, tmp_path):
    script = replaced(
        example("docs/parking.md", "dask scheduler"),
        {
            "my-bucket": BUCKET,
            "//scheduler": "//127.0.0.1",
            " &\n": "\n",
            # Whatever machine this is, the worker must not look for its platform.
            "--spot-aware": "--spot-aware --notice-source signal",
        },
    )
    env = ENVIRONMENT | shaped.fleet_options["env"]
    env["PATH"] = f"{Path(sys.executable).parent}:{env['PATH']}"
    with ExitStack() as running:

        def start(line):
            process = subprocess.Popen(line.split(), cwd=tmp_path, env=env, process_group=0)
            running.enter_context(process)
            running.callback(kill_group, process)
            return process

        _, worker = map(start, script.splitlines())
        client = running.enter_context(Client("127.0.0.1:8786", timeout=90))
        client.wait_for_workers(1, timeout=90)
        future = client.scatter(b"irreplaceable")
        worker.terminate()
        wait_until(lambda: not client.scheduler_info()["workers"], 60)
        assert future.result(30) == b"irreplaceable"


def test_an_embedded_worker_stands_for_the_bucket(minio, url):
    program = ROOT / "build/tests/bucket/embedded_bucket"
    assert sluice(url, env=minio.env, program=program).stdout == "bucket value\n"
