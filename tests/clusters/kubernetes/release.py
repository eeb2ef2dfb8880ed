"""The chart, installed with the manual's command, and a client in a pod of its own."""

import json
import random
import shutil

import yaml
from fleet import MIB, ROOT, digests
from kubernetes_cluster import NODES
from manual import example

WORKER = {"app.kubernetes.io/component": "worker"}
COORDINATOR = {"app.kubernetes.io/component": "coordinator"}
CLIENT_NODE = NODES[-1]


class Release:
    """It remembers what was stored. Only the client runs on CLIENT_NODE, which no test drains."""

    def __init__(self, cluster, flags=""):
        self.cluster = cluster
        self.files = cluster.folder / "files"
        self.files.mkdir()
        self.files.chmod(0o777)
        self.stored = {}
        cluster.shell(f"kubectl cordon {CLIENT_NODE}")
        self.upgrade(flags)
        self.client = self.start_client()

    def upgrade(self, flags, status=0):
        install = example("docs/kubernetes.md", "helm upgrade --install").splitlines()[0]
        return self.cluster.shell(f"{install} --set worker.memory=64Mi {flags}", status=status)

    def start_client(self):
        pod = yaml.safe_load((ROOT / "docs/examples/client.yaml").read_text())
        pod["metadata"]["labels"] = {"role": "client"}
        pod["spec"]["nodeName"] = CLIENT_NODE
        pod["spec"]["volumes"].append({"name": "files", "hostPath": {"path": str(self.files)}})
        pod["spec"]["containers"][0]["volumeMounts"].append(
            {"name": "files", "mountPath": "/files"}
        )
        self.cluster.apply(json.dumps(pod))
        return self.cluster.wait_for_pods({"role": "client"}, 1)[0]

    def sluice(self, *words):
        result = self.client.execute("sluice", *words)
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    def status(self):
        """Waits for a coordinator that is being replaced."""

        def ask():
            return self.client.execute("sluice", "status", "--json").stdout

        return json.loads(self.cluster.wait_until(ask))

    def workers(self):
        return {worker["name"]: worker for worker in self.status()["workers"]}

    def worker_pods(self):
        return self.cluster.pods(WORKER)

    def coordinator_pod(self):
        return self.cluster.wait_for_pods(COORDINATOR, 1)[0]

    def fill(self, pod, count, size=MIB):
        folder = self.files / "put"
        folder.mkdir()
        for index in range(count):
            (folder / f"{pod.name}-{index}").write_bytes(random.randbytes(size))
        self.sluice("put", "--worker", pod.name, "/files/put")
        self.stored |= digests(folder)
        shutil.rmtree(folder)

    def read_back(self):
        self.sluice("get", "--to", "/files/got")
        found = digests(self.files / "got")
        shutil.rmtree(self.files / "got")
        return found

    def drain_of(self, pod):
        """Waits until the pod's worker has a drain."""

        def find():
            return [drain for drain in self.status()["drains"] if drain["worker"] == pod.name]

        return self.cluster.wait_until(find)[0]

    def report_of(self, pod):
        """Waits until the drain has ended."""
        self.cluster.wait_until(lambda: self.drain_of(pod)["outcome"] != "running", 150)
        return self.drain_of(pod)

    def assert_nothing_is_lost(self):
        assert self.stored
        assert self.read_back() == self.stored
        status = self.status()
        assert status["losses"] == []
        assert [drain for drain in status["drains"] if drain["lost_objects"]] == []
