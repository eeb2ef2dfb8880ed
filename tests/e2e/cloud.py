"""A test's side of the provider in process_cloud.py."""

import json
import os
import signal
import sys
from contextlib import suppress
from pathlib import Path

from fleet import PROGRAM, reserve_port


class Cloud:
    """The folder that process_cloud.py keeps its machines in."""

    def __init__(self, folder):
        self.folder = folder
        self.state = folder / "state"
        self.config = folder / "sluice.toml"
        self.address = f"127.0.0.1:{reserve_port()}"
        script = Path(__file__).with_name("process_cloud.py")
        words = [sys.executable, "-S", str(script), str(folder), str(PROGRAM), self.address]
        self.config.write_text(
            '[fleet]\nmax = 3\nreconcile_every = "500ms"\n[provider]\nkind = "command"\n'
            + "".join(f"{a} = {json.dumps([*words, a])}\n" for a in ("launch", "terminate", "list"))
        )
        self.flags = ("--config", self.config, "--state-dir", self.state, "--listen", self.address)

    def launched(self):
        return {path.stem: int(path.read_text()) for path in self.folder.glob("*.pid")}

    def alive(self):
        return {name for name in self.launched() if not (self.folder / f"{name}.gone").exists()}

    def allow(self, step):
        (self.folder / step).touch()

    def configure(self, old, new):
        self.config.write_text(self.config.read_text().replace(old, new))

    def close(self):
        self.allow("answer")
        for name in self.alive():
            with suppress(ProcessLookupError):
                os.killpg(self.launched()[name], signal.SIGKILL)
