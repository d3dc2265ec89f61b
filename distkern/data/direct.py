"""Reads the local stores that distkern writes without Zarr's event loop and copies, which take most of the time."""

import math
from typing import Any

import google_crc32c
import numpy as np
from zarr.codecs import BytesCodec, Crc32cCodec
from zarr.storage import LocalStore

from distkern.arrays import Array


def is_plain(array: Any) -> bool:
    """Whether each chunk is a local file of whole rows, as they lie in memory, followed by their checksum."""
    codecs: Any = getattr(array.metadata, "codecs", ())
    if not isinstance(array.store, LocalStore) or [type(codec) for codec in codecs] != [BytesCodec, Crc32cCodec]:
        return False
    little = codecs[0].to_dict().get("configuration", {}).get("endian") == "little"
    return bool(little and np.little_endian and array.dtype.isnative and array.chunks[1:] == array.shape[1:])


def read_plain(array: Any, start: int, stop: int) -> Array | None:
    """Rows start to stop, or None if a chunk is missing or damaged, which is left for Zarr to explain."""
    rows, across = array.chunks[0], array.shape[1:]
    values = np.empty((stop - start, *across), array.dtype)
    for index in range(start // rows, -(-stop // rows)):
        low, high = max(start, index * rows), min(stop, (index + 1) * rows)
        target = values[low - start : high - start]
        chunk = target if high - low == rows else np.empty((rows, *across), array.dtype)
        content = chunk.reshape(math.prod(chunk.shape)).view(np.uint8)
        try:
            name = array.metadata.encode_chunk_key((index, *(0 for _ in across)))
            with open(array.store.root / array.path / name, "rb") as file:
                size, checksum = file.readinto(content.data), file.read(5)
        except OSError:
            return None
        if size != len(content) or checksum != google_crc32c.value(content).to_bytes(4, "little"):
            return None
        if chunk is not target:
            target[...] = chunk[low - index * rows : high - index * rows]
    return values
