"""Describes any store, saved result or file, without reading its rows."""

import math
from typing import Any

import zarr
from dask.utils import format_bytes

from distkern.data.claims import writer_of
from distkern.data.digests import chunk_grid
from distkern.data.files.finding import names_files
from distkern.data.files.reading import Source
from distkern.data.files.table import Layout
from distkern.data.remote import retrying
from distkern.data.stores import FORMAT_VERSION, absent_chunks, location_of, open_node, recorded

_INTERNAL = ("format", "kind", "complete", "run", "call", "fields")


def _describe_files(place: Any, storage_options: dict[str, Any] | None) -> dict[str, Any]:
    source = Source(place, None, Layout.configured(), storage_options)
    found = {"location": source.name, "kind": "files", "rows": source.rows, "columns": source.columns or source.width}
    return found | {"type": source.dtype.name}


def _describe_array(array: Any) -> dict[str, Any]:
    chunk_bytes = math.prod(array.chunks) * array.dtype.itemsize
    found = {"shape": array.shape, "type": str(array.dtype), "size": format_bytes(array.nbytes)}
    return found | {"chunks": f"{array.chunks}, {format_bytes(chunk_bytes)} each", "shards": array.shards}


def _plain(value: Any) -> Any:
    """A saved field without the tags that say how to load it."""
    if isinstance(value, dict) and len(value) == 1 and (tag := next(iter(value))) in ("dict", "kernel", "float"):
        return _plain(value[tag])
    return {key: _plain(item) for key, item in value.items()} if isinstance(value, dict) else value


def inspect(place: Any, storage_options: dict[str, Any] | None = None) -> dict[str, Any]:
    """What is there. "complete" is True, False, or None where that cannot be told, and "status" gives the reason."""
    if names_files(place):
        return _describe_files(place, storage_options)
    node, where = open_node(place, storage_options), location_of(place)
    if node is None:
        raise FileNotFoundError(f"There is no Zarr store or table at {where}. Check the path.")
    ours, is_array = recorded(node), isinstance(node, zarr.Array)
    if ours and ours["format"] > FORMAT_VERSION:
        raise ValueError(f"{where} has format {ours['format']}, which is newer than this distkern. Upgrade distkern.")
    found = {"location": where, "kind": ours.get("kind", "Zarr array" if is_array else "Zarr group")}
    found["zarr format"] = node.metadata.zarr_format
    unfinished, absent, total = bool(ours) and not ours["complete"], 0, 0
    # The length of an ingest is not known until it ends.
    if not (unfinished and ours["kind"] == "points"):
        arrays = {"": node} if is_array else dict(sorted(node.arrays()))
        found |= _describe_array(node) if is_array else {n: f"{a.dtype} {a.shape}" for n, a in arrays.items()}
        absent = retrying(where, lambda: sum(map(absent_chunks, arrays.values())))
        total = sum(math.prod(chunk_grid(array)) for array in arrays.values())
    found |= {key: value for key, value in ours.items() if key not in _INTERNAL}
    lost = []
    for name, value in ours.get("fields", {}).items():
        if not (isinstance(value, dict) and "array" in value):
            found[name if name not in found else f"field {name}"] = _plain(value)
        elif value["array"] not in found:
            lost.append(name)

    stored = f"{total - absent} of {total} chunks are stored"
    if unfinished:
        writer = writer_of(place, storage_options)
        advice = f"being written by {writer}" if writer else "repeat the call to finish it"
        return found | {"complete": False, "status": f"incomplete: {stored + '; ' if total else ''}{advice}"}
    if ours and (absent or lost):
        return found | {"complete": False, "status": f"damaged: {f'the arrays {lost} are missing' if lost else stored}"}
    if absent:
        return found | {"complete": None, "status": f"unknown: {stored}; the others are lost, or hold the fill value"}
    return found | {"complete": True, "status": "complete"}
