"""What `sluice put` and `sluice get` show while they run, on a real terminal and on a pipe."""

import os
import pty
import re
import select
import signal
import subprocess
import termios
from contextlib import suppress

import pytest
from fleet import MIB, digests, pause

ERASE = "\x1b[K"


class Terminal:
    """Runs one command with its standard error on a pseudo-terminal."""

    def __init__(self, fleet, *words, columns=80):
        self.master, slave = pty.openpty()
        fleet.callback(os.close, self.master)
        termios.tcsetwinsize(slave, (24, columns))
        fleet.env["TERM"] = "xterm"
        self.process = fleet.spawn(*words, stderr=slave)
        os.close(slave)
        self.text = ""

    def read(self):
        assert select.select([self.master], [], [], 30)[0], self.text
        self.text += os.read(self.master, 4096).decode()

    def wait_for(self, pattern):
        while not re.search(pattern, self.text):
            self.read()

    def finish(self, status=0):
        """Returns the lines that stay on the screen."""
        with suppress(OSError):  # Linux's sign that the other end has closed
            while True:
                self.read()
        assert self.process.wait(30) == status
        lines = [line.rpartition("\r")[2] for line in self.text.split("\r\n")]
        return [line.replace(ERASE, "") for line in lines if line != ERASE and line]


@pytest.fixture
def folder(fleet):
    """Two files that are a batch each. The first goes to worker a, and the second to b."""
    for name in "ab":
        fleet.add_worker(name, 16)
    fleet.put({"2": b"older"}, "--worker", "b")
    folder = fleet.folder / "files"
    folder.mkdir()
    for name in "12":
        (folder / name).write_bytes(fleet.random.randbytes(MIB))
    return folder


def test_put_redraws_one_line_and_erases_it(fleet, folder):
    os.mkfifo(folder / "pipe")
    pause(fleet.processes["b"])
    put = Terminal(fleet, "put", folder)
    put.wait_for(r"\r50%, 1 of 2 files, 1.0 MB of 2.1 MB, ")
    fleet.processes["b"].send_signal(signal.SIGCONT)
    (warning,) = put.finish()
    assert warning.startswith(f"sluice: skipping {folder / 'pipe'}")
    assert put.process.stdout.read() == "stored 2 objects, 2.1 MB\n"


@pytest.mark.parametrize("keys", ["", "12"])
def test_get_shows_its_totals_and_ends_cleanly_at_an_interrupt(fleet, folder, keys):
    fleet.run("put", folder)
    pause(fleet.processes["b"])
    get = Terminal(fleet, "get", "--to", fleet.folder / "out", *keys)
    get.wait_for(r"\r50%, 1 of 2 files, 1.0 MB of 2.1 MB, ")
    get.process.send_signal(signal.SIGINT)
    assert get.finish(status=1) == ["sluice: interrupted"]
    assert digests(fleet.folder / "out") == {"1": digests(folder)["1"]}


def test_the_line_fits_a_narrow_terminal(fleet, folder):
    put = Terminal(fleet, "put", folder, columns=20)
    assert put.finish() == []
    assert max(map(len, put.text.replace(ERASE, "").split("\r"))) == 19


def test_a_pipe_gets_plain_lines_and_may_be_closed(fleet, folder):
    pause(fleet.processes["b"])
    unread = fleet.spawn("put", "--worker", "b", folder, stderr=subprocess.PIPE)
    unread.stderr.close()
    put = fleet.spawn("put", "--worker", "b", folder, stderr=subprocess.PIPE)
    line = put.stderr.readline()
    fleet.processes["b"].send_signal(signal.SIGCONT)
    assert re.fullmatch(r"0%, 0 of 2 files, 0 B of 2.1 MB, 0 B/s, [\d.]+ m?s\n", line)
    assert (put.wait(30), unread.wait(30)) == (0, 0)


def test_one_large_file_shows_its_parts(network, shaped_fleet, tmp_path):
    shaped_fleet.add_worker("a", 32, host=network.add_host(200))
    (tmp_path / "large").write_bytes(os.urandom(24 * MIB))
    for words in (("put", tmp_path / "large"), ("get", "large", "--to", tmp_path / "out")):
        command = Terminal(shaped_fleet, *words)
        assert command.finish() == []
        percents = [*map(int, re.findall(r"(\d+)%, 0 of 1 file, ", command.text))]
        assert percents == sorted(percents)
        assert any(0 < percent < 100 for percent in percents), words
