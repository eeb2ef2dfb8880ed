"""The public Coordinator and Client, with real native workers."""

import queue
import subprocess
from contextlib import ExitStack, closing, contextmanager
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlsplit

import pytest

import sluice

PROGRAM = Path(__file__).resolve().parents[2] / "build" / "sluice"


@contextmanager
def worker(coordinator, name):
    words = [PROGRAM, "worker", "--name", name, "--memory", "8MiB"]
    with ExitStack() as stack:
        process = stack.enter_context(
            subprocess.Popen([*words, "--coordinator", coordinator.address], stdout=subprocess.PIPE)
        )
        stack.callback(process.kill)
        process.stdout.readline()
        yield process


def test_an_embedded_coordinator_drains_a_worker():
    reports = queue.Queue()
    with (
        sluice.Coordinator(policy=sluice.Policy(hold="none"), on_report=reports.put) as coordinator,
        sluice.Client(coordinator.address) as client,
        worker(coordinator, "a") as leaver,
        worker(coordinator, "b"),
    ):
        client.put("x", b"payload", worker="a", recompute="1m")
        [drain] = client.drain("a", within=30)
        assert reports.get(timeout=30)["sent_to"] == {"b": 7}
        assert leaver.wait(30) == 0
        assert client.report(drain)["outcome"] == "complete"
        assert client.get("x") == b"payload"
        assert [(o.key, o.recompute, o.workers) for o in client.list()] == [("x", 60, ["b"])]
        assert set(client.status()["workers"][0]) >= set(sluice.WorkerStatus.__annotations__)
        assert set(client.report(drain)) >= set(sluice.DrainReport.__annotations__)


def test_errors_carry_their_code():
    with sluice.Coordinator() as coordinator, sluice.Client(coordinator.address) as client:
        with pytest.raises(sluice.Error, match="nobody") as raised:
            client.drain("nobody")
        assert raised.value.code == "not_found"
    with pytest.raises(sluice.Error, match="closed"):
        client.status()


@pytest.mark.parametrize("field", [{"hold": "forever"}, {"margin": -1}, {"safety_factor": 0.5}])
def test_a_bad_policy_is_refused_by_name(field):
    with pytest.raises(sluice.Error, match=next(iter(field))):
        sluice.Policy(**field)


def test_it_serves_the_page_and_keeps_a_journal(tmp_path):
    with sluice.Coordinator(http="0", state_dir=tmp_path) as coordinator:
        connection = HTTPConnection(urlsplit(coordinator.page).netloc)
        with closing(connection):
            connection.request("GET", "/healthz")
            assert connection.getresponse().read() == b"ok\n"
    assert list(tmp_path.iterdir())
