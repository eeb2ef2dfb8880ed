"""Pickles an actor's state into chunks, and loads it from them, without a second whole copy."""

import asyncio
import io
import pickle
import threading
from collections import deque
from collections.abc import Callable, Iterable
from contextvars import ContextVar
from typing import Any, NamedTuple

import ray
from ray import cloudpickle

from sluice.ray import _private

_CHUNK_SIZE = 16 << 20
# Ray may have to start a process for a chunk, and to spill others for its room.
_ANSWER_WITHIN = 60.0
_OWN_OBJECT_READY_WITHIN = 1.0

_LOCK, _REENTRANT_LOCK = type(threading.Lock()), type(threading.RLock())
# Each of these binds itself to the running event loop when it is first waited for.
_LOOP_BOUND = (asyncio.Lock, asyncio.Event, asyncio.Condition, asyncio.Semaphore, asyncio.Queue)
_CloudPickler: Any = cloudpickle.Pickler

# While a state loads, this holds the new instance, and then the state's handles.
_loading: ContextVar[list[object]] = ContextVar("loading")


class StoredState(NamedTuple):
    chunks: "list[ray.ObjectRef[bytes]]"
    # The references to others' objects and actors. They are kept beside the pickle, because Ray
    # frees what only a pickle refers to.
    handles: list[object]
    replies: deque[tuple[str, object]]


def result_of(ref: "ray.ObjectRef[Any]", within: float = _ANSWER_WITHIN) -> Any:
    """Unlike `ray.get`, it does not warn of blocking an event loop, which a pause must do."""
    return ref.future().result(within)


def measure(instance: object) -> int:
    """Raises an error that names the attribute, if one cannot be pickled."""
    try:
        return _size_of(_InPlace(instance), instance)
    except TypeError:
        state = instance.__getstate__()
        for name, value in state.items() if isinstance(state, dict) else ():
            try:
                _size_of(value, instance)
            except TypeError as error:
                raise TypeError(f"{error}: leave {name} out in __getstate__") from None
        raise


def save(instance: object, store: Callable[[bytes], None]) -> tuple[int, list[object]]:
    """Passes each chunk to `store`, and returns the size and the handles."""
    chunks = _ChunkWriter(store)
    pickler = _Pickler(chunks, instance)
    pickler.dump(_InPlace(instance))
    chunks.flush()
    return chunks.total, pickler.handles


def load(instance: object, state: StoredState) -> None:
    """Fills an instance whose constructor has not run."""
    token = _loading.set([instance, *state.handles])
    try:
        pickle.load(io.BufferedReader(_ChunkReader(state.chunks)))
    finally:
        _loading.reset(token)


def _size_of(value: object, instance: object) -> int:
    sizes = _Counter()
    _Pickler(sizes, instance).dump(value)
    return sizes.total


def _is_free(lock: Any) -> bool:
    if is_free := bool(lock.acquire(blocking=False)):
        lock.release()
    return is_free


def _loaded(index: int) -> object:
    return _loading.get()[index]


class _InPlace:
    """Has pickle apply the state to the instance that Ray has made, in its usual ways."""

    def __init__(self, instance: object) -> None:
        self._instance = instance

    def __reduce__(self) -> tuple[object, ...]:
        instance = self._instance
        items = iter(instance) if isinstance(instance, list | deque) else None
        pairs = iter(instance.items()) if isinstance(instance, dict) else None
        return _loaded, (0,), instance.__getstate__(), items, pairs


class _Pickler(_CloudPickler):  # type: ignore[misc]
    def __init__(self, file: object, instance: object) -> None:
        # From protocol 5, arrays are written without a copy.
        super().__init__(file, protocol=5)
        self._instance = instance
        self.handles: list[object] = []

    def reducer_override(self, value: object) -> object:
        if value is self._instance:
            return _loaded, (0,)
        if value is type(self._instance):
            return type, (self._instance,)
        if isinstance(value, ray.ObjectRef) and _private.is_own(value):
            # The object dies with this process, so the next one puts it again.
            try:
                return ray.put, (result_of(value, _OWN_OBJECT_READY_WITHIN),)
            except TimeoutError:
                raise TimeoutError("it refers to a task of its own that has not ended") from None
        if isinstance(value, ray.ObjectRef | ray.actor.ActorHandle):
            self.handles.append(value)
            return _loaded, (len(self.handles),)
        if isinstance(value, _LOCK | _REENTRANT_LOCK) and _is_free(value):
            return threading.Lock if isinstance(value, _LOCK) else threading.RLock, ()
        if isinstance(value, _LOOP_BOUND):
            return object.__new__, (type(value),), vars(value) | {"_loop": None}
        return super().reducer_override(value)


class _Counter:
    def __init__(self) -> None:
        self.total = 0

    def write(self, data: bytes) -> None:
        self.total += memoryview(data).nbytes


class _ChunkWriter:
    def __init__(self, store: Callable[[bytes], None]) -> None:
        self._store = store
        self._parts: list[bytes] = []
        self.total = 0

    def write(self, data: bytes) -> None:
        rest = pickle.PickleBuffer(data).raw()
        while rest:
            room = _CHUNK_SIZE - self.total % _CHUNK_SIZE
            part, rest = bytes(rest[:room]), rest[room:]
            self._parts.append(part)
            self.total += len(part)
            if len(part) == room:
                self.flush()

    def flush(self) -> None:
        if self._parts:
            self._store(b"".join(self._parts))
            self._parts.clear()


class _ChunkReader(io.RawIOBase):
    def __init__(self, chunks: "Iterable[ray.ObjectRef[bytes]]") -> None:
        self._chunks = iter(chunks)
        self._rest = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if not self._rest and (chunk := next(self._chunks, None)):
            self._rest = memoryview(result_of(chunk))
        size = min(len(buffer), len(self._rest))
        buffer[:size], self._rest = self._rest[:size], self._rest[size:]
        return size
