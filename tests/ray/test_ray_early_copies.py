"""A leaver holds its work, but not the only copy of its objects."""

import signal
import time
from unittest import mock

import pytest
from ray_cluster import MIB, Cluster, on, only_on, wait_for
from ray_program import (
    await_all,
    final_report,
    make,
    pinned_bytes,
    report,
    start,
    unreadable,
    wait_for_file,
)

import sluice.ray
from sluice import _native
from sluice.ray import _private
from sluice.ray._private._access import proto
from sluice.ray.head._transfers import Transfers
from sluice.ray.node import _probes

pytestmark = [pytest.mark.filterwarnings("ignore"), pytest.mark.timeout(400)]

COUNT, SIZE = 12, 2 * MIB


@pytest.fixture(scope="module")
def cluster():
    with Cluster(store=200 * MIB) as cluster:
        start(cluster, "")
        start(cluster, "agent", node=cluster.head)
        cluster.await_agents(cluster.head)
        yield cluster


def leaver_with_objects(cluster):
    [node] = cluster.add_workers(1)
    agent = start(cluster, "agent", "--grace", "1h", node=node)
    refs = {n: make.options(max_retries=0, **on(node)).remote(n, SIZE) for n in range(COUNT)}
    await_all(refs.values())
    cluster.await_agents(node)
    return node, agent, refs


def await_early_copies(node):
    wait_for(lambda: (report(node) or {}).get("copied_early_bytes", 0) >= COUNT * SIZE)


def objects_on(node):
    return next(one["objects"] for one in sluice.ray.status()["workers"] if one["name"] == node)


def start_task(node, path):
    ref = wait_for_file.options(**only_on(node)).remote(path, SIZE)
    wait_for(path.with_suffix(".reached").exists)
    return ref


def test_a_node_that_is_killed_long_before_an_assumed_deadline_loses_nothing(cluster):
    node, agent, refs = leaver_with_objects(cluster)
    agent.send_signal(signal.SIGTERM)
    await_early_copies(node)
    assert pinned_bytes(cluster, cluster.head) >= COUNT * SIZE
    assert report(node)["first_byte_at"] is None
    wait_for(lambda: objects_on(cluster.head) >= COUNT)
    cluster.kill(node)

    ended = wait_for(lambda: final_report(node))
    assert (ended["outcome"], ended["deadline_is_firm"]) == ("complete", False)
    assert unreadable(refs, SIZE) == set()


def test_a_task_that_outlasts_the_margin_finishes_and_its_result_is_saved(cluster, tmp_path):
    node, _, refs = leaver_with_objects(cluster)
    refs["late"] = start_task(node, tmp_path / "go")
    [opened] = sluice.ray.drain(node, within=3, wait=False)
    assert opened["deadline_is_firm"]
    time.sleep(5)
    assert node in _private.live_nodes()
    (tmp_path / "go").touch()

    cluster.await_death(node)
    assert (report(node)["outcome"], report(node)["abandoned_tasks"]) == ("complete", 0)
    assert unreadable(refs, SIZE) == set()


def test_a_probe_keeps_to_its_limit(cluster):
    members = mock.Mock()
    probe = mock.Mock(_native.Probe, id=1, sender=1, to=2, duration=1.0, most_bytes=MIB)
    Transfers(mock.Mock(), members, mock.Mock(), mock.Mock(), mock.Mock()).probe(probe)
    _, request = members.send_request.call_args.args
    rounds = _probes.make_objects(request.seconds, 200 * MIB)
    assert 0.9 * MIB < sum(sum(sizes.values()) for sizes in rounds) <= MIB


def test_a_replacement_takes_the_objects_while_the_leaver_works_on(cluster, tmp_path):
    node, agent, refs = leaver_with_objects(cluster)
    late = start_task(node, tmp_path / "go")
    agent.send_signal(signal.SIGTERM)
    await_early_copies(node)

    new = cluster.add_node(200 * MIB)
    start(cluster, "agent", node=new)
    wait_for(lambda: pinned_bytes(cluster, new) >= COUNT * SIZE)
    wait_for(lambda: pinned_bytes(cluster, cluster.head) == 0)
    assert not final_report(node)
    (tmp_path / "go").touch()
    refs["late"] = late

    ended = wait_for(lambda: final_report(node))
    # Under an assumed deadline, the late result goes to whichever node can take it sooner.
    assert ended["outcome"] == "complete"
    assert ended["saved_bytes"] >= len(refs) * SIZE
    assert ended["sent_to"][new] >= COUNT * SIZE
    cluster.await_death(node)
    wait_for(lambda: pinned_bytes(cluster, new) == 0)
    # An older Ray may promote a copy that was only unpinned: see the limits in docs/ray.md.
    if hasattr(proto("node_manager"), "FreeLocalObjectsRequest"):
        assert cluster.stats(new).store_stats.object_store_bytes_primary_copy >= COUNT * SIZE
    assert unreadable(refs, SIZE) == set()
