"""Turns whatever the caller has into `Points`, and refuses what is not a table of finite numbers."""

import os
import sys
from dataclasses import replace
from typing import Any, Literal, TypeAlias, TypedDict, Unpack

import numpy as np
import zarr
from zarr.abc.store import Store

from distkern.arrays import Array, on_gpu
from distkern.config import memory_budget
from distkern.data.points import MemoryPoints, Points, table_shape
from distkern.data.staging import stage
from distkern.data.stored import open_stored

# A Zarr path, URL, store or array; a NumPy, CuPy or Dask array; a DataFrame; an xarray DataArray; or nested lists.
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


def as_points(data: PointsLike, name: str = "points", *, allow_nan: bool = False, **reading: Unpack[Reading]) -> Points:
    """Opens points. Those in memory are checked now, and stored ones as they are read."""
    missing_chunks = reading.get("missing_chunks", "raise")
    for option in reading.keys() - Reading.__optional_keys__:
        raise TypeError(f"Got an unexpected keyword argument {option!r}.")
    if missing_chunks not in ("raise", "fill"):
        raise ValueError(f'missing_chunks must be "raise" or "fill"; got {missing_chunks!r}.')
    if isinstance(data, Points):
        return data
    if isinstance(data, str | os.PathLike | Store | zarr.Array | zarr.Group):
        options = reading.get("storage_options") if "://" in str(data) and isinstance(data, str) else None
        return replace(open_stored(data, name, missing_chunks, options), allow_nan=allow_nan)
    columns = None
    if _is(data, "xarray", "DataArray"):
        data = data.data
    if _is(data, "dask.array", "Array"):
        data = data[...].compute_chunk_sizes() if np.isnan(data.shape).any() else data
        if data.nbytes > memory_budget():
            return replace(stage(data, name), allow_nan=allow_nan)
        data = data.compute()
    if _is(data, "pandas", "DataFrame", "Series"):
        data, columns = _from_pandas(data, name)
    values = data if on_gpu(data) else _from_host(data, name)
    fields = table_shape(name, values.shape, values.dtype)
    points = MemoryPoints(**fields, values=values.reshape(fields["shape"]), columns=columns, allow_nan=allow_nan)
    step = len(points) if points.on_gpu else max(1, _CHECK_ENTRIES // points.dimension)
    for start in range(0, len(points), step):
        points.checked(points.values[start : start + step], start)
    return points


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


def as_targets(
    data: PointsLike, sources: Points, name: str = "targets", *, allow_nan: bool = False, **reading: Unpack[Reading]
) -> Points:
    """Opens points that must have the columns of `sources`, matched by name if both have names."""
    targets = as_points(data, name, allow_nan=allow_nan, **reading)
    if sources.columns and targets.columns and sources.columns != targets.columns:
        absent = [column for column in sources.columns if column not in targets.columns]
        if absent:
            raise ValueError(f"{name} lacks the columns {absent} of {sources.name}; it has {list(targets.columns)}.")
        targets = targets.reordered([targets.columns.index(column) for column in sources.columns])
    if targets.dimension != sources.dimension:
        raise ValueError(
            f"{name} has shape {targets.shape} and {sources.name} has shape {sources.shape}: "
            "they must have the same number of columns."
        )
    return targets


def as_weights(
    data: PointsLike | None, points: Points, name: str = "weights", *, single: bool = False, **reading: Unpack[Reading]
) -> Points | None:
    """Opens one row of weights for each of the points: (n,) or, unless `single`, (n, k)."""
    if data is None:
        return None
    weights = as_points(data, name, **reading)
    if len(weights) != len(points) or (single and weights.dimension != 1):
        shape = weights.shape[:1] if weights.flat else weights.shape
        wanted = f"({len(points)},)" + ("" if single else f" or ({len(points)}, k)")
        raise ValueError(
            f"{name} has shape {shape}, but {points.name} has shape {points.shape}, so it must be {wanted}."
        )
    return weights
