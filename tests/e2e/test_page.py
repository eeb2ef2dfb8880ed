"""The live page in a real browser. Set SCREENSHOTS to a folder to see what the tests saw."""

import asyncio
import os

import pytest
from browser import chromium, texts
from fleet import wait_until
from web import fetch

from sluice import _native as native
from sluice._host import Host

GB = 10**9


@pytest.fixture
def browser(tmp_path, request):
    with chromium(tmp_path / "profile") as started:
        yield started
        if folder := os.getenv("SCREENSHOTS"):
            started.save_screenshot(f"{folder}/{request.node.name}.png")


def shows(browser, selector, words):
    return wait_until(lambda: [text for text in texts(browser, selector) if words in text])


def test_it_follows_drains_without_a_reload(start_fleet, browser):
    fleet = start_fleet("--http", "0", "--early-copy", "all")
    markup = "<img src=x onerror=alert(1)>"
    for name, objects in {"a": 6, "b": 4, markup: 7}.items():
        fleet.add_worker(name, 8)
        fleet.put({f"{name}-{n}": bytes(1 << 20) for n in range(objects)}, "--worker", name)
    browser.get(fleet.page)
    assert "would lose 1.0 MB" in shows(browser, ".worker", "6.3 MB of 8.4 MB in 6 objects")[0]
    shows(browser, ".worker", markup)

    fleet.add_worker("c", 3)
    fleet.run("drain", "a", "--within", "2m")
    assert "left (firm)" in shows(browser, ".drain", "holding 6.3 MB, 6.3 MB safe")[0]
    assert texts(browser, ".drain .transfer.planned")
    assert texts(browser, ".drain .deadline")
    fleet.add_worker("new", 6)
    assert "to new (6.3 MB)" in shows(browser, ".drain", "saved 6.3 MB, lost nothing")[0]
    assert len(texts(browser, ".drain .hold, .drain .transfer")) == 2

    fleet.run("drain", "b", markup, "--within", "3s", "--wait", status=3)
    assert "no worker had room" in shows(browser, ".drain", "objects lost")[0]
    shows(browser, "#tiles .card", "Lost\n8.4 MB")
    assert texts(browser, "img") == []
    assert browser.get_log("browser") == []


def test_it_shows_what_is_unprotected_and_what_a_death_has_lost(start_fleet, browser):
    fleet = start_fleet("--http", "0", "--protect", "no-notice")
    fleet.add_worker("a", 8, "--zone", "east")
    fleet.add_worker("b", 3)
    fleet.fill("a", 3)
    browser.get(fleet.page)
    shows(browser, "#protection", "2.1 MB of spare copies, 1.0 MB unprotected")
    assert "east" in shows(browser, ".worker", "1.0 MB unprotected: no other machine")[0]
    fleet.processes["a"].kill()
    shows(browser, "#protection", "a went without notice, and lost 1.0 MB in 1 object (a-000")
    shows(browser, "#tiles .card", "Lost\n1.0 MB")
    assert browser.get_log("browser") == []


def test_it_takes_the_secret_as_a_password_and_tells_when_it_is_stale(
    start_fleet, browser, tmp_path
):
    (tmp_path / "secret").write_text("sesame")
    fleet = start_fleet("--http", "0", env={"SLUICE_SECRET_FILE": str(tmp_path / "secret")})
    fleet.add_worker("a", 8)
    browser.get(fleet.page.replace("//", "//me:sesame@"))
    shows(browser, ".worker", "0 B of 8.4 MB")
    fleet.coordinator.kill()
    shows(browser, "#link", "no contact")


async def thousand_workers(look):
    """The real core and server, with made-up workers. A tenth of them are noticed."""

    def execute(command):
        if isinstance(command, native.Probe):
            bulk = (GB // 25, 1, 0.04)
            host.post(native.Probed(command.id, (0.001, bulk, bulk)))
        elif isinstance(command, native.Sync):
            objects = [(f"{command.worker}/{n}", 1, GB, None) for n in range(5)]
            host.post(native.CopiesReported([command.worker], objects))
            host.post(native.Synced(command.id, command.worker))

    host = Host(None, execute)
    for n in range(1, 1001):
        held = 60 if n == 777 else 5 if n % 10 == 0 else n * 7 % 25
        host.post(native.WorkerJoined(n, f"worker-{n:04}", f"vm-{n}", 64 * GB, grace=30.0))
        host.post(native.Usage(n, held * GB, held))
    await asyncio.sleep(1)
    for n in range(10, 1001, 10):
        host.post(native.Noticed(n, native.Notice("aws", 300.0 + n / 10)))
    try:
        await asyncio.to_thread(look, host.serve("0"))
    finally:
        host.close()


def test_it_stays_usable_with_a_thousand_workers(browser):
    def look(page):
        browser.get(page)
        shows(browser, "#tiles .card", "1,000\n100 leaving")
        assert len(texts(browser, "#map i")) == 1000
        assert "worker-0777" in texts(browser, ".worker")[0]
        assert len(texts(browser, ".worker")) == len(texts(browser, ".drain")) == 20

        browser.find_element("id", "more-drains").click()
        assert len(texts(browser, ".drain")) == 100
        browser.find_element("id", "filter").send_keys("worker-0421")
        [row] = texts(browser, ".worker")
        assert "could be saved" in row
        browser.refresh()
        shows(browser, "#link", "live")

    asyncio.run(thousand_workers(look))


def test_healthz_fails_while_the_host_is_stuck():
    async def scenario():
        host = Host(None, print)
        url = host.serve("0") + "healthz"
        stuck = fetch(url)  # this blocks the host's own loop
        alive = await asyncio.to_thread(fetch, url)
        host.close()
        return stuck.status, alive.status

    assert asyncio.run(scenario()) == (503, 200)
