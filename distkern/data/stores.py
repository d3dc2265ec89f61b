"""Opens and creates Zarr nodes safely: a typo creates nothing, and nothing is overwritten unasked."""

import json
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import fsspec
import numpy as np
import zarr
from zarr.codecs import Crc32cCodec
from zarr.core.sync import collect_aiterator
from zarr.storage import FsspecStore, LocalStore, StorePath

from distkern.data.digests import chunk_grid
from distkern.data.direct import open_directly
from distkern.data.remote import StoreError, is_url, options_for, redacted, retrying

# The attribute under which distkern describes what it wrote. See docs/formats.md.
ATTRIBUTE = "distkern"
FORMAT_VERSION = 1
_METADATA_FILES = ("zarr.json", ".zarray", ".zgroup")


def locate(place: Any) -> Any:
    """A local path made absolute, since workers may run in another folder. URLs and stores stay as they are."""
    if isinstance(place, str):
        place = place.removeprefix("file://").removeprefix("local://")
    if not isinstance(place, str | os.PathLike) or "://" in str(place):
        return place
    return str(Path(place).expanduser().resolve())


def location_of(place: Any) -> str:
    """The path or URL of a place, store or array, without credentials, for messages and comparisons."""
    if isinstance(place, zarr.Array | zarr.Group):
        return f"{location_of(place.store)}/{place.path}".rstrip("/")
    if isinstance(place, FsspecStore):
        place = getattr(place.fs, "sync_fs", place.fs).unstrip_protocol(place.path)
    return redacted(place.root.resolve() if isinstance(place, LocalStore) else locate(place)).rstrip("/")


def open_node(place: Any, storage_options: dict[str, Any] | None = None) -> Any:
    """The array or group there, read-only, or None."""
    if isinstance(place, zarr.Array | zarr.Group):
        store, path = place.store, place.path
        place, where = StorePath(store.with_read_only(True), path), location_of(store)
    else:
        place, where, path = locate(place), location_of(place), ""
        store = LocalStore(place) if isinstance(place, str) and not is_url(place) else place
    if isinstance(store, LocalStore) and (array := open_directly(store, path)) is not None:
        return array

    def attempt() -> Any:
        try:
            return zarr.open(place, mode="r", storage_options=options_for(place, storage_options))
        except (FileNotFoundError, NotADirectoryError):
            return None
        except json.JSONDecodeError as error:
            raise StoreError(f"The metadata of {where} is damaged ({error}). Restore or rewrite the store.") from None

    return retrying(where, attempt)


def recorded(node: Any) -> dict[str, Any]:
    """What distkern recorded about a node that it wrote, complete or not; empty for anyone else's, or for None."""
    found = None if node is None else node.attrs.get(ATTRIBUTE)
    return found if isinstance(found, dict) else {}


def description(node: Any) -> dict[str, Any]:
    """What distkern recorded about a complete node that it wrote; empty for anyone else's."""
    found = recorded(node)
    if not found:
        return {}
    if found["format"] > FORMAT_VERSION:
        raise ValueError(
            f"{location_of(node)} has format {found['format']}, but this distkern reads up to {FORMAT_VERSION}. "
            "Upgrade distkern."
        )
    if not found["complete"]:
        raise ValueError(f"{location_of(node)} is incomplete: the job that wrote it did not finish. Run it again.")
    return found


def describe(kind: str, complete: bool, **details: Any) -> dict[str, Any]:
    """The attributes for a node that distkern writes."""
    return {ATTRIBUTE: {"format": FORMAT_VERSION, "kind": kind, "complete": complete, **details}}


def _holds_files(url: str, storage_options: dict[str, Any] | None) -> bool:
    files, path = fsspec.url_to_fs(url, **(storage_options or {}))
    files.invalidate_cache()
    return bool(files.exists(path) and (files.isfile(path) or files.ls(path)))


def is_zarr_folder(place: str) -> bool:
    return any(os.path.exists(os.path.join(locate(place), name)) for name in _METADATA_FILES)


def check_apart(place: Any, inputs: Iterable[str | None]) -> None:
    """Refuses a place that is, holds or lies within one of the inputs' locations."""
    where = location_of(place)
    for source in filter(None, inputs):
        if f"{source}/".startswith(f"{where}/") or where.startswith(f"{source}/"):
            raise ValueError(f"The output {where} overlaps the input {source}. Choose another place for it.")


def check_writable(
    place: Any, overwrite: bool, inputs: Iterable[str | None] = (), storage_options: dict[str, Any] | None = None
) -> None:
    """Refuses a place that holds an input, anything but Zarr data, or anything at all without `overwrite`."""
    check_apart(place, inputs)
    where = location_of(place)
    if isinstance(place, zarr.Array):
        occupied = place.nchunks_initialized > 0
    elif "://" in where:
        occupied = open_node(place, storage_options) is not None
        if not occupied and isinstance(place, str) and retrying(where, lambda: _holds_files(place, storage_options)):
            raise FileExistsError(f"{where} exists and is not Zarr data, so it is never replaced. Choose another path.")
    else:
        path = Path(where)
        occupied = path.is_file() or (
            path.is_dir() and not all(entry.match("zarr.*.partial") for entry in path.iterdir())
        )
        if occupied and not is_zarr_folder(where):
            raise FileExistsError(f"{where} exists and is not Zarr data, so it is never replaced. Choose another path.")
    if occupied and not overwrite:
        raise FileExistsError(f"{where} already exists. Choose another path, or pass overwrite=True (--overwrite).")


def array_options(dtype: Any) -> dict[str, Any]:
    """How distkern stores an array: checksummed, with every chunk written, so that damage or a gap is noticed."""
    return {
        "dtype": dtype,
        "fill_value": np.nan if np.dtype(dtype).kind in "fc" else 0,
        "compressors": [Crc32cCodec()],
        "config": {"write_empty_chunks": True},
    }


def create_array(
    place: Any,
    shape: tuple[int, ...],
    chunk_rows: int,
    dtype: Any,
    attributes: dict[str, Any],
    storage_options: dict[str, Any] | None,
) -> Any:
    """A new array with chunks of whole rows, in place of what was there."""
    storage_options = options_for(place, storage_options)
    if recorded(open_node(place, storage_options)):
        # Deleting takes a while, and a job that is killed meanwhile must not leave half a store marked complete.
        zarr.open(place, mode="r+", storage_options=storage_options).update_attributes(
            {ATTRIBUTE: {**attributes[ATTRIBUTE], "run": None}}
        )
    return zarr.create_array(
        place,
        shape=shape,
        chunks=(min(chunk_rows, shape[0]), *shape[1:]),
        attributes=attributes,
        overwrite=True,
        storage_options=storage_options,
        **array_options(dtype),
    )


def absent_chunks(array: Any) -> int:
    """How many of an array's chunks, or of its shards if it has any, are not stored."""
    if isinstance(array.store, FsspecStore):
        array.store.fs.invalidate_cache()
    prefix = f"{array.path}/" if array.path else ""
    stored = set(collect_aiterator(array.store.list_prefix(prefix)))
    return sum(prefix + array.metadata.encode_chunk_key(at) not in stored for at in np.ndindex(*chunk_grid(array)))
