"""The examples of the README and docs/dask.md, and the live page of a scheduler."""

import json
import re
import shlex

import dask
import pytest
from distributed import Client, LocalCluster
from manual import example, replaced
from processes import SLUICE, Cluster, wait_until
from sandbox import run_script
from web import PageFiles, fetch

import sluice.dask

# Whatever machine this is, `spot_aware` must not look for its platform.
SIGNALS_ONLY = {"DASK_SLUICE__NOTICE_SOURCE": "signal"}


def flags_of(text):
    return shlex.split(text.partition("tcp://scheduler:8786")[2])


def test_the_flag_in_the_readme_saves_a_worker(cluster):
    flags = flags_of(example("README.md", "dask worker"))
    cluster.add("a", *flags, env=SIGNALS_ONLY)
    future = cluster.client.scatter("irreplaceable")
    cluster.notify("a")
    cluster.add("b", *flags, env=SIGNALS_ONLY)
    assert cluster.processes["a"].wait(60) == 0
    assert future.result() == "irreplaceable"


def test_the_first_steps(tmp_path):
    steps = replaced(example("docs/dask.md", "dask scheduler"), {"//scheduler:": "//127.0.0.1:"})
    install, scheduler, worker = re.sub(" *#.*", "", steps).splitlines()
    # scripts/test-installs runs that block.
    assert install in example("docs/install.md", "sluice demo")
    program = replaced(example("docs/dask.md", "client.scatter"), {"//scheduler:": "//127.0.0.1:"})
    (tmp_path / "program.py").write_text(program)
    script = f"""
        # Without a host, Dask would look for the route to a public address.
        dask() {{ command dask "$@" --host 127.0.0.1 --dashboard-address 127.0.0.1:0; }}
        {scheduler} &
        {worker} &
        {worker} &
        python -c 'import distributed; distributed.Client("127.0.0.1:8786").wait_for_workers(2)'
        python program.py >printed
    """
    run_script(script, tmp_path, SIGNALS_ONLY)
    assert (tmp_path / "printed").read_text() == program.rpartition("# ")[2]


def test_the_parking_worker_keeps_a_key_that_has_no_other_place(cluster, tmp_path):
    command = replaced(example("docs/dask.md", "--park-size"), {"/big": tmp_path, "200GB": "1MB"})
    cluster.add("parking", *flags_of(command))
    cluster.add("a", *SLUICE)
    future = cluster.client.scatter("parked")
    [report] = sluice.dask.drain(cluster.client, "a", within="10s")
    assert list(report["sent_to"]) == ["parking"]
    assert future.result() == "parked"


def test_adaptive_replaces_a_leaver(tmp_path):
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "processes": False}
    options |= {"protocol": "tcp", "preload": ["sluice.dask"], "local_directory": str(tmp_path)}
    line = replaced(example("docs/dask.md", "cluster.adapt"), {"=4": "=1", "=20": "=1"})
    with LocalCluster(n_workers=1, **options) as cluster, Client(cluster) as client:
        exec(line, {"cluster": cluster, "sluice": sluice})
        future = client.scatter("kept")
        [report] = sluice.dask.drain(client, list(client.nthreads()), within="1h")
        assert report["outcome"] == "complete"
        assert future.result() == "kept"


def test_the_calls_in_the_manual(cluster):
    cluster.add("a b c d", env=SIGNALS_ONLY)
    names = {"client": cluster.client, "sluice": sluice}
    with dask.config.set({"sluice.notice-source": "signal"}):
        exec(example("docs/dask.md", "register_plugin"), names)
    wait_until(lambda: len(sluice.dask.status(cluster.client)["workers"]) == 4)
    future = cluster.client.scatter("kept", workers=["c"])
    exec(example("docs/dask.md", "get_events").replace(":7480", ":0"), names)
    outcomes = [drain["outcome"] for drain in sluice.dask.status(cluster.client)["drains"]]
    assert outcomes == ["complete", "complete", "cancelled"]
    assert future.result() == "kept"
    with pytest.raises(sluice.Error, match=r"the page is at http://127.0.0.1:\d+/ already"):
        sluice.dask.serve(cluster.client)


def test_the_schedulers_preload_takes_a_token_and_a_certificate(tmp_path):
    files = PageFiles(tmp_path)
    with Cluster(tmp_path, scheduler_flags=(*SLUICE, "--http", "0", *files.flags)) as cluster:
        cluster.add("a", *SLUICE)
        page = cluster.log("scheduler").partition("page at ")[2].split()[0]
        assert len(json.loads(files.read(page + "api/status"))["workers"]) == 1


def test_the_schedulers_preload_serves_the_page(tmp_path):
    (tmp_path / "secret").write_text("sesame\n")
    flags = (*SLUICE, "--http", "0", "--secret-file", str(tmp_path / "secret"))
    with Cluster(tmp_path, scheduler_flags=flags) as cluster:
        cluster.add("a", *SLUICE)
        page = cluster.log("scheduler").partition("page at ")[2].split()[0]
        assert fetch(page).status == 401
        status = json.loads(fetch(page + "api/status", Authorization="Bearer sesame").text)
        assert [worker["name"] for worker in status["workers"]] == ["a"]
