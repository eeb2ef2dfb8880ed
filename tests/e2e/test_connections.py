import re
import resource
import socket
from contextlib import ExitStack, suppress

import pytest
from fleet import reserve_port, sluice


def test_a_fleet_with_a_secret_drains_and_admits_nobody_else(start_fleet, tmp_path):
    secret, from_windows, wrong = (tmp_path / name for name in ("secret", "windows", "wrong"))
    secret.write_bytes(b"4f1c9a7e02b85d36a1f0c4e97b2d6a58\n")
    from_windows.write_bytes(b"\xef\xbb\xbf4f1c9a7e02b85d36a1f0c4e97b2d6a58\r\n")
    wrong.write_bytes(b"00000000000000000000000000000000\n")
    fleet = start_fleet(env={"SLUICE_SECRET_FILE": str(secret)})
    fleet.add_worker("a", 32)
    fleet.add_worker("b", 32, "--secret-file", from_windows)
    fleet.fill("a", 8)

    assert "secret" in fleet.run("ls", "--secret-file", wrong, status=1).stderr
    assert "secret" in sluice("ls", "--coordinator", fleet.address, status=1).stderr
    fleet.run("drain", "a", "--wait")
    assert fleet.read_back() == fleet.stored


def test_a_secret_guards_the_data_port_and_stays_out_of_sight(start_fleet, tmp_path):
    secret, log = tmp_path / "secret", tmp_path / "log"
    secret.write_text("4f1c9a7e02b85d36a1f0c4e97b2d6a58")
    guarded = start_fleet(env={"SLUICE_SECRET_FILE": str(secret)})
    with log.open("w") as stderr:
        flags = ("--name", "a", "--memory", "8MiB", "--log-level", "debug")
        worker = guarded.spawn("worker", *flags, stderr=stderr)
    assert worker.stdout.readline() == "worker a joined\n"
    port = re.search(r"serving on (\S+)", log.read_text())[1]

    # A fleet without the secret is misled into sending to that port.
    strangers = start_fleet()
    strangers.add_worker("decoy", 8, "--advertise", port)
    too_large_to_relay = tmp_path / "file"
    too_large_to_relay.write_bytes(bytes(10_000))
    assert "uses a secret" in strangers.run("put", too_large_to_relay, status=1).stderr
    assert guarded.workers()["a"]["objects"] == 0
    assert secret.read_text() not in log.read_text()


def test_silent_strangers_on_every_port_do_not_starve_a_drain(fleet):
    data_port = reserve_port()
    fleet.add_worker("b", 8, "--listen", f"127.0.0.1:{data_port}")
    fleet.add_worker("a", 8)
    fleet.fill("a", 4)
    with ExitStack() as strangers:
        for address in 400 * [("127.0.0.1", data_port), tuple(fleet.address.split(":"))]:
            strangers.enter_context(socket.create_connection(address))
        fleet.run("drain", "a", "--wait")
        assert fleet.read_back() == fleet.stored


def test_a_low_soft_limit_on_open_files_is_raised(start_fleet):
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, hard))
    try:
        pid = start_fleet().coordinator.pid
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))
    assert resource.prlimit(pid, resource.RLIMIT_NOFILE)[0] == min(hard, 65_536)


def test_a_key_nested_too_deep_is_refused(tmp_path):
    (tmp_path / "deep.toml").write_text("a." * 200_000 + "a = 1")
    assert "32 parts" in sluice("simulate", tmp_path / "deep.toml", status=2).stderr


def test_listening_beyond_loopback_needs_a_secret():
    assert "secret" in sluice("coordinator", "--listen", "0.0.0.0:0", status=2).stderr


def test_an_address_in_use_is_named(fleet):
    assert fleet.address in sluice("coordinator", "--listen", fleet.address, status=1).stderr


@pytest.mark.parametrize("junk", [b"GET / HTTP/1.1\r\nHost: x\r\n\r\n", b"\xff" * 64, bytes(64)])
def test_bad_frames_end_only_their_own_connection(fleet, junk):
    fleet.add_worker("a", 8)
    fleet.fill("a", 1)
    host, port = fleet.address.split(":")
    with socket.create_connection((host, int(port)), timeout=20) as peer:
        peer.sendall(junk)
        with suppress(ConnectionResetError):
            while peer.recv(4096):
                pass
    assert fleet.read_back() == fleet.stored
