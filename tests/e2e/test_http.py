import base64
import json
import re
import socket
import time
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from fleet import MIB, ROOT, sluice, wait_until
from web import fetch, metrics, promtool


@pytest.fixture
def fleet(start_fleet):
    return start_fleet("--http", "0")


def test_the_routes_are_read_only_and_on_loopback(fleet):
    fleet.add_worker("a", 8)
    assert fleet.page.startswith("http://127.0.0.1:")
    assert fetch(fleet.page + "healthz").text == "ok\n"
    assert json.loads(fetch(fleet.page + "api/status").text) == fleet.status()
    assert not re.search(r"""(src|href)=["']?(?!["']?data:)|https?://""", fetch(fleet.page).text)
    head = fetch(fleet.page, "HEAD")
    assert (head.status, head.text) == (200, "")
    assert fetch(fleet.page + "nothing").status == 404
    assert fetch(fleet.page + "api/status", "POST").status == 405
    assert fetch(fleet.page + "api/status", Host="localhost:1").status == 200
    assert fetch(fleet.page + "api/status", Host="rebound.example").status == 403


def test_beyond_loopback_it_needs_a_token_or_the_secret(network, start_fleet, tmp_path):
    address = f"{network.hub.address}:0"
    refusal = sluice("coordinator", "--listen", "0", "--http", address, status=2)
    assert "needs --http-token-file" in refusal.stderr
    (tmp_path / "secret").write_text("open:sesame\n")
    fleet = start_fleet("--http", address, "--secret-file", tmp_path / "secret")
    assert fleet.page.startswith(f"http://{network.hub.address}:")
    assert fetch(fleet.page + "metrics").status == 401


def test_with_a_secret_only_healthz_is_open(start_fleet, tmp_path):
    (tmp_path / "secret").write_text("open:sesame\n")
    page = start_fleet("--http", "0", "--secret-file", tmp_path / "secret").page

    def basic(login):
        return "Basic " + base64.b64encode(login.encode()).decode()

    wrong = ["", "Bearer", "Bearer open", "Basic ====", "Basic !", basic("open:sesame"), basic(":")]
    right = ["Bearer open:sesame", *(basic(f"{user}:open:sesame") for user in ("", "a", "ab"))]
    for route in ("", "metrics", "api/status"):
        assert {fetch(page + route, Authorization=each).status for each in wrong} == {401}
        assert {fetch(page + route, Authorization=each).status for each in right} == {200}
    assert fetch(page + "healthz").status == 200


def test_idle_and_garbled_connections_lock_nobody_out(fleet):
    address = ("127.0.0.1", urlsplit(fleet.page).port)
    for words in [b"", b"GET / HT", b"\xff" * 100, b"GET /" + b"x" * 50_000] * 30:
        fleet.enter_context(socket.create_connection(address)).sendall(words)
    assert fetch(fleet.page + "healthz").status == 200


def test_metrics_tell_of_exposure_blindness_and_loss(fleet):
    odd = 'a"\\é'
    fleet.add_worker("leaver", 8)
    fleet.fill("leaver", 3)
    fleet.add_spot_worker(odd, 2)
    fleet.metadata[odd].close()
    blind = 'sluice_worker_cannot_see_notices{worker="a\\"\\\\é"}'
    seen = wait_until(lambda: (now := metrics(fleet.page)).get(blind) and now)
    assert seen['sluice_worker_forecast_lost_bytes{worker="leaver"}'] == MIB
    assert seen['sluice_worker_notice_seconds{worker="a\\"\\\\é"}'] == 120
    assert seen["sluice_lost_bytes_total"] == 0
    assert "loses 1.0 MB" in fleet.run("status").stdout

    fleet.run("drain", "leaver", "--within", "3s", "--wait", status=3)
    seen = wait_until(lambda: (now := metrics(fleet.page))["sluice_lost_bytes_total"] and now)
    assert (seen["sluice_saved_bytes_total"], seen["sluice_lost_bytes_total"]) == (2 * MIB, MIB)
    exposition = fetch(fleet.page + "metrics").text
    promtool("check", "metrics", text=exposition)

    # The report is corrected, but no counter goes back.
    fleet.add_worker("late", 8)
    wait_until(lambda: metrics(fleet.page)["sluice_saved_bytes_total"] == 3 * MIB)
    assert metrics(fleet.page)["sluice_lost_bytes_total"] == MIB
    fleet.processes["late"].kill()
    wait_until(lambda: metrics(fleet.page)["sluice_vanished_bytes_total"] == MIB)

    served = set(re.findall(r"# TYPE (\w+)", exposition))
    assert set(re.findall(r"sluice_\w+", (ROOT / "deploy/alerts.yml").read_text())) <= served
    assert set(re.findall(r"sluice_\w+", (ROOT / "docs/operating.md").read_text())) == served


def test_the_alert_rules_fire_when_they_should():
    promtool("test", "rules", Path(__file__).with_name("alerts_test.yml"))


def test_watch_keeps_the_forecast_live(fleet):
    fleet.add_worker("a", 8)
    fleet.fill("a", 2)
    lines = fleet.spawn("status", "--watch").stdout
    assert "IF NOTICED NOW" in lines.readline()
    assert "loses 2.1 MB" in lines.readline()
    fleet.add_worker("b", 8)
    give_up_at = time.monotonic() + 30
    while not re.match(r"a .* saved in ", lines.readline()):
        assert time.monotonic() < give_up_at
