"""The live page of a core that Python hosts."""

import asyncio
import logging
import os
from collections.abc import Callable
from pathlib import Path
from typing import TypeAlias

from sluice import _native
from sluice._error import Error
from sluice._log import log_note

File: TypeAlias = str | os.PathLike[str] | None

# Each row is a setting's name, the name of its value in the help, and its help.
FILE_SETTINGS = [
    ("http_token_file", "FILE", "The page's read-only token, needed beyond loopback"),
    ("http_cert_file", "FILE", "Serve the page over HTTPS, with this PEM certificate chain"),
    ("http_key_file", "FILE", "That certificate's private key, not encrypted"),
]


def given_paths(**files: File) -> dict[str, str]:
    """Leaves out the files that are None.

    An empty path, as from a variable that is not set, is refused: it would leave the page open.
    """
    paths = {name: os.fspath(file) for name, file in files.items() if file is not None}
    for name, path in paths.items():
        if not path:
            raise Error(f"{name}: the path is empty")
    return paths


def _read_secret(file: str) -> str:
    try:
        secret = Path(file).read_text(encoding="utf-8-sig").strip()
    except (OSError, UnicodeError) as error:
        raise Error(f"secret_file: {error}") from None
    if not secret:
        raise Error(f"secret_file: {file} is empty")
    return secret


class Page:
    """Gives the native server the status or the losses whenever it asks.

    Use a Page only on the loop that made it.
    """

    def __init__(
        self,
        core: Callable[[], _native.Core | None],
        address: str,
        secret_file: str | None,
        log: logging.Logger,
        **files: str,
    ) -> None:
        """The keywords in `files` are those of FILE_SETTINGS."""
        self._core = core
        self._log = log
        self._mailbox = _native.Mailbox()
        secret = _read_secret(secret_file) if secret_file else ""
        self._monitor = _native.Monitor(self._mailbox, address, secret, **files)
        self.url = self._monitor.page
        self._loop = asyncio.get_running_loop()
        self._loop.add_reader(self._mailbox, self._answer)

    def close(self) -> None:
        self._loop.remove_reader(self._mailbox)
        self._monitor.close()

    def _answer(self) -> None:
        for message in self._mailbox.take():
            if isinstance(message, _native.Note):
                log_note(message, self._log)
            elif isinstance(message, _native.Question) and (core := self._core()):
                self._monitor.answer(message, core)
