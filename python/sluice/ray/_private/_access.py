"""Reaches Ray's private modules and the servers of its processes, and checks that they fit."""

import functools
import importlib
import operator
from typing import Any, NamedTuple

import grpc  # type: ignore[import-untyped]
import ray

from sluice import Error

TIMEOUT = 5.0

_OLDEST = (2, 52)
_NEWEST_TESTED = "2.61"
_PROTOS = "core.generated."
_NEEDED = {
    "_private.auto_init_hook": "auto_init_ray",
    "_private.grpc_utils": "init_grpc_channel",
    "_private.serialization": "_object_ref_deserializer SerializedRayObject.data",
    "_private.services": "_find_address_from_flag get_node get_node_to_connect_for_driver",
    "_private.state": "state.get_draining_nodes state.total_resources_per_node",
    "_raylet": (
        "CoreWorker.get_objects CoreWorker.remove_actor_handle_reference "
        "CoreWorker.remove_object_ref_reference GcsClient InnerGcsClient.drain_node"
    ),
    "actor": "ActorClass._remote",
    _PROTOS + "autoscaler_pb2": "DRAIN_NODE_REASON_PREEMPTION",
    _PROTOS + "common_pb2": "Address ErrorType ObjectRefInfo CoreWorkerStats",
    _PROTOS + "core_worker_pb2": "GetObjectLocationsOwnerRequest GetObjectStatusRequest",
    _PROTOS + "core_worker_pb2_grpc": "CoreWorkerServiceStub",
    _PROTOS
    + "gcs_service_pb2": "GetAllActorInfoRequest GetTaskEventsRequest UnregisterNodeRequest",
    _PROTOS + "gcs_service_pb2_grpc": (
        "ActorInfoGcsServiceStub NodeInfoGcsServiceStub TaskInfoGcsServiceStub"
    ),
    _PROTOS + "node_manager_pb2": "GetNodeStatsRequest ShutdownRayletRequest",
    _PROTOS + "node_manager_pb2_grpc": "NodeManagerServiceStub",
}
_FIELDS = {
    "common_pb2.Address": "node_id ip_address port worker_id",
    "common_pb2.ObjectRefInfo": "task_status local_ref_count submitted_task_ref_count",
    "common_pb2.CoreWorkerStats": "object_refs num_running_tasks num_owned_objects",
    "core_worker_pb2.GetCoreWorkerStatsReply": "owned_task_info_entries running_task_ids",
    "gcs_pb2.ActorTableData": "max_restarts required_resources label_selector",
    "node_manager_pb2.GetNodeStatsReply": "core_workers_stats store_stats",
    "pubsub_pb2.WorkerObjectLocationsPubMessage": "node_ids spilled_node_id ref_removed",
}

# What a call raises if the other process does not answer.
Unreachable: type[Exception] = grpc.RpcError


class Node(NamedTuple):
    id: str
    host: str
    port: int
    is_head: bool


class Process(NamedTuple):
    """A worker or a driver."""

    id: str
    node: str
    host: str
    port: int

    @classmethod
    def at(cls, address: Any) -> "Process":
        return cls(address.worker_id.hex(), address.node_id.hex(), address.ip_address, address.port)


# Agents of every release pickle it under this path.
Process.__module__ = "sluice.ray._private"


def check() -> None:
    """Raises Error unless this Ray has all that Sluice needs."""
    refusal = f"Sluice supports Ray {_OLDEST[0]}.{_OLDEST[1]} to {_NEWEST_TESTED}"
    if tuple(map(int, ray.__version__.split(".")[:2])) < _OLDEST:
        raise Error(f"{refusal}, not {ray.__version__}", "refused")
    try:
        for path, names in _NEEDED.items():
            operator.attrgetter(*names.split())(module(path))
        for message, names in _FIELDS.items():
            path, kind = message.split(".")
            operator.attrgetter(*names.split())(getattr(module(_PROTOS + path), kind)())
    except (ImportError, AttributeError) as error:
        raise Error(f"{refusal}, and Ray {ray.__version__} differs: {error}", "refused") from None


def module(name: str) -> Any:
    return importlib.import_module(f"ray.{name}")


def proto(name: str) -> Any:
    return module(f"{_PROTOS}{name}_pb2")


def own_worker() -> Any:
    return module("_private.worker").global_worker


def gcs_stub(service: str) -> Any:
    return _gcs_stub(own_worker().gcs_client.address, service)


@functools.lru_cache(1024)
def raylet_stub(node: Node) -> Any:
    stubs = module(_PROTOS + "node_manager_pb2_grpc")
    return stubs.NodeManagerServiceStub(_channel(_address(node)))


@functools.lru_cache(1024)
def worker_stub(process: Process) -> Any:
    stubs = module(_PROTOS + "core_worker_pb2_grpc")
    return stubs.CoreWorkerServiceStub(_channel(_address(process)))


@functools.lru_cache(16)
def _gcs_stub(address: str, service: str) -> Any:
    stubs = module(_PROTOS + "gcs_service_pb2_grpc")
    return getattr(stubs, f"{service}GcsServiceStub")(_channel(address))


def _address(server: Node | Process) -> str:
    return (
        f"[{server.host}]:{server.port}" if ":" in server.host else f"{server.host}:{server.port}"
    )


def _channel(address: str) -> Any:
    # Ray's helper adds the cluster's TLS and token.
    options = [("grpc.max_receive_message_length", -1), ("grpc.enable_http_proxy", 0)]
    return module("_private.grpc_utils").init_grpc_channel(address, options)
