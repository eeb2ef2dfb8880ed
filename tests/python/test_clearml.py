"""The ClearML host, with the real client, against a stand-in on loopback."""

import logging
import os
import subprocess
import sys
import time

import pytest

from sluice import _native

pytestmark = pytest.mark.filterwarnings("ignore::ResourceWarning", "ignore::DeprecationWarning")

A, B = (f"dynamic_worker:gpu:g4dn.xlarge:i-{name}" for name in "ab")


@pytest.fixture
def server(monkeypatch):
    for name in [name for name in os.environ if name.startswith(("CLEARML_", "TRAINS_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("CLEARML_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("CLEARML_SUPPRESS_UPDATE_MESSAGE", "1")
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("no_proxy", "*")
    from clearml_stand_in import StandIn

    with StandIn() as server:
        monkeypatch.setenv("CLEARML_API_HOST", server.url)
        monkeypatch.setenv("CLEARML_API_SECRET_KEY", "made-up")
        yield server
        server.shutdown()
    assert not server.violations


@pytest.fixture
def machines(tmp_path):
    """Each machine is a file in this folder."""
    folder = tmp_path / "machines"
    folder.mkdir()
    for name in ("i-a", "i-b", "i-other"):
        (folder / name).touch()
    return folder


def provider_flags(machines):
    return ["--list", f"ls {machines}", "--terminate", f"env -C {machines} rm"]


@pytest.fixture
def start(server, machines, monkeypatch, caplog):
    """Returns a function that runs one reconcile."""
    from sluice.clearml.__main__ import make_host, make_parser

    def start(*flags, user="agent"):
        caplog.set_level(logging.INFO, "sluice.clearml")
        monkeypatch.setenv("CLEARML_API_ACCESS_KEY", user)
        words = [*provider_flags(machines), "--reconcile-every", "50ms", *flags]
        host = make_host(make_parser().parse_args(words))

        def reconcile(times=1):
            for _ in range(times):
                time.sleep(0.05)
                host.reconcile()

        reconcile.host = host
        return reconcile

    return start


def reconcile_until(reconcile, condition):
    for _ in range(600):
        reconcile()
        if condition():
            return
    pytest.fail("it never happened")


def test_one_reconcile_clears_a_vanished_machine_and_requeues_its_task(server, machines, start):
    server.add_worker(A, task="train")
    server.add_worker(B, task="test")
    server.add_worker("laptop:0")
    server.add_worker("other_scaler:gpu:g4dn.xlarge:i-z")
    reconcile = start()
    reconcile()
    assert not server.changes

    (machines / "i-a").unlink()
    server.silent.add(A)
    reconcile()
    assert A not in server.workers
    assert len(server.workers) == 3
    assert (server.tasks["train"]["status"], server.tasks["train"]["queued_in"]) == (
        "queued",
        "gpu",
    )
    assert server.tasks["train"]["tags"] == ["mine", "sluice-requeued:i-a"]
    assert server.tasks["test"]["status"] == "in_progress"


def test_a_crashed_worker_fails_its_task_and_loses_its_machine_together(server, machines, start):
    server.add_worker(A)
    server.add_worker(B, task="test")
    server.silent.add(B)
    reconcile = start("--lease", "1s")
    reconcile_until(reconcile, lambda: server.changes)
    assert server.tasks["test"]["status"] == "failed"
    assert list(server.workers) == [A]
    assert sorted(os.listdir(machines)) == ["i-a", "i-other"]


@pytest.mark.parametrize(
    ("status", "reason", "expected"),
    [
        ("stopped", "user abort", "queued"),
        ("failed", "worker execution exit code -15", "queued"),
        ("failed", "worker execution exit code 143", "queued"),
        ("failed", "worker execution exit code 241", "queued"),
        ("stopped", "task was stopped by tasks.stop", "stopped"),
        ("failed", "worker execution exit code 1", "failed"),
        ("failed", "worker execution exit code 137", "failed"),
        ("completed", "worker execution done", "completed"),
    ],
)
def test_a_shutdown_requeues_only_the_task_that_it_ended(
    server, machines, start, status, reason, expected
):
    server.add_worker(A, task="train")
    reconcile = start()
    reconcile()
    server.agent_exits(A, status, reason)
    reconcile(times=2)
    assert not server.changes
    (machines / "i-a").unlink()
    reconcile()
    assert server.tasks["train"]["status"] == expected


def test_an_agent_that_is_stopped_on_a_machine_that_stays_requeues_nothing(server, machines, start):
    server.add_worker(A, task="train")
    reconcile = start("--lease", "200ms", "--requeue-failed", "1")
    reconcile()
    server.agent_exits(A, "stopped", "user abort")
    reconcile_until(reconcile, lambda: not (machines / "i-a").exists())
    reconcile(times=2)
    assert not server.changes


def test_a_task_that_was_killed_before_its_worker_went_idle_is_not_requeued(
    server, machines, start
):
    server.add_worker(A, task="train")
    reconcile = start()
    reconcile()
    server.agent_exits(A, "failed", "worker execution exit code -15")
    server.add_worker(A)
    reconcile()
    (machines / "i-a").unlink()
    reconcile()
    assert server.changes == ["workers.unregister"]


@pytest.mark.parametrize("cleanly", [False, True])
def test_a_task_whose_machine_goes_during_its_abort_is_not_requeued(
    server, machines, start, cleanly
):
    server.add_worker(A, task="train")
    server.tasks["train"]["status_message"] = "stopping"
    reconcile = start()
    reconcile()
    if cleanly:
        server.agent_exits(A, "stopped", "user abort")
    reconcile(times=2)
    (machines / "i-a").unlink()
    reconcile(times=2)
    assert server.tasks["train"]["status"] == "stopped"
    assert not server.workers


@pytest.mark.parametrize(
    "end", ["gpu0", "gpu0,1", "gpu1.25a", "dgpu0,1", "gpuall", "gpuGPU-5f3e", "cpu:0", "0", ""]
)
def test_an_id_without_an_instance_is_not_taken_for_a_machine(server, start, caplog, end):
    server.add_worker(f"dynamic_worker:gpu:g4dn.xlarge:{end}", task="train")
    start()(times=3)
    assert not server.changes
    assert caplog.text.count("its id names no instance") == 1


@pytest.mark.parametrize("end", [":gpu0", ":dgpu", ":cpu:0", ":service:train"])
def test_an_id_may_go_on_after_its_instance(server, machines, start, end):
    server.add_worker(A + end, task="train")
    reconcile = start()
    reconcile()
    assert not server.changes
    (machines / "i-a").unlink()
    reconcile()
    assert server.tasks["train"]["status"] == "queued"


def test_no_machine_is_terminated_while_a_worker_without_an_instance_may_be_on_it(
    server, machines, start, caplog
):
    child = "dynamic_worker:gpu:g4dn.xlarge:gpu0"
    server.add_worker(A)
    server.add_worker(child, task="train")
    server.silent.add(A)
    reconcile = start("--lease", "200ms")
    reconcile_until(reconcile, lambda: f"{child} may be running on it" in caplog.text)
    assert (machines / "i-a").exists()
    del server.workers[child]
    reconcile_until(reconcile, lambda: not (machines / "i-a").exists())


def test_an_instance_id_in_another_case_is_the_listed_machine(server, machines, start):
    worker = A.replace("i-a", "I-A")
    server.add_worker(worker, task="train")
    reconcile = start("--lease", "1s")
    reconcile(times=3)
    assert not server.changes
    server.silent.add(worker)
    reconcile_until(reconcile, lambda: not (machines / "i-a").exists())
    assert server.tasks["train"]["status"] == "failed"


def test_a_ledger_that_fails_is_built_again(server, machines, start, caplog):
    server.add_worker(A, task="train")
    reconcile = start()
    reconcile()
    with pytest.raises(RuntimeError):
        reconcile.host._core.step(_native.Tick(), 0.0)  # Time must not go back.
    (machines / "i-a").unlink()
    reconcile(times=2)
    assert caplog.text.count("internal error") == 1
    assert server.tasks["train"]["status"] == "queued"


def test_the_cap_on_requeues_survives_restarts(server, start):
    for attempt, status in enumerate(["queued", "queued", "failed"]):
        server.add_worker(f"dynamic_worker:gpu:g4dn.xlarge:i-gone{attempt}", task="train")
        start("--requeue-preempted", "2")()
        assert server.tasks["train"]["status"] == status


def test_a_task_that_has_moved_on_is_left_alone(server, machines, start):
    server.add_worker(A, task="train")
    server.add_worker(B, task="train")
    (machines / "i-a").unlink()
    start()()
    assert server.changes == ["workers.unregister"]


def test_a_requeue_that_breaks_off_is_finished_later(server, machines, start):
    server.add_worker(A, task="train")
    server.silent.add(A)
    (machines / "i-a").unlink()
    server.broken.add("tasks.enqueue")
    start()()
    assert server.tasks["train"]["status"] == "stopped"
    server.broken.clear()
    start("--requeue-preempted", "1")()
    assert server.tasks["train"]["status"] == "queued"
    assert not server.workers


@pytest.mark.parametrize(("user", "works"), [("root", True), ("colleague", False)])
def test_another_users_worker_needs_the_right_to_act_as_them(
    server, machines, start, caplog, user, works
):
    server.add_worker(A)
    (machines / "i-a").unlink()
    start(user=user)()
    assert (A not in server.workers) == works
    assert ("run with the credentials of user agent" in caplog.text) != works


def test_a_failed_listing_or_an_outage_of_the_server_changes_nothing(server, machines, start):
    from sluice.clearml._server import ServerError

    server.add_worker(A, task="train")
    server.silent.add(A)
    reconcile = start("--lease", "1s")
    machines.rename(machines.with_name("away"))
    reconcile()
    server.broken.add("workers.get_all")
    for _ in range(25):
        with pytest.raises(ServerError):
            reconcile()
    server.broken.clear()
    reconcile()
    assert not server.changes


def test_a_dry_run_reads_clearml_conf_and_changes_nothing(server, machines, tmp_path, monkeypatch):
    server.add_worker(A, task="train")
    server.add_worker(B, task="test")
    server.silent |= {A, B}
    (machines / "i-a").unlink()
    conf = tmp_path / "clearml.conf"
    conf.write_text(f"""api {{
        api_server: "{server.url}"
        credentials {{ access_key: agent, secret_key: made-up }}
    }}""")
    monkeypatch.delenv("CLEARML_API_HOST")
    monkeypatch.setenv("CLEARML_CONFIG_FILE", str(conf))

    flags = [*provider_flags(machines), "--dry-run", "--lease", "1s", "--reconcile-every", "100ms"]
    words = [sys.executable, "-m", "sluice.clearml", *flags]
    with subprocess.Popen(words, stderr=subprocess.PIPE, text=True) as process:
        try:
            log = ""
            while f"would unregister {B}" not in log:
                line = process.stderr.readline()
                assert line, log
                log += line
        finally:
            process.terminate()
    assert process.returncode == 0
    for line in ("would requeue task train", "would fail task test", "would terminate i-b"):
        assert line in log
    assert not server.changes
    assert (machines / "i-b").exists()
