"""`sluice put` and `sluice get` of a folder, as whole commands, beside `tar`."""

import os
import random
import shutil
import subprocess
import tempfile
import time
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path

from .fleet import BUILD, Fleet
from .machine import KIB, MIB, level_memory
from .results import Results

# The files are in memory by default, because a disk's delays would hide Sluice's own.
SCRATCH = os.environ.get("TMPDIR", "/dev/shm")
# The path and size of each file.
Tree = Iterable[tuple[str, int]]


def timed(*words: object, env: dict[str, str] | None = None) -> float:
    """Returns milliseconds."""
    level_memory(256 * MIB)
    began = time.perf_counter()
    subprocess.run([*map(str, words)], env=env, stdout=subprocess.DEVNULL, check=True)
    return 1000 * (time.perf_counter() - began)


def write_tree(folder: Path, tree: Tree) -> None:
    for name, size in tree:
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(os.urandom(size))


def start_fleet(owner: ExitStack, *, tls: bool, workers: int, journal: Path | None) -> Fleet:
    env = {"SLUICE_STATE_DIR": str(journal)} if journal else {}
    fleet = owner.enter_context(Fleet(tls=tls, env=env))
    for _ in range(workers):
        fleet.add_worker()
    return fleet


def compare(title: str, tree: Tree, repeats: int, workers: int = 1) -> Results:
    """A fleet of several workers also keeps a journal."""
    results = Results(title)
    with tempfile.TemporaryDirectory(dir=SCRATCH) as scratch:
        source, archive = Path(scratch, "source"), Path(scratch, "source.tar")
        write_tree(source, tree)
        subprocess.run(["tar", "-cf", archive, "-C", source, "."], check=True)
        for _run in range(repeats):
            # GNU tar does not read the files if its archive is /dev/null.
            results.add("tar -c", timed("tar", "-cf", "/dev/zero", "-C", source, "."), "ms")
            target = tempfile.mkdtemp(dir=scratch)
            for row in ("tar -x", "tar -x over files"):
                results.add(row, timed("tar", "-xf", archive, "-C", target), "ms")
            shutil.rmtree(target)

            for tls, suffix in ((False, ""), (True, ", with TLS")):
                target = tempfile.mkdtemp(dir=scratch)
                journal = Path(tempfile.mkdtemp(dir=scratch)) if workers > 1 else None
                commands = [
                    ("put", ("put", source), "tar -c"),
                    ("get", ("get", "--to", target), "tar -x"),
                ]
                if not tls:
                    commands += [
                        ("put over keys", ("put", source), "tar -c"),
                        ("get over files", ("get", "--to", target), "tar -x over files"),
                    ]
                with ExitStack() as owner:
                    fleet = start_fleet(owner, tls=tls, workers=workers, journal=journal)
                    for row, words, peer in commands:
                        took = timed(BUILD / "sluice", *words, env=fleet.env)
                        results.add(row + suffix, took, "ms", peer)
                subprocess.run(["diff", "--recursive", "--brief", source, target], check=True)
                shutil.rmtree(target)
    return results


def files(_: ExitStack, repeats: int) -> Results:
    tree = ((f"{index:05}", KIB) for index in range(50_000))
    return compare("50,000 files of 1 KiB in one folder", tree, repeats)


def file_trees(_: ExitStack, repeats: int) -> Results:
    """Most files are small and most bytes are in large ones, as in a project's folder."""
    dice = random.Random(1)
    tree = (
        ("/".join(f"{index // 5:012b}") + f"/{index}", int(dice.lognormvariate(7.5, 2)))
        for index in range(10_000)
    )
    title = "10,000 files of mixed sizes, 12 folders deep, on three workers with a journal"
    return compare(title, tree, repeats, workers=3)
