"""Delays Ethernet frames between two TAP devices, in user space, since few kernels have netem.

The devices take TCP segments of up to 64 KiB whole, so a gigabit is a few thousand frames a second.
"""

import fcntl
import os
import select
import struct
import sys
import time
from collections import deque
from contextlib import ExitStack, suppress

from tests.e2e.network import Host

from .machine import read_line, spawn

# From <linux/if_tun.h>.
TUNSETIFF, TUNSETOFFLOAD = 0x400454CA, 0x400454D0
IFF_TAP, IFF_NO_PI, IFF_VNET_HDR = 0x0002, 0x1000, 0x4000
TUN_F_CSUM, TUN_F_TSO4 = 0x01, 0x02
LARGEST_FRAME = 66_000


def add_delay(owner: ExitStack, host: Host, milliseconds: int) -> None:
    """Delays the host's link each way."""
    with host.hub.entered():
        read_line(spawn(owner, sys.executable, "-m", __name__, milliseconds))
    host.hub.configure(
        "ip",
        "link add bridge1 type bridge",
        "link set bridge1 up",
        "link set near txqueuelen 10000 master bridge1 up",
        "link set far txqueuelen 10000 master bridge0 up",
        f"link set {host.port} master bridge1",
    )


def open_tap(name: str) -> int:
    tap = os.open("/dev/net/tun", os.O_RDWR | os.O_NONBLOCK)
    request = struct.pack("16sH22x", name.encode(), IFF_TAP | IFF_NO_PI | IFF_VNET_HDR)
    fcntl.ioctl(tap, TUNSETIFF, request)
    fcntl.ioctl(tap, TUNSETOFFLOAD, TUN_F_CSUM | TUN_F_TSO4)
    return tap


def forward(near: int, far: int, seconds: float) -> None:
    """The links' rates bound the queue."""
    queue: deque[tuple[float, int, bytes]] = deque()
    while True:
        timeout = max(0, queue[0][0] - time.monotonic()) if queue else None
        for tap in select.select([near, far], [], [], timeout)[0]:
            frame = os.read(tap, LARGEST_FRAME)
            queue.append((time.monotonic() + seconds, far if tap == near else near, frame))
        while queue and queue[0][0] <= time.monotonic():
            _, tap, frame = queue.popleft()
            with suppress(OSError):  # The other device is not up yet.
                os.write(tap, frame)


if __name__ == "__main__":
    taps = open_tap("near"), open_tap("far")
    print("ready", flush=True)
    forward(*taps, int(sys.argv[1]) / 1000)
