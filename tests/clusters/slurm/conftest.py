"""Each test has a Slurm of its own."""

import os
import sys
from pathlib import Path

import pytest

sys.path.append(str(Path(__file__).resolve().parents[2] / "e2e"))

from fleet import PROGRAM
from slurm import Slurm


@pytest.fixture
def slurm(tmp_path_factory, monkeypatch):
    # The path of a socket must be short, and a test's own folder has the test's name.
    with Slurm(tmp_path_factory.mktemp("slurm")) as slurm:
        monkeypatch.chdir(slurm.folder)
        # Jobs inherit these. Left to itself, a worker would look for a cloud under its node.
        for name, value in {
            "SLURM_CONF": slurm.config,
            "SLUICE_NOTICE_SOURCE": "signal",
            "DASK_SLUICE__NOTICE_SOURCE": "signal",
            "DASK_TEMPORARY_DIRECTORY": slurm.folder,
            "DASK_DISTRIBUTED__WORKER__PROFILE__ENABLED": False,
        }.items():
            monkeypatch.setenv(name, str(value))
        monkeypatch.setenv("PATH", str(PROGRAM.parent), prepend=os.pathsep)
        yield slurm
        print(slurm.logs())  # Pytest shows this if the test has failed.
