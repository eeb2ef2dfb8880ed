"""The arrows of docs/architecture.md, and the paths that the manual names."""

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
HAS_EFFECTS = (
    r"(thread|mutex|shared_mutex|condition_variable|future|filesystem|.*[fo]stream|cstdio)"
)


def offence(file, header):
    """Why `file` may not include `header`, if it may not."""
    part = next(part for part in ARROWS if file.startswith(part))
    if header.startswith(OURS):
        return None if header.startswith((part, *ARROWS[part])) else "against the arrows"
    standard = re.fullmatch(r"\w+", header)
    if part == "include/" and not standard:
        return "public headers use the standard library alone"
    if part == "coordinator/core/" and not header.startswith(("fmt/", "boost/unordered/")):
        return "the core does no I/O" if re.fullmatch(HAS_EFFECTS, header) or not standard else None
    if header.startswith("jemalloc/") and not file.startswith("worker/store/memory/arena/"):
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
        ("include/sluice/a.h", "spdlog/spdlog.h"),
        ("worker/store/a.cpp", "jemalloc/jemalloc.h"),
    ],
)
def test_a_wrong_include_is_found(file, header):
    assert offence(file, header)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda page: page.name
)
def test_what_the_manual_points_to_exists(page):
    text = page.read_text()
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / (file or page.name)
        assert target.exists(), file
        assert not anchor or anchor in anchors(target), f"{file}#{anchor}"
    folders = "base|bench|cli|coordinator|python|scripts|tests|transfer|worker"
    for path in re.findall(rf"`((?:{folders})/[\w./-]+)`", text):
        assert (ROOT / path).exists(), path
