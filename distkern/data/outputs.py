"""Where one row of results for each target goes: an array in memory, or a Zarr array that says if it is complete."""

import math
import uuid
from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any, TypeAlias

import numpy as np
import zarr
from dask.utils import format_bytes, parse_bytes

from distkern.arrays import Array, to_host
from distkern.config import setting
from distkern.data.points import Points
from distkern.data.staging import CHUNK_BYTES
from distkern.data.stores import ATTRIBUTE, array_options, check_writable, describe, locate, location_of

# A path, URL or Zarr store for a new array, or an empty Zarr array of the right shape.
Destination: TypeAlias = Any

# Results under this size are never refused, which spares small calls the look at the machine's memory.
_ALWAYS_FITS = 2**26


class Output(ABC):
    """Is checked when opened, created by `begin`, filled by `write` and handed over by `complete`."""

    shape: tuple[int, ...]
    # Whether tasks write to it themselves. Otherwise their rows travel to the caller's process.
    shared = False
    # Writes must start at multiples of this.
    row_unit = 1

    @abstractmethod
    def begin(self, block_rows: int) -> None:
        """Prepares for writes that start at multiples of `block_rows`."""

    @abstractmethod
    def write(self, start: int, values: Array) -> None:
        """Sets rows from `start`. A task may run twice, so this never accumulates."""

    @abstractmethod
    def complete(self, **details: Any) -> Any:
        """The finished values. A store keeps the details in its attributes."""

    def write_all(self, values: Array) -> None:
        """`begin` and `write` for a result that is at hand."""
        self.begin(max(1, CHUNK_BYTES // (8 * math.prod(self.shape[1:]))))
        self.write(0, values)


class MemoryOutput(Output):
    def __init__(self, shape: tuple[int, ...], dtype: Any, on_gpu: bool) -> None:
        self.shape, self._on_gpu = shape, on_gpu
        size, limit = math.prod(shape) * np.dtype(dtype).itemsize, setting("result-limit")
        if limit is None and size > _ALWAYS_FITS:
            from distributed.system import MEMORY_LIMIT

            limit = MEMORY_LIMIT // 2
        if limit is not None and size > parse_bytes(limit):
            raise MemoryError(
                f"The result, of shape {shape}, takes {format_bytes(size)}, but the limit is "
                f"{format_bytes(parse_bytes(limit))} (distkern.result-limit). Pass out= to stream it into a Zarr array."
            )
        self._values = np.empty(shape, dtype)

    def begin(self, block_rows: int) -> None:
        """Memory needs no preparation."""

    def write(self, start: int, values: Array) -> None:
        self._values[start : start + len(values)] = to_host(values).reshape(-1, *self.shape[1:])

    def complete(self, **details: Any) -> Any:
        if self._on_gpu:
            import cupy

            return cupy.asarray(self._values)
        return self._values


class StoredOutput(Output):
    shared = True

    def __init__(
        self, place: Destination, shape: tuple[int, ...], dtype: Any, kind: str, storage_options: dict[str, Any] | None
    ) -> None:
        self.shape, self._dtype, self._kind = shape, dtype, kind
        self._place, self._storage_options = locate(place), storage_options
        self._run = uuid.uuid4().hex
        if isinstance(place, zarr.Array):
            if place.shape != shape or place.dtype != dtype:
                raise ValueError(
                    f"out has shape {place.shape} and type {place.dtype}, but the result has shape {shape} and type "
                    f"{np.dtype(dtype)}. Pass a path, and the array is made for you."
                )
            # Two writers within one chunk or shard lose data.
            self.row_unit = (place.shards or place.chunks)[0]

    def begin(self, block_rows: int) -> None:
        attributes = describe(self._kind, complete=False, run=self._run)
        if isinstance(self._place, zarr.Array):
            self._array = self._place.update_attributes(attributes).with_config({"write_empty_chunks": True})
            return
        self._array = zarr.create_array(
            self._place,
            shape=self.shape,
            chunks=(min(block_rows, self.shape[0]), *self.shape[1:]),
            attributes=attributes,
            overwrite=True,
            storage_options=self._storage_options,
            **array_options(self._dtype),
        )

    def _reopened(self) -> Any:
        """The array, read-only, as this process now finds it in the store."""
        store = self._array.store.with_read_only(True)
        try:
            array = zarr.open_array(store, path=self._array.path, mode="r")
        except FileNotFoundError:
            array = None
        if array is None or array.attrs.get(ATTRIBUTE, {}).get("run") != self._run:  # type: ignore[union-attr]
            raise OSError(
                f"The output {location_of(self._array)} is not this job's: either another job replaced it, "
                "or a worker cannot see the same storage as the client."
            )
        return array

    def write(self, start: int, values: Array) -> None:
        self._reopened()
        self._array[start : start + len(values)] = to_host(values).reshape(-1, *self.shape[1:])

    def complete(self, **details: Any) -> Any:
        self._reopened()
        self._array.update_attributes(describe(self._kind, complete=True, run=self._run, **details))
        return self._reopened()


def open_output(
    out: Destination | None,
    shape: tuple[int, ...],
    kind: str,
    inputs: Iterable[Points | None],
    *,
    overwrite: bool = False,
    dtype: Any = np.float64,
    storage_options: dict[str, Any] | None = None,
) -> Output:
    """Checks that the result can go to `out`, or fits in memory if that is None. Nothing is written yet."""
    given = [points for points in inputs if points is not None]
    if out is None:
        return MemoryOutput(shape, dtype, any(points.on_gpu for points in given))
    if isinstance(out, np.ndarray):
        raise TypeError("out must be a Zarr path, URL, store or array. Leave it out to get a NumPy array.")
    storage_options = storage_options if isinstance(out, str) and "://" in out else None
    check_writable(out, overwrite, [points.location for points in given], storage_options)
    return StoredOutput(out, shape, dtype, kind, storage_options)
