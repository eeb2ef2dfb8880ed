"""Real Sluice processes on loopback, and the cloud that kills them."""

import hashlib
import json
import os
import random
import re
import shutil
import signal
import socket
import subprocess
import tempfile
import threading
import time
from contextlib import ExitStack, nullcontext
from pathlib import Path

from metadata_service import MetadataService

ROOT = Path(__file__).resolve().parents[2]
PROGRAM = Path(os.environ.get("SLUICE_PROGRAM", ROOT / "build" / "sluice")).resolve()
MIB = 1 << 20
ENVIRONMENT = {
    **{k: v for k, v in os.environ.items() if not k.startswith(("SLUICE_", "AWS_", "SLURM"))},
    # Only an explicit --metadata-url gets past this, even when the tests run on EC2.
    "AWS_EC2_METADATA_DISABLED": "true",
}


def sluice(*words, status=0, env=None, program=PROGRAM):
    """Runs one command to its end, and checks its exit status."""
    result = subprocess.run(
        [program, *map(str, words)],
        env=ENVIRONMENT | (env or {}),
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert result.returncode == status, result.stdout + result.stderr
    return result


def wait_until(condition, seconds=30):
    give_up_at = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < give_up_at, f"still not so after {seconds} s"
        time.sleep(0.02)
    return result


def reserve_port():
    """Returns a loopback port for a server that starts within a minute and sets SO_REUSEADDR.

    The port is left in TIME_WAIT, because the kernel could give a closed one to the next caller.
    """
    with socket.create_server(("127.0.0.1", 0)) as listener:
        with socket.create_connection(listener.getsockname()):
            listener.accept()[0].close()
        return listener.getsockname()[1]


def pause(process):
    """Returns once all of its threads have stopped: some run on for a while after SIGSTOP."""
    process.send_signal(signal.SIGSTOP)
    os.waitid(os.P_PID, process.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)


def sleep_until(unix_time):
    time.sleep(max(0, unix_time - time.time()))


def inside(host):
    return host.entered() if host else nullcontext()


def digests(folder):
    return {
        str(path.relative_to(folder)): hashlib.sha256(path.read_bytes()).digest()
        for path in folder.rglob("*")
        if path.is_file()
    }


class Fleet(ExitStack):
    """A coordinator and its workers. It remembers what was stored, and ends all it started."""

    def __init__(
        self, folder, *flags, env=None, listen="127.0.0.1:0", stderr=None, program=PROGRAM
    ):
        super().__init__()
        self.program = program
        self.folder = folder
        self.env = env or {}
        self.processes = {}
        self.metadata = {}
        self.stored = {}
        self.random = random.Random(1)
        self.coordinator = self.spawn("coordinator", "--listen", listen, *flags, stderr=stderr)
        self.address = self.coordinator.stdout.readline().rpartition(" ")[2].strip()
        if "--http" in flags:
            self.page = self.coordinator.stdout.readline().rpartition(" ")[2].strip()
        self.env = self.env | {"SLUICE_COORDINATOR": self.address}

    def spawn(self, *words, stderr=None):
        process = subprocess.Popen(
            [self.program, *map(str, words)],
            env=ENVIRONMENT | self.env,
            stdout=subprocess.PIPE,
            stderr=stderr,
            text=True,
        )
        self.enter_context(process)
        self.callback(process.kill)
        return process

    def run(self, *words, status=0):
        return sluice(*words, status=status, env=self.env, program=self.program)

    def add_worker(self, name, memory_mib, *flags, host=None):
        if host and "--listen" not in flags:
            flags = (*flags, "--listen", f"{host.address}:0")
        with inside(host):
            process = self.spawn("worker", "--name", name, "--memory", f"{memory_mib}MiB", *flags)
        assert process.stdout.readline() == f"worker {name} joined\n"
        self.processes[name] = process
        return process

    def add_spot_worker(self, name, memory_mib, host=None):
        with inside(host):
            service = self.metadata[name] = MetadataService(f"i-{name}")
        self.callback(service.close)
        flags = ("--spot-aware", "--notice-source", "aws", "--metadata-url", service.url)
        return self.add_worker(name, memory_mib, *flags, host=host)

    def kill_at(self, name, deadline):
        timer = threading.Timer(deadline - time.time(), self.processes[name].kill)
        self.callback(timer.cancel)
        timer.start()

    def interrupt(self, name, deadline):
        """Announces the deadline, a whole Unix second, as AWS does, and enforces it."""
        self.metadata[name].interrupt(deadline)
        self.kill_at(name, deadline)

    def put(self, objects, *flags):
        with tempfile.TemporaryDirectory(dir=self.folder) as folder:
            for key, contents in objects.items():
                Path(folder, key).write_bytes(contents)
            self.run("put", *flags, folder)
            self.stored |= digests(Path(folder))

    def fill(self, name, count, size=MIB):
        block = self.random.randbytes(size)
        keys = [f"{name}-{index:04}" for index in range(count)]
        self.put({key: (key.encode() + block)[:size] for key in keys}, "--worker", name)

    def read_back(self, *keys, lost=()):
        """`lost` are the keys that it must name as missing."""
        folder = Path(tempfile.mkdtemp(dir=self.folder))
        errors = self.run("get", "--to", folder, *keys, status=3 if lost else 0).stderr
        assert sorted(re.findall("missing: (.*)", errors)) == sorted(lost)
        found = digests(folder)
        shutil.rmtree(folder)
        return found

    def status(self):
        return json.loads(self.run("status", "--json").stdout)

    def workers(self):
        return {worker["name"]: worker for worker in self.status()["workers"]}

    def drain_of(self, name):
        drains = [drain for drain in self.status()["drains"] if drain["worker"] == name]
        return drains[-1] if drains else None

    def wait_for_state(self, name, state):
        wait_until(lambda: self.workers()[name]["state"] == state)

    def wait_for_report(self, name):
        wait_until(lambda: (self.drain_of(name) or {}).get("outcome", "running") != "running")
        return self.drain_of(name)
