import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

import sluice

sys.path.append(str(Path(__file__).resolve().parents[1] / "e2e"))


@pytest.fixture
def coordinator():
    with sluice.Coordinator() as running:
        yield running


@pytest.fixture
def client(coordinator):
    with sluice.Client(coordinator.address) as connected:
        yield connected


@pytest.fixture
def start_worker(coordinator):
    """Starts a Worker in this process, and closes it after the test."""
    with ExitStack() as stack:

        def start(name, memory="64MiB", **options):
            return stack.enter_context(sluice.Worker(name, memory, coordinator.address, **options))

        yield start
