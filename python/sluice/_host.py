"""What every adapter needs to host the core on an asyncio loop."""

import asyncio
import functools
import json
import logging
import math
import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from typing import TypeAlias, cast

from sluice import _native
from sluice._error import Error
from sluice._log import log_note, logger
from sluice._loss_records import LossRecords
from sluice._page import Page, given_paths
from sluice._policy import Policy, policy_settings
from sluice._recovery import Recovery
from sluice._status import DrainReport, Loss, Status

# A core that fails is rebuilt at once. If the next one fails soon too, the pause before each
# rebuild doubles between these bounds, so that a lasting fault cannot keep the loop busy.
_SHORTEST_PAUSE = 0.25
_LONGEST_PAUSE = 8.0
_FAILS_SOON_WITHIN = 60.0
# Each core numbers its commands from a new multiple of this, so late answers match none of them.
_COMMANDS_PER_CORE = 1 << 40
# The loop has other work, so a long queue of events is taken in slices.
_LONGEST_TURN = 0.02

# The ids of the workers that hold an object, in order.
Holders: TypeAlias = tuple[int, ...]


def copies_reported(
    objects: "Iterable[tuple[_native.ObjectInfo, Holders, str, _native.Immovability]]",
) -> Iterator[_native.CopiesReported]:
    """Makes pages of reports from objects, their holders, and why they cannot be moved."""
    alike: defaultdict[tuple[Holders, str, _native.Immovability], list[_native.ObjectInfo]] = (
        defaultdict(list)
    )
    for info, holders, cause, immovability in objects:
        alike[holders, cause, immovability].append(info)
    for (holders, cause, immovability), infos in alike.items():
        for start in range(0, len(infos), _native.PAGE_OBJECTS):
            page = infos[start : start + _native.PAGE_OBJECTS]
            yield _native.CopiesReported(holders, page, cause, immovability)


class Host:
    """Feeds the core its events in order, hands its commands to `execute`, and wakes it on time.

    Use it only on the loop that made it. No fault in a step or a command reaches that loop.

    A core whose step fails is dropped. A new one is told of the same workers, notices and drains,
    but of no object or send. `on_rebuild` is called first: the adapter must then stop its sends,
    and report every copy again. An open drain's `saved_bytes` and `sent_to` count from then on, and
    its early copies count as ordinary ones.
    """

    def __init__(
        self,
        policy: Policy | None,
        execute: "Callable[[_native.Command], None]",
        *,
        on_rebuild: Callable[[], None] = lambda: None,
        on_note: Callable[[_native.Note], None] = lambda _: None,
        releases_stranded: bool = False,
        own_machine: str = "",
        ledger: _native.LedgerOptions | None = None,
        log: logging.Logger = logger,
    ) -> None:
        unix_epoch = time.time() - time.monotonic()
        self._make_core = functools.partial(
            _native.Core,
            policy_settings(policy),
            own_machine,
            unix_epoch,
            ledger,
            releases_stranded=releases_stranded,
        )
        self._core: _native.Core | None = self._make_core()
        self._recovery = Recovery()
        self._failures = 0
        self._pause = 0.0
        self._rebuild_at = -math.inf
        self._on_rebuild = on_rebuild
        self._on_note = on_note
        self._execute = execute
        self._log = log
        self._loop = asyncio.get_running_loop()
        self._events: deque[_native.Event] = deque()
        self._turn: asyncio.Handle | None = None
        self._timer: asyncio.Handle | None = None
        self._wake_at: float | None = None
        self._page: Page | None = None
        self._unlisted_page: Page | None = None
        self._allows_unlisted_page = True
        self._closed = False

    @property
    def core(self) -> _native.Core:
        """Raises Error during the pause before a rebuild, as `status` and `report` do."""
        if self._core is None:
            raise Error("Sluice is starting again after an internal error", "unreachable")
        return self._core

    @property
    def loss_records(self) -> LossRecords:
        return self._recovery.losses

    @property
    def lost_keys(self) -> set[str]:
        return self._recovery.losses.keys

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

    def losses(self) -> list[Loss]:
        """Returns what is lost now, with all keys."""
        return cast(list[Loss], json.loads(self.core.losses_json())["losses"])

    def report(self, drain: int) -> DrainReport | None:
        """Returns the drain's report with all of its lost keys, or None if there is none."""
        text = self.core.report_json(drain)
        return cast(DrainReport, json.loads(text)) if text else None

    def deadline(self, worker: int) -> float | None:
        """Returns the deadline of the worker's open drain, in Unix seconds."""
        drain = self._recovery.open_drain(worker)
        return drain.deadline if drain else None

    def seconds_left(self, worker: int) -> float:
        deadline = self.deadline(worker)
        return math.inf if deadline is None else deadline - time.time()

    def deadline_is_firm(self, worker: int) -> bool:
        drain = self._recovery.open_drain(worker)
        return drain is not None and drain.deadline_is_firm

    def serve(self, http: str, secret_file: str | None = None, **files: str) -> str:
        """Serves the live page until `close`, and logs and returns its URL. Page takes `files`."""
        if self._page:
            raise Error(f"the page is at {self._page.url} already", "refused")
        # This comes first, so that an error cannot leave open a page that was to be protected.
        if secret_file or files:
            self.close_unlisted_page()
        self._page = Page(lambda: self._core, http, secret_file, self._log, **given_paths(**files))
        self._log.info("page at %s", self._page.url)
        return self._page.url

    def local_page_url(self) -> str | None:
        """Returns a URL for a proxy on this machine. Without `serve`, a page is opened for it."""
        if self._closed or not (self._page or self._allows_unlisted_page):
            return None
        if not (page := self._page or self._unlisted_page):
            page = self._unlisted_page = Page(lambda: self._core, "127.0.0.1:0", None, self._log)
        return page.url

    def close_unlisted_page(self) -> None:
        """Closes for good the page that `local_page_url` opens, which asks for no token."""
        self._allows_unlisted_page = False
        if self._unlisted_page:
            self._unlisted_page.close()
        self._unlisted_page = None

    def close(self) -> None:
        self._closed = True
        self.close_unlisted_page()
        if self._page:
            self._page.close()
        self._page = None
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
            event = self._events.popleft()
            self._recovery.note_event(event, time.monotonic())
            self._step(event)
            if self._core is None and time.monotonic() >= self._rebuild_at:
                self._rebuild()
        if self._core is None:
            self._wake_at = self._rebuild_at
        if self._wake_at == armed_for or self._closed:
            return
        if self._timer:
            self._timer.cancel()
        if self._wake_at is not None:
            self._timer = self._loop.call_later(self._wake_at - time.monotonic(), self._wake)

    def _wake(self) -> None:
        self._wake_at = None
        self.post(_native.Tick())

    def _rebuild(self) -> None:
        self._core = self._make_core(self._failures * _COMMANDS_PER_CORE)
        try:
            self._on_rebuild()
        except Exception:
            self._log.exception("could not prepare for a new core")
        for event in self._recovery.events(time.monotonic()):
            self._step(event)

    def _drop_core(self) -> None:
        now = time.monotonic()
        if now - self._rebuild_at < _FAILS_SOON_WITHIN:
            self._pause = min(max(2 * self._pause, _SHORTEST_PAUSE), _LONGEST_PAUSE)
        else:
            self._pause = 0.0
        self._core = None
        self._failures += 1
        self._rebuild_at = now + self._pause

    def _step(self, event: "_native.Event") -> None:
        if self._core is None:
            return
        try:
            commands, self._wake_at = self._core.step(event, time.monotonic())
        except Exception:
            kind = type(event).__name__
            self._log.exception("internal error at %s, please report it; starting again", kind)
            return self._drop_core()
        for command in commands:
            self._recovery.note_command(command)
            try:
                if isinstance(command, _native.Note):
                    log_note(command, self._log)
                    self._on_note(command)
                else:
                    self._execute(command)
            except Exception:
                self._log.exception("could not carry out %s", type(command).__name__)
