"""A raylet that is drained while it takes itself for idle exits at once."""

import time

import pytest
import ray
from ray_cluster import MIB, Cluster, on
from ray_program import await_all, make, unreadable

import sluice.ray

pytestmark = [pytest.mark.filterwarnings("ignore"), pytest.mark.timeout(400)]


def test_an_object_that_was_made_just_before_the_notice_is_saved():
    with Cluster() as cluster:
        sluice.ray.enable(policy=sluice.Policy(hold="none"), spot_aware=False)
        nodes = cluster.add_workers(2)
        cluster.await_agents(cluster.head, *nodes)
        for node in nodes:
            # This task starts the node's process, so that the next one takes only milliseconds.
            ray.get(make.options(**on(node)).remote("warm", 4096))
            time.sleep(0.5)
            refs = {"new": make.options(**on(node), max_retries=0).remote("new", MIB)}
            await_all(refs.values())
            [report] = sluice.ray.drain(node, within=60)
            cluster.await_death(node)
            assert unreadable(refs, MIB) == set()
            assert report["saved_bytes"] >= MIB
            refs.clear()
