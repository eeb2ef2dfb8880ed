"""The layout of frames in a parcel, and the loader of `Packed` values.

Spill files name `load` by this module's path, and are sent unchanged between workers of different
releases, so it cannot move.
"""

import struct
from collections.abc import Iterator, Sequence

import msgpack
from distributed.protocol import decompress
from distributed.protocol.serialize import merge_and_deserialize

Frame = bytes | bytearray | memoryview

_ALIGNMENT = 64
_PADDING = bytes(_ALIGNMENT)
_COUNT = struct.Struct("<Q")


def load(frames: Sequence[Frame]) -> object:
    header = msgpack.loads(frames[0], raw=False, use_list=False)
    return merge_and_deserialize(header, decompress(header, [memoryview(f) for f in frames[1:]]))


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
