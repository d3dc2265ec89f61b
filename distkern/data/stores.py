"""Opens and creates Zarr nodes safely: a typo creates nothing, and nothing is overwritten unasked."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import zarr
from zarr.codecs import Crc32cCodec
from zarr.storage import LocalStore

# The attribute under which distkern describes what it wrote. See docs/formats.md.
ATTRIBUTE = "distkern"
FORMAT_VERSION = 1
_METADATA_FILES = ("zarr.json", ".zarray", ".zgroup")


def locate(place: Any) -> Any:
    """A local path made absolute, since workers may run in another folder. URLs and stores stay as they are."""
    if not isinstance(place, str | os.PathLike) or "://" in str(place):
        return place
    return str(Path(place).expanduser().resolve())


def location_of(place: Any) -> str:
    """The path or URL of a place, store or array, for messages and comparisons."""
    if isinstance(place, zarr.Array | zarr.Group):
        return f"{location_of(place.store)}/{place.path}".rstrip("/")
    return str(place.root.resolve() if isinstance(place, LocalStore) else locate(place))


def open_node(place: Any, storage_options: dict[str, Any] | None = None) -> Any:
    """The array or group there, read-only, or None."""
    try:
        return zarr.open(locate(place), mode="r", storage_options=storage_options)
    except FileNotFoundError:
        return None


def description(node: Any) -> dict[str, Any]:
    """What distkern recorded about a complete node that it wrote; empty for anyone else's."""
    found = node.attrs.get(ATTRIBUTE)
    if not isinstance(found, dict):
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


def check_writable(
    place: Any, overwrite: bool, inputs: Iterable[str | None] = (), storage_options: dict[str, Any] | None = None
) -> None:
    """Refuses a place that holds an input, anything but Zarr data, or anything at all without `overwrite`."""
    where = location_of(place)
    for source in filter(None, inputs):
        if f"{source}/".startswith(f"{where}/") or where.startswith(f"{source}/"):
            raise ValueError(f"The output {where} overlaps the input {source}. Choose another place for it.")
    if isinstance(place, zarr.Array):
        occupied = place.nchunks_initialized > 0
    elif "://" in where:
        occupied = open_node(place, storage_options) is not None
    else:
        path = Path(where)
        occupied = path.is_file() or (path.is_dir() and any(path.iterdir()))
        if occupied and not any((path / name).exists() for name in _METADATA_FILES):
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
