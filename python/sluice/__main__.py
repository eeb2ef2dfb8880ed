"""Starts the `sluice` program, for the command of that name and for `python -m sluice`."""

import os
import shutil
import signal
import sys
from pathlib import Path
from typing import NoReturn

from sluice import _native

_NO_PROGRAM = """\
sluice: this package was built without the program, which needs more libraries. On Debian 12:
  apt-get install libcli11-dev libjemalloc-dev libspdlog-dev libtomlplusplus-dev
Then install the package again, with pip's --force-reinstall and --no-cache-dir."""


def _find_program() -> str | None:
    bundled = Path(_native.__file__).parent / "bin" / "sluice"
    if bundled.exists():
        return str(bundled)
    # A package that was built without the program must not hide one that is further on the PATH.
    folders = [Path(folder).resolve() for folder in os.get_exec_path()]
    own = Path(sys.argv[0]).parent.resolve()
    while own in folders:
        del folders[: folders.index(own) + 1]
    return shutil.which("sluice", path=os.pathsep.join(map(str, folders)))


def main() -> NoReturn:
    """Replaces this process with the program, which so gets its signals and sets its exit code."""
    program = _find_program()
    if program is None:
        sys.exit(_NO_PROGRAM)
    # Python ignores these signals, and the program would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.execv(program, [program, *sys.argv[1:]])


if __name__ == "__main__":
    main()
