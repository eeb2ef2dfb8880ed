"""The benchmarks and fault simulations of the manual, each with the fewest runs that it takes."""

import os
import re
import shlex
import subprocess
import sys

import pytest
from fleet import ROOT

# Each command of the manual, and the arguments that make it short.
SHORTENED = {
    "scripts/chaos fleet": "10",
    "scripts/chaos core": "10",
    "scripts/bench large small links --repeats 3 --plot docs/benchmarks.svg": "--repeats 1",
    "scripts/bench bucket bucket-links": "--repeats 1",
    "scripts/bench-waves scale no-notice": "",
    "scripts/bench-waves real": "",
    "scripts/bench-waves random": "5",
    "scripts/bench-waves random --assumed": "5",
    "scripts/bench-waves random --protect": "5",
    "scripts/bench-waves trace p3-trace.csv": "",
    "scripts/bench-ray": "--shape large --repeats 1",
    "python bench/dask/dask_bench.py protect": "--jobs chained_shuffles --modes no-notice --runs 1",
}


def test_every_such_command_in_the_manual_is_listed():
    text = "\n".join(page.read_text() for page in ROOT.glob("docs/*.md"))
    found = re.findall(r"(?:scripts/(?:bench|chaos)|python bench/)[^`#\n]*", text)
    assert {command.strip() for command in found} == SHORTENED.keys()


@pytest.mark.long
@pytest.mark.timeout(600)
@pytest.mark.parametrize("command", SHORTENED)
def test_a_command_prints_its_figures(command, tmp_path):
    trace = tmp_path / "trace.csv"
    trace.write_text("0,add,a\n0,add,b\n0,add,c\n600000,remove,a\n")
    files = {"docs/benchmarks.svg": tmp_path / "plot.svg", "p3-trace.csv": trace}
    words = shlex.split(f"{command} {SHORTENED[command]}")
    words = [(files | {"python": sys.executable}).get(word, word) for word in words]
    output = subprocess.check_output(words, cwd=ROOT, text=True)
    assert re.search(r"\d ?(s|%|[GM]B/s|seeds)(\W|$)", output), output


def test_each_figure_names_a_group():
    words = [sys.executable, "-m", "drains", "--help"]
    env = os.environ | {"PYTHONPATH": "bench", "COLUMNS": "1000"}
    usage = subprocess.check_output(words, cwd=ROOT, env=env, text=True)
    text = (ROOT / "docs/benchmarks.md").read_text().partition("## The planner")[0]
    groups = set(re.findall(r"`([a-z][a-z\d-]*)`", text)) - {"tar"}
    assert "large" in groups
    assert groups <= set(re.search(r"any of (.*)", usage)[1].split(", "))
