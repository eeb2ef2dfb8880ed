"""What every contender needs of the machine."""

import mmap
import subprocess
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, nullcontext
from pathlib import Path
from typing import Any

from tests.e2e.network import Namespace

KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30
MADV_POPULATE_WRITE = 23


def huge_pages(size: int, *, touched: bool) -> mmap.mmap:
    memory = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)
    memory.madvise(mmap.MADV_HUGEPAGE)
    if touched:
        memory.madvise(MADV_POPULATE_WRITE)
    return memory


def level_memory(size: int) -> None:
    """Some hypervisors take back pages that lie free, and faulting those costs several times more.

    Using and freeing some just before a run gives every contender the same kind of fresh memory.
    """
    huge_pages(size * 5 // 4, touched=True).close()


def inside(place: Namespace | None) -> AbstractContextManager[None]:
    return place.entered() if place else nullcontext()


def spawn(owner: ExitStack, *words: object, **options: Any) -> subprocess.Popen[str]:
    """Starts a process that ends with `owner`."""
    process = subprocess.Popen([*map(str, words)], stdout=subprocess.PIPE, text=True, **options)
    owner.enter_context(process)
    owner.callback(process.kill)
    return process


def read_line(process: subprocess.Popen[str]) -> str:
    line = process.stdout.readline() if process.stdout else ""
    if not line:
        raise RuntimeError(f"{process.args!r} has ended early")
    return line.strip()


def wait_until(condition: Callable[[], object], every: float = 0.005) -> None:
    give_up_at = time.monotonic() + 60
    while not condition():
        if time.monotonic() > give_up_at:
            raise TimeoutError("still waiting after a minute")
        time.sleep(every)


def memory_of(process: subprocess.Popen[str], field: str) -> int:
    """VmRSS for what is resident now, VmHWM for the peak. Both are 0 once it has ended."""
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(status.partition(f"{field}:")[2].split()[0]) * KIB if field in status else 0
