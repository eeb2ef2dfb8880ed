"""Every code block of docs/python.md. A comment on a line of its own is what the block prints."""

import re

import pytest
from embedding import run_python
from manual import examples

BLOCKS = examples("docs/python.md")


@pytest.mark.parametrize("number", range(len(BLOCKS)))
def test_a_block_prints_what_it_says(number):
    said = re.findall(r"^ *# (.*)", BLOCKS[number], re.M)
    assert said
    assert run_python(BLOCKS[number]).splitlines() == said
