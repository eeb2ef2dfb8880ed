"""One pod: its network namespace, its volumes, its containers and its status."""

import math
import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

from containers import Container
from runtime import Process, bind, runtime_config, variables
from volumes import make_volume, namespace_path

API_SERVICE = {"KUBERNETES_SERVICE_HOST": "10.96.0.1", "KUBERNETES_SERVICE_PORT": "443"}


def timestamp():
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


class Pod:
    def __init__(self, api, images, manifest, host, folder):
        self.api = api
        self.images = images
        self.manifest = manifest
        self.host = host
        self.folder = folder
        self.name = manifest["metadata"]["name"]
        self.node = manifest["spec"]["nodeName"]
        self.address = host.address
        self.path = f"{namespace_path(manifest)}/pods/{self.name}"
        self.terminating = threading.Event()
        self.kill_at = math.inf
        self.ended = False
        self.reported = None
        spec = manifest["spec"]
        self.initializers = [
            Container(self, c, "OnFailure") for c in spec.get("initContainers", [])
        ]
        self.containers = [Container(self, c, spec["restartPolicy"]) for c in spec["containers"]]

    def grace(self):
        spec = self.manifest["spec"]["terminationGracePeriodSeconds"]
        return self.manifest["metadata"].get("deletionGracePeriodSeconds", spec)

    def terminate(self, seconds):
        """Runs the preStop hooks and sends SIGTERM, and SIGKILL after `seconds` at the latest."""
        self.kill_at = min(self.kill_at, time.monotonic() + seconds)
        self.terminating.set()

    def exit_codes(self):
        return self.containers[0].exit_codes

    def execute(self, *words, **options):
        return self.containers[0].process.execute(*words, **options)

    def log(self):
        return "".join(path.read_text() for path in sorted(self.folder.glob("*.log")))

    def run(self):
        self.connect()
        self.volumes = {
            each["name"]: make_volume(self.api, self.manifest, each, self.folder / each["name"])
            for each in self.manifest["spec"].get("volumes", [])
        }
        for group in [*([each] for each in self.initializers), self.containers]:
            if not self.terminating.is_set():
                with ThreadPoolExecutor() as threads:
                    list(threads.map(Container.run, group))
        # The address of a pod that has gone does not refuse connections: it is silent.
        self.host.configure("ip", "link delete eth0")
        self.ended = True

    def connect(self):
        """Sends all traffic by way of the hub, which translates the addresses of Services."""
        hub = self.host.hub.address
        self.host.configure(
            "ip",
            "route flush dev eth0",
            f"route add {hub} dev eth0",
            f"route add default via {hub}",
        )
        domains = f"{self.manifest['metadata']['namespace']}.svc.cluster.local svc.cluster.local"
        self.folder.mkdir(parents=True)
        (self.folder / "hosts").write_text(f"127.0.0.1 localhost\n{self.address} {self.name}\n")
        (self.folder / "resolv.conf").write_text(
            f"nameserver {hub}\nsearch {domains} cluster.local\noptions ndots:5\n"
        )

    def start_process(self, spec, restarts):
        manifest = self.manifest | {"status": {"podIP": self.address}}
        image = self.images[spec["image"]]
        env = variables(self.api, manifest, spec, API_SERVICE | {"HOSTNAME": self.name})
        mounts = [
            bind(self.folder / name, f"/etc/{name}", read_only=True)
            for name in ("hosts", "resolv.conf")
        ]
        for mount in spec.get("volumeMounts", []):
            source = self.volumes[mount["name"]] / mount.get("subPath", "")
            mounts.append(bind(source, mount["mountPath"], mount.get("readOnly")))
        network = f"/proc/{os.getpid()}/fd/{self.host.descriptor}"
        config = runtime_config(manifest, spec, image, env, mounts, network)
        folder = self.folder / f"{spec['name']}.{restarts}"
        return Process(folder, image, config, self.folder / f"{spec['name']}.log")

    def phase(self):
        if self.ended:
            succeeded = all(each.exit_codes[-1:] == [0] for each in self.containers)
            return "Succeeded" if succeeded else "Failed"
        return "Running" if all(each.process for each in self.containers) else "Pending"

    def report(self):
        """Tells the API server what has changed, and completes the deletion of an ended pod."""
        status = {
            "phase": self.phase(),
            "podIP": self.address,
            "podIPs": [{"ip": self.address}],
            "containerStatuses": [each.status() for each in self.containers],
        }
        identity = {"uid": self.manifest["metadata"]["uid"]}
        if status != self.reported:
            self.reported = status
            ready = str(all(each["ready"] for each in status["containerStatuses"]))
            condition = {"type": "Ready", "status": ready, "lastTransitionTime": timestamp()}
            body = {"metadata": identity, "status": status | {"conditions": [condition]}}
            unless_gone(self.api.patch(f"{self.path}/status", body))
        if status["phase"] in ("Succeeded", "Failed") and is_deleted(self.manifest):
            options = {"gracePeriodSeconds": 0, "preconditions": identity}
            unless_gone(self.api.api.request("DELETE", self.path, json=options))


def is_deleted(manifest):
    return "deletionTimestamp" in manifest["metadata"]


def unless_gone(response):
    assert response.is_success or response.status_code in (404, 409), response.text
