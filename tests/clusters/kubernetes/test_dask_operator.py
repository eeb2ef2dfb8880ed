"""The manual's DaskCluster, under the real operator, which is installed with its own chart."""

import random
from importlib.resources import files

import pytest
from distributed import Client
from fleet import MIB
from images import python_image
from kubernetes_cluster import NODES
from manual import example, replaced

import sluice.dask

pytestmark = pytest.mark.timeout(400)

WORKER = {"dask.org/component": "worker"}


@pytest.fixture
def client(cluster, image):
    """It is returned once the three workers have joined."""
    kopf = ["kopf", "run", "-m", "dask_kubernetes.operator.controller"]
    cluster.images["operator:test"] = python_image(image, kopf, env={"USER": "dask"})
    cluster.images["dask-with-sluice"] = python_image(image)
    chart = files("dask_kubernetes") / "operator/deployment/helm/dask-kubernetes-operator"
    # The operator never serves a resource that the API server does not yet list when it looks.
    cluster.shell(f"kubectl create --filename {chart}/crds")
    listing = "kubectl api-resources --api-group kubernetes.dask.org --output name"
    cluster.wait_until(lambda: len(cluster.shell(listing).split()) == 4)
    values = "image.name=operator,image.tag=test"
    cluster.shell(f"helm install operator {chart} --skip-crds --set {values}")
    cluster.shell(example("docs/kubernetes.md", "dask.yaml"))
    cluster.wait_for_pods({"dask.org/component": "scheduler"}, 1)
    service = cluster.api.get("/api/v1/namespaces/default/services/spot-scheduler")
    client = Client(f"tcp://{service['spec']['clusterIP']}:8786", timeout=60)
    cluster.enter_context(client)
    client.wait_for_workers(3, timeout=90)
    return client


def scatter(client):
    """Gives each worker ten values, and returns them by their futures."""
    values = {}
    for address in client.nthreads():
        own = [random.randbytes(MIB) for _ in range(10)]
        values |= zip(client.scatter(own, workers=[address], hash=False), own, strict=True)
    return values


def assert_all_survive(client, values):
    assert client.gather(list(values)) == list(values.values())


def names_in_dask(client):
    return sorted(worker["name"] for worker in client.scheduler_info(-1)["workers"].values())


def deployments(cluster):
    listed = cluster.api.list("deployments", "/apis/apps/v1")
    return sorted(
        each["metadata"]["name"] for each in listed if "worker" in each["metadata"]["name"]
    )


def scale_down(cluster, count):
    command = example("docs/kubernetes.md", "kubectl scale")
    cluster.shell(replaced(command, {"replicas=2": f"replicas={count}"}))
    cluster.wait_until(lambda: len(deployments(cluster)) == count)


def test_every_worker_is_evicted(cluster, client):
    values = scatter(client)
    names = names_in_dask(client)
    leavers = cluster.pods(WORKER)

    cluster.evict(*leavers)
    cluster.wait_until(lambda: all(pod.ended for pod in leavers), 130)

    assert_all_survive(client, values)
    assert names_in_dask(client) == names
    assert [pod.exit_codes() for pod in leavers] == [[0]] * 3
    # No replacement was refused and restarted.
    assert [pod.exit_codes() for pod in cluster.pods(WORKER)] == [[]] * 3
    reports = sluice.dask.status(client)["drains"]
    assert [report["outcome"] for report in reports] == ["complete"] * 3
    # The first replacement shares its name. A later one may find that its namesake has left.
    assert any(name.endswith("#2") for report in reports for name in report["sent_to"])


def test_the_operator_scales_down_before_and_during_a_drain(cluster, client):
    values = scatter(client)
    pods = cluster.pods(WORKER)

    scale_down(cluster, 2)
    cluster.wait_until(lambda: sum(pod.ended for pod in pods) == 1)
    assert names_in_dask(client) == deployments(cluster)
    assert_all_survive(client, values)

    # The replacement finds no node, so the leaver holds.
    cluster.shell(f"kubectl cordon {' '.join(NODES)}")
    leaver, stays = cluster.pods(WORKER)
    cluster.evict(leaver)
    cluster.wait_until(
        lambda: "holding" in {each["state"] for each in sluice.dask.status(client)["workers"]}
    )
    scale_down(cluster, 1)
    cluster.wait_until(lambda: leaver.ended, 130)
    assert cluster.pods(WORKER) == [stays]
    assert names_in_dask(client) == deployments(cluster)
    assert_all_survive(client, values)
