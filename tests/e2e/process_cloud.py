"""A provider's three commands, for machines that are processes. A machine stays listed after its
worker has died. The files `boot` and `answer` let workers start, and launches return."""

import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

folder, program, coordinator, action = Path(sys.argv[1]), *sys.argv[2:5]


def wait_for(name):
    give_up_at = time.monotonic() + 60
    while not (folder / name).exists():
        assert time.monotonic() < give_up_at
        time.sleep(0.05)


if action == "launch":
    machine = "m-" + os.environ["SLUICE_LAUNCH_TOKEN"]
    if not (folder / f"{machine}.pid").exists():
        process = subprocess.Popen(
            [sys.executable, "-S", *sys.argv[:4], "boot", machine],
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        draft = folder / f"{machine}.draft"
        draft.write_text(str(process.pid))
        draft.rename(draft.with_suffix(".pid"))
    wait_for("answer")
    print(machine)
elif action == "boot":
    wait_for("boot")
    identity = ["--name", sys.argv[5], "--machine-id", sys.argv[5]]
    os.execl(program, program, "worker", "--memory=16MiB", "--coordinator", coordinator, *identity)
elif action == "terminate":
    with suppress(ProcessLookupError):
        os.killpg(int((folder / f"{sys.argv[5]}.pid").read_text()), signal.SIGKILL)
    (folder / f"{sys.argv[5]}.gone").touch()
else:
    for path in folder.glob("*.pid"):
        if not path.with_suffix(".gone").exists():
            print(path.stem)
