"""The image by itself, and what the chart installs."""

import json
import re
import subprocess

import pytest
import yaml
from control_plane import PROGRAMS
from fleet import MIB, ROOT, digests
from manual import example
from release import Release

pytestmark = pytest.mark.timeout(400)


def template(*flags):
    command = [PROGRAMS / "helm", "template", "sluice", ROOT / "deploy" / "chart", *flags]
    return subprocess.run(command, capture_output=True, text=True)


def rendered(*flags):
    result = template(*flags)
    assert result.returncode == 0, result.stderr
    return {each["kind"]: each for each in yaml.safe_load_all(result.stdout)}


@pytest.mark.parametrize(
    ("value", "named"),
    [
        ("workers.replicas=2", "workers"),
        ("worker.replica=2", "replica"),
        ("worker.memory=4G", "memory"),
        ("coordinator.journal.class=fast", "class"),
        ("policy.protect=always", "protect"),
        ("policy.margin=5", "margin"),
        ("policy.early-copy=all", "early-copy"),
        ("rbac.create=no", "create"),
    ],
)
def test_a_wrong_value_is_refused(value, named):
    result = template("--set", value)
    assert result.returncode == 1
    assert named in result.stderr


@pytest.mark.parametrize(
    ("memory", "extra", "limit"),
    [
        ("4Gi", "", "4736Mi"),
        ("4GiB", "", "4736Mi"),
        ("512Mi", "", "704Mi"),
        ("512Mi", "1Gi", "1536Mi"),
    ],
)
def test_the_pods_memory_follows_the_workers(memory, extra, limit):
    objects = rendered("--set", f"worker.memory={memory},worker.extraMemory={extra}")
    pod = objects["Deployment"]["spec"]["template"]["spec"]
    [container] = pod["containers"]
    assert f"--memory={memory}" in container["args"]
    assert container["resources"]["requests"]["memory"] == limit
    assert container["resources"]["limits"] == {"memory": limit}


def test_a_bare_off_is_off(tmp_path):
    (tmp_path / "values.yaml").write_text("policy: {protect: off}")
    pod = rendered("--values", tmp_path / "values.yaml")["StatefulSet"]["spec"]["template"]["spec"]
    assert {"name": "SLUICE_PROTECT", "value": "off"} in pod["containers"][0]["env"]


def test_an_existing_secret_is_used():
    objects = rendered("--set", "existingSecret=mine")
    assert "Secret" not in objects
    for kind in ("Deployment", "StatefulSet"):
        [volume] = objects[kind]["spec"]["template"]["spec"]["volumes"]
        assert volume["secret"]["secretName"] == "mine"


@pytest.mark.parametrize(
    ("values", "name"),
    [
        ("existingSecret=", "sluice-page-token"),
        ("existingTokenSecret=my-token", "my-token"),
        ("existingSecret=mine,existingTokenSecret=my-token", "my-token"),
    ],
)
def test_only_the_coordinator_gets_the_pages_token(values, name):
    objects = rendered("--set", values)
    pod = objects["StatefulSet"]["spec"]["template"]["spec"]
    [container], [_, volume] = pod["containers"], pod["volumes"]
    [mount] = [each for each in container["volumeMounts"] if each["name"] == volume["name"]]
    assert volume["secret"]["secretName"] == name
    variable = {"name": "SLUICE_HTTP_TOKEN_FILE", "value": mount["mountPath"] + "/token"}
    assert variable in container["env"]
    assert name not in json.dumps(objects["Deployment"])
    is_made = "\n  token: " in template("--set", values).stdout
    assert is_made == (name == "sluice-page-token")


def permissions(cluster, account):
    listed = cluster.shell(
        f"kubectl auth can-i --list --as system:serviceaccount:default:{account}"
    )
    return {" ".join(line.split()) for line in listed.splitlines()}


def test_an_install_with_values(cluster):
    cluster.shell("kubectl label node node-a pool=stable")
    cluster.shell("kubectl taint node node-b spot=true:NoSchedule")
    values = {
        "policy": {"protect": "short-notice", "safety_factor": 1.5},
        "coordinator": {"nodeSelector": {"pool": "stable"}},
        "worker": {
            "replicas": 1,
            "nodeSelector": {"kubernetes.io/hostname": "node-b"},
            "tolerations": [{"key": "spot", "operator": "Exists"}],
        },
    }
    (cluster.folder / "values.json").write_text(json.dumps(values))
    release = Release(cluster, f"--values {cluster.folder}/values.json --set worker.memory=256Mi")
    [worker], coordinator = release.worker_pods(), release.coordinator_pod()
    assert (worker.node, coordinator.node) == ("node-b", "node-a")
    assert release.status()["protection"]["mode"] == "short-notice"

    # The stand-in kubelet serves no `kubectl exec`, so it is given the command directly.
    line = example("docs/kubernetes.md", "helm upgrade --install").splitlines()[1]
    name, command = re.fullmatch("kubectl exec (.*) -- (.*)", line).groups()
    assert name == coordinator.name
    assert worker.name in coordinator.execute(*command.split()).stdout

    # Without a cluster to look at, the chart makes a new secret, which must not replace the old.
    again = "helm template sluice deploy/chart --show-only templates/secret.yaml"
    assert "immutable" in cluster.shell(f"{again} | kubectl apply --filename -", status=1)

    granted = permissions(cluster, "sluice-worker") - permissions(cluster, "default")
    assert granted == {"nodes [] [] [get watch]", "pods [] [] [get watch]"}
    level = "pod-security.kubernetes.io/enforce=restricted"
    warnings = cluster.shell(f"kubectl label --dry-run=server namespace default {level}")
    assert re.findall(r"sluice-[\w-]+(?: \(and)?", warnings) == ["sluice-client"]

    # Neither the probes nor the memory limit cause a warning. A slow API server may.
    lines = (worker.log() + coordinator.log()).splitlines()
    assert [
        line for line in lines if re.search(" (warning|error) (?!.*(notices|lasts))", line)
    ] == []

    # A full worker stays within its pod's limit.
    release.fill(worker, 8, size=32 * MIB)
    release.assert_nothing_is_lost()
    assert worker.exit_codes() == coordinator.exit_codes() == []


def test_the_secret_outlives_an_upgrade_and_an_uninstall(cluster):
    release = Release(cluster, "--set worker.replicas=1,worker.terminationGracePeriodSeconds=100")
    [worker] = release.worker_pods()
    release.fill(worker, 4)
    cluster.shell("kubectl create secret generic mine --from-literal=secret=another-long-secret")
    read_token = "kubectl get secret sluice-page-token --output jsonpath={.data.token}"
    token = cluster.shell(read_token)
    assert "could not hand their data on" in release.upgrade("--set existingSecret=mine", status=1)

    cluster.shell("helm uninstall sluice")
    release.upgrade("--set worker.replicas=1")
    assert cluster.shell(read_token) == token
    cluster.wait_until(lambda: worker.ended, 150)
    release.assert_nothing_is_lost()


def test_doctor_expects_no_more_than_the_pods_grace(cluster):
    release = Release(cluster, "--set worker.replicas=2,worker.terminationGracePeriodSeconds=15")
    report = release.worker_pods()[0].execute("sluice", "doctor")
    assert "within a notice of 15.0 s" in report.stdout, report.stdout + report.stderr


def test_the_image_runs_the_main_job_without_the_chart(cluster):
    files = cluster.folder / "files"
    (files / "put").mkdir(parents=True)
    files.chmod(0o777)
    (files / "put" / "model.bin").write_bytes(bytes(range(256)) * 20_000)

    def start(name, *arguments):
        container = {
            "name": name,
            "image": "sluice:0.2.0",
            "args": [*arguments, "--insecure"],
            "volumeMounts": [{"name": "files", "mountPath": "/files"}],
        }
        spec = {
            "automountServiceAccountToken": False,
            "containers": [container],
            "volumes": [{"name": "files", "hostPath": {"path": str(files)}}],
        }
        metadata = {"name": name, "labels": {"name": name}}
        cluster.api.create("/api/v1/namespaces/default/pods", {"metadata": metadata, "spec": spec})
        [pod] = cluster.wait_for_pods({"name": name}, 1)
        cluster.wait_until(lambda: re.search("listening|joined", pod.log()))
        return pod

    coordinator = start("coordinator", "coordinator", "--listen=0.0.0.0:7420")
    worker = (
        "worker",
        "--memory=8MiB",
        "--listen=0.0.0.0:0",
        f"--coordinator={coordinator.address}",
    )
    leaver = start("a", *worker, "--name=a", "--spot-aware")
    assert coordinator.execute("sluice", "put", "/files/put").returncode == 0
    first_process = leaver.execute("cat", "/proc/1/status").stdout
    assert "Name:\tsluice\n" in first_process
    assert "Uid:\t10001\t" in first_process

    cluster.evict(leaver)
    start("b", *worker, "--name=b")
    cluster.wait_until(lambda: leaver.ended)

    assert coordinator.execute("sluice", "get", "--to", "/files/got").returncode == 0
    assert digests(files / "got") == digests(files / "put")
    cluster.evict(coordinator)
    cluster.wait_until(lambda: coordinator.ended)
    assert leaver.exit_codes() == coordinator.exit_codes() == [0]
