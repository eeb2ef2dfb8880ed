"""Makes a pod's volumes, as folders of this machine."""

import base64
import os
from pathlib import Path


def field_of(pod, reference):
    section, name = reference["fieldPath"].split(".", 1)
    name, _, key = name.partition("['")
    value = pod[section][name]
    return value.get(key.removesuffix("']"), "") if key else value


def namespace_path(pod):
    return f"/api/v1/namespaces/{pod['metadata']['namespace']}"


def read_secret(api, pod, name):
    data = api.get(f"{namespace_path(pod)}/secrets/{name}")["data"]
    return {key: base64.b64decode(value).decode() for key, value in data.items()}


def read_config_map(api, pod, name):
    return api.get(f"{namespace_path(pod)}/configmaps/{name}")["data"]


def request_token(api, pod):
    """The API server accepts the token only while its pod exists."""
    bound = {"kind": "Pod", "name": pod["metadata"]["name"], "uid": pod["metadata"]["uid"]}
    path = f"{namespace_path(pod)}/serviceaccounts/{pod['spec']['serviceAccountName']}/token"
    return api.create(path, {"spec": {"boundObjectRef": bound}})["status"]["token"]


def files_of(api, pod, kind, source):
    """The text of each file, by its name."""
    match kind:
        case "secret":
            data = read_secret(api, pod, source["secretName"])
        case "configMap":
            data = read_config_map(api, pod, source["name"])
        case "serviceAccountToken":
            return {source["path"]: request_token(api, pod)}
        case "downwardAPI":
            return {item["path"]: field_of(pod, item["fieldRef"]) for item in source["items"]}
        case "projected":
            parts = [
                files_of(api, pod, *part) for each in source["sources"] for part in each.items()
            ]
            return {name: text for part in parts for name, text in part.items()}
        case _:
            raise NotImplementedError(f"a volume of the kind {kind}")
    if "items" in source:
        return {item["path"]: data[item["key"]] for item in source["items"]}
    return data


def make_volume(api, pod, volume, folder):
    """Returns the volume's folder. A pod's fsGroup applies as it would on a cloud's disk."""
    [(kind, source)] = [item for item in volume.items() if item[0] != "name"]
    group = pod["spec"]["securityContext"].get("fsGroup")
    if kind == "hostPath":
        return Path(source["path"])
    if kind == "persistentVolumeClaim":
        claim = api.get(f"{namespace_path(pod)}/persistentvolumeclaims/{source['claimName']}")
        disk = api.get(f"/api/v1/persistentvolumes/{claim['spec']['volumeName']}")
        folder = Path(disk["spec"]["hostPath"]["path"])
        if group:
            os.chown(folder, -1, group)
            folder.chmod(0o2775)
        return folder
    folder.mkdir(parents=True, exist_ok=True)
    if kind == "emptyDir":
        folder.chmod(0o777)
        return folder
    for name, text in files_of(api, pod, kind, source).items():
        (folder / name).write_text(text)
        (folder / name).chmod(source["defaultMode"])
        os.chown(folder / name, 0, group or 0)
    return folder
