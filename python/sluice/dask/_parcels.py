"""The loader of `Packed` values.

Spill files name `load` by this module's path, and are sent unchanged between workers of different
releases, so it cannot move.
"""

from collections.abc import Sequence

import msgpack
from distributed.protocol import decompress
from distributed.protocol.serialize import merge_and_deserialize


def load(frames: Sequence[bytes | bytearray | memoryview]) -> object:
    header = msgpack.loads(frames[0], raw=False, use_list=False)
    return merge_and_deserialize(header, decompress(header, [memoryview(f) for f in frames[1:]]))
