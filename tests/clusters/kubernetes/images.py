"""The images that pods can run. No registry is asked."""

import fcntl
import json
import os
import shutil
import subprocess
import sys
from dataclasses import dataclass, field, replace
from pathlib import Path

from fleet import ROOT
from manual import example
from runtime import bind

# scripts/test-clusters leaves the Debian package here, and a base system with the downloads that
# the package needs.
INPUTS = ROOT / "build" / "image"


@dataclass
class Image:
    root: Path
    user: tuple[int, int]
    entrypoint: list[str]
    arguments: list[str]
    env: dict[str, str]
    folder: str
    mounts: list[dict] = field(default_factory=list)


def build(folder):
    """Runs the manual's command on the real Containerfile, and unpacks the image."""
    context = folder / "context"
    shutil.copytree(INPUTS / "dist", context / "dist", ignore=shutil.ignore_patterns("_CPack*"))
    for name in ("Containerfile", ".dockerignore"):
        shutil.copy(ROOT / name, context)
    command = example("docs/kubernetes.md", "buildah").splitlines()[-1]
    script = f"""
        buildah() {{ command buildah --root {folder}/storage --runroot {folder}/run "$@"; }}
        base=$(buildah from scratch)
        buildah add --quiet "$base" {INPUTS}/base.tar /
        buildah config --env PATH=/usr/sbin:/usr/bin "$base"
        buildah commit --quiet --rm "$base" base
        {command.removesuffix(" .")} --build-arg BASE=localhost/base --pull-never .
        buildah push --quiet --disable-compression sluice:0.2.0 oci:../layout:sluice
        buildah inspect --type image sluice:0.2.0 >../image.json
        umoci raw unpack --image ../layout:sluice ../unpacking
        mv ../unpacking ../root
    """
    env = os.environ | {"BUILDAH_ISOLATION": "chroot", "STORAGE_DRIVER": "overlay"}
    # The build has no network, and the mounts that buildah leaves end with its namespace.
    isolated = ["unshare", "--mount", "--net", "bash", "-ec", script]
    subprocess.run(isolated, cwd=context, env=env, check=True)


def sluice_image(folder):
    """The processes of one test run share the folder, and the first of them builds the image."""
    folder.mkdir(exist_ok=True)
    with open(folder / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / "root").exists():
            build(folder)
    config = json.loads((folder / "image.json").read_text())["OCIv1"]["config"]
    user, group = map(int, config["User"].split(":"))
    return Image(
        root=folder / "root",
        user=(user, group),
        entrypoint=config["Entrypoint"],
        arguments=config["Cmd"],
        env=dict(each.split("=", 1) for each in config["Env"]),
        folder=config["WorkingDir"],
    )


def python_image(base, entrypoint=(), env=None, mounts=()):
    """Stands in for an image with Dask, Ray and the Python package: it has this environment."""
    package = [ROOT / "python", ROOT / "build" / "python"]
    folders = ["/usr", sys.base_prefix, sys.prefix, Path(sys.prefix).resolve(), *package]
    own = {"PATH": f"{sys.prefix}/bin:/usr/bin", "PYTHONPATH": ":".join(map(str, package))}
    return replace(
        base,
        entrypoint=list(entrypoint),
        arguments=[],
        env=own | (env or {}),
        mounts=[*(bind(each, str(each), read_only=True) for each in folders), *mounts],
    )
