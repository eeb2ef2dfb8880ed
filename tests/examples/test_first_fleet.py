"""docs/examples/first_fleet.cpp, and the part of it that docs/embedding.md shows."""

import re
import subprocess
import textwrap
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


def test_the_page_shows_a_part_of_it():
    [block] = re.findall(r"```\w*\n(.*?)```", (ROOT / "docs/embedding.md").read_text(), re.DOTALL)
    assert textwrap.indent(block, "  ") in (ROOT / "docs/examples/first_fleet.cpp").read_text()


def test_the_result_and_the_checkpoint_are_saved():
    program = ROOT / "build/tests/examples/example_first_fleet"
    assert subprocess.check_output([program], text=True) == "a saved 3000 bytes\n"
