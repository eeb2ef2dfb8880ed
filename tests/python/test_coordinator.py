"""The public Coordinator and Client, with real native workers."""

import logging
import queue
import subprocess
import sys
from contextlib import closing
from http.client import HTTPConnection
from urllib.parse import urlsplit

import pytest
from embedding import PATIENCE, native_worker, run_python
from fleet import PROGRAM, wait_until
from web import PageFiles

import sluice


def test_an_embedded_coordinator_drains_a_worker():
    reports = queue.Queue()
    with (
        sluice.Coordinator(policy=sluice.Policy(hold="none"), on_report=reports.put) as coordinator,
        sluice.Client(coordinator.address) as client,
        native_worker(coordinator, "a") as leaver,
        native_worker(coordinator, "b"),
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


def test_the_page_takes_a_token_over_https(tmp_path):
    files = PageFiles(tmp_path)
    with sluice.Coordinator(http="0", **files.keywords) as coordinator:
        assert "sluice_" in files.read(coordinator.page + "metrics")
    with pytest.raises(sluice.Error, match="http_token_file: it needs http"):
        sluice.Coordinator(**files.keywords)
    with pytest.raises(sluice.Error, match="http_token_file: the path is empty"):
        sluice.Coordinator(http="0", http_token_file="")


@pytest.mark.parametrize("connect", ["sluice.Client(", "sluice.Worker(name, 1000, "])
def test_a_process_is_warned_once_of_a_short_secret(connect):
    with sluice.Coordinator(secret="sesame") as coordinator:
        call = f"{connect}{coordinator.address!r}, secret='sesame')"
        script = f"import sluice\nfor name in 'ab': {call}.close()"
        result = subprocess.run(
            [sys.executable, "-c", script], capture_output=True, text=True, check=True
        )
    assert result.stderr.count("the secret has fewer than 16 characters") == 1


def test_a_provider_keeps_the_fleet_at_its_target():
    decisions = []
    with (
        sluice.Coordinator(
            fleet=sluice.FleetOptions(min=1, max=2, reconcile_every="100ms", pools=["spot"]),
            provider=sluice.ProviderOptions(
                kind="local", launch=[PROGRAM, "worker", "--memory", "8MiB"], timeout=10
            ),
            on_decision=decisions.append,
        ) as coordinator,
        sluice.Client(coordinator.address) as client,
    ):
        wait_until(lambda: len(client.status()["workers"]) == 1)
        assert client.scale(5) == 2
        wait_until(lambda: len(client.status()["workers"]) == 2)
    launches = [decision for decision in decisions if decision.kind == "launch"]
    assert len(launches) == 2
    assert all(one.level == logging.INFO and one.reason in one.message for one in launches)


def test_a_command_provider_runs_its_commands(tmp_path):
    launched = tmp_path / "launched"
    provider = sluice.ProviderOptions(
        kind="command",
        launch=["sh", "-c", 'echo "$SLUICE_POOL" >"$0.new"; mv "$0.new" "$0"; echo i-1', launched],
        terminate=["true"],
        list=["true"],
    )
    with sluice.Coordinator(fleet=sluice.FleetOptions(min=1, pools=["big"]), provider=provider):
        wait_until(launched.exists)
    assert launched.read_text() == "big\n"


@pytest.mark.parametrize(
    "field",
    [{"min": -1}, {"min": 3, "max": 2}, {"lease": "soon"}, {"lease": 1}, {"pools": "spot"}],
    ids=str,
)
def test_a_bad_fleet_option_is_refused_by_name(field):
    with pytest.raises(sluice.Error, match=next(iter(field))):
        sluice.Coordinator(fleet=sluice.FleetOptions(**field))


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"kind": "ec2"}, "kind"),
        ({"kind": "command"}, "needs `launch`"),
        ({"kind": "local", "launch": "sluice worker"}, "launch: give a list"),
        ({"kind": "local", "list": ["ls"]}, "command"),
    ],
)
def test_a_bad_provider_is_refused(fields, words):
    with pytest.raises(sluice.Error, match=words):
        sluice.Coordinator(provider=sluice.ProviderOptions(**fields))


def test_a_callback_that_could_never_run_is_refused():
    async def on_report(report):
        pass

    with pytest.raises(TypeError, match="on_report cannot be async"):
        sluice.Coordinator(on_report=on_report)
    with pytest.raises(TypeError, match="on_decision must be callable"):
        sluice.Coordinator(on_decision=[])


def test_a_callback_that_raises_is_logged_and_stops_no_other(caplog):
    reports = queue.Queue()
    with (
        sluice.Coordinator(on_decision=sys.exit, on_report=reports.put) as coordinator,
        sluice.Client(coordinator.address) as client,
        native_worker(coordinator, "a"),
    ):
        client.drain("a")
        assert reports.get(timeout=PATIENCE)["outcome"] == "complete"
    assert "on_decision failed" in caplog.text
    assert "SystemExit" in caplog.text


def test_the_interpreter_exits_while_a_daemon_thread_is_in_a_call():
    with sluice.Coordinator() as coordinator:
        program = """
            import sys, threading, time, sluice

            def ask(client):
                while True:
                    client.why()

            class SlowToGo:
                def __del__(self, sleep=time.sleep):
                    sleep(0.2)

            threading.Thread(target=ask, args=[sluice.Client(sys.argv[1])], daemon=True).start()
            sys.keeps_finalizing = SlowToGo()
            time.sleep(0.1)
            print("done")
        """
        assert run_python(program, coordinator.address) == "done\n"
