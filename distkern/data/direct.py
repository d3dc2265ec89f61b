"""Opens, reads and writes the usual local arrays without Zarr's event loop and copies, which take most of the time.

Each function declines whatever is unusual, missing or damaged, and leaves that for Zarr to do or to explain.
"""

import json
import os
import uuid
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import google_crc32c
import numcodecs
import numpy as np
import zarr
from zarr.storage import LocalStore, StorePath

from distkern.arrays import Array
from distkern.data.blosc import check_length, ends_in_blosc

_DECOMPRESSORS = {"zstd": numcodecs.Zstd(), "blosc": numcodecs.Blosc()}
_CHECKSUM_BYTES = 4


def open_directly(store: LocalStore, path: str = "") -> Any:
    """The version 3 array there, read-only, or None."""
    try:
        metadata = json.loads((store.root / path / "zarr.json").read_bytes())
        place = StorePath(store.with_read_only(True), path)
        return zarr.Array.from_dict(place, metadata) if metadata["node_type"] == "array" else None
    except (OSError, ValueError, KeyError, TypeError):
        return None


def _checksum(content: Any) -> bytes:
    return int(google_crc32c.value(content)).to_bytes(_CHECKSUM_BYTES, "little")


@dataclass(frozen=True, eq=False)
class ChunkFiles:
    """An array whose chunks are local files of whole rows as they lie in memory, compressed or with a checksum."""

    array: Any
    decompressor: Any  # None for a checksum

    @classmethod
    def of(cls, array: Any) -> "ChunkFiles | None":
        native = np.little_endian and array.dtype.isnative and array.dtype.kind in "iufc"
        if not (native and isinstance(array.store, LocalStore) and array.chunks[1:] == array.shape[1:]):
            return None
        metadata = array.metadata
        if metadata.zarr_format == 2:
            usual = metadata.order == "C" and not metadata.filters and metadata.compressor is not None
            return cls(array, metadata.compressor) if usual else None
        match [codec.to_dict() for codec in metadata.codecs]:
            case [{"name": "bytes", "configuration": {"endian": "little"}}, {"name": name}]:
                return cls(array, _DECOMPRESSORS.get(name)) if name in ("crc32c", *_DECOMPRESSORS) else None
        return None

    def _path(self, index: int) -> Path:
        name = self.array.metadata.encode_chunk_key((index, *[0] * (self.array.ndim - 1)))
        return Path(self.array.store.root, self.array.path, name)

    def _chunk(self, index: int, room: Array | None) -> Array:
        """One whole chunk, in `room` if that saves a copy."""
        array = self.array
        if self.decompressor is not None:
            stored = self._path(index).read_bytes()
            if ends_in_blosc(array):
                check_length(stored)
            return np.frombuffer(self.decompressor.decode(stored), array.dtype).reshape(array.chunks)
        chunk = np.empty(array.chunks, array.dtype) if room is None else room
        content = chunk.reshape(-1).view(np.uint8)
        with self._path(index).open("rb") as file:
            if file.readinto(content.data) != len(content) or file.read(_CHECKSUM_BYTES + 1) != _checksum(content):
                raise ValueError("The chunk does not match its checksum.")
        return chunk

    def read(self, start: int, stop: int) -> Array | None:
        """Rows start to stop, or None."""
        rows = self.array.chunks[0]
        indices = range(start // rows, -(-stop // rows))
        try:
            if len(indices) == 1 and 2 * (stop - start) >= rows:
                return self._chunk(indices[0], None)[start - indices[0] * rows : stop - indices[0] * rows]
            values = np.empty((stop - start, *self.array.shape[1:]), self.array.dtype)
            for index in indices:
                low, high = max(start, index * rows), min(stop, (index + 1) * rows)
                target = values[low - start : high - start]
                if (chunk := self._chunk(index, target if high - low == rows else None)) is not target:
                    target[...] = chunk[low - index * rows : high - index * rows]
        except Exception:  # Each decompressor has errors of its own.
            return None
        return values

    def write(self, start: int, values: Array) -> bool:
        """Sets rows from `start`, if they are whole chunks with checksums. Each chunk appears whole or not at all."""
        array, rows, stop = self.array, self.array.chunks[0], start + len(values)
        if self.decompressor is not None or start % rows or (stop % rows and stop != array.shape[0]):
            return False
        for first in range(0, len(values), rows):
            chunk = np.ascontiguousarray(values[first : first + rows], array.dtype)
            if len(chunk) < rows:
                spare = np.full((rows - len(chunk), *array.shape[1:]), array.fill_value, array.dtype)
                chunk = np.concatenate([chunk, spare])
            content, path = chunk.reshape(-1).view(np.uint8), self._path((start + first) // rows)
            partial = path.with_name(f"{path.name}.{uuid.uuid4().hex}.partial")
            path.parent.mkdir(parents=True, exist_ok=True)
            try:
                with partial.open("wb") as file:
                    file.writelines([content.data, _checksum(content)])
                os.replace(partial, path)
            finally:
                partial.unlink(missing_ok=True)
        return True


def write_rows(array: Any, start: int, values: Array) -> None:
    """array[start : start + len(values)] = values"""
    files = None if array.read_only else ChunkFiles.of(array)
    if files is None or not files.write(start, values):
        array[start : start + len(values)] = values
