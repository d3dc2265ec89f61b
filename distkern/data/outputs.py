"""Where one row of results for each target goes: an array in memory, or a Zarr array that says if it is complete."""

import itertools
import math
import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

import numpy as np
import zarr
from dask.utils import format_bytes, parse_bytes
from zarr.core.sync import sync
from zarr.storage import LocalStore, MemoryStore

from distkern.arrays import Array, to_host
from distkern.config import setting
from distkern.data.calls import current_call
from distkern.data.claims import claim, in_scratch
from distkern.data.digests import chunk_grid
from distkern.data.direct import write_rows
from distkern.data.points import Points
from distkern.data.remote import StoreError, options_for, retrying, writing
from distkern.data.staging import CHUNK_BYTES
from distkern.data.stores import absent_chunks, create_array, describe, locate, location_of, open_node, recorded

# A path, URL or Zarr store for a new array, or an empty Zarr array of the right shape.
Destination: TypeAlias = Any

# Results under this size are never refused, which spares small calls the look at the machine's memory.
_ALWAYS_FITS = 2**26


class Output(ABC):
    """Is checked when opened, created by `begin`, filled by `write` and handed over by `complete`."""

    shape: tuple[int, ...]
    # Whether tasks write to it themselves. Otherwise their rows travel to the caller's process.
    shared = False
    # Whether it lives in the caller's process although it is a store, which workers then cannot write to.
    in_client = False
    # Writes must start at multiples of this.
    row_unit = 1

    @abstractmethod
    def begin(self, block_rows: int) -> None:
        """Prepares for writes that start at multiples of `block_rows`."""

    def resume(self, block_rows: int, run: str) -> bool:
        """As `begin`, but keeps what an unfinished job with this key wrote, and says whether there was one."""
        self.begin(block_rows)
        return False

    def has(self, start: int, stop: int) -> bool:
        """Whether the job that is resumed has written this block."""
        return False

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
    """Each write fills whole chunks at once, so a chunk that is there and passes its checksum is finished."""

    shared = True

    def __init__(
        self, place: Destination, shape: tuple[int, ...], dtype: Any, kind: str, storage_options: dict[str, Any] | None
    ) -> None:
        self.shape, self._dtype, self._kind = shape, dtype, kind
        self._place, self._storage_options = locate(place), storage_options
        self.location = location_of(place)
        # A worker would write to its own copy of a store in memory.
        self.in_client = isinstance(getattr(place, "store", place), MemoryStore) or self.location.startswith("memory:")
        if isinstance(place, zarr.Array):
            if place.shape != shape or place.dtype != dtype:
                raise ValueError(
                    f"out has shape {place.shape} and type {place.dtype}, but the result has shape {shape} and type "
                    f"{np.dtype(dtype)}. Pass a path, and the array is made for you."
                )
            # Two writers within one chunk or shard lose data.
            self.row_unit = (place.shards or place.chunks)[0]

    def key_parts(self) -> list[Any]:
        return [self.shape, np.dtype(self._dtype)]

    def begin(self, block_rows: int) -> None:
        self.resume(block_rows, uuid.uuid4().hex)

    def resume(self, block_rows: int, run: str) -> bool:
        self._run = run
        node = open_node(self._place, self._storage_options)
        found = recorded(node)
        resumed = found.get("run") == run and (not found["complete"] or in_scratch(self._place))
        call = current_call()
        attributes = describe(self._kind, complete=False, run=run, call=call and call.key)
        array = self._writing(lambda: self._prepare(block_rows, attributes, resumed))
        self._array = array.with_config({"write_empty_chunks": True})
        if resumed and isinstance(array.store, LocalStore):
            for stray in (array.store.root / array.path).rglob("*.partial"):  # of writes that were cut off
                stray.unlink(missing_ok=True)
        return resumed

    def _prepare(self, block_rows: int, attributes: dict[str, Any], resumed: bool) -> Any:
        if isinstance(self._place, zarr.Array):
            if not resumed:  # Old chunks would pass for finished ones.
                self._place.update_attributes(describe(self._kind, complete=False))
                self._place.resize((0, *self.shape[1:]))
                self._place.resize(self.shape)
            return self._place.update_attributes(attributes)
        if resumed:
            array = zarr.open_array(self._place, mode="r+", storage_options=self._storage_options)
            return array.update_attributes(attributes)
        return create_array(self._place, self.shape, block_rows, self._dtype, attributes, self._storage_options)

    def _writing(self, operation: Callable[[], Any]) -> Any:
        return writing(self.location, operation)

    def check_visible(self) -> Any:
        """The array, read-only, as this process now finds it in the store."""
        array = open_node(self._array)
        if recorded(array).get("run") != self._run:
            raise OSError(
                f"The output {self.location} is not this job's: either another job replaced it, "
                "or a worker cannot see the same storage as the client."
            )
        return array

    def has(self, start: int, stop: int) -> bool:
        unit = (self._array.shards or self._array.chunks)[0]
        across = map(range, chunk_grid(self._array)[1:])
        try:
            for index in itertools.product(range(start // unit, -(-stop // unit)), *across):
                if not sync((self._array.store_path / self._array.metadata.encode_chunk_key(index)).exists()):
                    return False
            self._array[start:stop]
        except Exception:  # Whatever cannot be read back is computed again.
            return False
        return True

    def write(self, start: int, values: Array) -> None:
        self.check_visible()
        rows = to_host(values).reshape(-1, *self.shape[1:])
        self._writing(lambda: write_rows(self._array, start, rows))

    def complete(self, **details: Any) -> Any:
        self.check_visible()
        if absent := retrying(self.location, lambda: absent_chunks(self._array)):
            raise StoreError(f"{absent} chunks of the output {self.location} have gone missing. Repeat the call.")
        attributes = describe(self._kind, complete=True, run=self._run, **details)
        self._writing(lambda: self._array.update_attributes(attributes))
        return self.check_visible()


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
    storage_options = options_for(out, storage_options)
    claim(out, overwrite, [place for points in given for place in (points.location, *points.origins)], storage_options)
    return StoredOutput(out, shape, dtype, kind, storage_options)
