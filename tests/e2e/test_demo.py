import os
import re
import select
import signal
import subprocess
from pathlib import Path

import pytest
from fleet import ENVIRONMENT, PROGRAM, sluice, wait_until


def children_of(parent):
    found = []
    for stat in Path("/proc").glob("[0-9]*/stat"):
        try:
            if int(stat.read_text().rpartition(")")[2].split()[1]) == parent:
                found.append(int(stat.parent.name))
        except OSError:
            continue
    return found


@pytest.mark.alone
def test_the_demo_loses_data_only_where_it_drains_at_once():
    output = sluice("demo").stdout
    at_once = re.search(r"objects read back intact +360 of 360 +(\d+) of 360", output)
    assert int(at_once[1]) <= 300
    assert output.count("is killed 3 s before its deadline") == 2
    assert output.count("hears its notice") == 10
    assert "\x1b" not in output


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_demo_leaves_no_process(number):
    with subprocess.Popen([PROGRAM, "demo"], env=ENVIRONMENT, stdout=subprocess.DEVNULL) as demo:
        try:
            wait_until(lambda: len(children_of(demo.pid)) == 6)
            workers = [os.pidfd_open(pid) for pid in children_of(demo.pid)]
        finally:
            demo.send_signal(number)
    assert demo.returncode != 0
    for worker in workers:
        assert select.select([worker], [], [], 10)[0]
        os.close(worker)
