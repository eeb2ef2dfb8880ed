"""Packs values into batches, the unit that travels between workers.

A batch is a list of frames, of which the first is a header: the send's id and a list of items. An
item is one value in the form of Dask's spill files, or one pickle of many small values, which
avoids Dask's cost per value. Keys do not travel, only their places (indices) in the send.
"""

import mmap
import pickle
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, SupportsIndex

import msgpack
from dask.sizeof import sizeof
from distributed.protocol.utils import unpack_frames

from sluice.dask._parcels import Frame, load, split
from sluice.dask.worker._serialise import (
    Scratch,
    bundle,
    copied_by_loading,
    loads_in_place,
    serialise,
    size_in_bundle,
)

# A larger value has a batch of its own, and its buffers are never copied.
SMALL_BYTES = 256 << 10
# A batch of small values is full at this size.
BATCH_BYTES = 4 << 20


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

    @property
    def size(self) -> int:
        return sum(map(len, self.frames))

    @property
    def copied_by_loading(self) -> int:
        return self.size if self.bundled else copied_by_loading([*self.frames])

    @property
    def loads_in_place(self) -> bool:
        return not self.bundled and loads_in_place(self.frames)

    def values(self) -> Sequence[object]:
        return pickle.loads(self.frames[0]) if self.bundled else [load(self.frames)]


class Parcels(Item):
    """Small values that were serialised one by one, and are loaded together. Each is one frame."""

    def values(self) -> Sequence[object]:
        return [load([*split(memoryview(parcel))]) for parcel in self.frames]


@dataclass
class Batch:
    send: int
    items: list[Item] = field(default_factory=list)

    @property
    def size(self) -> int:
        return sum(item.size for item in self.items)

    def mapped_files(self) -> set[mmap.mmap]:
        frames = (frame for item in self.items for frame in item.frames)
        owners = (frame.obj for frame in frames if isinstance(frame, memoryview))
        return {owner for owner in owners if isinstance(owner, mmap.mmap)}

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


class Packer:
    """Packs values by their true sizes, which it learns as it goes. Use it once, in one thread."""

    def __init__(self, send: int, scratch: Scratch, bundles: bool = True) -> None:
        self._bundles = bundles
        self._scratch = scratch
        self._small = Batch(send)
        self.batches: list[Batch] = []
        # By place: the size of each packed value, and why the others could not be packed.
        self.sizes: dict[int, int] = {}
        self.failures: dict[int, str] = {}

    def pack(self, values: Mapping[int, object]) -> list[int]:
        """Packs about BATCH_BYTES, and returns the places of the values that it has left."""
        bundled, total = {}, 0
        for place, value in values.items():
            if total >= BATCH_BYTES:
                break
            may_share = self._bundles and len(values) > 1 and type(value) is not Spilled
            if may_share and (size := size_in_bundle(value, SMALL_BYTES)) is not None:
                bundled[place], self.sizes[place] = value, size
            else:
                self._add_single(place, value)
            total += self.sizes.get(place, 0)
        if bundled:
            self._add_bundle(bundled)
        if self._small.items:
            self.batches.append(self._small)
        return [place for place in values if place not in self.sizes and place not in self.failures]

    def _add_bundle(self, values: Mapping[int, object]) -> None:
        try:
            frame = bundle([*values.values()], self._scratch)
        except Exception:
            for place, value in values.items():
                self._add_single(place, value)
        else:
            self._small.items.append(Item([*values], True, [frame]))

    def _add_single(self, place: int, value: object) -> None:
        try:
            if isinstance(value, Spilled):
                frames: list[Frame] = [*unpack_frames(memoryview(value.contents))]
            else:
                frames = serialise(value, self._scratch)
        except Exception:
            self.failures[place] = f"a value of type {type(value).__name__} cannot be serialised"
            return
        item = Item([place], False, frames)
        self.sizes[place] = item.size - len(frames[0])
        if item.size < SMALL_BYTES:
            self._small.items.append(item)
        else:
            self.batches.append(Batch(self._small.send, [item]))
