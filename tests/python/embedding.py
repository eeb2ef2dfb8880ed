"""Shared by the tests of the public Coordinator, Client and Worker."""

import subprocess
import sys
import textwrap
from contextlib import ExitStack, contextmanager

from fleet import PROGRAM

# No test waits this long unless it fails.
PATIENCE = 30


@contextmanager
def native_worker(coordinator, name):
    words = [PROGRAM, "worker", "--name", name, "--memory", "8MiB"]
    with ExitStack() as stack:
        process = stack.enter_context(
            subprocess.Popen([*words, "--coordinator", coordinator.address], stdout=subprocess.PIPE)
        )
        stack.callback(process.kill)
        process.stdout.readline()
        yield process


def run_python(program, *arguments):
    """Runs the program to a clean exit in an interpreter of its own, and returns its output."""
    words = [sys.executable, "-X", "dev", "-c", textwrap.dedent(program), *arguments]
    ended = subprocess.run(words, capture_output=True, text=True, timeout=PATIENCE)
    assert (ended.returncode, ended.stderr) == (0, "")
    return ended.stdout
