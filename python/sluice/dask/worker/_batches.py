"""Packs values into batches, the unit that travels between workers.

A batch is a list of frames, of which the first is a header: the send's id and a list of items. An
item is one value in the form of Dask's spill files, or one pickle of many small values, which
avoids Dask's cost per value. Keys do not travel, only their places (indices) in the send.
"""

import mmap
import pickle
import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, SupportsIndex

import msgpack
from dask.sizeof import sizeof
from distributed.protocol import pickle as dask_pickle
from distributed.protocol import serialize_bytelist
from distributed.protocol.utils import unpack_frames

from sluice.dask._parcels import load

Frame = bytes | bytearray | memoryview

# A larger value has a batch of its own, and its buffers are never copied.
SMALL_BYTES = 256 << 10

_ALIGNMENT = 64
_PADDING = bytes(_ALIGNMENT)
_COUNT = struct.Struct("<Q")


@dataclass
class Spilled:
    """The contents of a spill file, in place of the value."""

    contents: bytes | mmap.mmap


class Packed:
    """A value that was never loaded. Once spilled, it reads back as the value itself."""

    __slots__ = ("frames", "nbytes")  # Without weak references, Dask's cache cannot return it.

    def __init__(self, frames: Sequence[Frame], nbytes: int) -> None:
        self.frames = frames
        self.nbytes = nbytes

    def __reduce_ex__(self, protocol: SupportsIndex) -> tuple[Any, ...]:
        return load, ([pickle.PickleBuffer(frame) for frame in self.frames],)


sizeof.register(Packed)(lambda packed: packed.nbytes)


class Item(NamedTuple):
    places: Sequence[int]
    bundled: bool
    frames: Sequence[Frame]

    def values(self) -> Sequence[object]:
        return pickle.loads(self.frames[0]) if self.bundled else [load(self.frames)]


@dataclass
class Batch:
    send: int
    items: list[Item] = field(default_factory=list)

    def add(self, places: list[int], values: list[object]) -> dict[int, str]:
        """Returns the places of the values that cannot be serialised, and why."""
        singles = dict(zip(places, values, strict=True))
        bundle = {place: value for place, value in singles.items() if type(value) is not Spilled}
        if len(bundle) > 1:
            try:
                self.items.append(Item([*bundle], True, [dask_pickle.dumps([*bundle.values()])]))
            except Exception:
                pass  # Each value is tried by itself below.
            else:
                singles = {place: singles[place] for place in singles.keys() - bundle.keys()}

        failures = {}
        for place, value in singles.items():
            try:
                self.items.append(Item([place], False, _frames_of(value)))
            except Exception:
                failures[place] = f"a value of type {type(value).__name__} cannot be serialised"
        return failures

    def frames(self) -> list[Frame]:
        outline = [(item.places, item.bundled, len(item.frames)) for item in self.items]
        body = [frame for item in self.items for frame in item.frames]
        return [msgpack.dumps([self.send, outline]), *body]

    @classmethod
    def from_frames(cls, frames: Sequence[Frame]) -> "Batch":
        send, outline = msgpack.loads(frames[0])
        batch, rest = cls(send), iter(frames[1:])
        for places, bundled, count in outline:
            own = [next(rest) for _ in range(count)]
            # A value that is loaded in place would keep the whole batch in memory.
            if len(outline) > 1 and not bundled:
                own = [bytearray(frame) for frame in own]
            batch.items.append(Item(places, bundled, own))
        return batch


def _frames_of(value: object) -> list[Frame]:
    if isinstance(value, Spilled):
        return [*unpack_frames(memoryview(value.contents))]
    _, *frames = serialize_bytelist(value, compression=False, on_error="raise")
    return [_flat(memoryview(frame)) for frame in frames]


def _flat(view: memoryview) -> Frame:
    if not view.nbytes or not view.contiguous:
        return view.tobytes()
    return pickle.PickleBuffer(view).raw()


def lay_out(frames: Sequence[Frame]) -> list[Frame]:
    """The buffers that, end to end, hold the frames at offsets that suit any array."""
    lengths = struct.pack(f"<{len(frames) + 1}Q", len(frames), *map(len, frames))
    return [
        buffer
        for frame in (lengths, *frames)
        for buffer in (frame, _PADDING[: -len(frame) % _ALIGNMENT])
    ]


def split(block: memoryview) -> Iterator[Frame]:
    """Undoes `lay_out`, without a copy."""
    [count] = _COUNT.unpack_from(block)
    end = _COUNT.size * (count + 1)
    for length in struct.unpack_from(f"<{count}Q", block, _COUNT.size):
        start = end + -end % _ALIGNMENT
        end = start + length
        yield block[start:end]
