"""A cluster for one test, and the commands with which a user would work on it."""

import os
import subprocess
from contextlib import ExitStack

from control_plane import PROGRAMS, ControlPlane
from fleet import ROOT, wait_until
from kubelet import Kubelet
from manual import example, replaced
from network import Network
from services import Services

NODES = ("node-a", "node-b", "node-c", "node-d")


def instance_of(node):
    return f"i-0123456789abcdef{node[-1]}"


def zone_of(node):
    return f"us-east-1{node[-1]}"


class Cluster(ExitStack):
    """After `boot`, the calling thread is in the cluster's network, which has no route out."""

    def __init__(self, folder, images):
        super().__init__()
        self.folder = folder
        self.images = images

    def boot(self):
        network = self.enter_context(Network())
        self.enter_context(network.hub.entered())
        self.api = self.enter_context(ControlPlane(self.folder / "control", network.hub.address))
        self.api.boot()
        self.services = self.enter_context(Services(self.folder / "services", network.hub))
        self.services.boot()
        self.kubelet = self.enter_context(
            Kubelet(self.api, network, self.services, self.images, self.folder / "pods")
        )
        for node in NODES:
            self.add_node(node)
        self.add_disk()
        self.wait_until(self.is_ready_for_pods)

    def is_ready_for_pods(self):
        """Pods that came sooner would crowd onto the first untainted nodes, or lack a volume."""
        config_maps = self.api.list("namespaces/default/configmaps")
        return (
            not any(node["spec"].get("taints") for node in self.api.list("nodes"))
            and self.api.get("/api/v1/persistentvolumes/disk")["status"]["phase"] == "Available"
            and any(each["metadata"]["name"] == "kube-root-ca.crt" for each in config_maps)
        )

    def add_node(self, name):
        zone = zone_of(name)
        labels = {"kubernetes.io/hostname": name, "topology.kubernetes.io/zone": zone}
        node = {
            "metadata": {"name": name, "labels": labels},
            "spec": {"providerID": f"aws:///{zone}/{instance_of(name)}"},
            "status": {
                "capacity": {"cpu": "32", "memory": "128Gi", "pods": "110"},
                "conditions": [{"type": "Ready", "status": "True"}],
            },
        }
        self.api.create("/api/v1/nodes", node)

    def add_disk(self):
        """It can follow its pod to any node."""
        (self.folder / "disk").mkdir()
        spec = {
            "capacity": {"storage": "10Gi"},
            "accessModes": ["ReadWriteOnce"],
            "hostPath": {"path": str(self.folder / "disk")},
        }
        self.api.create("/api/v1/persistentvolumes", {"metadata": {"name": "disk"}, "spec": spec})

    def shell(self, script, stdin="", status=0):
        """Runs commands in the checkout, with kubectl and helm, and returns what they print."""
        env = {
            "PATH": f"{PROGRAMS}:{os.environ['PATH']}",
            "HOME": str(self.folder),
            "KUBECONFIG": str(self.api.kubeconfig),
        }
        result = subprocess.run(
            ["bash", "-ec", script],
            cwd=ROOT,
            env=env,
            input=stdin,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=180,
        )
        self.kubelet.check()
        assert result.returncode == status, result.stdout
        return result.stdout

    def apply(self, manifests):
        self.shell("kubectl apply --filename -", stdin=manifests)

    def wait_until(self, condition, seconds=90):
        return wait_until(lambda: self.kubelet.check() or condition(), seconds)

    def pods(self, labels):
        """The pods with these labels that are ready, and not terminating."""
        return [
            pod
            for pod in self.kubelet.pods.values()
            if labels.items() <= pod.manifest["metadata"].get("labels", {}).items()
            and all(container.ready for container in pod.containers)
            and not pod.terminating.is_set()
        ]

    def wait_for_pods(self, labels, count):
        self.wait_until(lambda: len(self.pods(labels)) == count)
        return self.pods(labels)

    def drain(self, node, flags=""):
        command = example("docs/kubernetes.md", "kubectl drain").strip()
        self.shell(f"{replaced(command, {'NODE': node})} {flags}")

    def evict(self, *pods):
        """Returns at once, unlike `kubectl drain`."""
        for pod in pods:
            self.api.create(f"{pod.path}/eviction", {"metadata": {"name": pod.name}})
        self.wait_until(lambda: all(pod.terminating.is_set() for pod in pods))
