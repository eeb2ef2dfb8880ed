"""One look at the cluster: what each node holds and runs, and whose objects those are."""

import contextlib
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

from sluice.ray import _private
from sluice.ray._private import Actor, Node, NodeStats, Place, Process

Asked = TypeVar("Asked")
Answer = TypeVar("Answer")

_pool = ThreadPoolExecutor(32, "sluice-survey")


class Found(NamedTuple):
    owner: Process
    place: Place


@dataclass
class Survey:
    nodes: dict[str, Node] = field(default_factory=dict)
    draining: dict[str, float | None] = field(default_factory=dict)
    stats: dict[str, NodeStats] = field(default_factory=dict)
    # Only those that lie on a node of interest, or whose owner does.
    objects: dict[str, Found] = field(default_factory=dict)
    actors: list[Actor] = field(default_factory=list)
    # Nodes on which a placement group has a bundle.
    reserved: set[str] = field(default_factory=set)
    # Nodes on which some process did not answer, and so may own more.
    silent: set[str] = field(default_factory=set)

    def misses(self, process: Process) -> bool:
        """Whether it has ended, as far as this survey can tell."""
        stats = self.stats.get(process.node)
        return process.node not in self.nodes or (stats is not None and process not in stats.tasks)


def glance() -> Survey:
    """Only what the head knows: the nodes and their drains."""
    return Survey(draining=_private.draining_nodes(), nodes=_private.live_nodes())


def take(of_interest: Collection[str], ignored: Collection[Process]) -> Survey:
    """Objects and actors are listed only if there is a node of interest, since that is costly."""
    survey = Survey()
    nodes = _private.live_nodes()
    # A task that has ended by the first round has its outputs in the second.
    for wanted in (True, False):
        asked = [node for node in nodes.values() if (node.id in of_interest) == wanted]
        for node, stats in _ask(asked, lambda one: _private.node_stats(one, bool(of_interest))):
            survey.stats[node.id] = stats
    survey.silent = nodes.keys() - survey.stats.keys()
    if of_interest:
        _find_objects(survey, frozenset(of_interest), ignored)
        survey.actors = _private.live_actors()
    survey.reserved = _private.reserved_nodes()
    survey.draining = _private.draining_nodes()
    # Read last, so that objects that died with a node never look as if they had been freed.
    survey.nodes = _private.live_nodes()
    survey.silent &= survey.nodes.keys()
    return survey


def running_tasks(survey: Survey, node: str) -> list[str]:
    """Their names, which only the processes that submitted them know."""
    processes = [process for stats in survey.stats.values() for process in stats.tasks]
    names: dict[str, str] = {}
    running: list[str] = []
    for process, (submitted, runs) in _ask(processes, _private.tasks_of):
        names |= submitted
        running += runs if process.node == node else []
    return [f"{names.get(task, 'unnamed')} ({task})" for task in running]


def _find_objects(survey: Survey, nodes: frozenset[str], ignored: Collection[Process]) -> None:
    in_use = {
        ref.id
        for stats in survey.stats.values()
        for refs in stats.refs.values()
        for ref in refs
        if ref.in_use
    }
    owned = _by_owner(survey, ignored)
    answers = dict(_ask(owned, lambda owner: _private.locate(owner, owned[owner])))
    survey.silent |= {owner.node for owner in owned.keys() - answers.keys()}
    for owner, places in answers.items():
        for object_id, place in places.items():
            # An owner also remembers freed objects, for their lineage.
            alive = place.nodes or object_id in in_use
            if place.nodes & nodes or (alive and owner.node in nodes):
                survey.objects[object_id] = Found(owner, place)


def _by_owner(survey: Survey, ignored: Collection[Process]) -> dict[Process, list[str]]:
    claims: defaultdict[str, list[Process]] = defaultdict(list)
    for stats in survey.stats.values():
        for process in stats.refs.keys() - ignored:
            for ref in stats.refs[process]:
                if ref.owned and not _private.is_actor_handle(ref.id):
                    claims[ref.id].append(process)

    # What a task puts can bear that task's id, and then its submitter seems to own it too.
    disputed = {one for claimants in claims.values() if len(claimants) > 1 for one in claimants}
    submitted = {process: tasks for process, (tasks, _) in _ask(disputed, _private.tasks_of)}
    owned: defaultdict[Process, list[str]] = defaultdict(list)
    for object_id, claimants in claims.items():
        if len(claimants) > 1:
            task = _private.task_of(object_id)
            owners = [one for one in claimants if task not in submitted.get(one, [task])]
            if len(owners) != 1:
                survey.silent |= {one.node for one in claimants}
                continue
            claimants = owners
        owned[claimants[0]].append(object_id)
    return owned


def _ask(
    whom: Iterable[Asked], question: Callable[[Asked], Answer]
) -> Iterator[tuple[Asked, Answer]]:
    """Asks all at once, and leaves out those that do not answer."""
    for asked, answer in [(one, _pool.submit(question, one)) for one in whom]:
        with contextlib.suppress(_private.Unreachable):
            yield asked, answer.result()
