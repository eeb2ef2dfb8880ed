"""Headless Chromium, with everything off that would leave this machine."""

import itertools
import json
import os
import shutil
import threading
from contextlib import contextmanager, suppress

import pytest
import websocket
from fleet import wait_until
from selenium import webdriver

FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync --disable-dev-shm-usage --no-proxy-server"
)
# Chromium takes this name to loopback, but does not trust it as it trusts 127.0.0.1.
INSECURE_HOST = "fleet.test"
PHONE = {"width": 360, "height": 640, "deviceScaleFactor": 2, "mobile": True}


@contextmanager
def chromium(profile, width=1280, height=900):
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
    for flag in [*FLAGS.split(), f"--user-data-dir={profile}", f"--window-size={width},{height}"]:
        options.add_argument(flag)
    rules = f"MAP {INSECURE_HOST} 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
    options.add_argument(f"--host-resolver-rules={rules}")
    if os.geteuid() == 0:
        options.add_argument("--no-sandbox")
    options.set_capability("goog:loggingPrefs", {"browser": "WARNING"})
    # With the driver's path given, Selenium downloads nothing.
    service = webdriver.ChromeService(shutil.which("chromedriver"))
    with webdriver.Chrome(options, service) as browser:
        yield browser


@pytest.fixture(name="browser")
def browser_fixture(tmp_path, request):
    """Set SCREENSHOTS to a folder to see what the tests saw."""
    # The browser has to start inside a test's network, if the test has one.
    if "network" in request.fixturenames:
        request.getfixturevalue("network")
    with chromium(tmp_path / "profile") as browser:
        yield browser
        if folder := os.getenv("SCREENSHOTS"):
            browser.save_screenshot(f"{folder}/{request.node.name}.png")
        log = browser.get_log("browser")
        assert [entry for entry in log if entry["source"] != "network"] == []


def texts(browser, selector):
    """Returns the text of the visible nodes, read in one step because rows come and go."""
    script = """return [...document.querySelectorAll(arguments[0])]
        .filter(node => node.checkVisibility()).map(node => node.innerText)"""
    return browser.execute_script(script, selector)


def shows(browser, selector, words):
    """Waits for a node that has these words, and returns its text."""
    try:
        return wait_until(lambda: [text for text in texts(browser, selector) if words in text])[0]
    except AssertionError as timeout:
        timeout.add_note(f"{words!r} is not in {selector}: {texts(browser, selector)}")
        raise


def find(browser, selector):
    return browser.find_element("css selector", selector)


def search(browser, words):
    field = find(browser, "#filter")
    field.send_keys(webdriver.Keys.CONTROL, "a")
    field.send_keys(words or webdriver.Keys.BACKSPACE)


def press(browser, *keys):
    webdriver.ActionChains(browser).send_keys(*keys).perform()


def emulate_phone(browser):
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", PHONE)
    browser.execute_cdp_cmd("Emulation.setTouchEmulationEnabled", {"enabled": True})


def emulate_color_scheme(browser, scheme):
    features = [{"name": "prefers-color-scheme", "value": scheme}]
    browser.execute_cdp_cmd("Emulation.setEmulatedMedia", {"features": features})


def tap(browser, selector):
    script = """arguments[0].scrollIntoView({block: "center"});
        const box = arguments[0].getBoundingClientRect();
        return {x: box.x + box.width / 2, y: box.y + box.height / 2}"""
    point = browser.execute_script(script, find(browser, selector))
    for kind, points in ("touchStart", [point]), ("touchEnd", []):
        browser.execute_cdp_cmd("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})


def requests_for(browser, path):
    """Counts the page's finished requests."""
    script = """performance.setResourceTimingBufferSize(100000);
        return performance.getEntriesByType("resource")
            .filter(entry => entry.name.endsWith(arguments[0])).length"""
    return browser.execute_script(script, path)


def wait_for_updates(browser, count):
    before = requests_for(browser, "api/status")
    wait_until(lambda: requests_for(browser, "api/status") > before + count)


class PasswordPrompt:
    """Answers the browser's prompts as a user would: with `password`, or else with Cancel."""

    def __init__(self, browser, password):
        self.password = password
        self.count = 0
        self.ids = itertools.count(1)
        address = browser.capabilities["goog:chromeOptions"]["debuggerAddress"]
        url = f"ws://{address}/devtools/page/{browser.current_window_handle}"
        self.socket = websocket.create_connection(url, suppress_origin=True, http_no_proxy=["*"])
        self.send("Fetch.enable", handleAuthRequests=True)
        self.socket.recv()
        self.thread = threading.Thread(target=self.answer_until_closed)
        self.thread.start()

    def send(self, method, **params):
        self.socket.send(json.dumps({"id": next(self.ids), "method": method, "params": params}))

    def answer_until_closed(self):
        with suppress(websocket.WebSocketConnectionClosedException, BrokenPipeError):
            while message := self.socket.recv():
                self.answer(json.loads(message))

    def answer(self, event):
        request = event.get("params", {}).get("requestId")
        if event.get("method") == "Fetch.requestPaused":
            self.send("Fetch.continueRequest", requestId=request)
        elif event.get("method") == "Fetch.authRequired":
            self.count += 1
            login = {"response": "ProvideCredentials", "username": "me", "password": self.password}
            reply = login if self.password else {"response": "CancelAuth"}
            self.send("Fetch.continueWithAuth", requestId=request, authChallengeResponse=reply)

    def close(self):
        self.socket.abort()
        self.thread.join()
        self.socket.shutdown()
