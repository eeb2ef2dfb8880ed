"""Points the tests, and the processes that they start, at the Python package of this checkout."""

import os
import sys
from pathlib import Path

import pytest

# Here, because the tests of more than one folder import it.
pytest.register_assert_rewrite("fleet")

ROOT = Path(__file__).resolve().parents[1]
PACKAGE = [str(ROOT / "python"), str(ROOT / "build" / "python")]

# The tests may themselves run in a pod or a job, which their workers must not watch.
for name in ("KUBERNETES_SERVICE_HOST", "SLURM_JOB_ID"):
    os.environ.pop(name, None)

sys.path[:0] = PACKAGE
os.environ["PYTHONPATH"] = os.pathsep.join([*PACKAGE, *filter(None, [os.getenv("PYTHONPATH")])])
