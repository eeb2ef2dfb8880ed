"""What can go wrong between hosts, and with a disk."""

import itertools
import json
import socket
import subprocess
import threading
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest
from fleet import PROGRAM, wait_until
from network import ENVIRONMENT


def nft(host, *words):
    try:
        with host.entered():
            result = subprocess.run(
                ["nft", *words], env=ENVIRONMENT, capture_output=True, text=True
            )
    except FileNotFoundError:
        pytest.skip("this fault needs nftables")
    if result.returncode != 0:
        pytest.skip(f"this kernel refuses the fault: {result.stderr}")
    return result.stdout


class Filter:
    """Applies an nftables action to the packets that enter or leave a host, until `lift`."""

    def __init__(self, host, action, incoming=None, outgoing=None):
        self.host = host
        lines = ["add table ip fault"]
        for hook, match in (("input", incoming), ("output", outgoing)):
            if match:
                lines += [
                    f"add chain ip fault {hook} {{ type filter hook {hook} priority 0; }}",
                    f"add rule ip fault {hook} {match} counter {action}",
                ]
        nft(host, "; ".join(lines))

    def lift(self):
        """Checks that the fault has hit some packet."""
        listing = json.loads(nft(self.host, "--json", "list", "table", "ip", "fault"))
        nft(self.host, "delete table ip fault")
        rules = [item["rule"] for item in listing["nftables"] if "rule" in item]
        assert any(part.get("counter", {}).get("packets") for r in rules for part in r["expr"])


def partition(host, other):
    return Filter(host, "drop", f"ip saddr {other.address}", f"ip daddr {other.address}")


class Garbler:
    """Stands before a worker's data port. Once armed, it flips a byte in some of what comes in.

    nftables could do that too, but not in a user namespace.
    """

    FRONT, BACK = 7001, 7002
    FLIPPED_READS = (3, 30, 90, 200)

    def __init__(self, host):
        self.host = host
        self.flags = ("--listen", f"{host.address}:{self.BACK}")
        self.flags += ("--advertise", f"{host.address}:{self.FRONT}")
        self.reads = None
        self.flips = 0
        with host.entered():
            self.listener = socket.create_server((host.address, self.FRONT))
        self.acceptor = threading.Thread(target=self.accept)
        self.acceptor.start()

    def arm(self):
        self.reads = itertools.count()

    def close(self):
        self.listener.shutdown(socket.SHUT_RDWR)
        self.acceptor.join()
        self.listener.close()

    def accept(self):
        with suppress(OSError), self.host.entered():
            while True:
                outer, _ = self.listener.accept()
                threading.Thread(target=self.relay, args=[outer], daemon=True).start()

    def relay(self, outer):
        with outer, socket.socket() as inner, suppress(OSError):
            inner.connect((self.host.address, self.BACK))
            answers = threading.Thread(target=self.pump, args=[inner, outer, bytes], daemon=True)
            answers.start()
            self.pump(outer, inner, self.garble)
            answers.join()

    def pump(self, source, target, change):
        with suppress(OSError):
            target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := source.recv(8192):
                target.sendall(change(data))
        with suppress(OSError):
            target.shutdown(socket.SHUT_RDWR)

    def garble(self, data):
        if not self.reads or len(data) < 1400 or next(self.reads) not in self.FLIPPED_READS:
            return data
        self.flips += 1
        return data[:700] + bytes([data[700] ^ 0x5A]) + data[701:]


class Relay:
    """Stands before a port. It can reset its connections, and pass nothing on while it is cut."""

    def __init__(self, target):
        host, _, port = target.rpartition(":")
        self.target = (host, int(port))
        self.listener = socket.create_server((host, 0))
        self.address = f"{host}:{self.listener.getsockname()[1]}"
        self.connections = []
        self.passing = threading.Event()
        self.passing.set()
        self.threads = [threading.Thread(target=self.accept)]
        self.threads[0].start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.listener.shutdown(socket.SHUT_RDWR)
        self.threads[0].join()
        self.reset()
        self.passing.set()
        for thread in self.threads:
            thread.join()
        for each in (self.listener, *self.connections):
            each.close()

    @contextmanager
    def cut(self):
        self.passing.clear()
        yield
        self.passing.set()

    def reset(self):
        for connection in self.connections.copy():
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def accept(self):
        with suppress(OSError):
            while True:
                ends = (self.listener.accept()[0], socket.socket())
                self.connections += ends
                ends[1].connect_ex(self.target)
                for source, target in (ends, ends[::-1]):
                    self.threads.append(threading.Thread(target=self.pump, args=[source, target]))
                    self.threads[-1].start()

    def pump(self, source, target):
        with suppress(OSError):
            target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := source.recv(1 << 16):
                self.passing.wait()
                target.sendall(data)
        self.passing.wait()
        with suppress(OSError):
            target.shutdown(socket.SHUT_WR)


def false_clock(file):
    """The environment of a process whose wall clock is off by the seconds in `file`."""
    library = PROGRAM.with_name("libfalse_clock.so")
    assert library.exists()
    file.write_text("0")
    return {"LD_PRELOAD": str(library), "FALSE_CLOCK": str(file)}


@contextmanager
def small_disk(folder, size):
    """A tmpfs, in a mount namespace that lasts only as long as the process that holds it."""
    folder.mkdir()
    script = f'mount -t tmpfs -o size={size} tmpfs "$0" && echo mounted && read -r _'
    command = ["unshare", "--mount", "sh", "-c", script, folder]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        if not holder.stdout.readline():
            pytest.skip("mounting a tmpfs needs root, or `unshare -r`")
        yield Path(f"/proc/{holder.pid}/root", folder.relative_to("/"))


def restart_coordinator(fleet, *flags, env=None):
    """Starts another on the same address, and waits until it listens."""
    fleet.coordinator.kill()
    fleet.coordinator.wait()
    usual, fleet.env = fleet.env, fleet.env | (env or {})
    fleet.coordinator = fleet.spawn("coordinator", "--listen", fleet.address, *flags)
    fleet.env = usual
    assert fleet.address in fleet.coordinator.stdout.readline()


def wait_for_all_objects(fleet):
    wait_until(lambda: keys(fleet) >= fleet.stored.keys())


def keys(fleet):
    return {entry["key"] for entry in json.loads(fleet.run("ls", "--json").stdout)["objects"]}


def decisions(event_log):
    """The kind of each decision so far."""
    return [json.loads(line)["kind"] for line in event_log.read_text().split("\n")[:-1]]


def wait_for_journalled_drain(state_dir):
    wait_until(lambda: b"noticed_at" in (state_dir / "journal").read_bytes())
