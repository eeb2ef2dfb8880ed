"""The chart, on the image of the real Containerfile, while its pods are evicted and replaced."""

import pytest
from fleet import MIB
from kubernetes_cluster import NODES
from release import WORKER, Release

pytestmark = pytest.mark.timeout(400)


def apart_from_the_coordinator(release):
    return [pod for pod in release.worker_pods() if pod.node != release.coordinator_pod().node]


def test_a_drained_node_hands_its_data_to_the_replacement(cluster):
    release = Release(cluster)
    before = release.worker_pods()
    # No worker that stays has room for all of a leaver's data.
    for pod in before:
        release.fill(pod, 56)
    leaver = apart_from_the_coordinator(release)[0]

    cluster.drain(leaver.node)

    [replacement] = set(cluster.wait_for_pods(WORKER, 3)) - set(before)
    report = release.report_of(leaver)
    assert report["outcome"] == "complete"
    assert report["sent_to"] == {replacement.name: 56 * MIB}
    assert leaver.exit_codes() == [0]
    release.assert_nothing_is_lost()


def test_a_pod_that_is_killed_after_15_seconds_of_120_loses_nothing(cluster):
    release = Release(cluster)
    leaver = release.worker_pods()[0]
    release.fill(leaver, 56)
    # The replacement finds no node, so the leaver is still holding when it is killed.
    cluster.shell(f"kubectl cordon {' '.join(NODES)}")

    cluster.evict(leaver)
    leaver.terminate(15)

    report = release.report_of(leaver)
    assert leaver.exit_codes() == [137]
    assert report["outcome"] == "complete"
    assert report["copied_early_bytes"] == 56 * MIB
    release.assert_nothing_is_lost()


def test_the_coordinator_is_evicted_alone_and_then_with_a_worker(cluster):
    release = Release(cluster)
    for pod in release.worker_pods():
        release.fill(pod, 56)
    names = release.workers().keys()

    first = release.coordinator_pod()
    cluster.evict(first)
    second = release.coordinator_pod()
    assert first.exit_codes() == [0]
    assert second.address != first.address
    cluster.wait_until(lambda: release.workers().keys() == names)
    release.assert_nothing_is_lost()

    leaver = release.worker_pods()[0]
    cluster.evict(second, leaver)
    cluster.wait_until(lambda: leaver.ended, 130)
    assert second.exit_codes() == leaver.exit_codes() == [0]
    names = {pod.name for pod in cluster.wait_for_pods(WORKER, 3)}
    cluster.wait_until(lambda: release.workers().keys() == names)
    release.assert_nothing_is_lost()


def test_an_upgrade_that_replaces_every_pod_loses_nothing(cluster):
    # An old worker holds for most of its grace, because its replacement came before its notice.
    release = Release(cluster, "--set worker.terminationGracePeriodSeconds=30")
    old = [*release.worker_pods(), release.coordinator_pod()]
    for pod in release.worker_pods():
        release.fill(pod, 56)
    # This report has to come back from the journal.
    cluster.evict(old[0])
    report = release.report_of(old[0])
    old += cluster.wait_for_pods(WORKER, 3)

    cluster.images["sluice:next"] = cluster.images["sluice:0.2.0"]
    release.upgrade("--set image.tag=next")

    cluster.wait_until(lambda: all(pod.ended for pod in old), 150)
    assert [pod.exit_codes() for pod in old] == [[0]] * len(old)
    assert release.workers().keys() == {pod.name for pod in release.worker_pods()}
    assert release.drain_of(old[0])["sent_to"] == report["sent_to"]
    release.assert_nothing_is_lost()


def test_a_worker_that_crashes_joins_again_under_its_name(cluster):
    release = Release(cluster)
    pod = release.worker_pods()[0]
    release.fill(pod, 1)
    pod.containers[0].process.signal("KILL")

    [loss] = cluster.wait_until(lambda: release.status()["losses"])
    assert loss["lost_keys"] == list(release.stored)
    cluster.wait_until(lambda: pod.name in release.workers())
    assert pod.exit_codes() == [137]
    release.fill(pod, 1)
    assert release.read_back() == release.stored
