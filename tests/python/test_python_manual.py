"""Every code block of docs/python.md. A comment on a line of its own is what the block prints."""

import os
import re
import textwrap

import pytest
from embedding import run_python
from fleet import PROGRAM
from manual import examples

BLOCKS = examples("docs/python.md")
ASSUMED = """
import sluice

with sluice.Coordinator() as coordinator, sluice.Client(coordinator.address) as client:
"""


@pytest.mark.parametrize("number", range(len(BLOCKS)))
def test_a_block_prints_what_it_says(number, monkeypatch):
    monkeypatch.setenv("PATH", str(PROGRAM.parent), prepend=os.pathsep)
    block = BLOCKS[number]
    said = re.findall(r"^ *# (.*)", block, re.M)
    assert said
    program = block if "import sluice" in block else ASSUMED + textwrap.indent(block, "    ")
    assert run_python(program).splitlines() == said
