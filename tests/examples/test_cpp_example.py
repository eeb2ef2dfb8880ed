"""docs/examples/scheduler.cpp, as this checkout builds it, or as SLUICE_EXAMPLE names it."""

import os
import re
import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PROGRAM = os.getenv("SLUICE_EXAMPLE", ROOT / "build/tests/examples/example_scheduler")


def bound(data_mib):
    return 1.15 * data_mib + 64


def test_it_is_short():
    assert len((ROOT / "docs/examples/scheduler.cpp").read_text().splitlines()) < 150


def test_a_wave_loses_nothing_and_nothing_is_held_twice(tmp_path):
    run = subprocess.run([PROGRAM], cwd=tmp_path, capture_output=True, text=True, check=False)
    print(run.stdout)
    assert run.returncode == 0, run.stderr
    assert run.stdout.endswith("200 of 200 results are intact\n")

    lines = re.findall(r"(\w) held (\d+) MiB, with a peak memory of (\d+) MiB", run.stdout)
    data = {name: int(held) for name, held, _ in lines}
    assert data.keys() == set("abcdefg")
    for name, _, peak in lines:
        assert data[name] <= int(peak) <= bound(data[name]), name
    # A second copy of the data would break the bound, on a leaver and on a receiver alike.
    for names in ("abc", "efg"):
        most = max(data[name] for name in names)
        assert 2 * most > bound(most)
