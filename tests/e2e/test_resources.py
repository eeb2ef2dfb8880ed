"""Commands whose output cannot be written, or that run out of memory."""

import json
import os
import re
import signal
import subprocess

import pytest
from fleet import ENVIRONMENT, MIB, PROGRAM, reserve_port, sluice, wait_until

SCENARIO = """
[[worker]]
name = "spot"
count = 2
memory = "64GB"
bandwidth = "10Gbit/s"
objects = [{{ count = {objects}, size = "1kB" }}]
"""
UNWRITABLE = [(">/dev/full", "No space left on device"), (">&-", "Bad file descriptor")]


def shell(script, env=None, **options):
    """Starts the script, in which $0 is the program."""
    env = ENVIRONMENT | (env or {})
    return subprocess.Popen(["sh", "-c", script, PROGRAM], env=env, text=True, **options)


def outcome(script, env=None, **options):
    with shell(script, env, stderr=subprocess.PIPE, **options) as process:
        try:
            errors = process.communicate(timeout=120)[1]
        finally:
            process.kill()
    return process.returncode, errors


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "wave.toml").write_text(SCENARIO.format(objects=1))


@pytest.mark.parametrize(("redirection", "cause"), UNWRITABLE)
def test_output_that_cannot_be_written_is_a_failure(fleet, redirection, cause):
    for name in "abc":
        fleet.add_worker(name, 8)
    # A worker that holds nothing would leave before its drain could be cancelled.
    fleet.fill("a", 1)
    commands = [
        *("--help", "--version", "help put", "worker --help", "demo"),
        *("simulate wave.toml", "simulate wave.toml --json", "doctor --notice-source signal"),
        *("put wave.toml", "get --to out", "ls", "ls --json", "why", "expect 1"),
        *("status", "status --json", "status --watch", "status --watch --json"),
        *("drain a --within 1h", "cancel a", "drain b --wait"),
    ]
    for words in commands:
        status, errors = outcome(f'exec "$0" {words} {redirection}', fleet.env)
        assert status == 1, words
        assert errors.endswith(f"sluice: cannot write to standard output: {cause}\n"), words


def test_a_limit_on_file_size_and_a_full_picture_are_named():
    too_large = "sluice: cannot write to standard output: File too large\n"
    assert outcome('ulimit -f 0; exec "$0" --version >out') == (1, too_large)
    message = sluice("simulate", "wave.toml", "--svg", "/dev/full", status=1).stderr
    assert message == "sluice: cannot write /dev/full: No space left on device\n"


def test_a_closed_pipe_ends_a_command_silently(fleet):
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "w") as pipe:
        assert outcome('exec "$0" status --watch', fleet.env, stdout=pipe) == (-signal.SIGPIPE, "")


@pytest.mark.parametrize(
    "start",
    [
        'exec "$0" {} >/dev/full 2>&1',
        'exec "$0" {} >&- 2>&-',
        'ulimit -f 0; exec "$0" {} >log 2>&1',
        'exec "$0" {} 2>&1',
    ],
)
def test_daemons_and_a_waiting_drain_outlive_their_logs(fleet, start):
    address = f"127.0.0.1:{reserve_port()}"
    fleet.env["SLUICE_COORDINATOR"] = address
    reader, closed_pipe = os.pipe()
    os.close(reader)
    fleet.callback(os.close, closed_pipe)

    def run(words):
        process = fleet.enter_context(shell(start.format(words), fleet.env, stdout=closed_pipe))
        fleet.callback(process.kill)
        return process

    def workers():
        with shell('"$0" status --json', fleet.env, stdout=subprocess.PIPE) as status:
            return json.loads(status.stdout.read() or "{}").get("workers")

    coordinator = run(f"coordinator --listen {address} --event-log /dev/full")
    wait_until(lambda: workers() == [])
    leaver = run("worker --name a --memory 8MiB")
    wait_until(workers)
    fleet.fill("a", 2)
    fleet.add_worker("b", 8)
    assert outcome('exec "$0" drain a --wait 2>/dev/full', fleet.env) == (0, "")
    assert leaver.wait(30) == 0
    assert fleet.read_back() == fleet.stored
    coordinator.terminate()
    assert coordinator.wait(30) == 0


def test_running_out_of_memory_names_what_was_being_done(fleet, tmp_path):
    limit = 400 * MIB
    with (tmp_path / "large").open("wb") as file:
        file.truncate(limit)
    (tmp_path / "wave.toml").write_text(SCENARIO.format(objects=2_000_000))
    fleet.add_worker("a", 512)
    fleet.run("put", "large")

    def failure(words, stack_bytes=8 * MIB):
        limits = f"ulimit -v {limit >> 10}; ulimit -s {stack_bytes >> 10}"
        status, errors = outcome(f'{limits}; exec "$0" {words}', fleet.env)
        assert status == 1, errors
        return errors

    assert "cannot read large: out of memory for its 419.4 MB" in failure("put large")
    assert re.search('cannot read "large": .* 419.4 MB', failure("get large --to out"))
    assert "out of memory while simulating wave.toml" in failure("simulate wave.toml")
    # No thread can start if its stack alone is as large as the limit.
    worker = "worker --name b --memory 1MB"
    assert "the worker's heap, which needs memory and a thread" in failure(worker, limit)
    assert "out of memory or threads while running sluice put" in failure("put large", limit)
