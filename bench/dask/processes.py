"""Real Dask processes on loopback, and the cloud that starts and kills them."""

import collections
import contextlib
import json
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

from distributed import Client, Security

T = TypeVar("T")

LOOPBACK = ("--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0")
ENDS_WITH_US = ("setpriv", "--pdeathsig", "KILL")
SLUICE = ("--preload", "sluice.dask")
COUNTS_RUNS = {"RECORDER_COUNTS_RUNS": "1"}
ENVIRONMENT = {
    **{k: v for k, v in os.environ.items() if not k.startswith(("DASK_", "AWS_", "SLURM_"))},
    "AWS_EC2_METADATA_DISABLED": "true",
    "DASK_DISTRIBUTED__WORKER__PROFILE__ENABLED": "False",
    "OPENBLAS_NUM_THREADS": "1",
}


def spot(grace: float) -> tuple[str, ...]:
    """The flags of a worker that takes SIGTERM as its notice."""
    return (*SLUICE, "--spot-aware", "--notice-source", "signal", "--grace", f"{grace}s")


def wire_bytes() -> int:
    """All that loopback has carried, for any process in this network namespace."""
    rows = (line.partition(":") for line in Path("/proc/net/dev").read_text().splitlines())
    return next(int(counters.split()[0]) for name, _, counters in rows if name.strip() == "lo")


def wait_until(condition: Callable[[], T], seconds: float = 60, pause: float = 0.05) -> T:
    give_up_at = time.monotonic() + seconds
    while not (result := condition()):
        if time.monotonic() > give_up_at:
            raise TimeoutError(f"still not so after {seconds} s")
        time.sleep(pause)
    return result


class Cluster(contextlib.ExitStack):
    """A scheduler, a client and workers. It ends every process that it has started."""

    def __init__(
        self,
        folder: Path,
        flags: Sequence[str] = (),
        security: Any = None,
        scheduler_flags: Sequence[str] = (),
        env: Mapping[str, str] | None = None,
    ) -> None:
        super().__init__()
        self.folder = folder
        self.processes: dict[str, subprocess.Popen[bytes]] = {}
        self._flags = flags
        self._env = env or {}
        file = folder / "scheduler.json"
        address = ("--port", "0", "--scheduler-file", str(file))
        self._spawn("scheduler", "scheduler", *address, *scheduler_flags)
        try:
            wait_until(lambda: file.exists() and file.read_text().endswith("}"))
            self.address = json.loads(file.read_text())["address"]
            self.client: Any = self.enter_context(
                Client(self.address, security=security, set_as_default=False)
            )
        except BaseException:
            self.close()
            raise

    def start(
        self,
        name: str,
        *flags: str,
        nanny: bool = False,
        memory: str = "2GiB",
        env: Mapping[str, str] | None = None,
    ) -> None:
        """Boots a worker, which joins only at `join`. That makes the time of its joining exact."""
        self._spawn(
            name,
            "worker",
            self.address,
            *("--name", name, "--nthreads", "1", "--memory-limit", memory),
            *("--local-directory", str(self.folder / name)),
            *("--nanny" if nanny else "--no-nanny",),
            *("--preload", str(Path(__file__).with_name("recorder.py"))),
            *flags,
            env={"RECORDER_STEM": str(self.folder / name), **(env or {})},
        )

    def wait_for_boot(self, *names: str) -> None:
        wait_until(lambda: all((self.folder / f"{name}.booted").exists() for name in names))

    def join(self, name: str) -> None:
        (self.folder / f"{name}.join").touch()

    def add(self, names: str, *flags: str, **options: Any) -> None:
        """Starts the workers, given as in "a b", and waits until they have joined."""
        for name in names.split():
            self.start(name, *flags, **options)
            self.join(name)
        wait_until(lambda: self.workers().keys() >= {*names.split()})

    def workers(self) -> dict[str, Any]:
        found = self.client.scheduler_info(n_workers=-1)["workers"]
        return {info["name"]: {"address": address, **info} for address, info in found.items()}

    def notify(self, name: str) -> None:
        self.processes[name].terminate()

    def kill(self, name: str) -> None:
        process = self.processes[name]
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)

    def preempt(self, name: str, grace: float) -> None:
        self.notify(name)
        self.later(grace, self.kill, name)

    def later(self, seconds: float, action: Callable[..., object], *arguments: object) -> None:
        timer = threading.Timer(seconds, action, arguments)
        timer.daemon = True
        self.callback(timer.cancel)
        timer.start()

    def sent_bytes(self) -> int:
        """The values that workers, live or dead, have sent each other."""
        return sum(int(file.read_text()) for file in self.folder.glob("*.sent"))

    def reruns(self) -> int:
        """How often a task has started again, on workers that have COUNTS_RUNS."""
        runs: collections.Counter[str] = collections.Counter()
        for file in self.folder.glob("*.runs"):
            for change, key in (line.split(" ", 1) for line in file.read_text().splitlines()):
                runs[key] += int(change)
        return sum(max(0, count - 1) for count in runs.values())

    def close_gracefully(self, address: str) -> None:
        self.client.run(
            lambda dask_worker: dask_worker.loop.add_callback(dask_worker.close_gracefully),
            workers=[address],
            on_error="ignore",
        )

    def removals(self) -> list[dict[str, Any]]:
        """Dask's own record of each worker's going, and of what was lost with it."""
        events = self.client.get_events("all")
        return [event for _, event in events if event.get("action") == "remove-worker"]

    def log(self, name: str) -> str:
        return (self.folder / f"{name}.log").read_text()

    def _spawn(self, name: str, kind: str, *flags: str, env: Mapping[str, str] = {}) -> None:
        module = f"distributed.cli.dask_{kind}"
        with (self.folder / f"{name}.log").open("wb") as log:
            self.processes[name] = subprocess.Popen(
                [*ENDS_WITH_US, sys.executable, "-m", module, *LOOPBACK, *self._flags, *flags],
                env={**ENVIRONMENT, **self._env, **env},
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        self.callback(self.processes[name].wait)
        self.callback(self.kill, name)


def tls_cluster(folder: Path) -> Cluster:
    """A cluster whose comms use TLS, with a new self-signed certificate."""
    security = Security.temporary()
    cert, key = folder / "cert.pem", folder / "key.pem"
    cert.write_text(security.tls_ca_file)
    key.write_text(security.tls_worker_key)
    flags = ("--protocol", "tls", "--tls-ca-file", cert, "--tls-cert", cert, "--tls-key", key)
    return Cluster(folder, [*map(str, flags)], security)
