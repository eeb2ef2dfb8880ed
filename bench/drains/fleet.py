"""A fleet of real Sluice processes. Data is loaded once, and drained from worker to worker."""

import json
import os
import secrets
import subprocess
import tempfile
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from tests.e2e.network import Host, Network

from .machine import inside, level_memory, read_line, spawn

BUILD = Path(__file__).resolve().parents[2] / "build"
MARGIN = 0.2
# For the probes that greet a new worker.
SETTLING_SECONDS = 0.3


@dataclass
class Drain:
    seconds: float  # from the command, or from the end of the hold, to the last commit
    command_seconds: float  # from the start of `sluice drain --wait` to its exit
    estimate: float
    saved: int

    @property
    def rate(self) -> float:
        return self.saved / self.seconds


class Fleet(ExitStack):
    def __init__(
        self, *, tls: bool = False, network: Network | None = None, env: Mapping[str, str] = {}
    ) -> None:
        super().__init__()
        self.network = network
        self.workers: dict[str, subprocess.Popen[str]] = {}
        self.hosts: dict[str, Host] = {}
        self.joined = 0
        self.stored = 0
        self.env = {k: v for k, v in os.environ.items() if not k.startswith("SLUICE_")}
        self.env.update(env)
        self.log = self.enter_context((BUILD / "bench.log").open("a"))
        self.secret = secrets.token_hex() if tls else ""
        if tls:
            secret_file = Path(self.enter_context(tempfile.TemporaryDirectory()), "secret")
            secret_file.write_text(self.secret)
            self.env["SLUICE_SECRET_FILE"] = str(secret_file)
        if network:
            self.enter_context(network.hub.entered())
        self.host = network.hub.address if network else "127.0.0.1"
        self.port = "0"
        self.start_coordinator()
        self.env["SLUICE_COORDINATOR"] = f"{self.host}:{self.port}"

    def start_coordinator(self) -> None:
        policy = ("--hold", self.env.get("SLUICE_HOLD", "latest"), "--margin", f"{MARGIN}s")
        listen = f"{self.host}:{self.port}"
        self.coordinator = self.start("coordinator", "--listen", listen, *policy)
        self.port = read_line(self.coordinator).rpartition(":")[2]

    def restart_coordinator(self) -> None:
        self.coordinator.kill()
        self.coordinator.wait()
        self.start_coordinator()

    def start(self, *words: object) -> subprocess.Popen[str]:
        return spawn(self, BUILD / "sluice", *words, env=self.env, stderr=self.log)

    def run(self, *words: str) -> str:
        command = [str(BUILD / "sluice"), *words]
        return subprocess.check_output(command, env=self.env, stderr=self.log, text=True)

    def tool(self, *words: object) -> str:
        common = (BUILD / "bench" / "drain_tool", self.port, self.host, self.secret)
        return subprocess.check_output([*map(str, common + words)], text=True)

    def add_worker(self, megabits: float | None = None, park_dir: str | None = None) -> str:
        self.joined += 1
        name = f"w{self.joined}"
        host = self.network.add_host(megabits) if self.network else None
        listen = f"{host.address if host else self.host}:0"
        room = ("--park-dir", park_dir, "--park-size") if park_dir else ("--memory",)
        with inside(host):
            worker = self.start("worker", "--name", name, *room, "8GiB", "--listen", listen)
        read_line(worker)
        self.workers[name] = worker
        if host:
            self.hosts[name] = host
        return name

    def load(self, count: int, size: int, ratio: int = 1, worker: str = "") -> None:
        """Stores objects, by default on the first worker, and starts one if there is none."""
        worker = worker or next(iter(self.workers), "") or self.add_worker()
        self.tool("load", worker, count, size, ratio)
        self.stored += count * size

    def add_receivers(self, count: int = 1, megabits: float | None = None) -> list[str]:
        """Returns the workers that were there before, on links of the same rate."""
        leavers = list(self.workers)
        if megabits:
            for name in leavers:
                self.hosts[name].shape(megabits)
        for _ in range(count):
            self.add_worker(megabits)
        time.sleep(SETTLING_SECONDS)
        return leavers

    def drain(self, leavers: Sequence[str], within: float | None = None) -> Drain:
        level_memory(self.stored)
        started = time.perf_counter()
        self.run("drain", *leavers, "--wait", *(["--within", f"{within:.3f}s"] if within else []))
        command_seconds = time.perf_counter() - started
        for name in leavers:
            self.workers.pop(name).wait(timeout=120)
        drains = json.loads(self.run("status", "--json"))["drains"][-len(leavers) :]
        saved = sum(drain["saved_bytes"] for drain in drains)
        if saved != self.stored:
            raise RuntimeError(f"{saved} of {self.stored} bytes were saved")
        began = min(drain["first_byte_at" if within else "noticed_at"] for drain in drains)
        ended = max(drain["finished_at"] for drain in drains)
        estimate = max(drain["estimated_seconds"] for drain in drains)
        return Drain(ended - began, command_seconds, estimate, saved)

    def hand_on(
        self, receivers: int = 1, megabits: float | None = None, within: float | None = None
    ) -> Drain:
        """Drains all the workers into new ones."""
        return self.drain(self.add_receivers(receivers, megabits), within)
