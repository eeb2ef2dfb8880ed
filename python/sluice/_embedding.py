"""The coordinator of native workers, and its client, inside a Python program."""

import json
import os
import select
import socket
import threading
import weakref
from collections.abc import Callable, Iterable
from typing import NamedTuple, Self, cast

from sluice import _native
from sluice._error import Error
from sluice._log import log_note, logger
from sluice._policy import Duration, Policy, policy_settings, to_seconds
from sluice._status import DrainReport, Status

OnReport = Callable[[DrainReport], object]


class Coordinator:
    """Runs every drain of a fleet of native workers, on threads of its own.

    It listens before the constructor returns, and logs to the logger "sluice". `on_report` is
    called on one of those threads whenever a drain's outcome changes. With `http`, it serves
    the live page at the URL in `page`.
    """

    def __init__(
        self,
        listen: str = "127.0.0.1:0",
        *,
        secret: str = "",
        insecure: bool = False,
        policy: Policy | None = None,
        machine_id: str = "",
        state_dir: str | os.PathLike[str] = "",
        http: str | None = None,
        on_report: OnReport | None = None,
    ) -> None:
        mailbox = _native.Mailbox()
        server = _native.Coordinator(
            mailbox,
            listen,
            secret,
            insecure,
            policy_settings(policy),
            machine_id,
            os.fspath(state_dir),
            http,
        )
        self.address: str = server.address
        self.page: str | None = server.page
        open_while_running, closed = socket.socketpair()
        reader = threading.Thread(
            target=_deliver, args=(mailbox, closed, on_report), name="sluice", daemon=True
        )
        reader.start()
        self._stop = weakref.finalize(self, _stop, server, open_while_running, reader)

    def close(self) -> None:
        """Stops at once, without draining, and delivers the reports that are still due."""
        self._stop()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _deliver(mailbox: _native.Mailbox, closed: socket.socket, on_report: OnReport | None) -> None:
    poll = select.poll()
    poll.register(mailbox, select.POLLIN)
    poll.register(closed, select.POLLIN)
    with closed:
        running = True
        while running:
            running = closed.fileno() not in dict(poll.poll())
            for message in mailbox.take():
                if isinstance(message, _native.Note):
                    log_note(message)
                elif isinstance(message, _native.Reported) and on_report:
                    try:
                        on_report(json.loads(message.json))
                    except Exception:
                        logger.exception("on_report failed")


def _stop(server: _native.Coordinator, running: socket.socket, reader: threading.Thread) -> None:
    server.close()
    running.shutdown(socket.SHUT_RDWR)
    running.close()
    if reader is not threading.current_thread():
        reader.join()


class ListedObject(NamedTuple):
    key: str
    version: int
    size: int
    recompute: float | None
    workers: list[str]


class Client:
    """A connection to a fleet of native workers. Threads may share it, and then take turns.

    Every call blocks for a bounded time, without the GIL, and raises `Error` when it fails.
    """

    def __init__(self, coordinator: str = "127.0.0.1", *, secret: str = "") -> None:
        self._client = _native.Client(coordinator, secret)

    def put(
        self,
        key: str,
        data: bytes | bytearray | memoryview,
        *,
        worker: str = "",
        recompute: Duration | None = None,
        copies: int = 1,
    ) -> None:
        """Stores a newer version of `key`. Without `recompute` it is irreplaceable.

        With `copies=2` it returns once two machines hold the object.
        """
        if copies not in (1, 2):
            raise Error(f"copies: it must be 1 or 2, not {copies!r}")
        seconds = None if recompute is None else to_seconds(recompute)
        self._client.put(key, data, worker, seconds, copies)

    def get(self, key: str) -> bytes:
        return self._client.get(key)

    def remove(self, key: str) -> bool:
        """Returns whether the key existed."""
        return self._client.remove(key)

    def drain(self, workers: str | Iterable[str], within: Duration | None = None) -> list[int]:
        """Retires the workers together, and returns their drains' ids."""
        names = [workers] if isinstance(workers, str) else [*workers]
        return self._client.drain(names, None if within is None else to_seconds(within))

    def cancel(self, worker: str) -> None:
        """Withdraws a `drain`."""
        self._client.cancel(worker)

    def expect(self, count: int, within: Duration) -> None:
        """Says that something else is launching `count` workers."""
        self._client.expect(count, to_seconds(within))

    def scale(self, machines: int) -> int:
        """Asks for this many machines, and returns the target within the fleet's min and max."""
        return self._client.scale(machines)

    def demand(self, tasks: int, tasks_per_machine: int = 1) -> int:
        """Says how many tasks run or wait, and returns the target."""
        return self._client.demand(tasks, tasks_per_machine)

    def why(self, name: str = "") -> str:
        """Explains, in lines for a person to read, one worker or machine, or the whole fleet."""
        return self._client.why(name)

    def status(self) -> Status:
        return cast(Status, json.loads(self._client.status_json()))

    def report(self, drain: int) -> DrainReport:
        """One drain's report, with all of its lost keys."""
        return cast(DrainReport, json.loads(self._client.report_json(drain)))

    def list(self) -> list[ListedObject]:
        """Every object, ordered by key."""
        return [ListedObject(*fields) for fields in self._client.list()]

    def close(self) -> None:
        self._client.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
