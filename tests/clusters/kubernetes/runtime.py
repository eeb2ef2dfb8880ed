"""Runs one container once, with runc: as PID 1, as its user, and under its memory limit."""

import json
import re
import secrets
import subprocess

from fleet import wait_until
from kubernetes.utils import parse_quantity
from volumes import field_of, read_config_map, read_secret

SYSTEM_MOUNTS = [
    {"destination": "/proc", "type": "proc"},
    {"destination": "/dev", "type": "tmpfs", "options": ["mode=755"]},
    {"destination": "/dev/pts", "type": "devpts", "options": ["newinstance"]},
    {"destination": "/dev/shm", "type": "tmpfs", "options": ["mode=1777", "size=64m"]},
    {"destination": "/sys", "type": "sysfs", "options": ["ro"]},
    {"destination": "/sys/fs/cgroup", "type": "cgroup", "options": ["ro"]},
]
# From these, a worker could tell that this machine is in a cloud, and ask its metadata service.
HIDDEN = ["/sys/class/dmi", "/sys/devices/virtual/dmi", "/sys/firmware", "/sys/hypervisor"]
# The overlay is mounted in a namespace that ends with the container. Its /root is opened, because
# this machine's Python may be mounted below that.
RUN = """
mount -t overlay overlay -o "lowerdir=$1,upperdir=upper,workdir=work" root
chmod a+x root/root
exec runc --root state run --pid-file pid "$2"
"""


def expand(text, env):
    return re.sub(r"\$\((\w+)\)", lambda found: env.get(found[1], found[0]), text)


def variables(api, pod, spec, env):
    """Adds the container's own variables to `env`."""
    for variable in spec.get("env", []):
        match variable.get("valueFrom"):
            case None:
                value = expand(variable.get("value", ""), env)
            case {"fieldRef": reference}:
                value = field_of(pod, reference)
            case {"secretKeyRef": {"name": name, "key": key}}:
                value = read_secret(api, pod, name)[key]
            case {"configMapKeyRef": {"name": name, "key": key}}:
                value = read_config_map(api, pod, name)[key]
            case source:
                raise NotImplementedError(f"a variable from {source}")
        env = env | {variable["name"]: value}
    return env


def bind(source, destination, read_only):
    options = ["rbind", "ro" if read_only else "rw"]
    return {"source": str(source), "destination": destination, "type": "bind", "options": options}


def runtime_config(pod, spec, image, env, mounts, network):
    """The container in the terms of the OCI runtime specification."""
    security = pod["spec"]["securityContext"] | spec.get("securityContext", {})
    user = {
        "uid": security.get("runAsUser", image.user[0]),
        "gid": security.get("runAsGroup", image.user[1]),
        "additionalGids": [security["fsGroup"]] if "fsGroup" in security else [],
    }
    if "command" in spec:
        words = spec["command"] + spec.get("args", [])
    else:
        words = image.entrypoint + spec.get("args", image.arguments)
    limit = spec["resources"].get("limits", {}).get("memory")
    return {
        "ociVersion": "1.0.2",
        "hostname": pod["metadata"]["name"],
        "root": {"path": "root", "readonly": security.get("readOnlyRootFilesystem", False)},
        "process": {
            "args": [expand(word, env) for word in words],
            "env": [f"{name}={value}" for name, value in (image.env | env).items()],
            "cwd": image.folder,
            "user": user,
            "noNewPrivileges": True,
        },
        "mounts": [*SYSTEM_MOUNTS, *image.mounts, *mounts],
        "linux": {
            "namespaces": [
                *({"type": kind} for kind in ("pid", "mount", "uts", "ipc")),
                {"type": "network", "path": network},
            ],
            "resources": {"memory": {"limit": int(parse_quantity(limit))}} if limit else {},
            "maskedPaths": HIDDEN,
        },
    }


class Process:
    def __init__(self, folder, image, config, log):
        self.folder = folder
        self.id = f"sluice-test-{secrets.token_hex(8)}"
        for name in ("root", "upper", "work"):
            (folder / name).mkdir(parents=True)
        (folder / "config.json").write_text(json.dumps(config))
        with open(log, "a") as output:
            self.runc = subprocess.Popen(
                ["unshare", "--mount", "sh", "-ec", RUN, "sh", image.root, self.id],
                cwd=folder,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )
        wait_until(lambda: (folder / "pid").exists() or self.exit_code() is not None, 60)

    def exit_code(self):
        return self.runc.poll()

    def command(self, *words, timeout=120):
        return subprocess.run(
            ["runc", "--root", self.folder / "state", *map(str, words)],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=timeout,
        )

    def execute(self, *words, timeout=120):
        return self.command("exec", self.id, *words, timeout=timeout)

    def signal(self, name):
        """Does nothing if the process has exited."""
        self.command("kill", self.id, name)
