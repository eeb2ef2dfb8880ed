"""Shared by the tests of the public Coordinator, Client and Worker."""

import os
import re
import signal
import subprocess
import sys
import textwrap
import threading
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest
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
    here = Path(__file__).parent
    ended = subprocess.run(words, cwd=here, capture_output=True, text=True, timeout=PATIENCE)
    assert ended.returncode == 0, ended.stderr
    assert not re.search("Traceback|Warning|Exception", ended.stderr), ended.stderr
    return ended.stdout


@contextmanager
def interrupted_soon():
    """Presses Ctrl-C in a moment, which must end the block."""
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    timer = threading.Timer(0.2, os.kill, [os.getpid(), signal.SIGINT])
    began = time.monotonic()
    try:
        with pytest.raises(KeyboardInterrupt):  # noqa: PT012
            timer.start()
            yield
    finally:
        timer.cancel()
        signal.signal(signal.SIGINT, previous)
    assert time.monotonic() - began < PATIENCE
