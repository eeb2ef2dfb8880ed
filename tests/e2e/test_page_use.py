"""The live page by phone, keyboard and screen reader, and with no contact, in a real browser."""

import re
import signal
from contextlib import closing

from browser import (
    PasswordPrompt,
    browser_fixture,  # noqa: F401
    emulate_color_scheme,
    emulate_phone,
    find,
    press,
    search,
    shows,
    tap,
    texts,
    wait_for_updates,
)
from fleet import pause, reserve_port, wait_until
from selenium.webdriver import Keys

EC2 = "ip-10-0-12-131.eu-west-1.compute.internal"
GKE = [f"gke-analytics-prod-spot-pool-highmem-8f3c21ab-{end}" for end in ("x7kq", "m2zd", "b9tw")]
RECEIVERS = [*GKE, "ip-10-0-12-132.eu-west-1.compute.internal", "on-demand"]

# Returns the texts that reach beyond the screen's width or beyond a box that would cut them off.
CUT_OFF = """
    const walker = document.createTreeWalker(document.querySelector("main"), NodeFilter.SHOW_TEXT);
    const cut = [];
    while (walker.nextNode()) {
        const range = new Range();
        range.selectNode(walker.currentNode);
        const cell = walker.currentNode.parentElement.closest(".row > *, .card, main");
        const edge = Math.min(innerWidth, cell.getBoundingClientRect().right);
        if (range.getBoundingClientRect().right > edge + 1) cut.push(walker.currentNode.data);
    }
    return cut"""

# Returns the lowest contrast ratio of any text against the cards, as WCAG defines it.
LOWEST_CONTRAST = """
    const channels = (color) => color.match(/[\\d.]+/g).slice(0, 3).map((c) => c / 255);
    const linear = (c) => (c <= 0.04045 ? c / 12.92 : ((c + 0.055) / 1.055) ** 2.4);
    const luminance = (rgb) =>
        [0.2126, 0.7152, 0.0722].reduce((sum, weight, i) => sum + weight * linear(rgb[i]), 0.05);
    const opacity = (node) =>
        node ? getComputedStyle(node).opacity * opacity(node.parentElement) : 1;
    const card = channels(getComputedStyle(document.querySelector(".card")).backgroundColor);
    return Math.min(...[...document.querySelectorAll("#stale *, main *")].map((node) => {
        const ink = channels(getComputedStyle(node).color)
            .map((c, i) => card[i] + (c - card[i]) * opacity(node));
        const ratio = luminance(ink) / luminance(card);
        return Math.max(ratio, 1 / ratio);
    }))"""


def drain_to_five(fleet):
    """Each receiver has room for only a part of the data. Returns what each got."""
    fleet.add_worker(EC2, 32)
    fleet.fill(EC2, 18)
    for name in RECEIVERS:
        fleet.add_worker(name, 4)
    fleet.run("drain", EC2, "--wait")
    sent_to = fleet.drain_of(EC2)["sent_to"]
    assert len(sent_to) == 5
    return sent_to


def is_on_screen(browser, selector):
    script = """const box = arguments[0].getBoundingClientRect();
        return box.height > 0 && box.top >= 0 && box.bottom <= innerHeight"""
    return browser.execute_script(script, find(browser, selector))


def age(browser):
    return int(
        re.fullmatch(r"These figures are (\d+) seconds? old.", shows(browser, "#age", "old"))[1]
    )


def test_long_names_and_every_receiver_can_be_read(start_fleet, browser):
    fleet = start_fleet("--http", "0")
    sent_to = drain_to_five(fleet)
    total = sum(sent_to.values())
    shares = {f"to {name} ({n / 1e6:.1f} MB, {n / total:.0%})" for name, n in sent_to.items()}
    browser.get(fleet.page)
    shows(browser, ".drain", "Show all 5 receivers")
    assert len(texts(browser, ".receivers li")) == 3

    press(browser, Keys.TAB, Keys.TAB, Keys.ENTER)
    assert set(texts(browser, ".receivers li")) == shares
    assert browser.execute_script(CUT_OFF) == []

    emulate_phone(browser)
    browser.refresh()
    shows(browser, ".drain", "Show all 5 receivers")
    tap(browser, ".receivers button")
    wait_until(lambda: set(texts(browser, ".receivers li")) == shares)
    assert set(texts(browser, ".name")) == {EC2, *RECEIVERS}
    assert browser.execute_script(CUT_OFF) == []
    assert browser.execute_script("return document.documentElement.scrollWidth") == 360


def test_a_search_on_a_phone_needs_no_scrolling(start_fleet, browser):
    fleet = start_fleet("--http", "0")
    drain_to_five(fleet)
    fleet.processes["on-demand"].kill()
    emulate_phone(browser)
    browser.get(fleet.page)
    shows(browser, ".loss", "on-demand")
    assert not is_on_screen(browser, ".worker")
    key = texts(browser, ".loss li")[0]

    for words, found, rows in [
        (key, "Found 1 lost key.", [".loss"]),
        ("12-132", "Found 1 worker, 1 drain.", [".worker", ".drain .name"]),
        ("nobody", "Nothing matches.", []),
        ("m2zd", "Found 1 worker, 1 drain.", [".worker", ".drain .name"]),
    ]:
        search(browser, words)
        assert texts(browser, "#matches") == [found]
        for selector in "#filter", "#matches", "#outlook", "#lost", *rows:
            assert is_on_screen(browser, selector), selector
    assert texts(browser, ".worker .name") == [GKE[1]]
    assert GKE[1] in texts(browser, ".receivers li")[0]


def test_updates_leave_the_selection_the_focus_and_a_screen_reader_alone(start_fleet, browser):
    fleet = start_fleet("--http", "0")
    drain_to_five(fleet)
    fleet.add_worker("z", 32)
    fleet.fill("z", 16)
    fleet.run("drain", "z", "--within", "175s")
    browser.get(fleet.page)
    shows(browser, "#announcement", "No room for data on 1 leaving worker. Nothing is lost.")

    def select(selector):
        browser.execute_script(
            "getSelection().selectAllChildren(arguments[0])", find(browser, selector)
        )

    def selected():
        return browser.execute_script("return getSelection().toString()")

    toggle = find(browser, "[data-key='drain 1'] button")
    toggle.send_keys(Keys.ENTER)
    select("#dangers span")
    before = selected()
    browser.execute_script("""
        window.spoken = [];
        const observer = new MutationObserver((changes) =>
            spoken.push(...changes.map((change) => change.target.textContent)));
        for (const region of document.querySelectorAll("[role=status], [role=alert], [aria-live]"))
            observer.observe(region, {childList: true, characterData: true, subtree: true});""")
    wait_for_updates(browser, 3)
    assert selected() != before
    assert re.fullmatch(r" ?\d+\.\d s left\.", selected())
    assert browser.execute_script("return spoken") == []

    # The leaver's row is first while it needs attention, and then has to change places.
    select("[data-key='worker z'] .name")
    assert texts(browser, ".worker .name")[0] == "z"
    fleet.run("cancel", "z")
    fleet.add_worker("a", 64)
    wait_until(lambda: texts(browser, ".worker .name")[0] == "a")
    assert selected() == "z"

    # Newer drains and more workers leave no place for either row among the first twenty.
    names = [f"w{n}" for n in range(21)]
    for name in names:
        fleet.add_worker(name, 1)
    shows(browser, "#more-workers", "20 of 28")
    fleet.run("drain", *names, "--wait")
    shows(browser, "#more-drains", "20 of 23")
    assert selected() == "z"
    assert browser.switch_to.active_element == toggle
    assert toggle.get_attribute("aria-expanded") == "true"
    assert "Safe" in browser.execute_script("return spoken")[-1]


def test_with_no_contact_it_says_how_old_its_figures_are(start_fleet, browser):
    fleet = start_fleet("--http", "0")
    fleet.add_worker("a", 8)
    emulate_phone(browser)
    browser.get(fleet.page)
    shows(browser, "#outlook", "Safe")

    pause(fleet.coordinator)
    shows(browser, "#stale", "No contact with the coordinator: it is not answering.")
    assert age(browser) >= 5
    fleet.coordinator.send_signal(signal.SIGCONT)
    shows(browser, "#link", "live")
    assert texts(browser, "#stale") == []

    fleet.coordinator.kill()
    shows(browser, "#stale", "it cannot be reached")
    first = age(browser)
    wait_until(lambda: age(browser) > first)
    assert texts(browser, "#link") == ["no contact"]
    shows(browser, "#outlook", "Unknown\nat last contact: Safe")
    shows(browser, ".worker", "0 B of 8.4 MB")
    browser.execute_script("scrollTo(0, document.body.scrollHeight)")
    assert is_on_screen(browser, "#age")
    for scheme in "light", "dark":
        emulate_color_scheme(browser, scheme)
        assert browser.execute_script(LOWEST_CONTRAST) >= 4.5


def test_a_cancelled_password_prompt_does_not_come_back(start_fleet, browser, tmp_path):
    port = reserve_port()

    def start(secret):
        (tmp_path / "secret").write_text(secret)
        return start_fleet("--http", port, env={"SLUICE_SECRET_FILE": str(tmp_path / "secret")})

    old, new = "old-" * 10, "new-" * 10
    fleet = start(old)
    with closing(PasswordPrompt(browser, old)) as prompt:
        browser.get(fleet.page)
        shows(browser, "#link", "live")
        prompt.password, prompt.count = None, 0
        fleet.close()
        start(new)
        shows(browser, "#stale", "it needs a password")
        first = age(browser)

        wait_until(lambda: age(browser) >= first + 3)
        assert prompt.count == 1

        prompt.password = new
        find(browser, "#sign-in").click()
        shows(browser, "#link", "live")
        assert prompt.count == 2
        wait_for_updates(browser, 1)
