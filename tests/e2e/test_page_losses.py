"""What the live page says of lost data, in a real browser."""

from browser import (
    INSECURE_HOST,
    browser_fixture,  # noqa: F401
    find,
    requests_for,
    search,
    shows,
    texts,
    wait_for_updates,
)
from fleet import wait_until
from selenium.webdriver import Keys


def paste(browser):
    """Returns the lines on the clipboard."""
    field = browser.execute_script(
        "return document.body.appendChild(document.createElement('textarea'))"
    )
    field.send_keys(Keys.CONTROL, "v")
    text = wait_until(lambda: field.get_property("value"))
    browser.execute_script("arguments[0].remove()", field)
    return text.splitlines()


def test_a_death_is_lost_until_its_keys_are_stored_again_or_removed(start_fleet, browser):
    fleet = start_fleet("--http", "0")
    fleet.add_worker("a", 8)
    fleet.add_worker("b", 8)
    fleet.fill("a", 3)
    browser.get(fleet.page)
    shows(browser, "#lost .good", "0 B")
    fleet.processes["a"].kill()
    shows(browser, "#lost .bad", "3.1 MB")
    [loss] = fleet.status()["losses"]
    assert loss["cause"]
    assert loss["cause"] in shows(browser, ".loss", "3.1 MB in 3 objects")
    assert texts(browser, ".loss .name, .loss li") == ["a", "a-0000", "a-0001", "a-0002"]

    fleet.put({"a-0001": b"again"})
    shows(browser, "#lost .bad", "2.1 MB")
    assert texts(browser, ".loss li") == ["a-0000", "a-0002"]
    fleet.run("rm", "a-0000", "a-0002")
    shows(browser, "#lost .good", "0 B")
    assert texts(browser, "#losses-card") == []


def test_a_failed_drain_is_lost_once_and_stays_in_view(start_fleet, browser):
    fleet = start_fleet("--http", "0")
    fleet.add_worker("a", 8)
    fleet.fill("a", 3)
    browser.get(fleet.page)
    fleet.run("drain", "a", "--within", "1s", "--wait", status=3)
    shows(browser, "#dangers .bad", "a is past its deadline with 3.1 MB not saved: add a worker")
    shows(browser, "#outlook .bad", "Overdue with 3.1 MB")
    assert texts(browser, "#lost b") == ["0 B"]

    fleet.processes["a"].kill()
    shows(browser, ".loss", "3.1 MB in 3 objects, in drain 1")
    assert texts(browser, "#lost b") == ["3.1 MB"]
    assert texts(browser, "#dangers") == []

    fleet.add_worker("stays", 8)
    names = [f"w{n}" for n in range(25)]
    for name in names:
        fleet.add_worker(name, 1)
    fleet.run("drain", *names, "--wait")
    shows(browser, "#more-drains", "20 of 26")
    shows(browser, ".drain .bad", "lost 3.1 MB, saved nothing")
    script = "return arguments[0].getBoundingClientRect().bottom <= innerHeight"
    assert browser.execute_script(script, find(browser, ".loss"))

    fleet.put({f"a-{n:04}": b"again" for n in range(3)})
    shows(browser, "#lost .good", "0 B")
    find(browser, "#more-drains").click()
    shows(browser, ".drain", "lost 3.1 MB, saved nothing; not listed as lost now")


def test_all_lost_keys_can_be_seen_searched_and_copied(start_fleet, browser):
    fleet = start_fleet("--http", "0", "--insecure")
    fleet.add_worker("a", 8)
    fleet.add_worker("b", 8)
    fleet.fill("a", 450, 100)
    keys = sorted(fleet.stored)
    fleet.processes["a"].kill()
    browser.get(fleet.page.replace("127.0.0.1", INSECURE_HOST))
    assert browser.execute_script("return navigator.clipboard") is None
    shows(browser, ".loss", "450 objects")
    wait_for_updates(browser, 1)
    assert requests_for(browser, "api/losses") == 0

    find(browser, "#copy").click()
    shows(browser, "#copied", "Copied 450 keys")
    assert paste(browser) == keys

    find(browser, ".loss [data-key=all]").click()
    seen = []
    for page in "1 to 200", "201 to 400", "401 to 450":
        shows(browser, ".loss", f"{page} of 450")
        seen += texts(browser, ".loss li")
        find(browser, ".loss [data-key=Next]").click()
    assert seen == keys

    search(browser, " A-044")
    shows(browser, "#matches", "Found 10 lost keys.")
    assert texts(browser, ".loss li") == keys[440:]
    find(browser, "#copy").click()
    shows(browser, "#copied", "Copied 10 keys")
    assert paste(browser) == keys[440:]
    wait_for_updates(browser, 3)
    assert requests_for(browser, "api/losses") == 1

    fleet.put({keys[445]: b"again"})
    shows(browser, "#matches", "Found 9 lost keys.")
    assert keys[445] not in texts(browser, ".loss li")


def test_a_million_keys_and_objects_without_a_key(start_fleet, browser):
    """The coordinator is real, but the losses in its answers are made up in the browser."""
    source = """
        const key = (n) => `key-${String((n * 7919) % 1e6).padStart(6, "0")}`;
        const losses = (keys) => [{
            id: 1, worker: "a", at: 1e9, cause: "it died", drain: null, lost_bytes: 1e9,
            lost_objects: 1e6 + 7, lost_keys: Array.from({length: keys}, (_, n) => key(n))}];
        const realFetch = fetch;
        window.fetch = async (url, options) => {
            const reply = await realFetch(url, options);
            const keys = url.pathname.endsWith("losses") ? 1e6 : 100;
            return Response.json({...await reply.json(), losses: losses(keys)}, reply);
        };"""
    browser.execute_cdp_cmd("Page.addScriptToEvaluateOnNewDocument", {"source": f"{{{source}}}"})
    browser.get(start_fleet("--http", "0").page)
    shows(browser, ".loss", "1,000,007 objects")
    find(browser, ".loss [data-key=all]").click()
    assert "No key is known for 7 objects" in shows(browser, ".loss", "1 to 200 of 1,000,000")
    assert len(browser.find_elements("css selector", "*")) < 400
    search(browser, "987654")
    assert texts(browser, ".loss li") == ["key-987654"]


def test_a_worker_that_is_not_back_after_a_restart_is_not_called_safe(
    start_fleet, browser, tmp_path
):
    (tmp_path / "sluice.toml").write_text('[fleet]\nlease = "10m"\n')
    flags = ("--http", "0", "--state-dir", tmp_path / "state", "--config", tmp_path / "sluice.toml")
    fleet = start_fleet(*flags)
    worker = fleet.add_worker("doomed", 8)
    fleet.fill("doomed", 1)
    wait_until(lambda: b"doomed" in (tmp_path / "state" / "journal").read_bytes())
    for process in (fleet.coordinator, worker):
        process.kill()
        process.wait()
    fleet = start_fleet(*flags)
    browser.get(fleet.page)
    shows(browser, "#outlook .bad", "1 awaited")
    shows(browser, "#lost .warn", "0 B")
    assert "doomed has not returned" in fleet.run("status").stdout
