"""A real etcd, API server, controller manager and scheduler, in the caller's network namespace."""

import json
import secrets
import ssl
import subprocess
from contextlib import ExitStack

import httpx
from fleet import ROOT, wait_until

PROGRAMS = ROOT / "build" / "kubernetes" / "bin"
SERVICE_RANGE = "10.96.0.0/24"


class Daemons(ExitStack):
    """Starts programs with their logs in a folder, and kills them at its exit."""

    def __init__(self, folder):
        super().__init__()
        self.folder = folder
        folder.mkdir()

    def start(self, program, *flags):
        with open(self.folder / f"{program.name}.log", "w") as log:
            process = subprocess.Popen([program, *flags], cwd=self.folder, stdout=log, stderr=log)
        self.enter_context(process)
        self.callback(process.kill)
        return process


class ControlPlane(Daemons):
    def __init__(self, folder, address):
        super().__init__(folder)
        self.address = address
        self.url = f"https://{address}:6443"
        self.token = secrets.token_hex()
        self.certificate = folder / "certs" / "apiserver.crt"
        self.kubeconfig = folder / "kubeconfig"

    def boot(self):
        self.write_credentials()
        self.start(PROGRAMS / "etcd", "--data-dir=etcd")
        self.start(
            PROGRAMS / "kube-apiserver",
            "--etcd-servers=http://127.0.0.1:2379",
            f"--bind-address={self.address}",
            f"--advertise-address={self.address}",
            "--cert-dir=certs",
            "--token-auth-file=tokens.csv",
            "--authorization-mode=RBAC",
            "--service-account-key-file=accounts.key",
            "--service-account-signing-key-file=accounts.key",
            f"--service-account-issuer={self.url}",
            f"--service-cluster-ip-range={SERVICE_RANGE}",
        )
        # The server writes its key after its certificate.
        wait_until(self.certificate.with_suffix(".key").exists, 90)
        self.api = self.enter_context(
            httpx.Client(
                base_url=self.url,
                headers={"Authorization": f"Bearer {self.token}"},
                verify=ssl.create_default_context(cafile=self.certificate),
                trust_env=False,
                timeout=60,
            )
        )
        wait_until(self.is_ready, 90)
        client = ("--kubeconfig=kubeconfig", "--leader-elect=false", "--secure-port=0")
        self.start(PROGRAMS / "kube-scheduler", *client)
        self.start(
            PROGRAMS / "kube-controller-manager",
            *client,
            f"--root-ca-file={self.certificate}",
            "--flex-volume-plugin-dir=flex",
            # The stand-in kubelet sends no heartbeats.
            "--node-monitor-grace-period=1h",
        )
        wait_until(lambda: self.list("namespaces/default/serviceaccounts"), 90)

    def write_credentials(self):
        subprocess.run(["openssl", "genrsa", "-out", self.folder / "accounts.key"], check=True)
        (self.folder / "tokens.csv").write_text(f"{self.token},admin,1,system:masters\n")
        server = {"server": self.url, "certificate-authority": str(self.certificate)}
        config = {
            "clusters": [{"name": "test", "cluster": server}],
            "users": [{"name": "admin", "user": {"token": self.token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "admin"}}],
            "current-context": "test",
        }
        self.kubeconfig.touch(0o600)
        self.kubeconfig.write_text(json.dumps(config))

    def is_ready(self):
        try:
            return self.api.get("/readyz").is_success
        except httpx.ConnectError:
            return False

    def get(self, path):
        return self.api.get(path).raise_for_status().json()

    def list(self, resource, group="/api/v1"):
        return self.get(f"{group}/{resource}")["items"]

    def create(self, path, body):
        return self.api.post(path, json=body).raise_for_status().json()

    def patch(self, path, body):
        """Returns the response, since the object may have gone meanwhile."""
        kind = {"Content-Type": "application/strategic-merge-patch+json"}
        return self.api.patch(path, json=body, headers=kind)
