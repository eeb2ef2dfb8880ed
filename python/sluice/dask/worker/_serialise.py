"""Serialises values in the form of Dask's spill files, and measures that form.

Dask's `nbytes` is no guide to it. An instance of a plain class counts as a few bytes whatever it
holds, and a view may count as far more than it is.
"""

import io
import mmap
import pickle
import sys
import tempfile
from collections.abc import Sequence
from typing import Any, NamedTuple

import cloudpickle
import msgpack
from dask.sizeof import sizeof
from distributed.protocol import dask_deserialize, dask_serialize, serialize_bytelist
from distributed.protocol.serialize import check_dask_serializable

from sluice.dask._parcels import Frame

_PROTOCOL = 5
_LOADING_HOOKS = {"__setstate__", "__reduce__", "__reduce_ex__"}
# The classes of these packages load in about the time that it takes to copy them.
_PLAIN_PACKAGES = {*sys.stdlib_module_names, "numpy", "pandas", "pyarrow", "scipy", "xarray"}


class Scratch(NamedTuple):
    """A pickle that outgrows `memory` bytes goes to a file in `folder`."""

    memory: int
    folder: str


def wire_size(value: object, classes: set[type]) -> int:
    """Returns the size of `serialise(value)`, less its headers. Raises if that would raise.

    It adds the classes of the value's parts to `classes`.
    """
    classes.add(type(value))
    if not _needs_dasks_serialiser(value):
        try:
            return _count(value, sys.maxsize, classes)
        except Exception:
            pass  # Dask may have a serialiser for the part that pickle refuses.
    return sum(map(len, _by_dask(value)[1:]))


def has_own_loader(cls: type) -> bool:
    """Whether loading an instance runs code whose time may have nothing to do with its size."""
    if cls.__module__.startswith("_cython"):  # A compiled function is pickled by its name.
        return False
    return any(
        vars(base).keys() & _LOADING_HOOKS
        for base in cls.__mro__
        if base.__module__.partition(".")[0] not in _PLAIN_PACKAGES
    )


def size_in_bundle(value: Any, limit: int) -> int | None:
    """Returns the value's size, if that is within `limit` and a shared pickle may hold it."""
    try:
        # A small pickle may make its large attributes again when it is loaded.
        if _needs_dasks_serialiser(value) or _size_of_attributes(value) > limit:
            return None
        # NumPy's pickle of some arrays turns them to the machine's byte order.
        if _is_array(value) and not value.dtype.isnative:
            return None
        return _count(value, limit, set())
    except Exception:
        return None


def bundle(values: list[object], scratch: Scratch) -> Frame:
    spool = _Spool(scratch)
    _Pickler(spool, _PROTOCOL).dump(values)
    return spool.contents()


def serialise(value: object, scratch: Scratch) -> list[Frame]:
    """Returns a header and frames, which share the value's buffers where they can."""
    if _is_plain_array(value) or type(value) is bytes or _needs_dasks_serialiser(value):
        return _by_dask(value)
    spool = _Spool(scratch)
    buffers: list[pickle.PickleBuffer] = []
    try:
        _Pickler(spool, _PROTOCOL, buffers.append).dump(value)
    except Exception:
        return _by_dask(value)
    frames = [spool.contents(), *map(_unwrap, buffers)]
    header = {
        "serializer": "pickle",
        "writeable": [not buffer.raw().readonly for buffer in buffers],
        "compression": [None] * len(frames),
    }
    return [msgpack.dumps(header), *frames]


def copied_by_loading(frames: list[Frame]) -> int:
    """Returns how many of the frames' bytes a load copies. It uses the others in place."""
    header = msgpack.loads(frames[0], strict_map_key=False)
    is_copied = header.get("serializer") == "pickle" or header.get("type") == "bytes"
    return len(frames[1]) if is_copied else 0


def serialises_in_place(value: Any) -> bool:
    """Whether `serialise` only describes the value's buffer, which is quick at any size."""
    return _is_plain_array(value) and value.flags.forc and value.dtype.kind != "V"


def loads_in_place(frames: Sequence[Frame]) -> bool:
    """Whether a load only makes an array of the frame: it copies, imports and unpickles no data."""
    if len(frames) != 2 or memoryview(frames[1]).readonly or "numpy" not in sys.modules:
        return False
    header = msgpack.loads(frames[0], strict_map_key=False)
    if header.get("serializer") != "dask" or header.get("type") != "numpy.ndarray":
        return False
    is_dtype_pickled, _ = header["sub-header"].get("dtype", (True, None))
    return not is_dtype_pickled and not any(header["compression"])


def _is_array(value: object) -> bool:
    return type(value) is getattr(sys.modules.get("numpy"), "ndarray", None)


def _is_plain_array(value: Any) -> bool:
    return _is_array(value) and not value.dtype.hasobject


def _needs_dasks_serialiser(value: object) -> bool:
    """Whether Dask has a serialiser for the value that may do something else than a pickle."""
    return not _is_array(value) and type(value) is not bytes and check_dask_serializable(value)


def _size_of_attributes(value: object) -> int:
    attributes = getattr(value, "__dict__", None)
    return int(sizeof(attributes)) if attributes else 0


def _by_dask(value: object) -> list[Frame]:
    _, *frames = serialize_bytelist(value, compression=False, on_error="raise")
    return [_flat(memoryview(frame)) for frame in frames]


def _flat(view: memoryview) -> Frame:
    """Returns the view's bytes in the order in which they lie, in place if it can.

    The result is never an export of another memoryview. CPython before 3.12.7 crashes when it
    collects such a pair in a cycle (gh-77894), which the traceback of a failed send can make.
    """
    if view.nbytes and view.c_contiguous:
        return view.cast("B")
    return view.tobytes("A")


def _unwrap(buffer: pickle.PickleBuffer) -> Frame:
    raw = buffer.raw()
    return _flat(raw.obj) if isinstance(raw.obj, memoryview) else raw


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Leaves broadcast arrays to Dask's serialiser, at any depth, since a pickle fills them out."""

    def reducer_override(self, value: Any) -> Any:
        if not (_is_plain_array(value) and 0 in value.strides and not value.flags.forc):
            return super().reducer_override(value)
        header, frames = dask_serialize(value)
        return dask_deserialize.dispatch(type(value)), (header, [*map(pickle.PickleBuffer, frames)])


class _Spool:
    """A file for a pickler. SpooledTemporaryFile would first copy a large write to memory."""

    def __init__(self, scratch: Scratch) -> None:
        self._scratch = scratch
        self._file: Any = io.BytesIO()
        self._is_in_memory = True

    def write(self, data: Any) -> None:
        if self._is_in_memory and self._file.tell() + _length(data) > self._scratch.memory:
            earlier = self._file.getbuffer()
            self._file = tempfile.TemporaryFile(dir=self._scratch.folder)  # noqa: SIM115
            self._is_in_memory = False
            self._file.write(earlier)
        self._file.write(data)

    def contents(self) -> memoryview:
        if self._is_in_memory:
            return memoryview(self._file.getbuffer())
        with self._file as file:
            file.flush()
            return memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))


class _Tally:
    """A file for a pickler, which only counts. It stops the pickler at `limit`."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self.size = 0

    def add(self, size: int) -> None:
        self.size += size
        if self.size > self._limit:
            raise OverflowError

    def write(self, data: Any) -> None:
        self.add(_length(data))


class _Counter(cloudpickle.Pickler):  # type: ignore[misc]
    """Pickles into a tally. It copies no array, and leaves out classes, which values share."""

    def __init__(self, tally: _Tally, classes: set[type]) -> None:
        super().__init__(tally, _PROTOCOL, tally.write)
        self._tally = tally
        self._classes = classes

    def reducer_override(self, value: Any) -> Any:
        self._classes.add(type(value))
        if _is_plain_array(value):
            self._tally.add(_array_size(value))
        elif value is tuple or not isinstance(value, type):
            return super().reducer_override(value)
        return tuple, ()


def _count(value: Any, limit: int, classes: set[type]) -> int:
    tally = _Tally(limit)
    if _is_plain_array(value):
        tally.add(_array_size(value))
    else:
        _Counter(tally, classes).dump(value)
    return tally.size


def _array_size(array: Any) -> int:
    size: int = array.nbytes
    if size and 0 in array.strides:
        for length, stride in zip(array.shape, array.strides, strict=True):
            size //= 1 if stride else length
    return size


def _length(data: Any) -> int:
    return memoryview(data).nbytes
