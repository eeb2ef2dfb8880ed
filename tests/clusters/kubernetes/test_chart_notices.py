"""What the real API server tells a worker of the chart, which has the chart's RBAC alone."""

import json
import time
from email.utils import formatdate
from operator import itemgetter

import pytest
from fleet import MIB
from kubernetes_cluster import instance_of, zone_of
from release import WORKER, Release

pytestmark = pytest.mark.timeout(400)

HANDLER = "aws-node-termination-handler"
KARPENTER = "karpenter.sh/disrupted"


def assert_length(report, seconds):
    """The API's times are whole seconds, and a loaded machine hears them late."""
    assert seconds - 10 < report["deadline"] - report["noticed_at"] <= seconds + 2


class MarkedNode:
    """A node whose worker holds data, so that a notice makes it hold and not go."""

    def __init__(self, release):
        self.release = release
        self.cluster = release.cluster
        self.pod = release.worker_pods()[0]
        self.name = self.pod.node
        release.fill(self.pod, 4)

    def taint(self, key):
        self.cluster.shell(f"kubectl taint node {self.name} {key}:NoSchedule")
        return lambda: self.cluster.shell(f"kubectl taint node {self.name} {key}-")

    def cordon(self):
        self.cluster.shell(f"kubectl cordon {self.name}")
        return lambda: self.cluster.shell(f"kubectl uncordon {self.name}")

    def maintenance(self, seconds):
        label = f"kubectl label node {self.name} cloud.google.com/scheduled-maintenance-time"
        self.cluster.shell(f"{label}={int(time.time()) + seconds}")
        return lambda: self.cluster.shell(f"{label}-")

    def condition(self, kind, event, seconds):
        date = formatdate(time.time() + seconds, usegmt=True)

        def patch(status):
            condition = {"type": kind, "status": status, "message": f"{event} Scheduled: {date}."}
            body = {"status": {"conditions": [condition]}}
            self.cluster.api.patch(f"/api/v1/nodes/{self.name}/status", body).raise_for_status()

        patch("True")
        return lambda: patch("False")

    def interrupt(self):
        event = {
            "metadata": {"generateName": self.name},
            "involvedObject": {"kind": "Node", "name": self.name},
            "reason": "SpotInterrupted",
        }
        self.cluster.api.create("/api/v1/namespaces/default/events", event)

    def wait_for(self, **fields):
        self.cluster.wait_until(
            lambda: fields.items() <= self.release.workers()[self.pod.name].items(), 30
        )

    def assert_hint(self, undo):
        self.wait_for(state="running", at_risk=True)
        undo()
        self.wait_for(state="running", at_risk=False)

    def assert_notice(self, undo, seconds):
        self.wait_for(state="holding")
        report = self.release.status()["drains"][-1]
        assert (report["source"], report["deadline_is_firm"]) == ("kubernetes-node", False)
        assert_length(report, seconds)
        undo()
        self.wait_for(state="running", at_risk=False)


def test_each_mark_on_a_node_has_its_effect(cluster):
    grace = json.dumps([{"name": "SLUICE_GRACE", "value": "90s"}])
    release = Release(cluster, f"--set rbac.karpenterEvents=true --set-json 'worker.env={grace}'")
    node = MarkedNode(release)

    node.assert_hint(node.cordon())
    node.assert_hint(node.taint(KARPENTER))
    node.assert_hint(node.taint("ToBeDeletedByClusterAutoscaler"))
    node.assert_hint(node.taint(f"{HANDLER}/rebalance-recommendation"))
    node.assert_hint(node.taint(f"{HANDLER}/scheduled-maintenance"))
    node.assert_hint(node.maintenance(86_400))
    node.assert_hint(node.condition("VMEventScheduled", "Redeploy", 86_400))
    assert release.status()["drains"] == []

    node.assert_notice(node.taint(f"{HANDLER}/spot-itn"), 120)
    node.assert_notice(node.taint(f"{HANDLER}/asg-lifecycle-termination"), 90)
    node.assert_notice(node.taint("cloud.google.com/impending-node-termination"), 90)
    node.assert_notice(node.maintenance(600), 600)
    node.assert_notice(node.condition("VMEventScheduled", "Reboot", 300), 300)
    node.assert_notice(node.condition("PreemptionScheduled", "Preempt", 60), 60)
    node.interrupt()
    node.assert_notice(node.taint(KARPENTER), 120)

    assert node.pod.exit_codes() == []
    # The API server fails a watch of a quiet resource if it is asked for the latest version.
    assert "resource version" not in release.coordinator_pod().log()
    release.assert_nothing_is_lost()


def test_a_report_has_the_grace_that_was_granted(cluster):
    release = Release(cluster)
    pods = release.worker_pods()
    for pod in pods:
        release.fill(pod, 4)

    def places():
        fields = itemgetter("machine", "zone", "cannot_see_notices")
        return {name: fields(worker) for name, worker in release.workers().items()}

    expected = {pod.name: (instance_of(pod.node), zone_of(pod.node), None) for pod in pods}
    cluster.wait_until(lambda: places() == expected)

    cluster.evict(pods[0])
    assert_length(release.report_of(pods[0]), 120)
    cluster.drain(pods[1].node, "--grace-period=50")
    assert_length(release.report_of(pods[1]), 50)

    # This is how a kubelet marks its pods when the node shuts down.
    condition = {"type": "DisruptionTarget", "status": "True", "reason": "TerminationByKubelet"}
    body = {"status": {"conditions": [condition]}}
    cluster.api.patch(f"{pods[2].path}/status", body).raise_for_status()
    report = release.drain_of(pods[2])
    assert report["source"] == "kubernetes"
    assert_length(report, 30)
    release.assert_nothing_is_lost()


def test_a_drained_worker_that_is_restarted_on_its_node_takes_no_data(cluster):
    release = Release(cluster)
    node = MarkedNode(release)

    # Without --grace there is no hold, so the worker exits before its pod is evicted.
    node.taint(f"{HANDLER}/asg-lifecycle-termination")
    assert release.report_of(node.pod)["saved_bytes"] == 4 * MIB
    cluster.wait_until(lambda: len(node.pod.exit_codes()) > 1)
    assert node.pod.exit_codes()[:2] == [0, 1]
    assert node.pod.name not in release.workers()

    cluster.evict(node.pod)
    names = {pod.name for pod in cluster.wait_for_pods(WORKER, 3)}
    assert release.workers().keys() == names
    release.assert_nothing_is_lost()


def test_without_rbac_the_status_says_so_and_sigterm_works(cluster):
    release = Release(cluster, "--set rbac.create=false")
    leaver = release.worker_pods()[0]
    release.fill(leaver, 4)
    cluster.wait_until(
        lambda: "forbidden" in (release.workers()[leaver.name]["cannot_see_notices"] or "")
    )

    cluster.evict(leaver)

    report = release.report_of(leaver)
    assert (report["source"], report["outcome"]) == ("signal", "complete")
    assert_length(report, 30)
    release.assert_nothing_is_lost()
