"""Copies files into a Zarr array that tasks can read by row range, in memory that does not grow with the files."""

import itertools
import logging
import math
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Literal

import numpy as np
import zarr

from distkern.arrays import Array
from distkern.config import memory_budget
from distkern.data.calls import resumable
from distkern.data.claims import claim
from distkern.data.columns import positions
from distkern.data.direct import write_rows
from distkern.data.files.finding import names_files
from distkern.data.files.moments import Moments
from distkern.data.files.reading import Columns, Source
from distkern.data.files.table import Layout
from distkern.data.points import MemoryPoints, Points, table_shape
from distkern.data.progress import progress
from distkern.data.remote import is_url, retrying, writing
from distkern.data.staging import CHUNK_BYTES, chunk_rows, scratch_folder
from distkern.data.stored import open_stored
from distkern.data.stores import create_array, describe, description, locate, location_of, open_node

logger = logging.getLogger("distkern")


class _Rechunked:
    """A Zarr array as a source. It is read by whole chunks, however large."""

    def __init__(self, place: Any, columns: Columns, storage_options: dict[str, Any] | None) -> None:
        points = open_stored(place, "files", "raise", storage_options, any_chunks=True)
        if columns is not None:
            points = points.reordered(positions(columns, points.columns, points.dimension, points.location))
        self._points = replace(points, allow_nan=True)
        self.name, self.locations, self.columns = points.location, [points.location], points.columns
        self.width, self.flat, self.dtype = points.dimension, points.flat, points.dtype

    def batches(self) -> Iterator[Array]:
        points = self._points
        step = points.chunk_rows * max(1, CHUNK_BYTES // (points.chunk_rows * points.row_bytes))
        with progress("read store", len(points), unit="row") as advance:
            for start in range(0, len(points), step):
                yield (batch := points.read(start, min(start + step, len(points))))
                advance(len(batch))


def _chunks(batches: Iterable[Array], rows: int, width: int, dtype: Any) -> Iterator[Array]:
    """The same rows in pieces of this length. Each piece is overwritten by the next."""
    chunk, filled = np.empty((rows, width), dtype), 0
    for batch in batches:
        while len(batch):
            count = min(len(batch), rows - filled)
            chunk[filled : filled + count], batch, filled = batch[:count], batch[count:], (filled + count) % rows
            if not filled:
                yield chunk
    if filled:
        yield chunk[:filled]


def _write(
    source: Source | _Rechunked, batches: Iterable[Array], place: Any, storage_options: dict[str, Any] | None
) -> Any:
    """The array, not yet marked complete. Nothing is replaced until a first chunk has been read."""
    rows, where = chunk_rows(source.width * source.dtype.itemsize), location_of(place)
    across = () if source.flat else (source.width,)
    attributes = describe("points", complete=False)
    chunks = _chunks(batches, rows, source.width, source.dtype)
    first = next(chunks)
    # The length is not known yet, so the array starts out longer than any file.
    shape = (len(first) if len(first) < rows else rows * 2**24, *across)
    array = writing(where, lambda: create_array(place, shape, rows, source.dtype, attributes, storage_options))
    stop = 0
    for chunk in itertools.chain([first], chunks):
        start, stop = stop, stop + len(chunk)
        if len(chunk) < rows:
            array = _cut(array, stop)
        writing(where, partial(write_rows, array, start, chunk.reshape(-1, *across)))
    return _cut(array, stop)


def _cut(array: Any, rows: int) -> Any:
    """The array with this length, which is stored with its next attributes. `resize` would visit every chunk."""
    metadata = array.metadata.update_shape((rows, *array.shape[1:]))
    return zarr.Array(zarr.AsyncArray(metadata, array.store_path, {"write_empty_chunks": True}))


def _borrowed_scaling(
    place: Any, source: Source | _Rechunked, storage_options: dict[str, Any] | None
) -> dict[str, Any]:
    other = open_node(place, storage_options)
    found = {} if other is None else description(other)
    if not found.get("scaling"):
        raise ValueError(f"standardize names {location_of(place)}, which was not ingested with standardize=True.")
    width = len(found["scaling"]["scale"])
    if found["columns"] and source.columns:
        order = positions(source.columns, found["columns"], 0, location_of(place))
    elif source.width == width:
        order = list(range(width))
    else:
        raise ValueError(f"{source.name} has {source.width} columns, but {location_of(place)} has {width}.")
    return {key: [values[i] for i in order] for key, values in found["scaling"].items()}


def _column(source: Source | _Rechunked, column: int) -> str:
    return f"column {source.columns[column]!r}" if source.columns else f"column {column}"


def _counted(source: Source | _Rechunked, blanks: Any, counts: Array, moments: Moments | None) -> Iterator[Array]:
    start = 0
    for batch in source.batches():
        if (blank := np.isnan(batch)).any():
            if blanks == "raise":
                row, column = np.argwhere(blank)[0]
                raise ValueError(
                    f"{source.name} has a blank at row {start + row}, {_column(source, column)}. "
                    'Fill it, or pass blanks="keep", "mean" or a number (--blanks).'
                )
            counts += blank.sum(axis=0)
            batch = batch if isinstance(blanks, str) else np.where(blank, source.dtype.type(blanks), batch)
        if moments:
            moments.add(batch)
        start += len(batch)
        yield batch


def _rewrite(array: Any, filler: Array | None, scaling: dict[str, Any] | None) -> None:
    where, starts = location_of(array), range(0, array.shape[0], array.chunks[0])
    with progress("standardize" if scaling else "fill blanks", len(starts), unit="chunk") as advance:
        for span in (slice(start, start + array.chunks[0]) for start in starts):
            values = retrying(where, partial(array.__getitem__, span)).astype(np.float64)
            values = values if filler is None else np.where(np.isnan(values), filler, values)
            values = values if scaling is None else (values - scaling["offset"]) / scaling["scale"]
            writing(where, partial(write_rows, array, span.start, values))
            advance()


def _copy(
    source: Source | _Rechunked,
    place: Any,
    options: dict[str, Any] | None,
    blanks: Any,
    standardize: bool,
    scaling: dict[str, Any] | None,
) -> None:
    counts = np.zeros(source.width, np.int64)
    moments = Moments(source.width) if standardize or blanks == "mean" else None
    written = _write(source, _counted(source, blanks, counts, moments), place, options)
    filler = None
    if moments and blanks == "mean" and counts.any():
        for column in np.flatnonzero(moments.count == 0).tolist():
            raise ValueError(
                f"{source.name} has no number in {_column(source, column)}, so there is no mean to fill it."
            )
        filler, moments.count = moments.mean, moments.count + counts
    if moments and standardize:
        scaling = moments.scaling()
    if scaling or filler is not None:
        _rewrite(written, filler, scaling)
    if blanks == "keep" and counts.any():
        found = ", ".join(f"{counts[column]} in {_column(source, column)}" for column in np.flatnonzero(counts)[:10])
        logger.warning("%s has blanks, which are stored as NaN: %s.", source.name, found)
    details: dict[str, Any] = {"columns": source.columns, "blanks": counts.tolist(), "scaling": scaling}
    details["filled"] = blanks if isinstance(blanks, str) else float(blanks)
    writing(location_of(place), lambda: written.update_attributes(describe("points", complete=True, **details)))


@contextmanager
def _replacing(place: Any) -> Iterator[Any]:
    """Where to write. A bad row may come last, so a local store is replaced only by a finished one."""
    if not isinstance(place, str) or is_url(place):
        yield place
        return
    path = Path(place)
    new = path.with_name(f".{path.name}.partial.zarr") if open_node(place) is not None else path
    try:
        yield str(new)
    except BaseException:
        if open_node(new) is not None:
            shutil.rmtree(new)
        raise
    if new != path:
        shutil.rmtree(path)
        new.rename(path)


@resumable
def ingest(
    files: Any,
    store: Any,
    columns: Sequence[str | int] | None = None,
    *,
    standardize: Any = False,
    blanks: Literal["keep", "raise", "mean"] | float = "keep",
    header: int | None = None,
    decimal: Literal[".", ","] | None = None,
    encoding: str | None = None,
    array: str | None = None,
    overwrite: bool = False,
    storage_options: dict[str, Any] | None = None,
) -> Any:
    """Copies files of any size into a chunked, checksummed Zarr array, and returns that array, read-only.

    Row i of the array is row i of the data, whatever the options.

    Parameters
    ----------
    files
        A CSV, Parquet, .npy or .npz file, a pattern such as "parts/*.csv", a list of these, or a Zarr array to rechunk.
    store
        The path or URL of the new array.
    columns
        Names, or positions from 0. By default, all columns of numbers.
    standardize
        True gives each column mean 0 and standard deviation 1. The path of a store that was ingested so applies that
        store's means and deviations, as queries need.
    blanks
        "keep" stores NaN, "raise" refuses, and "mean" or a number fills them.
    header, decimal, encoding
        For a text file that is refused as ambiguous, or is not UTF-8: which non-empty row holds the names (from 1, or 0
        for none), the decimal mark, and "latin-1" or "utf-16".
    array
        Which array of an .npz file. By default the only one, or X.
    overwrite
        Whether existing Zarr data may be replaced.
    storage_options
        For fsspec, with URLs.
    """
    if blanks not in ("keep", "raise", "mean") and (isinstance(blanks, str) or not math.isfinite(blanks)):
        raise ValueError(f'blanks must be "keep", "raise", "mean" or a finite number; got {blanks!r}.')
    if isinstance(store, zarr.Array):
        raise TypeError("store must be a path, URL or Zarr store, in which the array is made for you.")
    layout = Layout.configured(header=header, decimal=decimal, encoding=encoding, array=array)
    source: Source | _Rechunked
    if isinstance(files, list | tuple) or names_files(files) or open_node(files, storage_options) is None:
        source = Source(files, columns, layout, storage_options)
    else:
        source = _Rechunked(files, columns, storage_options)
    borrows = not isinstance(standardize, bool | None)
    scaling = _borrowed_scaling(standardize, source, storage_options) if borrows else None
    claim(store, overwrite, [*source.locations, location_of(standardize) if borrows else None], storage_options)

    with _replacing(locate(store)) as place:
        _copy(source, place, storage_options, blanks, standardize is True, scaling)
    return open_node(store, storage_options)


def points_of_files(source: Source, name: str, allow_nan: bool) -> Points:
    """In memory if they fit the budget, and otherwise in a temporary store."""
    batches, held, size = source.batches(), [], 0
    for batch in batches:
        held.append(batch)
        if (size := size + batch.nbytes) > memory_budget():
            folder = scratch_folder(resume=False)
            drained = (held.pop(0) for _ in range(len(held)))
            array = _write(source, itertools.chain(drained, batches), folder.name, None)
            array.update_attributes(describe("points", complete=True, columns=source.columns))
            return replace(open_stored(folder.name, name, "raise", None), allow_nan=allow_nan, keep_alive=folder)
    values = np.concatenate(held, out=np.empty((sum(map(len, held)), source.width), source.dtype))
    fields = table_shape(name, values.shape[:1] if source.flat else values.shape, values.dtype)
    return MemoryPoints(**fields, values=values, columns=source.columns, allow_nan=allow_nan)
