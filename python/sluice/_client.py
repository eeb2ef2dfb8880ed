"""The client of a fleet of native workers."""

import json
from collections.abc import Iterable
from typing import NamedTuple, Self, cast

from sluice import _native
from sluice._buffer import Buffer
from sluice._error import Error
from sluice._policy import Duration, to_seconds
from sluice._status import DrainReport, Status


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
        data: Buffer,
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
