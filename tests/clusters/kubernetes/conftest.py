"""Each test has a control plane of its own, in a network namespace with no route out."""

import sys
from pathlib import Path

import pytest

sys.path.append(str(Path(__file__).resolve().parents[2] / "e2e"))
pytest.register_assert_rewrite("kubernetes_cluster", "release")

from images import sluice_image  # noqa: E402
from kubernetes_cluster import Cluster  # noqa: E402


@pytest.fixture(scope="session")
def image(tmp_path_factory, worker_id):
    base = tmp_path_factory.getbasetemp()
    return sluice_image((base if worker_id == "master" else base.parent) / "image")


@pytest.fixture
def cluster(image, tmp_path):
    with Cluster(tmp_path, {"sluice:0.2.0": image}) as cluster:
        cluster.boot()
        yield cluster
        # Pytest shows this if the test has failed.
        for pod in cluster.kubelet.pods.values():
            print(f"--- {pod.name} on {pod.node}, with the exits {pod.exit_codes()}")
            print(pod.log()[-8000:])
        assert cluster.services.packets_to_metadata_addresses() == 0
