"""Gives a Dask array rows that tasks can read: in memory if it is small, else in a temporary store.

A sum reads its sources many times, which would otherwise recompute the array, or hold all of it on the workers.
"""

import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import zarr

from distkern.config import setting
from distkern.data.points import table_shape
from distkern.data.stored import StoredPoints, open_stored
from distkern.data.stores import array_options, describe

CHUNK_BYTES = 8 * 2**20


def scratch_folder() -> "tempfile.TemporaryDirectory[str]":
    """A private folder under `distkern.scratch`, removed when this object is."""
    parent = setting("scratch")
    if parent is not None:
        Path(parent).mkdir(parents=True, exist_ok=True)
    return tempfile.TemporaryDirectory(prefix="distkern-", dir=parent)


def stage(array: Any, name: str) -> StoredPoints:
    table_shape(name, array.shape, array.dtype)
    chunks = (max(1, CHUNK_BYTES * len(array) // array.nbytes), *array.shape[1:])
    folder = scratch_folder()
    target = zarr.create_array(folder.name, shape=array.shape, chunks=chunks, **array_options(array.dtype))
    array.rechunk(chunks).store(target, lock=False)
    target.update_attributes(describe("points", complete=True))
    return replace(open_stored(folder.name, name, "raise", None), keep_alive=folder)
