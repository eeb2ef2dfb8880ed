"""An application's own store, and the thread on which Sluice calls it."""

import abc
import math
import time
import traceback
import weakref
from collections.abc import Iterable, Sequence
from contextlib import closing
from typing import Any, NamedTuple

from sluice import _native
from sluice._buffer import Buffer
from sluice._log import logger
from sluice._reader import Reader, check_callbacks

# A method that keeps failing, such as `totals`, would otherwise fill the log with tracebacks.
_SECONDS_BETWEEN_TRACEBACKS = 10.0


class ObjectInfo(NamedTuple):
    """One immutable version of an object."""

    key: str
    # A key whose value never changes can keep 0. Otherwise each new value needs a higher version.
    version: int
    size: int
    # The seconds that it takes to make the object again, or None if it is irreplaceable.
    recompute: float | None = None
    # The number of machines that its writer wants it on: 1 or 2.
    copies: int = 1
    # Only in an ObjectStore: Sluice has put the object there, and may drop it again.
    is_received: bool = False


class ObjectStore(abc.ABC):
    """An application's own objects, which a Worker uses in place of its own store.

    The application reads, writes and erases them as it likes, without telling Sluice. A key and a
    version name the same bytes in the whole fleet.

    A worker calls these methods one at a time, on a thread of its own, from before its constructor
    returns. An exception or a wrong result is logged, at most every 10 s for each method, and fails
    only what needed that call. A wrong entry of `list` counts as an object that cannot be saved.
    """

    @abc.abstractmethod
    def totals(self) -> tuple[int, int]:
        """The bytes and the number of objects. It is called often, so it should not walk them."""

    @abc.abstractmethod
    def list(self) -> Iterable[ObjectInfo]:
        """Every object, in any order. A size may be an estimate, if it stays the same."""

    @abc.abstractmethod
    def read(self, key: str) -> tuple[ObjectInfo, Buffer | Sequence[Buffer]] | None:
        """The object with its exact size, and its bytes in one buffer or several, or else None.

        Sluice reads the buffers in place after this has returned, so they must not change.
        """

    @abc.abstractmethod
    def reserve(self, info: ObjectInfo) -> Buffer | None:
        """A writable buffer of `info.size` bytes, or None to refuse the object.

        It changes no object. If the transfer fails, the buffer is simply dropped.
        """

    @abc.abstractmethod
    def accept(self, info: ObjectInfo, buffer: Any) -> bool:
        """Takes what `reserve` has returned, now full and checked, and keeps it with `info`.

        `read` and `list` must give that `version` and `is_received` back. If the store has that
        version or a higher one, it keeps what it has and returns False.
        """

    @abc.abstractmethod
    def drop(self, key: str, version: int) -> None:
        """Erases the key if it has exactly this version."""


def check_store(filled: ObjectStore, empty: ObjectStore) -> None:
    """The conformance test. It raises Error, naming the first rule that is broken.

    It moves the objects of `filled`, which needs at least one, through `empty`, and drops them
    from both.
    """
    with (
        closing(StoreServer(filled, is_strict=True)) as one,
        closing(StoreServer(empty, is_strict=True)) as other,
    ):
        _native.check_store(one.proxy, other.proxy)


class StoreServer:
    """Answers the calls that Sluice's threads make on `proxy`.

    It does not keep the store alive, so that a store may refer to its worker. Unless it
    `is_strict`, a wrong entry of a listing does not keep the other objects from being saved.
    """

    def __init__(self, store: ObjectStore, *, is_strict: bool = False) -> None:
        if not isinstance(store, ObjectStore):
            raise TypeError(f"a store must be a sluice.ObjectStore, not {type(store).__name__}")
        check_callbacks(**{name: getattr(store, name) for name in ObjectStore.__abstractmethods__})
        self.proxy = _native.StoreProxy()
        self._store = weakref.ref(store)
        self._is_strict = is_strict
        self._logged_at: dict[str, float] = {}
        # Each object takes a call or two, and a busy interpreter would make each wait for 5 ms.
        self._reader = Reader("sluice store", self.proxy.mailbox, self._answer, lingers=True)

    def close(self) -> None:
        self.proxy.close()
        self._reader.close()

    def _answer(self, call: "_native.Message") -> None:
        assert isinstance(call, _native.StoreCall)
        if (store := self._store()) is None:
            return call.fail(b"the store is gone")
        result = None
        try:
            result = _invoke(store, call.method, *call.arguments)
            call.answer(result)
        except BaseException as error:  # Sluice waits for an answer, even after a SystemExit.
            method = f"{type(store).__name__}.{call.method}"
            self._log_failure(method)
            if call.method == "list" and result is not None and not self._is_strict:
                call.answer([_entry_or_unsavable(entry) for entry in result])
            else:
                call.fail(_describe(method, error))

    def _log_failure(self, method: str) -> None:
        now = time.monotonic()
        if now - self._logged_at.get(method, -math.inf) >= _SECONDS_BETWEEN_TRACEBACKS:
            self._logged_at[method] = now
            logger.exception("%s failed", method)


def _invoke(store: ObjectStore, method: str, *arguments: Any) -> Any:
    if method in ("reserve", "accept"):
        arguments = (ObjectInfo._make(arguments[0]), *arguments[1:])
    result = getattr(store, method)(*arguments)
    # A generator runs here, where no C++ frame is below it.
    return list(result) if method == "list" else result


def _entry_or_unsavable(entry: object) -> object:
    """The worker counts an object with an empty key among those that cannot be saved."""
    sized = ObjectInfo("", 0, getattr(entry, "size", 0))
    return next(filter(_native.is_object_info, (entry, sized)), ObjectInfo("", 0, 0))


def _describe(method: str, error: BaseException) -> bytes:
    what = "".join(traceback.format_exception_only(error)).strip()
    return f"{method} failed with {what}".encode(errors="backslashreplace")
