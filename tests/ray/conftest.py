"""The tests, and Ray's workers, share the benchmark's cluster and the mock of a cloud."""

import os
import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent
HELPERS = [str(HERE), str(HERE.parents[1] / "bench" / "ray"), str(HERE.parent / "e2e")]

sys.path += HELPERS
os.environ["PYTHONPATH"] = os.pathsep.join([*filter(None, [os.getenv("PYTHONPATH")]), *HELPERS])

# This import turns off Ray's probes beyond loopback, so it must come before any import of Ray.
import ray_cluster  # noqa: E402, F401
