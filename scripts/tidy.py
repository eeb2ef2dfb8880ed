"""Runs clang-tidy on the batches that have the given files, unless they have passed as they are.

A pass is remembered under a hash of the tool, its settings, the compile command, and every file
that the batch includes.
"""

import hashlib
import json
import os
import re
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path.cwd()
BUILD = ROOT / "build"
PASSES = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "sluice-tidy"
TIDY = ["clang-tidy-22", "-p", "build", "--quiet", "--extra-arg=-Wno-unknown-warning-option"]


def fingerprint(command: str, settings: bytes) -> str:
    words = shlex.split(command)
    output = words.index("-o")
    del words[output : output + 2]
    rule = subprocess.run([*words, "-M"], cwd=BUILD, capture_output=True, text=True, check=True)
    digest = hashlib.sha256(settings + command.replace(str(ROOT), "").encode())
    for name in shlex.split(rule.stdout.replace("\\\n", " "))[1:]:
        digest.update((BUILD / name).read_bytes())
    return digest.hexdigest()


def passes(file: str, command: str | None, settings: bytes) -> bool:
    try:
        mark = PASSES / fingerprint(command, settings) if command else None
    except subprocess.CalledProcessError:
        mark = None  # clang-tidy will say what is wrong
    if mark and mark.exists():
        return True
    result = subprocess.run([*TIDY, file], capture_output=True, text=True, check=False)
    if result.returncode != 0:
        print(result.stdout, result.stderr, sep="", flush=True)
    elif mark:
        mark.touch()
    return result.returncode == 0


def sources_in(unit: Path) -> list[Path]:
    if unit.parent.name != "Unity":
        return [unit]
    return [Path(name).resolve() for name in re.findall(r'#include "(.+)"', unit.read_text())]


def main(files: list[str]) -> int:
    PASSES.mkdir(parents=True, exist_ok=True)
    entries = json.loads((BUILD / "compile_commands.json").read_text())
    commands = {Path(entry["file"]).resolve(): entry["command"] for entry in entries}
    version = subprocess.run([TIDY[0], "--version"], capture_output=True, check=True).stdout
    settings = version + shlex.join(TIDY).encode() + (ROOT / ".clang-tidy").read_bytes()
    unit_of = {source: unit for unit in commands for source in sources_in(unit)}
    sources = [Path(file).resolve() for file in files]
    units = sorted({unit_of.get(source, source) for source in sources})

    def check(unit: Path) -> bool:
        return passes(str(unit), commands.get(unit), settings)

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        results = list(pool.map(check, units))
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
