"""Ray's objects: their ids, where their copies are, and pulling them."""

import os
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import ray

from sluice.ray._private._access import (
    TIMEOUT,
    Node,
    Process,
    module,
    own_worker,
    proto,
    raylet_stub,
    worker_stub,
)

# An object's id is its task's id followed by its index, and a task's id ends with its actor's.
_CREATION_TASK, _NO_ACTOR, _FIRST_OUTPUT = "f" * 16, "f" * 24, "01000000"
# The objects that a task puts are numbered on from the most outputs that it could have.
_MOST_OUTPUTS = 100_000_000


class Copies(NamedTuple):
    size: int
    in_memory: frozenset[str]
    spilled_on: str

    @property
    def nodes(self) -> frozenset[str]:
        return self.in_memory | {self.spilled_on} if self.spilled_on else self.in_memory


def task_of(object_id: str) -> str:
    return object_id[: -len(_FIRST_OUTPUT)]


def actor_of(object_id: str) -> str | None:
    """Returns the actor whose call made the object, if any did."""
    actor = task_of(object_id)[len(_CREATION_TASK) :]
    return None if actor.startswith(_NO_ACTOR) else actor


def is_actor_handle(object_id: str) -> bool:
    """Ray counts a handle as a reference to the output of the task that created its actor."""
    return object_id.startswith(_CREATION_TASK) and object_id.endswith(_FIRST_OUTPUT)


def is_put(object_id: str) -> bool:
    """Returns whether `ray.put` made the object, and so stored it on its owner's node."""
    return int.from_bytes(bytes.fromhex(object_id[-len(_FIRST_OUTPUT) :]), "little") > _MOST_OUTPUTS


def is_own(ref: "ray.ObjectRef[Any]") -> bool:
    """Returns whether this process owns the object."""
    worker = own_worker()
    owner = proto("common").Address.FromString(worker.core_worker.get_owner_address(ref))
    return bool(owner.worker_id == worker.worker_id)


def release(handles: Iterable[Any]) -> None:
    """Drops the references that ObjectRefs and actor handles hold, as if each were deleted."""
    core = own_worker().core_worker
    for handle in handles:
        if isinstance(handle, ray.ObjectRef):
            core.remove_object_ref_reference(handle)
        else:
            core.remove_actor_handle_reference(handle._actor_id)


def inline_limit() -> int:
    """Returns the size from which Ray keeps a value in its store, and not in a message."""
    # Ray does not expose this setting to Python.
    return int(os.getenv("RAY_max_direct_call_object_size", 100 << 10))  # noqa: SIM112


def needs_the_store(arguments: object) -> bool:
    """Returns whether Ray would pass such arguments through its store, and not in the task."""
    size = own_worker().get_serialization_context().serialize(arguments).total_bytes
    return bool(size > inline_limit() / 2)


def locate(owner: Process, ids: Sequence[str]) -> dict[str, Copies]:
    """Returns where the objects' copies are, except for objects that the owner has forgotten."""
    request = proto("core_worker").GetObjectLocationsOwnerRequest(
        intended_worker_id=bytes.fromhex(owner.id), object_ids=map(bytes.fromhex, ids)
    )
    reply = worker_stub(owner).GetObjectLocationsOwner(request, timeout=TIMEOUT)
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
    kind, stub = proto("core_worker").GetObjectStatusRequest, worker_stub(owner)
    for object_id in ids:
        request = kind(owner_worker_id=bytes.fromhex(owner.id), object_id=bytes.fromhex(object_id))
        stub.GetObjectStatus(request, timeout=TIMEOUT)


def free_local_copies(node: Node, ids: Sequence[str]) -> bool:
    """Has the node delete its copies once nothing uses them. It would free a primary one too.

    Returns False if this Ray has no such call.
    """
    kind = getattr(proto("node_manager"), "FreeLocalObjectsRequest", None)
    if kind is not None:
        raylet_stub(node).FreeLocalObjects(
            kind(object_ids=map(bytes.fromhex, ids)), timeout=TIMEOUT
        )
    return kind is not None


def pull(owner: Process, ids: Sequence[str], timeout: float) -> dict[str, object]:
    """Has Ray copy objects to this node. Each stays in memory while its value here is alive."""
    try:
        found = _get_raw(owner, ids, timeout)
    except ray.exceptions.RayError:
        return {}
    # For an object that it cannot fetch, Ray returns an error code and no data.
    return {
        object_id: one
        for object_id, one in found.items()
        if one.data is not None or (one.metadata and not one.metadata.isdigit())
    }


def given_up(owner: Process, ids: Sequence[str]) -> list[str]:
    """Returns those that Ray has replaced with an error, because it cannot make them again.

    It stores that error on the owner's node, where it looks like a copy. Call this on that node, so
    that no real copy is moved.
    """
    name_of = proto("common").ErrorType.Name
    return [
        object_id
        for object_id, one in _get_raw(owner, ids, TIMEOUT).items()
        if one.metadata
        and one.metadata.isdigit()
        and name_of(int(one.metadata)).startswith(("OBJECT_LOST", "OBJECT_UNRECONSTRUCTABLE"))
    ]


def _get_raw(owner: Process, ids: Sequence[str], timeout: float) -> dict[str, Any]:
    """The owner does not learn of a borrower, so the program can still free the objects."""
    common = proto("common")
    address = common.Address(
        node_id=bytes.fromhex(owner.node),
        ip_address=owner.host,
        port=owner.port,
        worker_id=bytes.fromhex(owner.id),
    ).SerializeToString()
    # Passing the status in saves one request to the owner for each object.
    status = proto("core_worker").GetObjectStatusReply()
    status.object.metadata = b"%d" % common.ErrorType.Value("OBJECT_IN_PLASMA")
    known = status.SerializeToString()
    rebuild = module("_private.serialization")._object_ref_deserializer
    no_transport = 0 if "tensor_transport_val" in rebuild.__code__.co_varnames else None
    refs = [rebuild(bytes.fromhex(one), "", address, known, no_transport) for one in ids]
    found = own_worker().core_worker.get_objects(refs, int(timeout * 1000))
    return dict(zip(ids, found, strict=True))
