"""Stands in for the kubelets of all nodes: it runs the pods that the scheduler has bound.

A real kubelet would rewrite this machine's sysctls.
"""

import threading
from concurrent.futures import ThreadPoolExecutor

from pods import Pod, is_deleted

# A pod that is deleted by force still gets this long after its SIGTERM.
SHORTEST_GRACE_SECONDS = 2


class Kubelet:
    def __init__(self, api, network, services, images, folder):
        self.api = api
        self.network = network
        self.services = services
        self.images = images
        self.folder = folder
        # Every pod that has run, by uid.
        self.pods = {}
        self.stopping = threading.Event()
        self.threads = ThreadPoolExecutor(max_workers=256)
        self.tasks = []

    def __enter__(self):
        self.loop = self.threads.submit(self.run)
        return self

    def __exit__(self, *_):
        self.stopping.set()
        self.loop.exception()
        for pod in self.pods.values():
            pod.terminate(0)
        self.threads.shutdown()
        self.check()

    def check(self):
        """Raises whatever has gone wrong in one of its threads."""
        for task in [self.loop, *self.tasks]:
            if task.done():
                task.result()

    def run(self):
        while not self.stopping.wait(0.2):
            self.sync_pods()
            slices = self.api.list("endpointslices", "/apis/discovery.k8s.io/v1")
            self.services.update(self.api.list("services"), slices)

    def sync_pods(self):
        listed = self.api.list("pods")
        bound = {each["metadata"]["uid"]: each for each in listed if "nodeName" in each["spec"]}
        for uid, manifest in bound.items():
            if uid not in self.pods:
                folder = self.folder / f"{manifest['metadata']['name']}.{len(self.pods)}"
                pod = Pod(self.api, self.images, manifest, self.network.add_host(), folder)
                self.pods = self.pods | {uid: pod}
                self.tasks.append(self.threads.submit(pod.run))
        for uid, pod in self.pods.items():
            if uid not in bound:
                pod.terminate(SHORTEST_GRACE_SECONDS)
                continue
            pod.manifest = bound[uid]
            if is_deleted(pod.manifest):
                pod.terminate(max(pod.grace(), SHORTEST_GRACE_SECONDS))
            pod.report()
