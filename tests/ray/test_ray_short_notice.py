"""Only what a notice cannot move gets a spare copy."""

import pytest
from ray_cluster import MIB, Cluster, on, wait_for
from ray_program import await_all, final_report, make, unreadable

import sluice.ray

pytestmark = [pytest.mark.filterwarnings("ignore"), pytest.mark.timeout(400)]

COUNT, SIZE = 24, MIB


def test_what_the_notice_cannot_move_is_copied_ahead_and_the_rest_at_the_notice():
    # A notice of 10 s leaves time for 7.2 MiB at this rate.
    policy = sluice.Policy(protect="short-notice", max_bandwidth="1MiB/s")
    with Cluster() as cluster:
        [node] = cluster.add_workers(1)
        sluice.ray.enable(policy=policy, notice_source="signal", grace=10)
        cluster.await_agents(cluster.head, node)
        refs = {n: make.options(max_retries=0, **on(node)).remote(n, SIZE) for n in range(COUNT)}
        await_all(refs.values())

        def unprotected():
            [found] = [one for one in sluice.ray.status()["workers"] if one["name"] == node]
            return {part["cause"]: part["bytes"] for part in found["unprotected"]}

        wait_for(
            lambda: (
                unprotected().keys() == {"within_notice"}
                and unprotected()["within_notice"] < 8 * MIB
            )
        )
        assert unprotected()["within_notice"] > 4 * MIB
        sluice.ray.drain(node, wait=False)
        assert wait_for(lambda: final_report(node))["outcome"] == "complete"
        cluster.await_death(node)
        assert unreadable(refs, SIZE) == set()
        assert not [line for line in cluster.take_log() if "failed" in line]
