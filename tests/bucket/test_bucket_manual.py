"""The ways of use that docs/bucket.md gives."""

import os
import subprocess

from drains.store import BUCKET
from fleet import ENVIRONMENT, MIB, PROGRAM, ROOT, digests, sluice
from manual import example, replaced


def test_the_example_survives_the_death_of_every_process(minio, tmp_path):
    (tmp_path / "my-data").mkdir()
    (tmp_path / "my-data" / "model.bin").write_bytes(os.urandom(5 * MIB))
    script = example("docs/bucket.md", "sluice purge").partition("\n")[2]
    script = replaced(script, {"my-bucket": BUCKET})
    env = ENVIRONMENT | minio.env | {"PATH": f"{PROGRAM.parent}:{os.environ['PATH']}"}
    subprocess.run(["bash", "-c", script], cwd=tmp_path, env=env, timeout=60, check=True)
    assert digests(tmp_path / "restored") == digests(tmp_path / "my-data")
    assert minio.names("fleet-1/") == []


def test_an_embedded_worker_stands_for_the_bucket(minio, url):
    program = ROOT / "build/tests/bucket/embedded_bucket"
    assert sluice(url, env=minio.env, program=program).stdout == "bucket value\n"
