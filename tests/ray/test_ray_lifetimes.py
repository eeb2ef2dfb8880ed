"""What keeps a leaver up and what does not, and how a pod's end reaches Sluice."""

import subprocess
import time

import pytest
import ray
from ray_cluster import MIB, Cluster, on, only_on, wait_for
from ray_program import Helper, await_all, final_report, make, payload, report, start, unreadable

import sluice.ray
from sluice.ray import _private
from sluice.ray._messages import SigtermTimes

pytestmark = [pytest.mark.filterwarnings("ignore"), pytest.mark.timeout(400)]

GRACE, SIZE = 12, 4 * MIB


@pytest.fixture(scope="module")
def cluster():
    with Cluster(store=80 * MIB) as cluster:
        sluice.ray.enable(notice_source="signal", grace=GRACE)
        cluster.await_agents(cluster.head)
        yield cluster


def objects_on(cluster, node, names, **options):
    refs = {name: make.options(**options, **on(node)).remote(name, SIZE) for name in names}
    await_all(refs.values())
    cluster.await_agents(node)
    return refs


def test_an_idle_actor_outlives_an_assumed_deadline_unless_ray_restarts_it(cluster):
    [node] = cluster.add_workers(1)
    plain = Helper.options(**only_on(node)).remote()
    # Ray ignores a preference for a node unless the actor needs some resource.
    options = {"max_restarts": -1, "max_task_retries": -1, "memory": MIB}
    restarted = Helper.options(**options, **on(node)).remote()
    ray.get([plain.touch.remote(), restarted.touch.remote()])
    assert [one.process.node for one in _private.live_actors()].count(node) == 2
    _private.drain_node(node, time.time() + 1)
    time.sleep(6)
    assert ray.get(plain.make.remote("late", 4096)) == payload("late", 4096)

    ray.kill(plain)
    ended = wait_for(lambda: final_report(node))
    assert (ended["outcome"], ended["lost_objects"]) == ("complete", 0)
    assert ray.get(restarted.touch.remote()) is None


@pytest.mark.skipif(not _private.sigterm_timeout(), reason="SIGTERM ends this Ray's nodes at once")
def test_sigterm_to_a_pod_is_a_notice_of_the_shorter_time(cluster):
    node, pod = cluster.start_pod()
    refs = objects_on(cluster, node, range(4), max_retries=0)
    signalled_at = time.time()
    pod.terminate()

    ended = wait_for(lambda: final_report(node))
    assert (ended["outcome"], ended["deadline_is_firm"]) == ("complete", False)
    assert ended["deadline"] == pytest.approx(signalled_at + GRACE, abs=2)
    assert f"node {node} has had SIGTERM: Sluice's grace is 12" in "".join(cluster.take_log())
    cluster.await_death(node)
    assert unreadable(refs, SIZE) == set()


def test_the_warning_names_what_differs():
    assert SigtermTimes(30, 30).warning == ""
    assert "a notice of 30" in SigtermTimes(120, 30).warning
    assert "pre-stop" in SigtermTimes(30, 0).warning


def test_pre_stop_saves_its_node_and_counts_its_own_start(cluster):
    [node] = cluster.add_workers(1)
    refs = objects_on(cluster, node, range(4), max_retries=0)
    ambiguous = start(cluster, "pre-stop", stderr=subprocess.PIPE)
    assert "this host runs 2 live nodes, not one: see --node-id" in ambiguous.communicate()[1]

    started_at = time.time()
    hook = start(cluster, "pre-stop", "--grace", "15s", "--node-id", node)
    spawned_at = time.time()
    assert hook.wait() == 0
    cluster.kill(node)
    assert (report(node)["outcome"], report(node)["deadline_is_firm"]) == ("complete", False)
    # Linux dates a process to within a second, and never too late.
    assert started_at - 1.1 < report(node)["deadline"] - 15 < spawned_at + 0.1
    assert unreadable(refs, SIZE) == set()


def test_scarce_room_goes_to_what_ray_cannot_recompute(cluster):
    [node] = cluster.add_workers(1, 200 * MIB)
    names = range(24)
    # The head has room for 14 objects. Those that matter are neither the first nor the last.
    refs = objects_on(cluster, node, names[:7], name="cheap")
    precious = objects_on(cluster, node, names[7:17], max_retries=0)
    refs |= objects_on(cluster, node, names[17:], name="cheap")
    wait_for(lambda: cluster.stats(cluster.head).store_stats.object_store_bytes_primary_copy < SIZE)

    sluice.ray.drain(node, within=4, wait=False)
    wait_for(lambda: report(node)["outcome"] == "partial")
    cluster.kill(node)
    cluster.await_death(node)
    ended = report(node)
    assert 0 < len(ended["lost_keys"]) < len(refs)
    assert set(ended["lost_keys"]) <= {ref.hex() for ref in refs.values()}
    assert f"made by cheap: {ended['lost_keys'][0]}" in ended["lost_because"]
    assert unreadable(precious, SIZE) == set()
