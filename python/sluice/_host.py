"""What every adapter needs to host the core on an asyncio loop."""

import asyncio
import json
import logging
import time
from collections import deque
from collections.abc import Callable
from typing import cast

from sluice import _native
from sluice._error import Error
from sluice._log import log_note, logger
from sluice._page import Page
from sluice._policy import Policy, policy_settings
from sluice._status import DrainReport, Status

# A step that fails returns no wake-up time, so the core is woken after this many seconds.
_RETRY_AFTER_BUG = 0.25
# The loop has other work, so a long queue of events is taken in slices.
_LONGEST_TURN = 0.02


class Host:
    """Feeds the core its events in order, hands its commands to `execute`, and wakes it on time.

    Use it only on the loop that made it. No fault in a step or a command reaches that loop.
    """

    def __init__(
        self,
        policy: Policy | None,
        execute: "Callable[[_native.Command], None]",
        *,
        own_machine: str = "",
        ledger: _native.LedgerOptions | None = None,
        log: logging.Logger = logger,
    ) -> None:
        unix_epoch = time.time() - time.monotonic()
        self.core = _native.Core(policy_settings(policy), own_machine, unix_epoch, ledger)
        self._execute = execute
        self._log = log
        self._loop = asyncio.get_running_loop()
        self._events: deque[_native.Event] = deque()
        self._turn: asyncio.Handle | None = None
        self._timer: asyncio.Handle | None = None
        self._wake_at: float | None = None
        self._page: Page | None = None
        self._closed = False

    def post(self, event: "_native.Event") -> None:
        """Queues an event for the loop's next turn. `execute` may call it."""
        if self._closed:
            return
        self._events.append(event)
        if self._turn is None:
            self._turn = self._loop.call_soon(self._take_turn)

    def flush(self) -> None:
        """Runs every queued event now. `execute` must not call it."""
        self._run(until=float("inf"))

    def status(self) -> Status:
        return cast(Status, json.loads(self.core.status_json()))

    def report(self, drain: int) -> DrainReport | None:
        """Returns the drain's report with all of its lost keys, or None if there is none."""
        text = self.core.report_json(drain)
        return cast(DrainReport, json.loads(text)) if text else None

    def serve(self, http: str, secret_file: str | None = None) -> str:
        """Serves the live page until `close`, and logs and returns its URL."""
        if self._page:
            raise Error(f"the page is at {self._page.url} already", "refused")
        self._page = Page(self.core, http, secret_file, self._log)
        self._log.info("page at %s", self._page.url)
        return self._page.url

    def close(self) -> None:
        self._closed = True
        if page := self._page:
            self._page = None
            page.close()
        self._events.clear()
        for handle in (self._turn, self._timer):
            if handle:
                handle.cancel()

    def _take_turn(self) -> None:
        self._run(until=time.monotonic() + _LONGEST_TURN)
        self._turn = self._loop.call_soon(self._take_turn) if self._events else None

    def _run(self, until: float) -> None:
        armed_for = self._wake_at
        while self._events and time.monotonic() < until:
            self._step(self._events.popleft())
        if self._wake_at == armed_for or self._closed:
            return
        if self._timer:
            self._timer.cancel()
        if self._wake_at is not None:
            self._timer = self._loop.call_later(self._wake_at - time.monotonic(), self._wake)

    def _wake(self) -> None:
        self._wake_at = None
        self.post(_native.Tick())

    def _step(self, event: "_native.Event") -> None:
        try:
            commands, self._wake_at = self.core.step(event, time.monotonic())
        except Exception:
            self._log.exception("internal error at %s, please report it", type(event).__name__)
            self._wake_at = time.monotonic() + _RETRY_AFTER_BUG
            return
        for command in commands:
            try:
                if isinstance(command, _native.Note):
                    log_note(command, self._log)
                else:
                    self._execute(command)
            except Exception:
                self._log.exception("could not carry out %s", type(command).__name__)
