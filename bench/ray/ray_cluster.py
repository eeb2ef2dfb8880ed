"""A real Ray cluster on loopback. Import it before Ray, which reads its environment once."""

import contextlib
import ctypes
import importlib
import json
import os
import secrets
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Self, TypeVar, cast
from unittest import mock

os.environ |= {
    "RAY_USAGE_STATS_ENABLED": "0",
    # Otherwise Ray finds its own address by the route to a public DNS server.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    # With these set, Ray does not ask a metadata service about TPUs.
    "TPU_ACCELERATOR_TYPE": "v4-8",
    "TPU_NAME": "none",
    "TPU_TOPOLOGY": "2x2x1",
    "TPU_WORKER_ID": "0",
    "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0",
    # Otherwise Ray writes a token to the home folder.
    "RAY_AUTH_MODE": "token",
    "RAY_AUTH_TOKEN": secrets.token_hex(16),
    # Ray forks to start a node, and closes the child's descriptors. Once this process has used
    # gRPC, its fork handlers would start a poller in the child that aborts on that (grpc issue
    # 43055). The raylet then never runs, or inherits the crash handler's alarm and dies 3 s later.
    "GRPC_ENABLE_FORK_SUPPORT": "0",
    # Each process that is not started is a second of CPU saved.
    "RAY_enable_worker_prestart": "0",
    "RAY_prestart_worker_first_driver": "0",
    "RAY_enable_metrics_collection": "0",
    "RAY_memory_monitor_refresh_ms": "0",
    "RAY_max_io_workers": "1",
    # A killed node is missed after 3 s rather than 15. A slow one has as long as ever to answer.
    "RAY_health_check_period_ms": "500",
}

import ray
from ray.autoscaler._private.fake_multi_node import node_provider as fake_cloud
from ray.cluster_utils import Cluster as RayCluster
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

import sluice.ray
from sluice.ray import _api, _private
from sluice.ray._private._nodes import ask_raylet

# Ray brings its own copy.
psutil = importlib.import_module("psutil")

Result = TypeVar("Result")

MIB = 1 << 20
_PR_SET_CHILD_SUBREAPER = 36
# The `ray` command starts a worker only where it may also look for the route to a public address.
_RAY_COMMAND = """
from ray.scripts import scripts
scripts.ray_constants.ENABLE_RAY_CLUSTER = True
scripts.services.get_node_ip_address = lambda *_: "127.0.0.1"
scripts.main()
"""
_COMMAND_KINDS = [
    "initialization",
    "setup",
    "head_setup",
    "worker_setup",
    "head_start_ray",
    "worker_start_ray",
]


def wait_for(condition: Callable[[], Result], seconds: float = 90) -> Result:
    give_up_at = time.monotonic() + seconds
    while not (result := condition()):
        if time.monotonic() > give_up_at:
            raise TimeoutError(f"waited {seconds} s in vain")
        time.sleep(0.1)
    return result


def on(node: str) -> dict[str, Any]:
    """Prefers the node, but leaves Ray free to run the task again elsewhere."""
    return {"scheduling_strategy": NodeAffinitySchedulingStrategy(node, soft=True)}


def only_on(node: str) -> dict[str, Any]:
    """Ray places an actor that needs no resources at random, unless it has no choice."""
    return {"scheduling_strategy": NodeAffinitySchedulingStrategy(node, soft=False)}


def _runs_a_task(node: str) -> bool:
    with contextlib.suppress(ray.exceptions.TaskUnschedulableError):
        return bool(ray.get(ray.remote(lambda: True).options(**only_on(node)).remote()))
    return False


class Cluster:
    """This process becomes a driver on the head, which runs no tasks."""

    def __init__(self, store: int = 100 * MIB, autoscaled: bool = False) -> None:
        # The path is short, because Ray puts its sockets there.
        self.folder = Path(tempfile.mkdtemp(prefix="ray"))
        os.environ["RAY_TMPDIR"] = str(self.folder)
        # Agents and autoscaled nodes become orphans, and this keeps them our children.
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
        self._not_ours = set(psutil.Process().children(recursive=True))
        self._ray = RayCluster(shutdown_at_exit=False)
        self._nodes: dict[str, Any] = {}
        self._started: list[subprocess.Popen[str]] = []
        self._timers: list[threading.Timer] = []
        self._lock = threading.Lock()

        options, environment = self._autoscaler() if autoscaled else ({"no_monitor": True}, {})
        # Even without a dashboard, Ray would start its process, for the usage statistics.
        with (
            mock.patch("ray._private.node.Node.start_api_server"),
            mock.patch.dict(os.environ, environment),
        ):
            self.head = self.add_node(store, num_cpus=0, include_dashboard=False, **options)
        self.address: str = self._ray.address
        _private.connect(self.address, self.head)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        if failure:
            with contextlib.suppress(sluice.Error):
                print(*self.take_log(), sep="\n", file=sys.stderr)
        for timer in self._timers:
            timer.cancel()
            timer.join()
        ray.shutdown()
        for node in self._nodes:
            self.kill(node)
        for started in self._started:
            with started:
                started.kill()
        # The autoscaler may start a node while the others are being killed.
        while children := set(psutil.Process().children()) - self._not_ours:
            for child in children:
                child.kill()
                child.wait()
        shutil.rmtree(self.folder, ignore_errors=True)

    def add_node(self, store: int = 100 * MIB, num_cpus: int = 1, **options: Any) -> str:
        with self._raylets_errors_on_failure():
            node = self._ray.add_node(
                wait=False,
                node_ip_address="127.0.0.1",
                num_cpus=num_cpus,
                num_gpus=0,
                resources={"TPU": 0, **options.pop("resources", {})},
                object_store_memory=store,
                include_log_monitor=False,
                **options,
            )
        self._nodes[node.node_id] = node
        return cast(str, node.node_id)

    def add_workers(self, count: int, store: int = 100 * MIB) -> list[str]:
        nodes = [self.add_node(store) for _ in range(count)]
        self.await_tasks(*nodes)
        return nodes

    def start_pod(self, store: int = 100 * MIB) -> "tuple[str, subprocess.Popen[str]]":
        """Starts a node as a container does, and returns its id and its first process."""
        known = _private.live_nodes().keys()
        pod = self.start(
            *("-c", _RAY_COMMAND, "start", "--block", "--address", self.address),
            *("--node-ip-address", "127.0.0.1", "--object-store-memory", str(store)),
            *("--num-cpus", "1", "--num-gpus", "0", "--resources", '{"TPU": 0}'),
            stdout=subprocess.DEVNULL,
        )
        [node] = wait_for(lambda: _private.live_nodes().keys() - known)
        self.await_tasks(node)
        return node, pod

    def start(self, *arguments: str, **options: Any) -> "subprocess.Popen[str]":
        """Starts Python."""
        self._started.append(subprocess.Popen([sys.executable, *arguments], text=True, **options))
        return self._started[-1]

    def kill(self, node: str) -> None:
        with self._lock:
            self._nodes[node].kill_all_processes(check_alive=False, allow_graceful=False, wait=True)

    def kill_at(self, deadline: float, node: str) -> None:
        self.at(deadline, self.kill, node)

    def at(self, unix_time: float, function: Callable[..., object], *arguments: object) -> None:
        self._timers.append(threading.Timer(unix_time - time.time(), function, arguments))
        self._timers[-1].start()

    def await_tasks(self, *nodes: str) -> None:
        """Ray lists a node a moment before it can place a task there."""
        with self._raylets_errors_on_failure():
            wait_for(lambda: all(map(_runs_a_task, nodes)))

    def await_agents(self, *nodes: str) -> None:
        def joined() -> bool:
            with contextlib.suppress(sluice.Error):
                return {worker["name"] for worker in sluice.ray.status()["workers"]} >= set(nodes)
            return False

        wait_for(joined)

    def await_death(self, *nodes: str) -> None:
        wait_for(lambda: not _private.live_nodes().keys() & nodes)

    def stats(self, node: str, with_refs: bool = False) -> Any:
        """Ray's own figures for the node."""
        return ask_raylet(_private.live_nodes()[node], with_refs)

    def take_log(self) -> list[str]:
        """The coordinator's lines since the last call."""
        return [line for _, line in _api.call("take_log")]

    @contextlib.contextmanager
    def _raylets_errors_on_failure(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            for log in self.folder.glob("ray/session_latest/logs/raylet*.err"):
                error.add_note(f"{log.name}: {log.read_text(errors='replace')}")
            raise

    def _autoscaler(self) -> tuple[dict[str, Any], dict[str, str]]:
        """Ray's own, with its provider that starts nodes on this machine."""
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        worker = {"CPU": 1, "object_store_memory": 100 * MIB}
        config = {
            "cluster_name": "test",
            "max_workers": 4,
            "idle_timeout_minutes": 0.03,
            "provider": {
                # Under its own name it needs a file that Ray's wheel lacks.
                "type": "external",
                "module": f"{fake_cloud.__name__}.FakeMultiNodeProvider",
                "gcs_address": f"127.0.0.1:{port}",
                "head_node_id": fake_cloud.FAKE_HEAD_NODE_ID,
                "launch_multiple": True,
                "use_node_id_as_ip": True,
                "disable_node_updaters": True,
                "disable_launch_config_check": True,
            },
            "file_mounts": {},
            "cluster_synced_files": [],
            **{f"{kind}_commands": [] for kind in _COMMAND_KINDS},
            "head_node_type": "ray.head.default",
            "available_node_types": {
                "ray.head.default": {"resources": {}, "node_config": {}, "max_workers": 0},
                "worker": {"resources": worker, "node_config": {}, "max_workers": 4},
            },
        }
        path = self.folder / "autoscaler.json"
        path.write_text(json.dumps(config))
        return {"autoscaling_config": str(path), "gcs_server_port": port}, {
            "AUTOSCALER_UPDATE_INTERVAL_S": "1",
            "RAY_FAKE_CLUSTER": "1",
            "RAY_enable_autoscaler_v2": "1",
            # Without this, an autoscaler that starts after the head's raylet fails at every pass.
            "RAY_NODE_TYPE_NAME": "ray.head.default",
            "RAY_CLOUD_INSTANCE_ID": fake_cloud.FAKE_HEAD_NODE_ID,
            "RAY_OVERRIDE_NODE_ID_FOR_TESTING": fake_cloud.FAKE_HEAD_NODE_ID,
        }
