"""These tests need MinIO, which scripts/test-bucket installs."""

import itertools
import sys
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace

import pytest

ROOT = Path(__file__).resolve().parents[2]
sys.path += [str(ROOT / path) for path in (".", "bench", "bench/dask", "tests/e2e")]

from drains.store import BUCKET, Minio, Proxy  # noqa: E402
from fleet import Fleet  # noqa: E402
from network import Network  # noqa: E402

PREFIXES = itertools.count()


@pytest.fixture(scope="session")
def minio(tmp_path_factory):
    with Minio(tmp_path_factory.mktemp("minio")) as server:
        yield server


@pytest.fixture
def proxy(minio):
    with Proxy(minio) as started:
        yield started


@pytest.fixture
def shaped(tmp_path):
    """Moves the test to the hub of a new network, which has a MinIO of its own."""
    with Network() as network, network.hub.entered():
        address = network.hub.address
        with Minio(tmp_path / "minio", address) as store:
            options = {"env": store.env | {"SLUICE_INSECURE": "true"}, "listen": f"{address}:0"}
            yield SimpleNamespace(network=network, fleet_options=options)


@pytest.fixture
def prefix():
    return f"fleet {next(PREFIXES)}+é"


@pytest.fixture
def url(prefix):
    return f"s3://{BUCKET}/{prefix}"


@pytest.fixture
def segments(minio, prefix):
    """Lists all that is under the prefix, but for the lease."""
    return lambda: [name for name in minio.names(f"{prefix}/") if not name.endswith("-lease")]


@pytest.fixture
def start_fleet(tmp_path, minio, url):
    """Starts a coordinator that parks under the test's prefix."""
    with ExitStack() as fleets:

        def start(*flags, env=None, **options):
            fleet = Fleet(tmp_path, "--park-url", url, *flags, env=env or minio.env, **options)
            return fleets.enter_context(fleet)

        yield start
