"""Hashes that tell whether data has changed. They guard against accidents, not against an adversary."""

import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import xxhash
from zarr.codecs import Crc32cCodec
from zarr.core.buffer import default_buffer_prototype
from zarr.core.sync import sync
from zarr.storage import FsspecStore, LocalStore

from distkern.arrays import Array, to_host

# An array is hashed in pieces of this many bytes, so that a strided one is never copied whole.
_PIECE_BYTES = 2**22
# Up to this size a store is known by its content. Reading a larger one would cost as much as a pass of the job.
_SMALL_STORE_BYTES = 2**24
_METADATA = ("zarr.json", ".zarray", ".zattrs")
# What object stores and web servers say about a file's version.
_VERSION_FIELDS = ("ETag", "etag", "md5Hash", "generation", "LastModified", "last_modified", "mtime", "created")


def digest_of_array(values: Array) -> str:
    hashed = xxhash.xxh3_128(f"{values.dtype.str}{values.shape}".encode())
    values = values.reshape(1) if values.ndim == 0 else values
    rows = max(1, _PIECE_BYTES * len(values) // max(1, values.nbytes))
    for start in range(0, len(values), rows):
        hashed.update(np.ascontiguousarray(to_host(values[start : start + rows])).reshape(-1).view(np.uint8).data)
    return hashed.hexdigest()


def digest_of_store(array: Any) -> str:
    """Of a Zarr array's layout and chunks, without its attributes, and without reading much."""
    layout = {key: value for key, value in array.metadata.to_dict().items() if key != "attributes"}
    hashed = xxhash.xxh3_128(json.dumps(layout, sort_keys=True, default=str).encode())
    if isinstance(array.store, LocalStore):
        versions = _local_versions(array)
    elif isinstance(array.store, FsspecStore):
        versions = iter(sync(_remote_versions(array)))
    else:
        versions = iter(sync(_contents(array)))
    for name, version in sorted(versions):
        if _is_chunk(name):
            hashed.update(f"{name} {version}\n".encode())
    return hashed.hexdigest()


def _is_chunk(name: str) -> bool:
    return not name.endswith((*_METADATA, ".partial"))


def _local_versions(array: Any) -> Iterator[tuple[str, str]]:
    root = array.store.root / array.path
    checksummed = isinstance(getattr(array.metadata, "codecs", [None])[-1], Crc32cCodec)
    for folder, _, names in os.walk(root, followlinks=True):
        for name in filter(_is_chunk, names):
            path = os.path.join(folder, name)
            status = os.stat(path)
            if checksummed:
                with open(path, "rb", buffering=0) as file:
                    file.seek(max(0, status.st_size - 4))
                    version = file.read().hex()
            elif array.nbytes <= _SMALL_STORE_BYTES:
                version = xxhash.xxh3_128_hexdigest(Path(path).read_bytes())
            else:
                version = f"{status.st_mtime_ns} {status.st_ctime_ns}"
            yield path.removeprefix(str(root)), f"{status.st_size} {version}"


async def _remote_versions(array: Any) -> list[tuple[str, str]]:
    files, root = array.store.fs, f"{array.store.path}/{array.path}".rstrip("/")
    files.invalidate_cache()
    found = await files._find(root, detail=True)
    versions = [
        (name.removeprefix(root), next((str(entry[key]) for key in _VERSION_FIELDS if entry.get(key)), ""))
        for name, entry in found.items()
    ]
    return versions if versions and all(version for _, version in versions) else await _contents(array)


async def _contents(array: Any) -> list[tuple[str, str]]:
    """For a store that reports no versions, and perhaps cannot be listed."""
    versions = []
    for index in np.ndindex(*chunk_grid(array)):
        name = array.metadata.encode_chunk_key(index)
        chunk = await (array.store_path / name).get(default_buffer_prototype())
        versions.append((name, "" if chunk is None else xxhash.xxh3_128_hexdigest(chunk.to_bytes())))
    return versions


def chunk_grid(array: Any) -> list[int]:
    """How many stored objects, which are shards if there are any, lie along each axis."""
    return [-(-size // unit) for size, unit in zip(array.shape, array.shards or array.chunks, strict=True)]
