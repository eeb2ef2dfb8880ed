"""The client of a fleet of native workers."""

import json
from collections.abc import Iterable, Mapping
from typing import Literal, NamedTuple, Self, cast

from sluice import _native
from sluice._buffer import Buffer
from sluice._error import Error
from sluice._log import logger
from sluice._policy import Duration, optional_seconds, to_seconds
from sluice._status import DrainReport, Loss, Status
from sluice._store import ObjectInfo
from sluice._waits import wait_in_steps


class ListedObject(NamedTuple):
    key: str
    version: int
    size: int
    recompute: float | None
    workers: list[str]


class ObjectLocation(NamedTuple):
    # A key is "absent" if it was never stored, or has been removed.
    state: Literal["absent", "stored", "lost"]
    # These two are empty unless the object is stored. Workers that stay come first.
    info: ObjectInfo | None
    workers: list[str]


class Client:
    """A connection to a fleet of native workers. Threads may share it, and then take turns.

    Every call blocks for a bounded time, without the GIL, and raises `Error` when it fails.
    """

    def __init__(
        self, coordinator: str = "127.0.0.1", *, secret: str = "", timeout: Duration | None = None
    ) -> None:
        if warning := _native.warning_if_short(secret):
            logger.warning("%s", warning)
        self._client = _native.Client(coordinator, secret, optional_seconds(timeout))

    def set_timeout(self, timeout: Duration | None) -> None:
        """Bounds each later call as a whole, with its retries.

        A call that has not ended by then raises Error with the code "timed_out", and may still
        take effect.
        """
        self._client.set_timeout(optional_seconds(timeout))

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
        self._client.put(key, data, worker, optional_seconds(recompute), _checked_copies(copies))

    def get(self, key: str) -> bytes:
        """Reads the newest version. If there is none, `Error.is_lost` says whether there was."""
        return self._client.get(key)

    def get_into(self, key: str, buffer: Buffer) -> int:
        """Reads into the start of `buffer`, and returns the object's size.

        The code is "no_room" if it is too small. After any failure its contents are undefined.
        """
        return self._client.get_into(key, buffer)

    def remove(self, key: str) -> bool:
        """Returns whether the key existed."""
        return self._client.remove(key)

    def put_many(
        self,
        items: Mapping[str, Buffer] | Iterable[tuple[str, Buffer]],
        *,
        worker: str = "",
        recompute: Duration | None = None,
        copies: int = 1,
    ) -> None:
        """Does what a `put` of each item would do, in order.

        A batch is not atomic: an item that fails does not stop the others, and the call ends by
        raising BatchError.
        """
        pairs = [*items.items()] if isinstance(items, Mapping) else [*items]
        self._client.put_many(pairs, worker, optional_seconds(recompute), _checked_copies(copies))

    def get_many(self, keys: Iterable[str]) -> list[bytes]:
        """Each key's bytes, in order. A BatchError has those that were read, in `results`."""
        return self._client.get_many(_key_list(keys))

    def remove_many(self, keys: Iterable[str]) -> list[bool]:
        """Returns whether each key existed."""
        return self._client.remove_many(_key_list(keys))

    def locate(self, key: str) -> ObjectLocation:
        """Says where an object is, without reading it."""
        state, fields, workers = self._client.locate(key)
        return ObjectLocation(state, None if fields is None else ObjectInfo(*fields), workers)

    def drain(self, workers: str | Iterable[str], within: Duration | None = None) -> list[int]:
        """Retires the workers together, and returns their drains' ids."""
        names = [workers] if isinstance(workers, str) else [*workers]
        return self._client.drain(names, optional_seconds(within))

    def wait_for_drain(self, drain: int, timeout: Duration | None = None) -> DrainReport:
        """The drain's report once it has ended, or at `timeout`, when it may still be "running".

        It outlasts a restart of the coordinator.
        """
        wait = _native.DrainWait(drain)
        wait_in_steps(lambda at_most: self._client.wait_for_drain(wait, at_most), timeout)
        return cast(DrainReport, json.loads(wait.report_json()))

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

    def losses(self) -> list[Loss]:
        """What is lost now, with all keys."""
        return cast(list[Loss], json.loads(self._client.losses_json())["losses"])

    def forget_losses(self) -> None:
        """Gives up everything that is lost: the keys count as removed, and the losses end."""
        self._client.forget_losses()

    def report(self, drain: int) -> DrainReport:
        """One drain's report, with all of its lost keys."""
        return cast(DrainReport, json.loads(self._client.report_json(drain)))

    def list(
        self, prefix: str = "", *, after: str = "", limit: int | None = None
    ) -> list[ListedObject]:
        """The objects whose keys begin with `prefix`, ordered by key.

        For the next page, `after` is the last key of the previous one. A page that is shorter
        than `limit` is the last.
        """
        if limit is not None and limit < 0:
            raise Error(f"limit: it cannot be {limit}")
        return [ListedObject(*fields) for fields in self._client.list(prefix, after, limit)]

    def close(self) -> None:
        self._client.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _checked_copies(copies: int) -> int:
    if copies not in (1, 2):
        raise Error(f"copies: it must be 1 or 2, not {copies!r}")
    return copies


def _key_list(keys: Iterable[str]) -> list[str]:
    if isinstance(keys, str):
        raise TypeError("give an iterable of keys, not one str")
    return [*keys]
