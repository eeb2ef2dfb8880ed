"""A snapshot of the cluster: what each node holds and runs, and who owns those objects."""

import contextlib
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

from sluice.ray import _private
from sluice.ray._private import Actor, Copies, Node, NodeStats, Process

Target = TypeVar("Target")
Answer = TypeVar("Answer")

_pool = ThreadPoolExecutor(32, "sluice-snapshot")


class OwnedObject(NamedTuple):
    owner: Process
    copies: Copies


@dataclass
class Snapshot:
    nodes: dict[str, Node] = field(default_factory=dict)
    draining: dict[str, float | None] = field(default_factory=dict)
    stats: dict[str, NodeStats] = field(default_factory=dict)
    # Only the objects that have a copy or their owner on a node of interest.
    objects: dict[str, OwnedObject] = field(default_factory=dict)
    actors: list[Actor] = field(default_factory=list)
    # Nodes on which a placement group has a bundle.
    reserved: set[str] = field(default_factory=set)
    # Nodes on which some process did not answer, and so may own more.
    silent: set[str] = field(default_factory=set)

    def has_ended(self, process: Process) -> bool:
        """Returns whether this snapshot shows that the process has ended."""
        stats = self.stats.get(process.node)
        return process.node not in self.nodes or (stats is not None and process not in stats.tasks)


def take_from_head() -> Snapshot:
    """Returns a snapshot of only what the head knows: the nodes and their drains."""
    return Snapshot(draining=_private.draining_nodes(), nodes=_private.live_nodes())


def take(of_interest: Collection[str], ignored: Collection[Process]) -> Snapshot:
    """Objects and actors are listed only if there is a node of interest, since that is costly."""
    snapshot = Snapshot()
    nodes = _private.live_nodes()
    # The nodes of interest are asked first, so that the outputs of a task that has ended there show
    # in the other nodes' answers.
    for wanted in (True, False):
        asked = [node for node in nodes.values() if (node.id in of_interest) == wanted]
        for node, stats in _call_all(
            asked, lambda one: _private.node_stats(one, bool(of_interest))
        ):
            snapshot.stats[node.id] = stats
    snapshot.silent = nodes.keys() - snapshot.stats.keys()
    if of_interest:
        _find_objects(snapshot, frozenset(of_interest), ignored)
        snapshot.actors = _private.live_actors()
    snapshot.reserved = _private.reserved_nodes()
    snapshot.draining = _private.draining_nodes()
    # The nodes are read last, so that objects that died with a node never look freed.
    snapshot.nodes = _private.live_nodes()
    snapshot.silent &= snapshot.nodes.keys()
    return snapshot


def running_tasks(snapshot: Snapshot, node: str) -> list[str]:
    """Returns the names of the node's running tasks, which only their submitters know."""
    processes = [process for stats in snapshot.stats.values() for process in stats.tasks]
    names: dict[str, str] = {}
    running: list[str] = []
    for process, (submitted, runs) in _call_all(processes, _private.tasks_of):
        names |= submitted
        running += runs if process.node == node else []
    return [f"{names.get(task, 'unnamed')} ({task})" for task in running]


def _find_objects(snapshot: Snapshot, nodes: frozenset[str], ignored: Collection[Process]) -> None:
    in_use = {
        ref.id
        for stats in snapshot.stats.values()
        for refs in stats.refs.values()
        for ref in refs
        if ref.in_use
    }
    owned = _by_owner(snapshot, ignored)
    answers = dict(_call_all(owned, lambda owner: _private.locate(owner, owned[owner])))
    snapshot.silent |= {owner.node for owner in owned.keys() - answers.keys()}
    for owner, located in answers.items():
        for object_id, copies in located.items():
            # An owner also remembers freed objects, for their lineage.
            alive = copies.nodes or object_id in in_use
            if copies.nodes & nodes or (alive and owner.node in nodes):
                snapshot.objects[object_id] = OwnedObject(owner, copies)


def _by_owner(snapshot: Snapshot, ignored: Collection[Process]) -> dict[Process, list[str]]:
    claims: defaultdict[str, list[Process]] = defaultdict(list)
    for stats in snapshot.stats.values():
        for process in stats.refs.keys() - ignored:
            for ref in stats.refs[process]:
                if ref.owned and not _private.is_actor_handle(ref.id):
                    claims[ref.id].append(process)

    # An object that a task puts can bear the task's id. The task's submitter then also seems to own
    # it.
    disputed = {one for claimants in claims.values() if len(claimants) > 1 for one in claimants}
    submitted = {process: tasks for process, (tasks, _) in _call_all(disputed, _private.tasks_of)}
    owned: defaultdict[Process, list[str]] = defaultdict(list)
    for object_id, claimants in claims.items():
        if len(claimants) > 1:
            task = _private.task_of(object_id)
            owners = [one for one in claimants if task not in submitted.get(one, [task])]
            if len(owners) != 1:
                snapshot.silent |= {one.node for one in claimants}
                continue
            claimants = owners
        owned[claimants[0]].append(object_id)
    return owned


def _call_all(
    targets: Iterable[Target], call: Callable[[Target], Answer]
) -> Iterator[tuple[Target, Answer]]:
    """Calls all targets concurrently, and leaves out those that do not answer."""
    for asked, answer in [(one, _pool.submit(call, one)) for one in targets]:
        with contextlib.suppress(_private.Unreachable):
            yield asked, answer.result()
