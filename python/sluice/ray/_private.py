"""Every private API of Ray that Sluice uses. Ids are hex, and each call blocks."""

import functools
import importlib
import logging
import operator
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple
from unittest import mock

import grpc  # type: ignore[import-untyped]
import ray

from sluice import Error

_OLDEST = (2, 52)
_NEWEST_TESTED = "2.61"
_TIMEOUT = 5.0
# An object's id is its task's id followed by its index.
_CREATION_TASK, _FIRST_OUTPUT = "f" * 16, "01000000"
_PROTOS = "core.generated."
_NEEDED = {
    "_private.grpc_utils": "init_grpc_channel",
    "_private.serialization": "_object_ref_deserializer SerializedRayObject.data",
    "_private.services": "get_node get_node_to_connect_for_driver",
    "_private.state": "state.get_draining_nodes state.actor_table state.total_resources_per_node",
    "_raylet": "CoreWorker.get_objects GcsClient InnerGcsClient.drain_node",
    _PROTOS + "autoscaler_pb2": "DRAIN_NODE_REASON_PREEMPTION",
    _PROTOS + "common_pb2": "Address ErrorType ObjectRefInfo CoreWorkerStats",
    _PROTOS + "core_worker_pb2": "GetObjectLocationsOwnerRequest GetObjectStatusRequest",
    _PROTOS + "core_worker_pb2_grpc": "CoreWorkerServiceStub",
    _PROTOS + "node_manager_pb2": "GetNodeStatsRequest ShutdownRayletRequest",
    _PROTOS + "node_manager_pb2_grpc": "NodeManagerServiceStub",
}
_FIELDS = {
    "common_pb2.Address": "node_id ip_address port worker_id",
    "common_pb2.ObjectRefInfo": "task_status local_ref_count submitted_task_ref_count",
    "common_pb2.CoreWorkerStats": "object_refs num_running_tasks num_owned_objects",
    "core_worker_pb2.GetCoreWorkerStatsReply": "owned_task_info_entries running_task_ids",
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


class Ref(NamedTuple):
    id: str
    owned: bool  # In rare cases, it is only borrowed from a task that this process submitted.
    in_use: bool


class NodeStats(NamedTuple):
    capacity: int
    used: int
    primary: int  # the used bytes that Ray would spill rather than evict
    objects: int  # primary copies in memory
    has_spilled: bool
    tasks: dict[Process, int]
    tasks_run: int
    stateful: set[Process]  # actors, drivers, and workers that own objects
    refs: dict[Process, list[Ref]]


class Copies(NamedTuple):
    size: int
    in_memory: frozenset[str]
    spilled_on: str

    @property
    def nodes(self) -> frozenset[str]:
        return self.in_memory | {self.spilled_on} if self.spilled_on else self.in_memory


class Actor(NamedTuple):
    id: str
    name: str
    node: str
    owner_node: str  # empty if the actor is detached

    def __str__(self) -> str:
        return f"{self.name} ({self.id})"


def check() -> None:
    """Raises Error unless this Ray has all that Sluice needs."""
    refusal = f"Sluice supports Ray {_OLDEST[0]}.{_OLDEST[1]} to {_NEWEST_TESTED}"
    if tuple(map(int, ray.__version__.split(".")[:2])) < _OLDEST:
        raise Error(f"{refusal}, not {ray.__version__}", "refused")
    try:
        for module, names in _NEEDED.items():
            operator.attrgetter(*names.split())(_module(module))
        for message, names in _FIELDS.items():
            module, kind = message.split(".")
            operator.attrgetter(*names.split())(getattr(_module(_PROTOS + module), kind)())
    except (ImportError, AttributeError) as error:
        raise Error(f"{refusal}, and Ray {ray.__version__} differs: {error}", "refused") from None


def connect(address: str, node: str | None) -> None:
    """Connects as a driver on `node`. `ray.init` alone cannot choose among one host's nodes."""
    services = _module("_private.services")
    find = services.get_node_to_connect_for_driver

    def choose(gcs: Any, *arguments: object, **keywords: object) -> Any:
        is_older = isinstance(gcs, str)
        client = _module("_raylet").GcsClient(address=gcs) if is_older else gcs
        live = [info for info in client.get_all_node_info().values() if info.state == info.ALIVE]
        if node is None:
            nearby = find(gcs, *arguments, **keywords)
            if not is_older:
                return nearby
            # Older releases pick any node of this host. The head is preferred, because it stays.
            hosts = {info.node_id.hex(): info.node_manager_address for info in live}
            host = hosts.get(nearby["node_id"])
            found = [one for one in live if one.is_head_node and one.node_manager_address == host]
            if not found:
                return nearby
        else:
            found = [info for info in live if info.node_id.hex().startswith(node)]
        if len(found) != 1:
            raise Error(f"{node!r} names {len(found)} live nodes, not one", "not_found")
        return services.get_node(gcs, found[0].node_id.hex()) if is_older else found[0]

    with mock.patch.object(services, "get_node_to_connect_for_driver", choose):
        ray.init(address, namespace="sluice", log_to_driver=False, logging_level=logging.ERROR)


def own_process() -> Process:
    probe = _worker().core_worker.get_owner_address(ray.put(None))
    own = _proto("common").Address.FromString(probe)
    return Process(own.worker_id.hex(), own.node_id.hex(), own.ip_address, own.port)


def live_nodes() -> dict[str, Node]:
    return {
        row["NodeID"]: Node(
            row["NodeID"],
            row["NodeManagerAddress"],
            row["NodeManagerPort"],
            "node:__internal_head__" in row["Resources"],
        )
        for row in _module("_private.state").state.node_table()
        if row["Alive"]
    }


def draining_nodes() -> dict[str, float | None]:
    """Returns each draining node's deadline, in Unix seconds."""
    deadlines = _module("_private.state").state.get_draining_nodes()
    return {node: millis / 1000 if millis > 0 else None for node, millis in deadlines.items()}


def reserved_nodes() -> set[str]:
    """Returns the nodes that hold a bundle of a placement group."""
    totals = _module("_private.state").state.total_resources_per_node()
    return {node for node, names in totals.items() if any("_group_" in name for name in names)}


def live_actors() -> list[Actor]:
    rows = _module("_private.state").state.actor_table(None, actor_state_name="ALIVE")
    return [
        Actor(
            row["ActorID"],
            row["Name"] or row["ActorClassName"],
            row["Address"]["NodeID"],
            "" if row["IsDetached"] else row["OwnerAddress"]["NodeID"],
        )
        for row in rows.values()
    ]


def drain_node(node: str, deadline: float | None) -> None:
    """Stops new tasks and tells the autoscaler. It cannot be undone."""
    reason = _proto("autoscaler").DRAIN_NODE_REASON_PREEMPTION
    _worker().gcs_client.drain_node(node, reason, "Sluice drains it", int((deadline or 0) * 1000))


def shut_down(node: str) -> None:
    if found := live_nodes().get(node):
        request = _proto("node_manager").ShutdownRayletRequest(graceful=True)
        _raylet(found).ShutdownRaylet(request, timeout=_TIMEOUT)


def node_stats(node: Node, with_refs: bool) -> NodeStats:
    reply = _ask_raylet(node, with_refs)
    # A worker that did not answer its raylet has an empty row.
    rows = {
        Process(row.worker_id.hex(), node.id, row.ip_address, row.port): row
        for row in reply.core_workers_stats
        if row.worker_id
    }
    store = reply.store_stats
    return NodeStats(
        capacity=store.object_store_bytes_avail,
        used=store.object_store_bytes_used,
        primary=store.object_store_bytes_primary_copy,
        objects=store.num_object_store_primary_copies,
        has_spilled=store.spilled_objects_total > 0,
        tasks={process: row.num_running_tasks for process, row in rows.items()},
        tasks_run=sum(row.num_executed_tasks for row in rows.values()),
        stateful={process for process, row in rows.items() if _is_stateful(row)},
        refs={process: [_ref(ref) for ref in row.object_refs] for process, row in rows.items()},
    )


def tasks_of(process: Process) -> tuple[dict[str, str], list[str]]:
    """Returns the names of the tasks that it submitted, by id, and the ids of those it runs."""
    request = _proto("core_worker").GetCoreWorkerStatsRequest(
        intended_worker_id=bytes.fromhex(process.id), include_task_info=True, limit=-1
    )
    reply = _core_worker(process).GetCoreWorkerStats(request, timeout=_TIMEOUT)
    names = {task.task_id.hex(): task.name for task in reply.owned_task_info_entries}
    return names, [task.hex() for task in reply.running_task_ids]


def task_of(object_id: str) -> str:
    return object_id[: -len(_FIRST_OUTPUT)]


def is_actor_handle(object_id: str) -> bool:
    """Ray counts a handle as a reference to the output of the task that created its actor."""
    return object_id.startswith(_CREATION_TASK) and object_id.endswith(_FIRST_OUTPUT)


def locate(owner: Process, ids: Sequence[str]) -> dict[str, Copies]:
    """Returns where the objects' copies are, except for objects that the owner has forgotten."""
    request = _proto("core_worker").GetObjectLocationsOwnerRequest(
        intended_worker_id=bytes.fromhex(owner.id), object_ids=map(bytes.fromhex, ids)
    )
    reply = _core_worker(owner).GetObjectLocationsOwner(request, timeout=_TIMEOUT)
    return {
        object_id: Copies(
            # Ray gives an unknown size as an unsigned -1.
            info.object_size if info.object_size < 1 << 63 else 0,
            frozenset(node.hex() for node in info.node_ids),
            info.spilled_node_id.hex() if info.spilled_node_id.strip(b"\xff") else "",
        )
        for object_id, info in zip(ids, reply.object_location_infos, strict=True)
        if not info.ref_removed
    }


def await_recovery(owner: Process, ids: Iterable[str]) -> None:
    """Waits for new primary copies: an owner answers no status request while it seeks one."""
    kind, stub = _proto("core_worker").GetObjectStatusRequest, _core_worker(owner)
    for object_id in ids:
        request = kind(owner_worker_id=bytes.fromhex(owner.id), object_id=bytes.fromhex(object_id))
        stub.GetObjectStatus(request, timeout=_TIMEOUT)


def free_local_copies(node: Node, ids: Sequence[str]) -> bool:
    """Has the node delete its copies once nothing uses them. It would free a primary one too.

    Returns False if this Ray has no such call.
    """
    kind = getattr(_proto("node_manager"), "FreeLocalObjectsRequest", None)
    if kind is not None:
        _raylet(node).FreeLocalObjects(kind(object_ids=map(bytes.fromhex, ids)), timeout=_TIMEOUT)
    return kind is not None


def pull(owner: Process, ids: Sequence[str], timeout: float) -> dict[str, object]:
    """Has Ray copy objects to this node. Each stays in memory while its value here is alive.

    The owner does not learn of a borrower, so the program can still free them.
    """
    common = _proto("common")
    address = common.Address(
        node_id=bytes.fromhex(owner.node),
        ip_address=owner.host,
        port=owner.port,
        worker_id=bytes.fromhex(owner.id),
    ).SerializeToString()
    # Passing the status in saves one request to the owner for each object.
    status = _proto("core_worker").GetObjectStatusReply()
    status.object.metadata = b"%d" % common.ErrorType.Value("OBJECT_IN_PLASMA")
    known = status.SerializeToString()
    rebuild = _module("_private.serialization")._object_ref_deserializer
    no_transport = 0 if "tensor_transport_val" in rebuild.__code__.co_varnames else None
    refs = [rebuild(bytes.fromhex(one), "", address, known, no_transport) for one in ids]
    try:
        found = _worker().core_worker.get_objects(refs, int(timeout * 1000))
    except ray.exceptions.RayError:
        return {}
    # For an object that it cannot fetch, Ray returns an error code and no data.
    return {
        object_id: one
        for object_id, one in zip(ids, found, strict=True)
        if one.data is not None or (one.metadata and not one.metadata.isdigit())
    }


def _module(name: str) -> Any:
    return importlib.import_module(f"ray.{name}")


def _proto(name: str) -> Any:
    return _module(f"{_PROTOS}{name}_pb2")


def _worker() -> Any:
    return _module("_private.worker").global_worker


def _ref(info: Any) -> Ref:
    in_use = info.local_ref_count or info.submitted_task_ref_count or info.contained_in_owned
    return Ref(info.object_id.hex(), owned=info.task_status != 0, in_use=bool(in_use))


def _is_stateful(row: Any) -> bool:
    is_driver = row.worker_type == _proto("common").DRIVER
    return bool(is_driver or row.actor_id.strip(b"\xff") or row.num_owned_objects)


def _ask_raylet(node: Node, with_refs: bool) -> Any:
    request = _proto("node_manager").GetNodeStatsRequest(include_memory_info=with_refs)
    return _raylet(node).GetNodeStats(request, timeout=_TIMEOUT)


def _channel(host: str, port: int) -> Any:
    # Ray's helper adds the cluster's TLS and token.
    address = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
    options = [("grpc.max_receive_message_length", -1), ("grpc.enable_http_proxy", 0)]
    return _module("_private.grpc_utils").init_grpc_channel(address, options)


@functools.lru_cache(1024)
def _raylet(node: Node) -> Any:
    stubs = _module(_PROTOS + "node_manager_pb2_grpc")
    return stubs.NodeManagerServiceStub(_channel(node.host, node.port))


@functools.lru_cache(1024)
def _core_worker(process: Process) -> Any:
    stubs = _module(_PROTOS + "core_worker_pb2_grpc")
    return stubs.CoreWorkerServiceStub(_channel(process.host, process.port))
