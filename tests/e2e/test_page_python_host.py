"""The live page and its server, with the core hosted in Python."""

import asyncio

from browser import browser_fixture, find, search, shows, texts  # noqa: F401
from web import fetch

from sluice import _native as native
from sluice._host import Host

GB = 10**9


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
        shows(browser, "#fleet", "1,000\n100 leaving")
        assert len(texts(browser, "#map i")) == 1000
        assert "worker-0777" in texts(browser, ".worker")[0]
        assert len(texts(browser, ".worker")) == len(texts(browser, ".drain")) == 20

        find(browser, "#more-drains").click()
        assert len(texts(browser, ".drain")) == 100
        search(browser, "worker-0421")
        [row] = texts(browser, ".worker")
        assert "could be saved" in row

        search(browser, "")
        find(browser, "#map [data-key=worker-0333]").click()
        [row] = texts(browser, ".worker")
        assert "worker-0333" in row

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
