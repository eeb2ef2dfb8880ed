"""The dependencies that docs/architecture.md allows, and the paths that the manual names."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]

VALUES = ("sluice/", "base/")
# What each part may include beside itself. The first one that a file is in counts.
ARROWS = {
    "include/": ("sluice/",),
    "base/": VALUES,
    "transfer/": VALUES,
    "coordinator/core/": VALUES,
    "coordinator/sim/": (*VALUES, "coordinator/core/"),
    "coordinator/": (*VALUES, "transfer/"),
    "worker/": (*VALUES, "transfer/"),
    "cli/": (*VALUES, "transfer/", "coordinator/", "worker/"),
    "python/": (*VALUES, "transfer/", "coordinator/", "worker/"),
}
OURS = (*VALUES, *ARROWS, "tests/", "bench/", ".")
# The state machines, and the files among them that do their I/O.
DECIDES = ("coordinator/core/", "coordinator/server/", "worker/agent/")
DOES_IO = (
    "coordinator/server/coordinator.cpp",
    "coordinator/server/journal/journal.cpp",
    "coordinator/server/journal/journal.h",
)
# What a state machine may include that is not standard. All else of ours has, or may have, effects.
WITHOUT_EFFECTS = (
    *DECIDES,
    *(f"sluice/{name}.h" for name in ("error", "fleet", "log", "policy", "status", "types")),
    *("base/", "fmt/", "boost/unordered/", "xxhash.h"),
    *(
        f"transfer/rpc/{name}.h"
        for name in ("address", "codec", "limits", "messages", "missing", "status_json")
    ),
    "transfer/net/frame.h",
    "transfer/data/objects.h",
    "sluice/worker.h",
)
HAS_EFFECTS = (
    r"thread|mutex|shared_mutex|condition_variable|future|filesystem|.*[fo]stream|cstdio|ctime"
    r"|base/file\.h"
)


def decides(file):
    return file.startswith(DECIDES) and not file.startswith(DOES_IO)


def has_effects(header):
    if re.fullmatch(HAS_EFFECTS, header) or header.startswith(DOES_IO):
        return True
    return not re.fullmatch(r"\w+", header) and not header.startswith(WITHOUT_EFFECTS)


def offence(file, header):
    """Why `file` may not include `header`, if it may not."""
    part = next(part for part in ARROWS if file.startswith(part))
    if decides(file) and has_effects(header):
        return "a state machine does no I/O"
    if header.startswith(OURS):
        return None if header.startswith((part, *ARROWS[part])) else "against the arrows"
    if part == "include/" and not re.fullmatch(r"\w+", header):
        return "public headers use the standard library alone"
    if header.startswith("jemalloc/") and not file.startswith("worker/store/memory/jemalloc/"):
        return "jemalloc cannot be loaded into Python"
    return None


def test_includes_follow_the_arrows():
    includes = {
        (str(path.relative_to(ROOT)), header)
        for part in ARROWS
        for pattern in ("*.cpp", "*.h")
        for path in (ROOT / part).rglob(pattern)
        for header in re.findall(r'^\s*#\s*include\s*[<"](.+?)[>"]', path.read_text(), re.M)
    }
    assert ("coordinator/core/core.cpp", "coordinator/core/core.h") in includes
    assert {include: why for include in includes if (why := offence(*include))} == {}


@pytest.mark.parametrize(
    ("file", "header"),
    [
        ("worker/a.cpp", "coordinator/core/core.h"),
        ("coordinator/server/a.cpp", "worker/agent/gate.h"),
        ("transfer/a.cpp", "../worker/agent/gate.h"),
        ("coordinator/core/a.cpp", "transfer/data/engine.h"),
        ("coordinator/core/a.cpp", "boost/asio.hpp"),
        ("coordinator/core/a.cpp", "mutex"),
        ("coordinator/core/a.cpp", "base/file.h"),
        ("coordinator/server/a.cpp", "coordinator/server/journal/journal.h"),
        ("coordinator/server/a.cpp", "coordinator/providers/runner.h"),
        ("coordinator/server/journal/a.cpp", "fcntl.h"),
        ("worker/agent/a.cpp", "transfer/net/network.h"),
        ("worker/agent/a.cpp", "worker/store/storage.h"),
        ("worker/agent/a.cpp", "thread"),
        ("include/sluice/a.h", "spdlog/spdlog.h"),
        ("worker/store/a.cpp", "jemalloc/jemalloc.h"),
    ],
)
def test_a_wrong_include_is_found(file, header):
    assert offence(file, header)


def test_state_machines_read_no_clock_and_no_entropy():
    sources = [path for part in DECIDES for path in (ROOT / part).rglob("*") if path.is_file()]
    reads = re.compile(r"clock::now\(|random_device")
    readers = {str(path.relative_to(ROOT)) for path in sources if reads.search(path.read_text())}
    assert readers == {"coordinator/server/coordinator.cpp"}


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda page: page.name
)
def test_what_the_manual_points_to_exists(page):
    text = page.read_text()
    # A lambda in C++ looks like a link.
    prose = re.sub(r"```cpp.*?```", "", text, flags=re.DOTALL)
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / (file or page.name)
        assert target.exists(), file
        assert not anchor or anchor in anchors(target), f"{file}#{anchor}"
    folders = "base|bench|cli|coordinator|python|scripts|tests|transfer|worker"
    for path in re.findall(rf"`((?:{folders})/[\w./-]+)`", text):
        assert (ROOT / path).exists(), path
