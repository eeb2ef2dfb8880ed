"""Hosts in network namespaces, on one bridge, behind shaped links.

The namespaces have no names, and no way out. Each lasts only while a descriptor or a process
holds it, so even a killed test leaves nothing behind.
"""

import ctypes
import os
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

CLONE_NEWNET = 0x40000000
LIBC = ctypes.CDLL(None, use_errno=True)
ENVIRONMENT = os.environ | {"PATH": os.environ["PATH"] + ":/usr/sbin:/sbin"}
# A link with this queue drops no packet. Tests that check a measured rate need it, because a drop
# can stall TCP for 200 ms, which takes a third off the rate of a short sample.
LOSSLESS_QUEUE = "2s"


class NoNetworkError(Exception):
    """This user, or this kernel, cannot make such a network."""


def check(result: int) -> None:
    if result != 0:
        cause = os.strerror(ctypes.get_errno())
        raise NoNetworkError(f"network namespaces need root, or `unshare -rn`: {cause}")


def open_current_namespace() -> int:
    return os.open("/proc/thread-self/ns/net", os.O_RDONLY)


@contextmanager
def coming_back() -> Iterator[None]:
    home = open_current_namespace()
    try:
        # Fails here, and not on the way back, if this user may leave home but not return.
        check(LIBC.setns(home, CLONE_NEWNET))
        try:
            yield
        finally:
            check(LIBC.setns(home, CLONE_NEWNET))
    finally:
        os.close(home)


class Namespace:
    def __init__(self, address: str) -> None:
        self.address = address
        with coming_back():
            check(LIBC.unshare(CLONE_NEWNET))
            self.descriptor = open_current_namespace()

    def close(self) -> None:
        os.close(self.descriptor)

    @contextmanager
    def entered(self) -> Iterator[None]:
        """Sockets and processes that this thread makes meanwhile belong here, for good."""
        with coming_back():
            check(LIBC.setns(self.descriptor, CLONE_NEWNET))
            yield

    def configure(self, tool: str, *lines: str) -> None:
        """Runs lines of `ip` or `tc`."""
        with self.entered():
            result = subprocess.run(
                [tool, "-batch", "-"],
                input="\n".join(lines),
                env=ENVIRONMENT,
                capture_output=True,
                text=True,
            )
        if result.returncode != 0:
            raise NoNetworkError(f"{tool} refused {lines[0]!r} or what follows: {result.stderr}")


class Host(Namespace):
    def __init__(self, hub: Namespace, number: int) -> None:
        super().__init__(f"10.77.0.{number}")
        self.hub = hub
        self.port = f"port{number}"

    def plug_in(self) -> None:
        here = f"/proc/{os.getpid()}/fd/{self.descriptor}"
        self.hub.configure(
            "ip",
            f"link add {self.port} type veth peer name eth0 netns {here}",
            f"link set {self.port} master bridge0 up",
        )
        self.configure(
            "ip", "link set lo up", f"address add {self.address}/24 dev eth0", "link set eth0 up"
        )

    def shape(self, megabits: float, burst: int | None = None, queue: str = "20ms") -> None:
        """Sets the link's rate each way, in Mbit/s. Open connections carry on at the new rate."""
        burst = burst or max(32_768, int(megabits * 512))  # 4 ms of traffic
        tbf = f"root handle 1: tbf rate {megabits}mbit burst {burst} latency {queue}"
        self.configure("tc", f"qdisc replace dev eth0 {tbf}")
        self.hub.configure("tc", f"qdisc replace dev {self.port} {tbf}")

    def cap_flows(self, megabits: float) -> None:
        """Limits each flow that a shaped host sends, as clouds do. Its port picks its bucket."""
        lines = [
            "qdisc add dev eth0 parent 1:1 handle 2: htb",
            "filter add dev eth0 parent 2: prio 1 handle 3: protocol ip u32 divisor 256",
            "filter add dev eth0 parent 2: prio 1 protocol ip u32 match u32 0 0"
            " hashkey mask 0x01fe0000 at 20 link 3:",
        ]
        for bucket in range(256):
            flow = f"2:{bucket + 1:x}"
            lines += [
                f"class add dev eth0 parent 2: classid {flow} htb rate {megabits}mbit"
                " burst 128k cburst 128k quantum 65536",
                f"filter add dev eth0 parent 2: prio 1 protocol ip u32 ht 3:{bucket:x}:"
                f" match u32 0 0 flowid {flow}",
            ]
        self.configure("tc", *lines)

    def traffic(self) -> tuple[int, int]:
        """The bytes that it has sent and received so far, headers included."""
        with self.entered(), open("/proc/thread-self/net/dev") as table:
            fields = table.read().partition("eth0:")[2].split()
        return int(fields[8]), int(fields[0])


class Network(ExitStack):
    """The bridge is in `hub`, which has an address too, and no limit on its rate."""

    def __init__(self) -> None:
        super().__init__()
        self.hosts: list[Host] = []
        self.hub = Namespace("10.77.0.1")
        self.callback(self.hub.close)
        self.hub.configure(
            "ip",
            "link set lo up",
            # Left alone, a bridge changes its hardware address as ports join.
            "link add bridge0 address 02:00:00:00:00:01 type bridge",
            f"address add {self.hub.address}/24 dev bridge0",
            "link set bridge0 up",
        )

    def add_host(self, megabits: float | None = None) -> Host:
        host = Host(self.hub, len(self.hosts) + 2)
        self.callback(host.close)
        self.hosts.append(host)
        host.plug_in()
        if megabits:
            host.shape(megabits)
        return host
