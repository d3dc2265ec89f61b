"""Turns whatever the caller has into `Points`, and refuses what is not a table of finite numbers."""

import os
import sys
from dataclasses import replace
from typing import Any, Literal, TypeAlias, TypedDict, Unpack

import numpy as np
import zarr
from zarr.abc.store import Store

from distkern.arrays import Array, on_gpu
from distkern.checks import check_choice
from distkern.config import memory_budget, setting
from distkern.data.claims import in_scratch
from distkern.data.columns import find_name, positions
from distkern.data.files.finding import format_of, names_files
from distkern.data.files.ingesting import points_of_files
from distkern.data.files.reading import Source
from distkern.data.files.table import Layout
from distkern.data.points import LARGEST_EXACT_INTEGER, MemoryPoints, Points, Scaling, table_shape
from distkern.data.remote import StoreError
from distkern.data.staging import stage
from distkern.data.stored import open_stored
from distkern.data.stores import absent_chunks, description, location_of

# A Zarr path, URL, store or array; CSV, Parquet, .npy or .npz files; a NumPy, CuPy or Dask array; a DataFrame;
# an xarray DataArray; or nested lists.
PointsLike: TypeAlias = Any

# Arrays in memory are checked in pieces of this many entries, so that no copy of the whole is made.
_CHECK_ENTRIES = 2**18


class Reading(TypedDict, total=False):
    """Options for stores, which every function that takes points accepts.

    missing_chunks
        "raise" (the default), or "fill" to read the absent chunks of a foreign store as its fill value.
    storage_options
        For fsspec, with a URL.
    """

    missing_chunks: Literal["raise", "fill"]
    storage_options: dict[str, Any] | None


def _is(data: object, module: str, *classes: str) -> bool:
    """`isinstance` for an optional library, without importing it."""
    return module in sys.modules and isinstance(data, tuple(getattr(sys.modules[module], name) for name in classes))


def _checked(points: Points, given: PointsLike) -> Points:
    if isinstance(points, MemoryPoints) and not isinstance(given, Points):
        step = len(points) if points.on_gpu else max(1, _CHECK_ENTRIES // points.dimension)
        for start in range(0, len(points), step):
            points.checked(points.values[start : start + step], start)
    return points


def _open(
    data: PointsLike, name: str, allow_nan: bool, reading: Reading, like: Points | None = None, select: bool = True
) -> Points:
    """Files are read for the columns of `like`, if it has names. Weights ignore the choices of columns and array."""
    missing_chunks, options = reading.get("missing_chunks", "raise"), reading.get("storage_options")
    for option in reading.keys() - Reading.__optional_keys__:
        raise TypeError(f"Got an unexpected keyword argument {option!r}.")
    check_choice("missing_chunks", missing_chunks, ("raise", "fill"))
    if isinstance(data, Points):
        return data
    if names_files(data):
        columns, layout = setting("files").get("columns"), Layout.configured()
        layout = layout if select else replace(layout, array="weights")
        source = Source(data, columns if select else None, layout, options, like.columns if like else None)
        return replace(points_of_files(source, f"{name} ({source.name})", allow_nan), scaling=())
    if isinstance(data, str | os.PathLike | Store | zarr.Array | zarr.Group):
        points = replace(open_stored(data, name, missing_chunks, options), allow_nan=allow_nan)
        columns = setting("files").get("columns")
        if select and columns and isinstance(data, str | os.PathLike) and not in_scratch(data):
            return points.reordered(positions(columns, points.columns, points.dimension, points.location))
        return points
    data = data.data if _is(data, "xarray", "DataArray") else data
    if _is(data, "dask.array", "Array"):
        return _from_dask(data, name, allow_nan, missing_chunks)
    return _from_memory(data, name, allow_nan, like)


def as_points(data: PointsLike, name: str = "points", *, allow_nan: bool = False, **reading: Unpack[Reading]) -> Points:
    """Opens points. Those in memory are checked now, and stored ones as they are read."""
    return _checked(_open(data, name, allow_nan, reading), data)


def _from_dask(data: Any, name: str, allow_nan: bool, missing_chunks: str) -> Points:
    """`dask.array.from_zarr` alone is read as its store, with no copy. Dask would read an absent chunk as zeros."""
    layers = [layer for layer in data.dask.layers.values() if layer.is_materialized() and len(layer) == 1]
    stores = [value for layer in layers for value in layer.values() if isinstance(value, zarr.Array)]
    if len(stores) == 1 and len(data.dask.layers) == 2 and data.name.startswith("from-zarr"):
        return replace(open_stored(stores[0], name, missing_chunks, None), allow_nan=allow_nan)
    for store in stores:
        if (description(store) or missing_chunks == "raise") and (absent := absent_chunks(store)):
            raise StoreError(
                f"{name} is computed from {location_of(store)}, which lacks {absent} chunks. Zarr also omits chunks "
                'that hold only the fill value; if that is the cause, pass missing_chunks="fill".'
            )
    data = data[...].compute_chunk_sizes() if np.isnan(data.shape).any() else data
    points = stage(data, name) if data.nbytes > memory_budget() else _from_memory(data.compute(), name, allow_nan, None)
    return replace(points, allow_nan=allow_nan, origins=tuple(map(location_of, stores)))


def _from_memory(data: PointsLike, name: str, allow_nan: bool, like: Points | None) -> Points:
    columns, mixed = None, data if isinstance(data, list | tuple) else None
    if _is(data, "pandas", "DataFrame", "Series"):
        if like and like.columns and data.ndim == 2 and set(like.columns) < set(data.columns):
            data = data[list(like.columns)]
        mixed = data if data.ndim == 2 and any(dtype.kind in "iu" for dtype in data.dtypes) else None
        data, columns = _from_pandas(data, name)
    values = data if on_gpu(data) else _from_host(data, name)
    fields = table_shape(name, values.shape, values.dtype)
    points = MemoryPoints(**fields, values=values.reshape(fields["shape"]), columns=columns, allow_nan=allow_nan)
    if mixed is not None and values.dtype == np.float64:
        _check_integers(points, mixed)
    return points


def _check_integers(points: MemoryPoints, mixed: Any) -> None:
    """Integers beside floats were converted on the way in, before `Points.checked` could see them."""
    large = np.abs(points.values) >= LARGEST_EXACT_INTEGER
    if large.any():
        given = mixed.astype(object) if hasattr(mixed, "astype") else mixed
        large[large] = np.asarray(given, object).reshape(points.shape)[large] != points.values[large].astype(object)
        if large.any():
            raise points.rounding_error(large)


def _from_pandas(data: Any, name: str) -> tuple[Array, tuple[str, ...] | None]:
    frame = data if data.ndim == 2 else data.to_frame()
    for column, dtype in frame.dtypes.items():
        if dtype.kind not in "biuf":
            raise TypeError(f"Column {column!r} of {name} holds {dtype} values, not numbers. Drop or encode it.")
    named = data.ndim == 2 and data.columns.is_unique and all(isinstance(column, str) for column in data.columns)
    plain = all(isinstance(dtype, np.dtype) and dtype.kind != "b" for dtype in frame.dtypes)
    values = data.to_numpy() if plain else data.to_numpy(np.float64, na_value=np.nan)
    return values, tuple(data.columns) if named else None


def _from_host(data: Any, name: str) -> Array:
    if _is(data, "scipy.sparse", "sparray", "spmatrix"):
        raise TypeError(f"{name} is a sparse matrix, but must be dense. Call its toarray().")
    if np.ma.isMaskedArray(data):
        return np.where(np.ma.getmaskarray(data), np.nan, data.data)
    try:
        values = np.asarray(data)
        return values.astype(np.float64) if values.dtype == object else values
    except ValueError as error:
        raise ValueError(f"{name} is not a table of numbers with rows of one length: {error}") from None
    except TypeError as error:
        advice = " Pass its .points." if hasattr(data, "points") else ""
        raise TypeError(f"{name} is not a table of numbers: {error}.{advice}") from None


def as_targets(
    data: PointsLike, sources: Points, name: str = "targets", *, allow_nan: bool = False, **reading: Unpack[Reading]
) -> Points:
    """Opens points that must have the columns of `sources`, matched by name if both have names."""
    targets = _open(data, name, allow_nan, reading, sources)
    if sources.columns and targets.columns and sources.columns != targets.columns:
        absent = [column for column in sources.columns if not find_name(column, targets.columns)]
        if absent:
            raise ValueError(f"{name} lacks the columns {absent} of {sources.name}; it has {list(targets.columns)}.")
        targets = targets.reordered(positions(sources.columns, targets.columns, 0, name))
    if targets.dimension != sources.dimension:
        raise ValueError(
            f"{name} has shape {targets.shape} and {sources.name} has shape {sources.shape}: "
            "they must have the same number of columns."
        )
    if None not in (sources.scaling, targets.scaling) and sources.scaling != targets.scaling:
        raise ValueError(
            f"{name} and {sources.name} are in different units, since they were not standardised alike. Ingest one "
            "with standardize= (--standardize-like) naming the other's store, or plainly if it is in those units."
        )
    return _checked(targets, data)


def labelled(values: Array, name: str, columns: tuple[str, ...] | None, scaling: Scaling) -> Points:
    """Rows kept from a table, with the names and units that let `as_targets` match them to another."""
    return replace(as_points(values, name), columns=columns, scaling=scaling)


def as_weights(
    data: PointsLike | None, points: Points, name: str = "weights", *, single: bool = False, **reading: Unpack[Reading]
) -> Points | None:
    """Opens one row of weights for each of the points: (n,) or, unless `single`, (n, k)."""
    if data is None:
        return None
    weights = _checked(_open(data, name, False, reading, select=False), data)
    if weights.dimension == 1 and names_files(data) and format_of(data) not in ("npy", "npz"):  # A table has no (n,).
        weights = replace(weights, flat=True)
    if len(weights) != len(points) or (single and weights.dimension != 1):
        shape = weights.shape[:1] if weights.flat else weights.shape
        wanted = f"({len(points)},)" + ("" if single else f" or ({len(points)}, k)")
        raise ValueError(
            f"{name} has shape {shape}, but {points.name} has shape {points.shape}, so it must be {wanted}."
        )
    return weights
