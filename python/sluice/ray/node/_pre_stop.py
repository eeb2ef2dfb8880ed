"""Drains this node from a pod's `preStop` hook, for a Ray that SIGTERM would end at once."""

import importlib
import time

from sluice import Error, _native
from sluice._log import logger
from sluice.ray import _private

_POLL_SECONDS = 0.2


def pre_stop(address: str, node_prefix: str | None, grace: float) -> bool:
    """Drains this node, and returns whether it has ended within the grace.

    The platform's clock has run since this process started, and importing Ray takes seconds.
    """
    # Ray brings its own copy of psutil.
    deadline = importlib.import_module("psutil").Process().create_time() + grace
    gcs = _private.Gcs(address)
    nodes = gcs.live_nodes()
    if node_prefix is None:
        found = sorted(nodes.keys() & _private.local_nodes())
    else:
        found = [node for node in nodes if node.startswith(node_prefix)]
    if len(found) != 1:
        which = "this host runs" if node_prefix is None else f"{node_prefix!r} names"
        raise Error(f"{which} {len(found)} live nodes, not one: see --node-id", "not_found")
    [node] = found
    if nodes[node].is_head:
        raise Error("the head node cannot be drained", "refused")

    gcs.drain_node(node, deadline)
    left = _native.format_duration(max(0.0, deadline - time.time()))
    logger.info("node %s is draining, with %s left", node, left)
    while node in gcs.live_nodes():
        if time.time() >= deadline:
            return False
        time.sleep(_POLL_SECONDS)
    return True
