"""The first steps of docs/ray.md, on nodes that Ray's own command starts, and its actor."""

import json
import re
import tempfile

import pytest
from manual import example, replaced
from ray_cluster import _RAY_COMMAND, MIB
from sandbox import run_script

pytestmark = pytest.mark.timeout(400)

PAGE = "docs/ray.md"
PROGRAM = """
import json, pathlib, time
import ray, sluice.ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

ray.init("auto")
{actor}
while len(names := {{worker["name"] for worker in sluice.ray.status()["workers"]}}) < 2:
    time.sleep(0.1)
[leaver] = names - {{ray.get_runtime_context().get_node_id()}}
there = {{"scheduling_strategy": NodeAffinitySchedulingStrategy(leaver, soft=True)}}
counter = Counter.options(**there).remote()
assert ray.get(counter.add.remote()) == 1
kept = ray.remote(lambda: bytes(1 << 20)).options(max_retries=0, **there).remote()
ray.wait([kept], fetch_local=False)

pathlib.Path("why").write_text(sluice.ray.why(leaver))
pathlib.Path("reports").write_text(json.dumps(sluice.ray.drain(leaver)))
assert ray.get(kept) == bytes(1 << 20)
assert ray.get(counter.add.remote()) == 2
"""


def test_a_new_cluster_saves_an_object_and_moves_the_actor(tmp_path, monkeypatch):
    steps = replaced(example(PAGE, "ray start --head"), {"head:": "127.0.0.1:"})
    # scripts/test-installs runs the first line.
    _, token, head, node = re.sub(" *#.*", "", steps).splitlines()
    # No test may contact the metadata service of the cloud that it runs on.
    signals_only = {"enable()": "enable(notice_source='signal')"}
    (tmp_path / "enable.py").write_text(replaced(example(PAGE, "enable()"), signals_only))
    # Without this file, a head asks the clouds' metadata addresses which of them it runs on.
    (tmp_path / "ray_bootstrap_config.yaml").write_text("{}")
    (tmp_path / "ray_command.py").write_text(_RAY_COMMAND)
    (tmp_path / "program.py").write_text(PROGRAM.format(actor=example(PAGE, "class Counter")))
    monkeypatch.delenv("RAY_AUTH_MODE")
    monkeypatch.delenv("RAY_AUTH_TOKEN")
    script = f"""
        {token} >/dev/null
        ray() {{ python ray_command.py "$@" --num-cpus 1 --object-store-memory {100 * MIB}; }}
        {head}
        {node}
        python enable.py
        python program.py
    """
    # The path is short, because Ray puts its sockets there.
    with tempfile.TemporaryDirectory(prefix="ray") as sockets:
        run_script(script, tmp_path, {"RAY_TMPDIR": sockets})

    assert "Counter" in (tmp_path / "why").read_text()
    [report] = json.loads((tmp_path / "reports").read_text())
    assert report["outcome"] == "complete"
    assert report["saved_bytes"] >= MIB
