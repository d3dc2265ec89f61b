"""Temporary stores. One gives a large Dask array rows that tasks can read.

A sum reads its sources many times, which would otherwise recompute the array, or hold all of it on the workers.
"""

import shutil
import tempfile
import uuid
import weakref
from dataclasses import replace
from pathlib import Path
from typing import Any

import zarr

from distkern.config import memory_budget, setting
from distkern.data.calls import current_call
from distkern.data.folders import Folder
from distkern.data.points import table_shape
from distkern.data.stored import StoredPoints, open_stored
from distkern.data.stores import array_options, describe, locate

CHUNK_BYTES = 8 * 2**20


def chunk_rows(row_bytes: int) -> int:
    """The rows in a chunk of points that can be read within the budget."""
    return max(1, min(CHUNK_BYTES, memory_budget() // 16) // row_bytes)


class ScratchFolder:
    """An empty private folder `name`, removed with this object, by `cleanup`, or at the end of a `with`.

    With `resume`, a long call that fails leaves it behind, and the same call gets it back with its content.
    """

    def __init__(self, resume: bool) -> None:
        call = current_call()
        key = f"{call.key}-{len(call.scratch)}" if call else uuid.uuid4().hex
        folder = Folder(Path(locate(setting("scratch") or tempfile.gettempdir())), key)
        path = folder.path / "data"
        if not resume:
            shutil.rmtree(path, ignore_errors=True)
        path.mkdir(exist_ok=True)
        self.name, self._folder = str(path), folder
        self._remove = weakref.finalize(self, folder.close)
        self._call = call and resume and weakref.ref(call)
        if call:
            call.scratch.append(folder.path)
            abandon = weakref.WeakMethod(self._abandon)
            call.at_end.callback(lambda: call.failed and (method := abandon()) and method())

    def _abandon(self) -> None:
        call = self._call and self._call()
        if self._remove.detach():
            self._folder.close(keep=bool(call and call.worth_resuming and any(Path(self.name).iterdir())))

    def cleanup(self) -> None:
        self._remove()

    def __enter__(self) -> str:
        return self.name

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        if error is None:
            self.cleanup()
        else:
            self._abandon()


def scratch_folder(resume: bool = True) -> ScratchFolder:
    """A private folder under `distkern.scratch`. Write to it through `open_output`, which knows what to reuse."""
    return ScratchFolder(resume)


def stage(array: Any, name: str) -> StoredPoints:
    table_shape(name, array.shape, array.dtype)
    chunks = (min(len(array), chunk_rows(array.nbytes // len(array))), *array.shape[1:])
    folder = scratch_folder(resume=False)
    target = zarr.create_array(folder.name, shape=array.shape, chunks=chunks, **array_options(array.dtype))
    array.rechunk(chunks).store(target, lock=False)
    target.update_attributes(describe("points", complete=True))
    return replace(open_stored(folder.name, name, "raise", None), keep_alive=folder)
