import os
import secrets
import signal
import subprocess
from contextlib import ExitStack, suppress

import pytest
from cloud import Cloud
from fleet import ENVIRONMENT, PROGRAM, Fleet
from network import Network, NoNetworkError

# Whatever machine this is, `--spot-aware` must not look for its platform.
SHELL_ENVIRONMENT = ENVIRONMENT | {
    "PATH": f"{PROGRAM.parent}:{ENVIRONMENT['PATH']}",
    "SLUICE_NOTICE_SOURCE": "signal",
}


@pytest.fixture
def start_fleet(tmp_path):
    """Starts a coordinator with the given flags."""
    with ExitStack() as fleets:
        yield lambda *flags, **options: fleets.enter_context(Fleet(tmp_path, *flags, **options))


@pytest.fixture
def fleet(start_fleet):
    return start_fleet()


@pytest.fixture
def cloud(tmp_path):
    cloud = Cloud(tmp_path)
    yield cloud
    cloud.close()


@pytest.fixture
def network():
    """Moves the test to the hub of a new network, to which it can add hosts."""
    try:
        made = Network()
    except NoNetworkError as cause:
        pytest.skip(str(cause))
    with made, made.hub.entered():
        yield made


@pytest.fixture
def shell(network, tmp_path):
    """Starts a script, and ends all that it has started after the test."""
    started = []

    def start(script, **env):
        words = ["bash", "-ec", script]
        environment = SHELL_ENVIRONMENT | {"HOME": str(tmp_path)} | env
        started.append(subprocess.Popen(words, cwd=tmp_path, env=environment, process_group=0))
        return started[-1]

    yield start
    for process in started:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


@pytest.fixture
def start_shaped_fleet(network, start_fleet, tmp_path):
    """Starts a coordinator on the hub, with TLS. Workers take `host=network.add_host(...)`."""
    secret = tmp_path / "fleet.secret"
    secret.write_text(secrets.token_hex())
    env = {"SLUICE_SECRET_FILE": str(secret)}
    return lambda *flags: start_fleet(*flags, env=env, listen=f"{network.hub.address}:0")


@pytest.fixture
def shaped_fleet(start_shaped_fleet):
    return start_shaped_fleet()
