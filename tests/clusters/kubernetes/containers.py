"""One container of a pod: its restarts, its probes and its termination."""

import itertools
import socket
import subprocess
import threading
import time

import httpx


def passes(action, spec, process, address):
    """Runs a probe or a hook."""
    timeout = action.get("timeoutSeconds")
    ports = {port.get("name"): port["containerPort"] for port in spec.get("ports", [])}
    try:
        match action:
            case {"exec": {"command": words}}:
                result = process.execute(*words, timeout=timeout)
                if result.returncode != 0:
                    print(f"{words} failed in {spec['name']}: {result.stderr}")
                return result.returncode == 0
            case {"httpGet": {"port": port, "path": path}}:
                url = f"http://{address}:{ports.get(port, port)}{path}"
                return not httpx.get(url, timeout=timeout, trust_env=False, verify=False).is_error
            case {"tcpSocket": {"port": port}}:
                socket.create_connection((address, ports.get(port, port)), timeout).close()
                return True
    except (OSError, httpx.TransportError, subprocess.TimeoutExpired):
        return False
    raise NotImplementedError(action)


class Probe:
    def __init__(self, spec):
        self.spec = spec
        self.due_at = time.monotonic() + spec.get("initialDelaySeconds", 0)
        self.failures = 0

    def verdict(self, run):
        """True after a success, False after too many failures, and otherwise None."""
        if time.monotonic() < self.due_at:
            return None
        self.due_at = time.monotonic() + self.spec["periodSeconds"]
        if run(self.spec):
            self.failures = 0
            return True
        self.failures += 1
        return False if self.failures >= self.spec["failureThreshold"] else None


class Container:
    def __init__(self, pod, spec, restart_policy):
        self.pod = pod
        self.spec = spec
        self.restart_policy = restart_policy
        self.process = None
        self.exit_codes = []
        self.running = self.ready = False

    def run(self):
        for restarts in itertools.count():
            self.process = self.pod.start_process(self.spec, restarts)
            self.running = True
            self.supervise()
            self.exit_codes.append(self.process.exit_code())
            self.running = self.ready = False
            restart = {"Always": True, "OnFailure": self.exit_codes[-1] != 0, "Never": False}
            # As with a kubelet, the first restart is at once.
            backoff = min(5 * 2**restarts, 300) if restarts else 0
            if not restart[self.restart_policy] or self.pod.terminating.wait(backoff):
                return

    def passes(self, action):
        return passes(action, self.spec, self.process, self.pod.address)

    def supervise(self):
        """Returns when the process has exited."""
        startup, readiness, liveness = (
            Probe(self.spec[name]) if name in self.spec else None
            for name in ("startupProbe", "readinessProbe", "livenessProbe")
        )
        hook = self.spec.get("lifecycle", {}).get("postStart")
        healthy = not hook or self.passes(hook)
        while healthy and self.process.exit_code() is None and not self.pod.terminating.wait(0.05):
            if startup:
                verdict = startup.verdict(self.passes)
                healthy = verdict is not False
                startup = None if verdict else startup
                continue
            verdict = readiness.verdict(self.passes) if readiness else True
            self.ready = self.ready if verdict is None else verdict
            healthy = not liveness or liveness.verdict(self.passes) is not False
        self.stop()

    def stop(self):
        def ask():
            if hook := self.spec.get("lifecycle", {}).get("preStop"):
                self.passes(hook)
            self.process.signal("TERM")

        if self.process.exit_code() is not None:
            return
        asking = threading.Thread(target=ask)
        asking.start()
        began = time.monotonic()
        while self.process.exit_code() is None:
            if time.monotonic() >= min(self.pod.kill_at, began + self.pod.grace()):
                self.process.signal("KILL")
            time.sleep(0.05)
        asking.join()

    def status(self):
        if self.running:
            state = {"running": {}}
        elif self.exit_codes:
            state = {"terminated": {"exitCode": self.exit_codes[-1]}}
        else:
            state = {"waiting": {"reason": "ContainerCreating"}}
        return {
            "name": self.spec["name"],
            "image": self.spec["image"],
            "ready": self.ready,
            "restartCount": max(0, len(self.exit_codes) - (not self.running)),
            "state": state,
        }
