"""The wheel of the stable ABI, as scripts/test-packages has installed it.

One environment has Python 3.12, and runs in a root folder that has only the libraries of the
oldest system supported. The other has the newest Python, and runs on this machine's libraries.
"""

import os
import re
import signal
import ssl
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

sys.path.append(str(Path(__file__).parents[1] / "e2e"))

from fleet import ENVIRONMENT, Fleet, sluice, wait_until

OLDEST = Path(os.environ["SLUICE_OLDEST_VENV"])
NEWEST = Path(os.environ["SLUICE_NEWEST_VENV"])
GLIBC = Path(os.environ["SLUICE_OLD_GLIBC"])
USERLAND = Path(os.environ["SLUICE_OLD_USERLAND"])
COMMAND = NEWEST / "bin/sluice"
[PACKAGE] = NEWEST.glob("lib/*/site-packages/sluice")

ROUND_TRIP = """
import subprocess, sluice

with sluice.Coordinator() as coordinator, sluice.Client(coordinator.address) as client:
    words = ["sluice", "worker", "--name", "a", "--memory", "8MiB", "--coordinator"]
    with subprocess.Popen([*words, coordinator.address], stdout=subprocess.PIPE) as worker:
        try:
            worker.stdout.readline()
            client.put("key", b"value")
            print(bytes(client.get("key")))
            client.get("absent")
        except sluice.Error as error:
            print(error.code)
        finally:
            worker.kill()
"""


def on_old_system(*words, files=None, env=None, status=0):
    python = (OLDEST / "bin/python").resolve().parents[1]
    mounts = {"/lib64": GLIBC, "/usr": USERLAND, OLDEST: OLDEST, python: python} | (files or {})
    return sluice(
        *(word for place, source in mounts.items() for word in ("--ro-bind", source, place)),
        *("--symlink", "/usr/bin/bash", "/bin/sh", "--dir", "/tmp", "--chdir", "/"),
        *("--dev", "/dev", "--bind", "/proc", "/proc", "--die-with-parent"),
        *("--setenv", "PATH", f"{OLDEST}/bin:/usr/bin:/bin"),
        *("--setenv", "LD_LIBRARY_PATH", "/usr/lib"),
        *words,
        program="bwrap",
        env=env,
        status=status,
    )


def on_this_system(program, *words):
    path = {"PATH": f"{NEWEST}/bin:{os.environ['PATH']}"}
    return sluice(*words, program=program, env=path)


on_both = pytest.mark.parametrize("run", [on_old_system, on_this_system])


def test_the_environments_are_the_oldest_and_a_later_one():
    script = "import os, sys; print(sys.version_info.minor, os.confstr('CS_GNU_LIBC_VERSION'))"
    assert on_old_system("python", "-c", script).stdout == "12 glibc 2.17\n"
    assert int(on_this_system("python", "-c", script).stdout.split()[0]) >= 15


@on_both
def test_the_demo_runs(run):
    assert re.search(r"objects read back intact +360 of 360", run("sluice", "demo").stdout)


@on_both
def test_the_extension_works_with_the_program(run):
    assert run("python", "-I", "-c", ROUND_TRIP).stdout == "b'value'\nnot_found\n"


def test_only_the_program_links_jemalloc():
    assert "jemalloc" in sluice(PACKAGE / "bin/sluice", program="ldd").stdout
    assert "jemalloc" not in sluice(PACKAGE / "_native.abi3.so", program="ldd").stdout


@pytest.mark.parametrize("start", [[COMMAND], [NEWEST / "bin/python", "-m", "sluice"]])
def test_the_program_sets_the_exit_code_and_gets_the_signals(start):
    assert (
        "--nonsense" in sluice(*start[1:], "demo", "--nonsense", program=start[0], status=2).stderr
    )
    words = [*start, "coordinator", "--listen", "127.0.0.1:0"]
    with subprocess.Popen(words, env=ENVIRONMENT, stdout=subprocess.PIPE) as coordinator:
        try:
            coordinator.stdout.readline()
            assert Path(f"/proc/{coordinator.pid}/exe").samefile(PACKAGE / "bin/sluice")
        finally:
            coordinator.terminate()
    assert coordinator.returncode == 0


def test_a_closed_pipe_ends_the_program():
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "wb") as output:
        assert subprocess.run([COMMAND, "--help"], stdout=output).returncode == -signal.SIGPIPE


def test_the_local_provider_starts_workers(tmp_path):
    config = tmp_path / "sluice.toml"
    config.write_text('[provider]\nkind = "local"\n')
    with Fleet(
        tmp_path, "--config", config, env={"SLUICE_MEMORY": "8MiB"}, program=COMMAND
    ) as fleet:
        fleet.run("scale", 1)
        wait_until(lambda: len(fleet.status()["workers"]) == 1)
        fleet.put({"key": b"value"})
        assert fleet.read_back() == fleet.stored


def test_a_child_inherits_no_descriptor(tmp_path):
    """The wheel has a closefrom of its own. These descriptors take it more than one listing."""
    listing, config = tmp_path / "listing", tmp_path / "sluice.toml"
    config.write_text(f"""[provider]
        kind = "command"
        launch = ["true"]
        terminate = ["true"]
        list = ["sh", "-c", "exec ls /proc/self/fd >>{listing}"]""")
    inherited = [os.open(os.devnull, os.O_RDONLY) for _ in range(500)]
    words = [COMMAND, "coordinator", "--listen", "127.0.0.1:0", "--config", config]
    with subprocess.Popen(words, env=ENVIRONMENT, pass_fds=inherited) as coordinator:
        try:
            found = wait_until(lambda: listing.exists() and listing.read_text().split())
        finally:
            coordinator.terminate()
            for descriptor in inherited:
                os.close(descriptor)
    # The last is the one that ls reads.
    assert set(found) == {"0", "1", "2", "3"}


def test_a_package_without_the_program_defers_to_the_path_or_says_what_is_missing(tmp_path):
    def run(path, status):
        hide = ("--dev-bind", "/", "/", "--tmpfs", PACKAGE / "bin", "--setenv", "PATH", path)
        return sluice(*hide, "sluice", "word", program="bwrap", status=status)

    (tmp_path / "sluice").symlink_to("/bin/echo")
    assert run(f"{COMMAND.parent}:{COMMAND.parent}:{tmp_path}", 0).stdout == "word\n"
    assert "apt-get install libcli11-dev" in run(COMMAND.parent, 1).stderr


def make_certificate(path):
    """Writes a certificate for loopback, with its key."""
    request = "req -x509 -newkey ed25519 -noenc -subj /CN=store -addext subjectAltName=IP:127.0.0.1"
    sluice(*request.split(), "-keyout", path, "-out", path, program="openssl")
    return path


@pytest.fixture
def bucket(tmp_path):
    """Serves TLS, and denies every request. A client that reports the denial trusted the server."""

    class Refuse(BaseHTTPRequestHandler):
        def do_GET(self):
            body = b"<Error><Code>AccessDenied</Code></Error>"
            self.send_response(403)
            self.send_header("Content-Length", len(body))
            self.end_headers()
            self.wfile.write(body)

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(make_certificate(tmp_path / "right.pem"))
    with HTTPServer(("127.0.0.1", 0), Refuse) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever).start()
        yield {
            "AWS_ENDPOINT_URL": f"https://127.0.0.1:{server.server_port}",
            "AWS_ACCESS_KEY_ID": "any",
            "AWS_SECRET_ACCESS_KEY": "any",
            "AWS_REGION": "us-east-1",
        }
        server.shutdown()


@pytest.mark.parametrize(
    "bundle",
    [
        "/etc/ssl/certs/ca-certificates.crt",
        "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",
        "/etc/ssl/ca-bundle.pem",
    ],
)
def test_the_systems_certificates_are_trusted(bucket, bundle, tmp_path):
    def refusal(files, env=bucket):
        return on_old_system("sluice", "purge", "s3://b/p", files=files, env=env, status=1).stderr

    right, wrong = tmp_path / "right.pem", make_certificate(tmp_path / "wrong.pem")
    assert "lack the permission" in refusal({bundle: right})
    assert "certificate" in refusal({bundle: wrong})
    own = bucket | {"AWS_CA_BUNDLE": "/own.pem"}
    assert "lack the permission" in refusal({bundle: wrong, "/own.pem": right}, own)
