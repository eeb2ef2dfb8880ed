"""Three nodes get their notices together, and their replacements come late."""

import time

import pytest
from ray_cluster import MIB, Cluster, on, wait_for
from ray_program import await_all, final_report, make, pinned_bytes, unreadable

import sluice.ray
from sluice.ray import _private

pytestmark = [pytest.mark.filterwarnings("ignore"), pytest.mark.timeout(400)]

GRACE = 240
STORE, EACH, SIZE = 100 * MIB, 24, 2 * MIB


def test_a_wave_moves_to_its_late_replacements():
    with Cluster(store=3 * STORE) as cluster:
        sluice.ray.enable(notice_source="signal")
        leavers = cluster.add_workers(3, STORE)
        once = [make.options(max_retries=0, **on(node)) for node in leavers]
        refs = {n: once[n % 3].remote(n, SIZE) for n in range(3 * EACH)}
        await_all(refs.values())
        cluster.await_agents(cluster.head, *leavers)

        deadline = time.time() + GRACE
        sluice.ray.drain(leavers, within=GRACE, wait=False)
        for node in leavers:
            cluster.kill_at(deadline, node)
        wait_for(lambda: _private.draining_nodes().keys() == set(leavers))

        # The head has room for everything, and still nothing moves until the new nodes are there.
        time.sleep(3)
        assert [report["saved_bytes"] for report in sluice.ray.status()["drains"]] == [0, 0, 0]
        # Leavers that still hold claim room on the first one too: see the limits in docs/ray.md.
        new = [cluster.add_node(3 * STORE) for _ in leavers]

        reports = wait_for(lambda: all(ended := [*map(final_report, leavers)]) and ended)
        assert [report["outcome"] for report in reports] == ["complete"] * 3
        on_new = sum(report["sent_to"].get(node, 0) for report in reports for node in new)
        assert on_new >= 0.95 * len(refs) * SIZE
        cluster.await_death(*leavers)

        wait_for(lambda: pinned_bytes(cluster, cluster.head, *new) == 0)
        stores = [cluster.stats(node).store_stats for node in new]
        assert sum(store.object_store_bytes_primary_copy for store in stores) >= on_new
        for store in stores:
            assert (store.spilled_bytes_total, store.object_store_bytes_fallback) == (0, 0)
        assert unreadable(refs, SIZE) == set()

        del refs
        wait_for(
            lambda: not any(cluster.stats(node).store_stats.object_store_bytes_used for node in new)
        )
