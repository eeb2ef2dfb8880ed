"""The page's token and HTTPS, and the warnings about secrets."""

import base64
import json
import secrets
import socket
import ssl
from urllib.parse import urlsplit

import pytest
from fleet import sluice
from web import PageFiles, fetch, make_certificate, openssl

ROUTES = ("", "metrics", "api/status", "api/losses")
TOKEN, SECRET = secrets.token_hex(), secrets.token_hex()


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "page.token").write_bytes(f"\ufeff{TOKEN}\r\n".encode())
    (tmp_path / "secret").write_text(SECRET)


@pytest.fixture
def log(tmp_path):
    with (tmp_path / "log").open("a") as file:
        yield file


def logged(log, words):
    with open(log.name) as lines:
        return [line for line in lines if words in line]


def test_the_token_opens_every_route_and_nothing_else(start_fleet, log):
    flags = ("--http", "0", "--http-token-file", "page.token", "--secret-file", "secret")
    fleet = start_fleet(*flags, stderr=log)
    basic = "Basic " + base64.b64encode(f"anybody:{TOKEN}".encode()).decode()
    for url in (fleet.page + route for route in ROUTES):
        for right in (f"Bearer {TOKEN}", basic):
            assert fetch(url, Authorization=right).status == 200
        for wrong in ("", "Bearer", f"Bearer {TOKEN[:-1]}"):
            refusal = fetch(url, Authorization=wrong)
            assert refusal.status == 401
            assert "token" in refusal.text
            assert "secret" not in refusal.text
    assert logged(log, "warning") == []
    assert "different secrets" in fleet.run("ls", "--secret-file", "page.token", status=1).stderr

    for route in ROUTES:
        assert fetch(fleet.page + route, Authorization=f"Bearer {SECRET}").status == 200
    assert len(logged(log, "127.0.0.1 has opened the page with the secret")) == 1
    assert logged(log, SECRET) == logged(log, TOKEN) == []


def test_a_token_alone_lets_only_the_page_listen_beyond_loopback(network, start_fleet, tmp_path):
    address = f"{network.hub.address}:0"
    (tmp_path / "sluice.toml").write_text('[coordinator]\nhttp_token_file = "page.token"\n')
    flags = ("--http", address, "--config", "sluice.toml")
    page = start_fleet(*flags).page
    assert fetch(page, Authorization="Bearer ").status == 401
    assert fetch(page, Authorization=f"Bearer {TOKEN}", Host="any.example").status == 200
    assert fetch(start_fleet(*flags, "--insecure").page).status == 401
    refusal = sluice("coordinator", "--listen", address, *flags, status=2)
    assert "needs --secret-file" in refusal.stderr


def test_https_sends_the_whole_chain(start_fleet, tmp_path):
    root, root_key = make_certificate(tmp_path, "root")
    middle, middle_key = make_certificate(tmp_path, "middle", "-CA", root, "-CAkey", root_key)
    cert, key = make_certificate(tmp_path, "leaf", "-CA", middle, "-CAkey", middle_key, kind="rsa")
    cert.write_text(cert.read_text() + middle.read_text())
    env = {"SLUICE_HTTP_CERT_FILE": str(cert), "SLUICE_HTTP_KEY_FILE": str(key)}
    fleet = start_fleet("--http", "0", env=env)
    assert fleet.page.startswith("https://127.0.0.1:")
    assert json.loads(fetch(fleet.page + "api/status", trust=root).text) == fleet.status()
    assert fetch(fleet.page, trust=root, Connection="close").text.rstrip().endswith(">")
    with pytest.raises(ConnectionError):
        fetch(fleet.page.replace("https", "http"))


def test_unfinished_handshakes_are_closed_and_lock_nobody_out(start_fleet, tmp_path):
    files = PageFiles(tmp_path)
    fleet = start_fleet("--http", "0", *files.flags)
    for words in [b"\xff" * 100, b"", b"\x16\x03\x01"] * 40:
        address = ("127.0.0.1", urlsplit(fleet.page).port)
        last = fleet.enter_context(socket.create_connection(address, timeout=60))
        last.sendall(words)
    assert files.read(fleet.page + "metrics")
    assert last.recv(1) == b""


def test_a_renewed_certificate_needs_no_restart(start_fleet, tmp_path, log):
    old, key = make_certificate(tmp_path, "old")
    new, new_key = make_certificate(tmp_path, "new")
    cert = tmp_path / "page.crt"
    cert.write_text(old.read_text())
    flags = ("--http", "0", "--http-cert-file", cert, "--http-key-file", key)
    page = start_fleet(*flags, stderr=log).page

    cert.write_text(new.read_text())
    assert [fetch(page, trust=old).status for _ in range(2)] == [200, 200]
    assert len(logged(log, "keeps its earlier certificate")) == 1

    new_key.replace(key)
    assert fetch(page, trust=new).status == 200
    with pytest.raises(ssl.SSLCertVerificationError):
        fetch(page, trust=old)


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("--http-token-file page.token", "--http-token-file: it needs --http"),
        ("--http-cert-file a.crt --http-key-file a.key", "--http-cert-file: it needs --http"),
        ("--http 0 --http-token-file absent", "absent: No such file"),
        ("--http 0 --http-token-file /dev/null", "/dev/null is empty"),
        ("--http 0 --http-token-file utf16", "utf16 must hold one line of text, in UTF-8"),
        ("--http 0 --http-token-file secret --secret-file secret", "secret holds the secret"),
        ("--http 0 --http-cert-file a.crt", "http_cert_file: it needs http_key_file"),
        ("--http 0 --http-key-file a.key", "http_key_file: it needs http_cert_file"),
        ("--http 0 --http-cert-file a.crt --http-key-file absent", "absent: No such file"),
        ("--http 0 --http-cert-file a.crt --http-key-file locked", "locked is encrypted"),
        ("--http 0 --http-cert-file a.crt --http-key-file a.crt", "a.crt holds no private key"),
        ("--http 0 --http-cert-file a.key --http-key-file a.key", "a.key holds no usable cert"),
        ("--http 0 --http-cert-file a.crt --http-key-file b.key", "b.key is not the key of"),
        ("--http 0 --http-cert-file a.crt --http-key-file c.key", "c.key is not the key of"),
    ],
)
def test_a_file_that_cannot_be_used_is_named(tmp_path, words, cause):
    for name, kind in (("a", "ec"), ("b", "ec"), ("c", "ed25519")):
        make_certificate(tmp_path, name, kind=kind)
    openssl("pkey", "-in", "a.key", "-aes256", "-passout", "pass:sesame", "-out", "locked")
    (tmp_path / "utf16").write_text(TOKEN, encoding="utf-16")
    assert cause in sluice("coordinator", "--listen", "0", *words.split(), status=2).stderr


def test_an_empty_path_does_not_leave_the_page_open():
    words = ("coordinator", "--listen", "0", "--http", "0", "--http-token-file", "")
    assert "--http-token-file: the path is empty" in sluice(*words, status=2).stderr


@pytest.mark.parametrize(("length", "warnings"), [(15, 1), (16, 0)])
def test_each_process_warns_once_of_a_short_secret(start_fleet, tmp_path, log, length, warnings):
    (tmp_path / "secret").write_text("é" * length + "\n")
    (tmp_path / "page.token").write_text("t" * length + "\n")
    page = ("--http", "0", "--http-token-file", "page.token")
    parking = ("--park-dir", "parked", "--park-size", "1MB")
    fleet = start_fleet(*page, *parking, env={"SLUICE_SECRET_FILE": "secret"}, stderr=log)
    assert len(logged(log, "the secret has fewer than 16 characters")) == warnings
    assert len(logged(log, "token has fewer than 16 characters")) == warnings
    fleet.spawn("worker", "--name", "a", "--memory", "1MB", stderr=log).stdout.readline()
    assert len(logged(log, "the secret has fewer than 16 characters")) == 2 * warnings
    assert fleet.run("status").stderr.count("openssl rand -hex 32") == warnings
