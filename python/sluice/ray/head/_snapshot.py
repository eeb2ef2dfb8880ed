"""A snapshot of the cluster: what each node holds and runs."""

import contextlib
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

from sluice.ray import _private
from sluice.ray._private import Actor, Copies, Node, NodeStats, Offer, Process

Target = TypeVar("Target")
Answer = TypeVar("Answer")

_pool = ThreadPoolExecutor(32, "sluice-snapshot")


class OwnedObject(NamedTuple):
    owner: Process
    copies: Copies
    # Whether another process refers to it. This is known only if its owner is on a surveyed node.
    is_shared: bool = False
    recompute_seconds: float | None = None


@dataclass
class Snapshot:
    nodes: dict[str, Node] = field(default_factory=dict)
    draining: dict[str, float | None] = field(default_factory=dict)
    stats: dict[str, NodeStats] = field(default_factory=dict)
    offers: dict[str, Offer] = field(default_factory=dict)
    # Only the objects that have a copy or their owner on a surveyed node. While nothing changes,
    # each snapshot has the very same mapping.
    objects: Mapping[str, OwnedObject] = field(default_factory=dict)
    actors: list[Actor] = field(default_factory=list)
    # Nodes on which some process did not answer, and so may own more.
    silent: set[str] = field(default_factory=set)

    def has_ended(self, process: Process) -> bool:
        """Returns whether this snapshot shows that the process has ended."""
        stats = self.stats.get(process.node)
        return process.node not in self.nodes or (stats is not None and process not in stats.work)

    def is_reserved(self, node: str) -> bool:
        """Returns whether a placement group has a bundle on the node."""
        return node in self.offers and any("_group_" in one for one in self.offers[node].resources)


def take_from_head() -> Snapshot:
    """Returns a snapshot of only what the head knows: the nodes and their drains."""
    return Snapshot(draining=_private.draining_nodes(), nodes=_private.live_nodes())


def take(add_objects: Callable[[Snapshot], None]) -> Snapshot:
    snapshot = Snapshot(nodes=_private.live_nodes())
    snapshot.stats = ask_nodes(snapshot.nodes.values(), with_refs=False)
    snapshot.silent = snapshot.nodes.keys() - snapshot.stats.keys()
    add_objects(snapshot)
    snapshot.offers = _private.offers()
    snapshot.draining = _private.draining_nodes()
    # The nodes are read last, so that objects that died with a node never look freed.
    snapshot.nodes = _private.live_nodes()
    snapshot.silent &= snapshot.nodes.keys()
    return snapshot


def ask_nodes(nodes: Collection[Node], with_refs: bool) -> dict[str, NodeStats]:
    answers = call_all(nodes, lambda node: _private.node_stats(node, with_refs))
    return {node.id: stats for node, stats in answers}


def running_tasks(snapshot: Snapshot, node: str) -> list[str]:
    """Returns the names of the node's running tasks, which only their submitters know."""
    processes = [process for stats in snapshot.stats.values() for process in stats.work]
    names: dict[str, str] = {}
    running: list[str] = []
    for process, tasks in call_all(processes, _private.tasks_of):
        names |= tasks.pending
        running += tasks.running if process.node == node else []
    return [f"{names.get(task, 'unnamed')} ({task})" for task in running]


def call_all(
    targets: Iterable[Target], call: Callable[[Target], Answer]
) -> Iterator[tuple[Target, Answer]]:
    """Calls all targets concurrently, and leaves out those that do not answer."""
    for asked, answer in [(one, _pool.submit(call, one)) for one in targets]:
        with contextlib.suppress(_private.Unreachable):
            yield asked, answer.result()
