"""Spare copies of Ray's objects."""

import os
from unittest import mock

import pytest
import ray
from ray_cluster import MIB, Cluster, on, only_on, wait_for
from ray_program import Helper, await_all, make, pinned_bytes, start, unreadable

import sluice.ray

pytestmark = [pytest.mark.filterwarnings("ignore"), pytest.mark.timeout(400)]

COUNT, SIZE = 8, 2 * MIB


@pytest.fixture(scope="module")
def cluster():
    # Ray by itself would miss a killed node only after minutes.
    slow_checks = mock.patch.dict(os.environ, {"RAY_health_check_period_ms": "60000"})
    with slow_checks, Cluster() as cluster:
        start(cluster, "", "--protect", "no-notice")
        start(cluster, "agent", node=cluster.head)
        yield cluster


def add_nodes(cluster, count):
    added = cluster.add_workers(count)
    for node in added:
        start(cluster, "agent", "--zone", "east", node=node)
    cluster.await_agents(cluster.head, *added)
    wait_for(lambda: all(nodes()[node]["zone"] == "east" for node in added))
    return added


def nodes():
    return {one["name"]: one for one in sluice.ray.status()["workers"]}


def is_protected():
    return not any(one["unprotected_bytes"] for one in nodes().values())


def test_outputs_that_cannot_be_made_again_survive_one_node_after_another(cluster):
    first, *others = add_nodes(cluster, 3)
    # The head has room for fewer than all, so that some spare copies go to the other nodes.
    ballast = ray.put(bytes(46 * MIB))
    refs = {n: make.options(max_retries=0, **on(first)).remote(n, SIZE) for n in range(COUNT)}
    await_all(refs.values())

    wait_for(is_protected)
    assert sum(one["spare_bytes"] for one in nodes().values()) >= COUNT * SIZE
    second = max(others, key=lambda node: nodes()[node]["spare_bytes"])
    assert nodes()[second]["spare_bytes"] > 0
    cluster.kill(first)
    wait_for(lambda: first not in nodes() and is_protected())
    cluster.kill(second)
    cluster.await_death(second)
    assert unreadable(refs, SIZE) == set()
    assert sluice.ray.status()["losses"] == []

    del refs, ballast
    [last] = set(others) - {second}
    wait_for(lambda: pinned_bytes(cluster, cluster.head, last) < SIZE)
    cluster.kill(last)
    cluster.await_death(last)


def test_an_object_that_dies_with_its_owner_is_named(cluster):
    [node] = add_nodes(cluster, 1)
    owner = Helper.options(**only_on(node)).remote()
    [ref] = ray.get(owner.put.remote("owned", SIZE))
    [part] = wait_for(lambda: nodes()[node]["unprotected"])
    assert part["cause"] == "immovable"
    assert "dies with its owner" in part["reason"]
    assert ref.hex() in part["reason"]

    cluster.kill(node)
    [loss] = wait_for(lambda: sluice.ray.status()["losses"])
    actor = f"actor Helper ({owner._actor_id.hex()})"
    assert (loss["worker"], set(loss["lost_keys"])) == (node, {ref.hex(), actor})
