"""The live page's forecasts and figures, in a real browser."""

import re
from pathlib import Path

from browser import browser_fixture, shows, texts  # noqa: F401
from faults import Relay
from fleet import MIB, wait_until

SIZE = r"[\d.]+ [KMG]?B"


def sign_in(browser, fleet):
    secret = Path(fleet.env["SLUICE_SECRET_FILE"]).read_text()
    browser.get(fleet.page.replace("//", f"//:{secret}@"))


def totals_on_page(browser):
    return tuple(texts(browser, f"#{tile} b")[0] for tile in ("held", "saved", "lost"))


def totals_in_status(fleet):
    pattern = f"holds ({SIZE}), saved ({SIZE}), lost ({SIZE})"
    return re.search(pattern, fleet.run("status").stdout).groups()


def test_it_follows_drains_without_a_reload(start_fleet, browser):
    fleet = start_fleet("--http", "0", "--early-copy", "all")
    markup = "<img src=x onerror=alert(1)>"
    for name, objects in {"a": 6, "b": 4, markup: 7}.items():
        fleet.add_worker(name, 8)
        fleet.put({f"{name}-{n}": bytes(MIB) for n in range(objects)}, "--worker", name)
    browser.get(fleet.page)
    shows(browser, ".worker", "6.3 MB of 8.4 MB in 6 objects")
    shows(browser, ".worker", "would lose 1.0 MB")
    shows(browser, ".worker", markup)

    fleet.add_worker("c", 3)
    fleet.run("drain", "a", "--within", "10m")
    assert "left (firm)" in shows(browser, ".drain", "holding 6.3 MB, 6.3 MB safe")
    assert texts(browser, ".drain .transfer.planned")
    assert texts(browser, ".drain .deadline")
    # The early copies are second copies of what the leaver still holds.
    shows(browser, "#held", "17.8 MB")
    fleet.add_worker("new", 6)
    assert "to new (6.3 MB)" in shows(browser, ".drain", "saved 6.3 MB, lost nothing")
    assert len(texts(browser, ".drain .hold, .drain .transfer")) == 2

    fleet.processes[markup].kill()
    shows(browser, ".loss .keys", f"{markup}-0")
    assert browser.find_elements("css selector", "img") == []
    assert browser.get_log("browser") == []


def test_a_leaver_without_room_is_red_until_there_is_room(start_fleet, browser):
    fleet = start_fleet("--http", "0")
    browser.get(fleet.page)
    shows(browser, "#outlook .warn", "No workers")
    fleet.add_worker("a", 16)
    fleet.fill("a", 14, 10**6)
    shows(browser, "#outlook .bad", "1 exposed")

    fleet.run("drain", "a", "--within", "10m")
    advice = "a has no room for 14.0 MB: add a worker, or a parking disk or bucket"
    assert re.search(r"\dm\d\ds left", shows(browser, "#dangers .bad", advice))
    for place in "#outlook", ".drain", ".worker":
        shows(browser, f"{place} .bad", "No room for 14.0 MB")
    assert advice in fleet.run("status").stdout

    fleet.add_worker("b", 32)
    fleet.add_worker("c", 32)
    shows(browser, "#outlook .good", "Safe")
    assert texts(browser, "#dangers") == []


def test_a_leaver_without_time_is_red(network, start_shaped_fleet, browser):
    fleet = start_shaped_fleet("--http", "0", "--max-bandwidth", "2Mbit/s")
    host = network.add_host()
    fleet.add_worker("a", 64, host=host)
    fleet.add_worker("b", 64, host=network.add_host())
    fleet.fill("a", 48)
    sign_in(browser, fleet)
    # At this rate the whole would take over three minutes.
    host.shape(2)
    fleet.run("drain", "a", "--within", "1m")
    advice = re.search(r"in time: [^.]+", shows(browser, "#dangers .bad", "a cannot send"))[0]
    assert advice in fleet.run("status").stdout
    shows(browser, "#outlook .bad", "No time for")


def test_a_suspect_worker_is_neither_safe_nor_lost(start_fleet, browser, tmp_path):
    (tmp_path / "sluice.toml").write_text('[fleet]\nlease = "5m"\n')
    fleet = start_fleet("--http", "0", "--config", tmp_path / "sluice.toml")
    relay = fleet.enter_context(Relay(fleet.address))
    fleet.add_worker("a", 8, "--coordinator", relay.address)
    fleet.add_worker("b", 8)
    fleet.fill("a", 1)
    browser.get(fleet.page)
    shows(browser, "#outlook", "Safe")
    with relay.cut():
        relay.reset()
        shows(browser, "#outlook", "1 suspect")
        assert texts(browser, "#lost b") == ["0 B"]
    shows(browser, "#outlook", "Safe")


def test_it_shows_what_is_unprotected(start_fleet, browser):
    fleet = start_fleet("--http", "0", "--protect", "no-notice")
    fleet.add_worker("a", 8, "--zone", "east")
    fleet.add_worker("b", 3)
    fleet.fill("a", 3)
    browser.get(fleet.page)
    shows(browser, "#protection", "2.1 MB of spare copies, 1.0 MB unprotected")
    assert "east" in shows(browser, ".worker", "1.0 MB unprotected: no other machine")
    shows(browser, "#held", "3.1 MB")
    fleet.processes["a"].kill()
    shows(browser, "#lost", "1.0 MB\nin 1 object")


def test_its_figures_are_those_of_sluice_status(start_fleet, browser):
    fleet = start_fleet("--http", "0")
    sizes = {
        f"w{size}": size for size in (999, 1050, 1150, 1250, 1750, 999_949, 999_950, 2_250_000)
    }
    for name, size in sizes.items():
        fleet.add_worker(name, 8)
        fleet.fill(name, 1, size)
    wait_until(lambda: {name: one["bytes"] for name, one in fleet.workers().items()} == sizes)
    browser.get(fleet.page)
    table = fleet.run("status").stdout
    for name in sizes:
        holds = re.search(rf"^{name} +running +1 +({SIZE})", table, re.MULTILINE)[1]
        shows(browser, f"[data-key='worker {name}']", f"\n{holds} of 8.4 MB")

    fleet.processes["w1250"].kill()
    fleet.run("drain", "w2250000", "--wait")
    wait_until(lambda: totals_in_status(fleet) == ("4.3 MB", "2.2 MB", "1.2 KB"))
    wait_until(lambda: totals_on_page(browser) == totals_in_status(fleet))


def test_its_durations_are_those_of_sluice_status(start_fleet, browser):
    fleet = start_fleet("--http", "0")
    for name in "abc":
        fleet.add_worker(name, 1)
        fleet.fill(name, 1)
    for name, within in {"a": "170s", "b": "10m", "c": "2h"}.items():
        fleet.run("drain", name, "--within", within)
    browser.get(fleet.page)
    table = fleet.run("status").stdout
    # The two are read at different moments, so only the form can agree.
    for name, form in {"a": r"\d+\.\d s", "b": r"\d+m\d\ds", "c": r"\dh\d\dm"}.items():
        assert re.search(rf"^{name} .* {form} +-", table, re.MULTILINE)
        assert re.search(f", {form} left", shows(browser, ".drain", f"{name}\ndrain"))
    edges = {0.0019: "1 ms", 0.9999: "999 ms", 1.25: "1.2 s", 179.99: "180.0 s", 185.9: "3m05s"}
    script = "return arguments[0].map(duration)"
    assert browser.execute_script(script, list(edges)) == list(edges.values())


def test_a_slow_transfer_is_held_once_and_is_not_saved_if_cancelled(
    network, start_shaped_fleet, browser
):
    fleet = start_shaped_fleet("--http", "0")
    host = network.add_host()
    fleet.add_worker("a", 128, host=host)
    fleet.add_worker("b", 128, host=network.add_host())
    fleet.fill("a", 400, MIB // 4)
    sign_in(browser, fleet)
    shows(browser, "#held", "104.9 MB")

    # At this rate the whole would take well over a minute.
    host.shape(10)
    fleet.run("drain", "a")
    progress = set()

    def has_moved_on():
        assert texts(browser, "#held b") == ["104.9 MB"]
        progress.update(re.findall(f"({SIZE}) of 104.9 MB safe", "".join(texts(browser, ".drain"))))
        return len(progress) >= 5 and texts(browser, "#saved b") != ["0 B"]

    wait_until(has_moved_on)
    shows(browser, ".drain", "sending for")
    fleet.run("cancel", "a")
    shows(browser, ".drain", "notice withdrawn")
    shows(browser, "#saved", "0 B\nin 0 drains")
    wait_until(lambda: totals_on_page(browser) == ("104.9 MB", "0 B", "0 B"))
    assert totals_in_status(fleet) == ("104.9 MB", "0 B", "0 B")
