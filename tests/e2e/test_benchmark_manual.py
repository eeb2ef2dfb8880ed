"""The benchmarks and fault simulations of the manual run too long, so only names are checked."""

import os
import re
import shlex
import subprocess
import sys

import pytest
from fleet import ROOT
from manual import examples

PAGES = ("docs/architecture.md", "docs/benchmarks.md", "docs/simulate.md")
COMMANDS = [
    shlex.split(line, comments=True)
    for page in PAGES
    for block in examples(page)
    for line in block.splitlines()
    if line.startswith("scripts/")
]


@pytest.fixture(scope="module")
def bench_words():
    """The groups and flags of scripts/bench, which passes its arguments to this module."""
    words = [sys.executable, "-m", "drains", "--help"]
    env = os.environ | {"PYTHONPATH": "bench", "COLUMNS": "1000"}
    usage = subprocess.check_output(words, cwd=ROOT, env=env, text=True)
    return {*re.search(r"any of (.*)", usage)[1].split(", "), *re.findall(r"--\w+", usage)}


@pytest.mark.parametrize("command", COMMANDS, ids=" ".join)
def test_a_command_names_a_script_and_its_modes(command, bench_words):
    script, *arguments = command
    assert os.access(ROOT / script, os.X_OK)
    names = {word for word in arguments if re.fullmatch(r"[a-z-]+", word)}
    if script == "scripts/bench":
        assert names <= bench_words
    else:
        usage = (ROOT / script).read_text().splitlines()[1].partition(":")[0]
        modes = {arguments[0], *(name for name in names if name.startswith("--"))}
        assert modes <= set(re.findall(r"[\w-]+", usage))


def test_each_figure_names_a_group(bench_words):
    text = (ROOT / "docs/benchmarks.md").read_text().partition("## The planner")[0]
    groups = set(re.findall(r"`([a-z][a-z\d-]*)`", text)) - {"tar"}
    assert "large" in groups
    assert groups <= bench_words
