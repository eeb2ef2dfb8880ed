"""Tells Ray of the nodes whose raylet is gone.

Ray takes 15 s to find that by itself. Until then it promotes no spare copy, and a pull from the
dead node hangs, so the objects could not be protected again.
"""

import contextlib
import socket

from sluice._log import logger
from sluice.ray import _private
from sluice.ray._private import Node
from sluice.ray.head._snapshot import Snapshot, call_all

_CONNECT_SECONDS = 0.5


class DeadNodes:
    def __init__(self) -> None:
        self._answered: set[str] = set()
        self._refused: set[Node] = set()

    def tell_ray(self, snapshot: Snapshot) -> bool:
        """Returns whether any node's port refuses connections. The second time, it is dead."""
        # A node that has never answered may still be starting.
        self._answered = (self._answered | snapshot.stats.keys()) & snapshot.nodes.keys()
        # A draining node closes its port as it shuts down, and then tells Ray by itself.
        unheard = self._answered - snapshot.stats.keys() - snapshot.draining.keys()
        silent = [snapshot.nodes[node] for node in unheard]
        before = self._refused
        self._refused = {node for node, refuses in call_all(silent, _refuses) if refuses}
        for node in self._refused & before:
            logger.warning("node %s is dead: its raylet's port refuses connections", node.id)
            with contextlib.suppress(_private.Unreachable):
                _private.declare_dead(node.id)
        return bool(self._refused)


def _refuses(node: Node) -> bool:
    try:
        socket.create_connection((node.host, node.port), _CONNECT_SECONDS).close()
    except OSError as error:
        return isinstance(error, ConnectionRefusedError)
    return False
