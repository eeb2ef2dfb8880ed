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

import pytest
from fleet import PROGRAM

import sluice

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


class DictStore(sluice.ObjectStore):
    """Keeps each value as it is given, with its ObjectInfo."""

    def __init__(self, values=()):
        self.objects = {}
        for key, value in dict(values).items():
            self.add(key, value)

    def add(self, key, value):
        self.objects[key] = sluice.ObjectInfo(key, 0, len(value)), value

    def values(self):
        return {key: bytes(value) for key, (_, value) in self.objects.copy().items()}

    def totals(self):
        sizes = [info.size for info, _ in self.objects.copy().values()]
        return sum(sizes), len(sizes)

    def list(self):
        return (info for info, _ in self.objects.copy().values())

    def read(self, key):
        return self.objects.get(key)

    def reserve(self, info):
        return bytearray(info.size)

    def accept(self, info, buffer):
        if info.key in self.objects and self.objects[info.key][0].version >= info.version:
            return False
        self.objects[info.key] = info, buffer
        return True

    def drop(self, key, version):
        if key in self.objects and self.objects[key][0].version == version:
            del self.objects[key]
