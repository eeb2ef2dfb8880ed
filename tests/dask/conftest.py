import asyncio
import inspect
import os
import sys
from pathlib import Path

import dask
import pytest

ROOT = Path(__file__).resolve().parents[2]
sys.path += [str(ROOT / "bench" / "dask"), str(ROOT / "tests" / "e2e")]
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"

from processes import Cluster  # noqa: E402


def pytest_collection_modifyitems(items):
    # Dask leaves sockets to the garbage collector, and warns of its own dependencies.
    lenient = pytest.mark.filterwarnings(
        "ignore::ResourceWarning",
        "ignore::DeprecationWarning",
        "ignore::pytest.PytestUnraisableExceptionWarning",
    )
    for item in items:
        if Path(__file__).parent in item.path.parents:
            item.add_marker(lenient)


@pytest.fixture
def cluster(tmp_path):
    """A scheduler process, with a client."""
    with Cluster(tmp_path) as started:
        yield started


@pytest.fixture
def in_process(tmp_path):
    """Runs a coroutine on a `LoopCluster`, whose steps a test can stop and order."""
    from loop_cluster import LoopCluster

    async def run(scenario):
        async with LoopCluster() as cluster:
            await asyncio.wait_for(scenario(cluster), 90)

    def with_config(scenario, **config):
        assert inspect.iscoroutinefunction(scenario)
        defaults = {
            "temporary-directory": str(tmp_path),
            "distributed.scheduler.validate": True,
            "distributed.worker.validate": True,
            "distributed.worker.profile.enabled": False,
        }
        with dask.config.set(defaults | config):
            asyncio.run(run(scenario))

    return with_config
