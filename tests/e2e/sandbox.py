"""Runs a script in namespaces of its own, where only loopback exists and every port is free."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

# The end of the script ends every process that it has started, even a daemon.
UNSHARE = ["unshare", "--map-root-user", "--net", "--pid", "--kill-child", "--mount-proc"]


def run_script(script, folder, env):
    """`folder` is its working and home directory, and this Python's programs are on its PATH."""
    if refusal := subprocess.run([*UNSHARE, "true"], capture_output=True, text=True).stderr:
        pytest.skip(refusal)
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}:/usr/sbin:/sbin"
    subprocess.run(
        [*UNSHARE, "bash", "-ec", f"ip link set lo up\n{script}"],
        cwd=folder,
        env=os.environ | {"HOME": str(folder), "PATH": path} | env,
        check=True,
    )
