"""The live page of a core that Python hosts."""

import asyncio
import logging
from collections.abc import Callable
from pathlib import Path

from sluice import _native
from sluice._error import Error
from sluice._log import log_note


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
    ) -> None:
        self._core = core
        self._log = log
        self._mailbox = _native.Mailbox()
        secret = _read_secret(secret_file) if secret_file else ""
        self._monitor = _native.Monitor(self._mailbox, address, secret)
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
