"""Ray's nodes: connecting to one, listing them, and draining them."""

import logging
from collections.abc import Mapping
from typing import Any, NamedTuple, cast
from unittest import mock

import ray

from sluice import Error
from sluice.ray._private._access import (
    TIMEOUT,
    Node,
    Process,
    gcs_stub,
    module,
    own_worker,
    proto,
    raylet_stub,
)

# KubeRay does not count drivers in such a namespace when it asks whether a cluster is idle.
_DRIVERS_NAMESPACE = "_ray_internal_sluice"
_KV_NAMESPACE = b"sluice"


class Offer(NamedTuple):
    """What a node has in all, whether it is in use or not."""

    resources: Mapping[str, float]
    labels: Mapping[str, str]


class Ref(NamedTuple):
    id: str
    owned: bool  # In rare cases, it is only borrowed from a task that this process submitted.
    in_use: bool


class Work(NamedTuple):
    """One process's figures."""

    running: int
    ended: int
    owned: int  # objects, pending and small ones too
    is_stateful: bool  # whether it is an actor, a driver or an owner of objects


class NodeStats(NamedTuple):
    capacity: int
    used: int
    primary: int  # the used bytes that Ray would spill rather than evict
    objects: int  # primary copies in memory
    spilled: int  # objects ever spilled
    work: dict[Process, Work]
    refs: dict[Process, list[Ref]]

    @property
    def running(self) -> int:
        return sum(work.running for work in self.work.values())

    @property
    def ended(self) -> int:
        return sum(work.ended for work in self.work.values())


class Gcs:
    """Talks to the head without becoming a driver, which is quicker and owns no object."""

    def __init__(self, address: str) -> None:
        address = module("_private.services").canonicalize_bootstrap_address_or_die(address)
        self._client = module("_raylet").GcsClient(address=address)

    def live_nodes(self) -> dict[str, Node]:
        return _live_nodes(self._client, TIMEOUT)

    def drain_node(self, node: str, deadline: float) -> None:
        _drain(self._client, node, deadline)


def connect(address: str, node: str | None) -> None:
    """Connects as a driver on `node`. `ray.init` alone cannot choose among one host's nodes."""
    services = module("_private.services")
    find = services.get_node_to_connect_for_driver

    def choose(gcs: Any, *arguments: object, **keywords: object) -> Any:
        is_older = isinstance(gcs, str)
        client = module("_raylet").GcsClient(address=gcs) if is_older else gcs
        live = _live(client)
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
        ray.init(
            address, namespace=_DRIVERS_NAMESPACE, log_to_driver=False, logging_level=logging.ERROR
        )


def connect_by_default() -> None:
    """Does what Ray does when a program uses it before `ray.init`."""
    module("_private.auto_init_hook").auto_init_ray()


def own_process() -> Process:
    address = own_worker().core_worker.get_owner_address(ray.put(None))
    return Process.at(proto("common").Address.FromString(address))


def live_nodes() -> dict[str, Node]:
    return _live_nodes(own_worker().gcs_client)


def local_nodes() -> set[str]:
    """Returns the nodes whose raylets run on this host, or in this container."""
    return set(module("_private.services")._find_address_from_flag("--node_id"))


def sigterm_timeout() -> float:
    """Returns how long `ray start --block` drains its node after SIGTERM. Before 2.57 it is 0."""
    constants = module("_private.ray_constants")
    return max(0.0, getattr(constants, "RAY_GRACEFUL_SHUTDOWN_DRAIN_TIMEOUT_S", 0.0))


def draining_nodes() -> dict[str, float | None]:
    """Returns each draining node's deadline, in Unix seconds."""
    deadlines = module("_private.state").state.get_draining_nodes()
    return {node: millis / 1000 if millis > 0 else None for node, millis in deadlines.items()}


def offers() -> dict[str, Offer]:
    """The resources include those that placement groups have made from a node's own."""
    labels = {info.node_id.hex(): dict(info.labels) for info in _live(own_worker().gcs_client)}
    totals = module("_private.state").state.total_resources_per_node()
    return {node: Offer(resources, labels.get(node, {})) for node, resources in totals.items()}


def drain_node(node: str, deadline: float | None) -> None:
    """Stops new tasks and tells the autoscaler. It cannot be undone."""
    _drain(own_worker().gcs_client, node, deadline)


def shut_down(node: str) -> None:
    if found := live_nodes().get(node):
        request = proto("node_manager").ShutdownRayletRequest(graceful=True)
        raylet_stub(found).ShutdownRaylet(request, timeout=TIMEOUT)


def declare_dead(node: str) -> None:
    death = proto("common").NodeDeathInfo
    request = proto("gcs_service").UnregisterNodeRequest(
        node_id=bytes.fromhex(node),
        node_death_info=death(
            reason=death.UNEXPECTED_TERMINATION,
            reason_message="its raylet's port refuses connections",
        ),
    )
    gcs_stub("NodeInfo").UnregisterNode(request, timeout=TIMEOUT)


def store(key: str, value: bytes) -> None:
    """Keeps the value in the head's key-value store, for as long as the cluster lasts."""
    own_worker().gcs_client.internal_kv_put(key.encode(), value, True, _KV_NAMESPACE, TIMEOUT)


def load(key: str) -> bytes | None:
    return cast(
        bytes | None, own_worker().gcs_client.internal_kv_get(key.encode(), _KV_NAMESPACE, TIMEOUT)
    )


def node_stats(node: Node, with_refs: bool) -> NodeStats:
    reply = ask_raylet(node, with_refs)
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
        spilled=store.spilled_objects_total,
        work={process: _work(row) for process, row in rows.items()},
        refs={process: [_ref(ref) for ref in row.object_refs] for process, row in rows.items()},
    )


def ask_raylet(node: Node, with_refs: bool) -> Any:
    request = proto("node_manager").GetNodeStatsRequest(include_memory_info=with_refs)
    return raylet_stub(node).GetNodeStats(request, timeout=TIMEOUT)


def _live(gcs_client: Any, timeout: float | None = None) -> list[Any]:
    """Without a timeout, the call waits for a restarting head for as long as Ray itself does."""
    infos = gcs_client.get_all_node_info(timeout=timeout).values()
    return [info for info in infos if info.state == info.ALIVE]


def _live_nodes(gcs_client: Any, timeout: float | None = None) -> dict[str, Node]:
    nodes = (
        Node(one.node_id.hex(), one.node_manager_address, one.node_manager_port, one.is_head_node)
        for one in _live(gcs_client, timeout)
    )
    return {node.id: node for node in nodes}


def _drain(gcs_client: Any, node: str, deadline: float | None) -> None:
    reason = proto("autoscaler").DRAIN_NODE_REASON_PREEMPTION
    gcs_client.drain_node(node, reason, "Sluice drains it", int((deadline or 0) * 1000))


def _ref(info: Any) -> Ref:
    in_use = info.local_ref_count or info.submitted_task_ref_count or info.contained_in_owned
    return Ref(info.object_id.hex(), owned=info.task_status != 0, in_use=bool(in_use))


def _work(row: Any) -> Work:
    is_driver = row.worker_type == proto("common").DRIVER
    is_stateful = bool(is_driver or row.actor_id.strip(b"\xff") or row.num_owned_objects)
    return Work(row.num_running_tasks, row.num_executed_tasks, row.num_owned_objects, is_stateful)
