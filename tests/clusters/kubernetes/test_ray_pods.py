"""The pod templates of the manual's RayCluster. This file stands in for KubeRay."""

import copy
import json

import pytest
import yaml
from fleet import ROOT
from images import python_image
from runtime import bind

pytestmark = pytest.mark.timeout(400)

HEAD = {"ray.io/node-type": "head"}
WORKER = {"ray.io/node-type": "worker"}
WITHOUT_PROBES = {
    "RAY_USAGE_STATS_ENABLED": "0",
    # With these set, Ray does not ask a metadata service about TPUs.
    "TPU_ACCELERATOR_TYPE": "v4-8",
    "TPU_NAME": "none",
    "TPU_TOPOLOGY": "2x2x1",
    "TPU_WORKER_ID": "0",
}
# The driver stays on the head, and keeps what one worker has made. Ray cannot make it again.
DRIVER = """
import os, pathlib, socket, time, zlib
import ray, sluice.ray

@ray.remote(max_retries=0)
def make():
    data = os.urandom(4 << 20)
    return data, (socket.gethostname(), zlib.crc32(data))

ray.init("auto")
while len(sluice.ray.status()["workers"]) < 3:
    time.sleep(0.5)
made = [make.options(num_returns=2).remote() for _ in range(8)]
facts = ray.get([fact for _, fact in made])
pathlib.Path("/tmp/holder").write_text(facts[0][0])
while not pathlib.Path("/tmp/gone").exists():
    time.sleep(0.1)
values = ray.get([value for value, _ in made], timeout=60)
assert [zlib.crc32(value) for value in values] == [checksum for _, checksum in facts]
"""


def add_image(cluster, image, env=None, mounts=()):
    # Without this file, a head asks the clouds' metadata addresses which of them it runs on.
    config = cluster.folder / "ray_bootstrap_config.yaml"
    config.write_text("{}")
    mounts = [bind(config, f"{image.folder}/{config.name}", read_only=True), *mounts]
    env = WITHOUT_PROBES | (env or {})
    cluster.images["ray-with-sluice"] = python_image(image, env=env, mounts=mounts)


def pod_of(name, labels, group, flags):
    """Like KubeRay, it runs `ray start` in bash, with the parameters and limits of the group."""
    spec = copy.deepcopy(group["template"]["spec"]) | {"restartPolicy": "Never"}
    [container] = spec["containers"]
    parameters = {"num-cpus": container["resources"]["limits"]["cpu"]} | group["rayStartParams"]
    flags = " ".join([flags, *(f"--{key}={value}" for key, value in parameters.items())])
    container["command"] = ["bash", "-c", f"ulimit -n 65536; ray start --block {flags}"]
    container["env"] = [*container.get("env", []), {"name": "RAY_AUTH_MODE", "value": "disabled"}]
    container["volumeMounts"] = [{"name": "shared-memory", "mountPath": "/dev/shm"}]
    spec["volumes"] = [{"name": "shared-memory", "emptyDir": {"medium": "Memory"}}]
    metadata = {"name": name, "labels": labels}
    return json.dumps({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})


def evict_a_holder(cluster):
    """Returns its report, once the driver has read everything back."""
    [head] = cluster.pods(HEAD)
    driver = cluster.kubelet.threads.submit(head.execute, "python", "-c", DRIVER, timeout=300)
    name = cluster.wait_until(lambda: driver.done() or head.execute("cat", "/tmp/holder").stdout)
    assert not driver.done(), driver.result().stderr
    [leaver] = [pod for pod in cluster.pods(WORKER) if pod.name == name]

    cluster.evict(leaver)
    cluster.wait_until(lambda: leaver.ended, 130)

    head.execute("touch", "/tmp/gone")
    assert driver.result().returncode == 0, driver.result().stderr
    [report] = json.loads(head.execute("python", "-m", "sluice.ray", "status").stdout)["drains"]
    return report


def test_an_evicted_worker_saves_its_objects(cluster, image):
    add_image(cluster, image)
    cluster.shell("kubectl apply --filename docs/examples/rbac.yaml")
    spec = yaml.safe_load((ROOT / "docs/examples/ray.yaml").read_text())["spec"]
    cluster.apply(pod_of("head", HEAD, spec["headGroupSpec"], "--head"))
    [head] = cluster.wait_for_pods(HEAD, 1)
    [group] = spec["workerGroupSpecs"]
    for index in range(group["replicas"]):
        cluster.apply(pod_of(f"worker-{index}", WORKER, group, f"--address={head.address}:6379"))

    report = evict_a_holder(cluster)

    assert report["outcome"] == "complete"
    assert report["saved_bytes"] >= 4 << 20
    assert report["deadline"] - report["noticed_at"] == pytest.approx(120, abs=10)
