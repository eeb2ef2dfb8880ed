"""The examples of the README and docs/dask.md, and the live page of a scheduler."""

import json
import shlex

import dask
import pytest
from manual import example
from processes import SLUICE, Cluster, wait_until
from web import fetch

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


def test_the_calls_in_the_manual(cluster):
    cluster.add("a b c d", env=SIGNALS_ONLY)
    names = {"client": cluster.client}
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


def test_the_schedulers_preload_serves_the_page(tmp_path):
    (tmp_path / "secret").write_text("sesame\n")
    flags = (*SLUICE, "--http", "0", "--secret-file", str(tmp_path / "secret"))
    with Cluster(tmp_path, scheduler_flags=flags) as cluster:
        cluster.add("a", *SLUICE)
        page = cluster.log("scheduler").partition("page at ")[2].split()[0]
        assert fetch(page).status == 401
        status = json.loads(fetch(page + "api/status", Authorization="Bearer sesame").text)
        assert [worker["name"] for worker in status["workers"]] == ["a"]
