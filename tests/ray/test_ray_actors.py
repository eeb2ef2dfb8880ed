"""Movable actors, on nodes that are drained while they are being called."""

import asyncio
import itertools
import os
import sqlite3
import threading
import time

import numpy as np
import pytest
import ray
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy
from ray_cluster import MIB, Cluster, on, only_on, wait_for
from ray_program import Helper, final_report, make, payload, report

import sluice.ray
from sluice.ray._private._access import own_worker

pytestmark = [pytest.mark.filterwarnings("ignore"), pytest.mark.timeout(400)]

restartable = ray.remote(max_restarts=-1, max_task_retries=-1, num_cpus=0)
CALLERS, CALLS = 2, 2500


@sluice.ray.movable
class Counter:
    def __init__(self, ballast=b"", kept=None):
        self.count, self.ballast, self.kept = 0, ballast, kept

    def add(self, seconds=0.0):
        time.sleep(seconds)
        return self._next()

    def node(self):
        return ray.get_runtime_context().get_node_id()

    def stream(self):
        yield self._next()
        yield self._next()

    def _next(self):
        self.count += 1
        return self.count


class ThreadedCounter(Counter):
    def __init__(self, ballast=b""):
        super().__init__(ballast)
        self.lock = threading.Lock()

    def __getstate__(self):
        return self.count, self.ballast

    def __setstate__(self, state):
        self.__init__()
        self.count, self.ballast = state

    def add(self, seconds=0.0):
        with self.lock:
            count = self._next()
        time.sleep(seconds)
        return count


class AsyncCounter(Counter):
    async def add(self, seconds=0.0):
        count = self._next()
        await asyncio.sleep(seconds)
        return count


class Database(Counter):
    """SQLite refuses a connection to any thread but the one that made it."""

    def __init__(self):
        self.__setstate__("create table numbers (n); insert into numbers values (7);")

    def __getstate__(self):
        return "".join(self.connection.iterdump())

    def __setstate__(self, dump):
        self.connection = sqlite3.connect(":memory:")
        self.connection.executescript(dump)


class Unloadable(Counter):
    def __setstate__(self, state):
        raise ValueError("no way back")


class LoadsOnce(Counter):
    def __setstate__(self, state):
        state["ballast"].touch(exist_ok=False)


class Waiter(Counter):
    async def wait(self):
        while not self.count:
            await asyncio.sleep(0.05)


@ray.remote(num_cpus=0)
class Caller:
    def pipeline(self, counters, count, moved):
        """Each counter has calls queued from before the move until after it."""
        refs = [[one.add.remote(0.002) for _ in range(count // 5)] for one in counters]
        wait_for(moved.exists)
        for one, its_refs in zip(counters, refs, strict=True):
            its_refs += [one.add.remote() for _ in range(count - count // 5)]
        return [ray.get(its_refs) for its_refs in refs]


@pytest.fixture(scope="module")
def cluster():
    with Cluster() as cluster:
        sluice.ray.enable(notice_source="signal")
        yield cluster


def new_node(cluster, resource, **options):
    node = cluster.add_node(resources={resource: 100}, **options)
    cluster.await_agents(cluster.head, node)
    return node


def create(cls, resource, *arguments, **options):
    actor = restartable(cls).options(resources={resource: 1}, **options).remote(*arguments)
    ray.get(actor.node.remote())
    return actor


def evaluate(actor, function):
    return ray.get(actor.__ray_call__.remote(function))


def call_across_move(cluster, counters, resource, leaver, folder):
    """Returns the drain's report and the new node, after checking every reply."""
    node = new_node(cluster, resource)
    before = count_of(counters[0])
    callers = [Caller.options(**only_on(cluster.head)).remote() for _ in range(CALLERS)]
    runs = [caller.pipeline.remote(counters, CALLS, folder / leaver) for caller in callers]
    for one in counters:
        wait_for(lambda one=one: count_of(one) > before)
    sluice.ray.drain(leaver, within="5m", wait=False)
    (folder / leaver).touch()

    for replies in zip(*ray.get(runs), strict=True):
        assert sorted(itertools.chain(*replies)) == [before + n + 1 for n in range(CALLERS * CALLS)]
    ended = wait_for(lambda: final_report(leaver))
    assert (ended["outcome"], ended["lost_objects"]) == ("complete", 0)
    assert ray.get([one.node.remote() for one in counters]) == [node] * len(counters)
    return ended, node


def test_every_call_takes_effect_once_across_a_move(cluster, tmp_path):
    leaver = new_node(cluster, "f")
    counter = create(Counter, "f", payload("small", MIB))
    ended, _ = call_across_move(cluster, [counter], "f", leaver, tmp_path)
    assert ended["saved_bytes"] == pytest.approx(MIB, rel=0.01)


@pytest.mark.long
def test_every_call_takes_effect_once_across_two_moves_of_each_kind_of_actor(cluster, tmp_path):
    node = new_node(cluster, "a")
    small, large = payload("small", MIB), np.arange(32 * MIB)
    counters = [
        create(Counter, "a", small),
        create(ThreadedCounter, "a", small, max_concurrency=4),
        create(AsyncCounter, "a", small, max_concurrency=20),
        create(Counter, "a", name="large", lifetime="detached"),
    ]
    # The state is larger than any node's store.
    evaluate(counters[-1], lambda self: setattr(self, "ballast", np.arange(32 * MIB)))

    for _ in range(2):
        ended, node = call_across_move(cluster, counters, "a", node, tmp_path)
        assert ended["saved_bytes"] == pytest.approx(large.nbytes + 3 * MIB, abs=MIB)

    assert [count_of(one) for one in counters] == [2 * CALLERS * CALLS] * len(counters)
    assert [evaluate(one, lambda self: self.ballast) for one in counters[:3]] == [small] * 3
    assert evaluate(ray.get_actor("large"), lambda self: self.ballast.sum()) == large.sum()
    ray.kill(counters[-1])


def count_of(counter):
    return evaluate(counter, lambda self: self.count)


def test_a_state_keeps_its_references_and_a_crash_starts_afresh(cluster):
    leaver = new_node(cluster, "b")
    helper = Helper.options(**only_on(cluster.head)).remote()
    # The first argument is not ready yet, and the actor has the only references to the second's.
    argument = make.options(**on(leaver)).remote("argument", MIB)
    holder = create(Counter, "b", argument, [ray.put("borrowed"), helper])
    del argument, helper
    evaluate(holder, lambda self: self.kept.extend([ray.put("own"), self]))
    assert [ray.get(one) for one in holder.stream.remote()] == [1, 2]
    database = create(Database, "b")

    node = new_node(cluster, "b")
    [ended] = sluice.ray.drain(leaver)
    assert (ended["outcome"], ray.get(holder.node.remote())) == ("complete", node)

    def contents(self):
        borrowed, helper, own, itself = self.kept
        return ray.get([borrowed, helper.touch.remote(), own]), itself is self, self.ballast

    assert evaluate(holder, contents) == (["borrowed", None, "own"], True, payload("argument", MIB))
    query = "select * from numbers"
    assert evaluate(database, lambda self: [*self.connection.execute(query)]) == [(7,)]

    evaluate(database, lambda self: bool(self.connection.execute("delete from numbers")))
    os.kill(evaluate(database, lambda _: os.getpid()), 9)
    assert evaluate(database, lambda self: [*self.connection.execute(query)]) == [(7,)]


def test_an_actor_that_cannot_move_runs_on_and_is_named(cluster):
    leaver = new_node(cluster, "c")
    unpicklable, unloadable = create(Counter, "c"), create(Unloadable, "c")
    evaluate(unpicklable, lambda self: setattr(self, "kept", (n for n in ())))
    waiter, owner = create(Waiter, "c"), create(Counter, "c")
    waiting = waiter.wait.remote()
    [handed_out] = evaluate(owner, lambda _: [ray.put("handed out")])
    node = new_node(cluster, "c")

    sluice.ray.drain(leaver, wait=False)
    log = []
    wait_for(lambda: log.extend(cluster.take_log()) or "no way back" in "".join(log))
    stuck = [unpicklable, unloadable, owner]
    assert ray.get([one.add.remote() for one in [*stuck, waiter]]) == [1] * 4
    assert ray.get([one.node.remote() for one in stuck]) == [leaver] * 3
    assert ray.get([handed_out, waiting]) == ["handed out", None]
    wait_for(lambda: ray.get(waiter.node.remote()) == node)
    assert count_of(waiter) == 1
    assert "which is movable, but an actor's state could not be saved" in sluice.ray.why(leaver)

    cluster.kill(leaver)
    ended = wait_for(lambda: final_report(leaver))
    assert ended["lost_objects"] == 4
    assert "cannot pickle 'generator' object: leave kept out" in ended["lost_because"]
    assert "does not load in another process (ValueError('no way back'))" in ended["lost_because"]
    assert "would end objects or actors that it owns" in ended["lost_because"]
    assert handed_out.hex() in ended["lost_keys"]


def test_a_state_that_is_lost_after_the_exit_ends_a_drain_without_a_deadline(cluster, tmp_path):
    leaver = new_node(cluster, "e")
    counter = create(LoadsOnce, "e", tmp_path / "loaded")
    new_node(cluster, "e")
    cluster.take_log()
    [ended] = sluice.ray.drain(leaver)
    assert (ended["outcome"], ended["lost_objects"]) == ("partial", 1)
    assert "started afresh, because its state did not load" in ended["lost_because"]
    assert "dies with its owner" not in "".join(cluster.take_log())
    assert count_of(counter) == 0


def test_an_actor_with_nowhere_to_go_runs_until_the_last_moment_and_then_waits(cluster):
    leaver = new_node(cluster, "d")
    counter = create(Counter, "d")
    sluice.ray.drain(leaver, within=12, wait=False)
    time.sleep(2)
    assert ray.get([counter.add.remote(), counter.node.remote()]) == [1, leaver]
    assert report(leaver)["saved_bytes"] == 0
    assert "movable, but no other node has the resources" in sluice.ray.why(leaver)

    assert wait_for(lambda: final_report(leaver))["outcome"] == "complete"
    cluster.await_death(leaver)
    assert "waits for a node with its resources" in "".join(cluster.take_log())
    node = cluster.add_node(resources={"d": 1})
    assert ray.get([counter.add.remote(), counter.node.remote()]) == [2, node]


class OwnRetries(Counter):
    @ray.method(max_task_retries=3)
    def add(self):
        pass


@pytest.mark.parametrize(
    ("cls", "options", "remedy"),
    [
        (Counter, {"max_restarts": 5}, "needs max_restarts=-1"),
        (Counter, {"max_task_retries": 0}, "needs max_task_retries=-1"),
        (OwnRetries, {}, "its method add must not set max_task_retries"),
        (Counter, only_on("1" * 56), "use soft=True"),
        (Counter, {"resources": {"node:10.0.0.1": 0.1}}, "remove the resource node:10.0.0.1"),
        (Counter, {"label_selector": {"ray.io/node-id": "1" * 56}}, "remove ray.io/node-id"),
    ],
)
def test_an_unsafe_option_is_refused_with_its_remedy(cluster, cls, options, remedy):
    with pytest.raises(sluice.Error, match=remedy):
        restartable(cls).options(**options).remote()


def test_other_mistakes_are_named_at_once(cluster):
    group = PlacementGroupSchedulingStrategy(ray.util.placement_group([{"nowhere": 1}]))
    with pytest.raises(sluice.Error, match="cannot be in a placement group"):
        restartable(Counter).options(scheduling_strategy=group).remote()
    with pytest.raises(sluice.Error, match=r"must go below @ray\.remote"):
        sluice.ray.movable(restartable(Counter))
    with pytest.raises(TypeError, match="unexpected keyword argument 'balast'"):
        restartable(Counter).remote(balast=1)
    assert Counter().add() == 1


def test_kuberay_counts_no_agent_as_a_driver(cluster):
    jobs = own_worker().gcs_client.get_all_job_info().values()
    assert len(jobs) > 1
    assert all(job.config.ray_namespace.startswith("_ray_internal_") for job in jobs)
