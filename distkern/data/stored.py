"""Points in a Zarr array. Zarr reads a missing chunk as the fill value; here that is an error."""

import itertools
import math
import socket
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import zarr

from distkern.arrays import Array
from distkern.config import memory_budget
from distkern.data.blosc import guarded
from distkern.data.digests import digest_of_store
from distkern.data.direct import ChunkFiles
from distkern.data.points import Points, table_shape
from distkern.data.remote import StoreError, is_url, redacted, retrying
from distkern.data.stores import ATTRIBUTE, description, location_of, open_node


@dataclass(frozen=True, eq=False, kw_only=True)
class StoredPoints(Points):
    array: Any
    fill_missing: bool
    raw: bool = False  # whether any value passes, for a check of the store itself
    order: list[int] | None = None
    keep_alive: Any = None  # whatever removes a temporary store once these points are gone

    def __repr__(self) -> str:
        return f"StoredPoints({self.location!r}, shape={self.shape})"

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "keep_alive": None}

    @cached_property
    def location(self) -> str:
        return location_of(self.array)

    @property
    def chunk_rows(self) -> int:
        return int(min(self.array.chunks[0], len(self)))

    @property
    def decoding_bytes(self) -> int:
        # Encoded and decoded, for each chunk across the columns that Zarr fetches at once.
        across = 1 if self.array.ndim == 1 else -(-self.array.shape[1] // self.array.chunks[1])
        chunk = math.prod(self.array.chunks) * self.array.dtype.itemsize
        return int(2 * chunk * min(across, zarr.config.get("async.concurrency")))

    def stores(self) -> list[Points]:
        return [self]

    def fingerprint(self) -> str:
        return digest_of_store(self.array) + "".join(f",{column}" for column in self.order or ())

    def reordered(self, order: list[int]) -> Self:
        return self._with_columns(order, order=[self.order[i] for i in order] if self.order else order)

    @cached_property
    def _files(self) -> ChunkFiles | None:
        return ChunkFiles.of(self.array)

    def read(self, start: int, stop: int) -> Array:
        values = self._files.read(start, stop) if self._files else None
        values = (self._decoded(start, stop) if values is None else values).reshape(stop - start, -1)
        if self.raw:
            return values
        return self.checked(values if self.order is None else values[:, self.order], start)

    def _decoded(self, start: int, stop: int) -> Array:
        try:
            values: Array = retrying(self.location, lambda: guarded(self.array)[start:stop])
        except Exception as error:
            raise self._damage(start, stop) or error from error
        if self.fill_missing:
            self.check_visible()
        else:
            retrying(self.location, lambda: self._check_present(values, start, stop))
        return values

    def check_visible(self) -> None:
        """Raises unless this process finds the store. To one that does not, all its chunks merely seem absent."""
        if open_node(self.array) is None:
            raise StoreError(
                f"{self.name} at {self.location} is not there for the host {socket.gethostname()}. "
                + (
                    "Set distkern.scratch to a folder that all workers share."
                    if "/distkern-" in self.location
                    else "Keep it on storage that all workers share, under the same path."
                )
            )

    def _corners(self, start: int, stop: int) -> list[list[int]]:
        """Along each axis, the first index of each chunk that these rows touch."""
        rows, *columns = self.array.chunks
        across = [list(range(0, self.array.shape[1], width)) for width in columns]
        return [[max(row, start) for row in range(start - start % rows, stop, rows)], *across]

    def _chunk_name(self, corner: tuple[int, ...]) -> str:
        index = tuple(int(at // size) for at, size in zip(corner, self.array.chunks, strict=True))
        first = index[0] * self.array.chunks[0]
        rows = f"rows {first} to {min(first + self.array.chunks[0], len(self)) - 1}"
        return f"chunk {index} ({rows}) of {self.name} at {self.location}"

    def _damage(self, start: int, stop: int) -> StoreError | None:
        for corner in itertools.product(*self._corners(start, stop)):
            try:
                guarded(self.array)[corner]
            except Exception as error:
                advice = "Restore or rewrite the store."
                if is_url(self.location):
                    advice = "Repeat the call once the server works, or restore the store."
                return StoreError(f"Cannot read {self._chunk_name(corner)}: {redacted(error)}. {advice}")
        return None

    def _check_present(self, values: Array, start: int, stop: int) -> None:
        """A chunk is missing if it follows the fill value when that is changed. This sees inside shards too."""
        fill = self.array.fill_value or self.array.dtype.type(0)

        def is_fill(entries: Any) -> Any:
            return np.isnan(entries) if np.isnan(fill) else entries == fill

        axes = self._corners(start, stop)
        for position in np.argwhere(is_fill(values[np.ix_([row - start for row in axes[0]], *axes[1:])])):
            corner = tuple(axis[i] for axis, i in zip(axes, position, strict=True))
            rows, *columns = (
                slice(at, at - at % size + size) for at, size in zip(corner, self.array.chunks, strict=True)
            )
            if not is_fill(values[rows.start - start : rows.stop - start, *columns]).all():
                continue
            metadata = replace(self.array.metadata, fill_value=self.array.dtype.type(fill == 0))
            if is_fill(zarr.Array(zarr.AsyncArray(metadata, self.array.store_path))[corner]):
                continue
            self.check_visible()
            advice = (
                "Restore or rewrite the store."
                if ATTRIBUTE in self.array.attrs
                else f"Zarr also omits chunks that hold only the fill value, {fill}; "
                'if that is the cause, pass missing_chunks="fill" (--missing-chunks fill).'
            )
            raise StoreError(f"Missing {self._chunk_name(corner)}. {advice}")


def labels_of(points: Points) -> dict[str, Any]:
    """The attributes from which `open_stored` gives an output these points' column names and units."""
    scaling = points.scaling and dict(zip(("offset", "scale"), zip(*points.scaling, strict=True), strict=True))
    return {"columns": points.columns, "scaling": scaling or None}


def open_stored(
    place: Any, name: str, missing_chunks: str, storage_options: dict[str, Any] | None, *, any_chunks: bool = False
) -> StoredPoints:
    array = place if isinstance(place, zarr.Array | zarr.Group) else open_node(place, storage_options)
    if array is None:
        raise FileNotFoundError(f"There is no Zarr array for {name} at {location_of(place)}. Check the path.")
    if isinstance(array, zarr.Group):
        members = ", ".join(sorted(array.array_keys())) or "none"
        raise ValueError(
            f"{name} at {location_of(array)} is a Zarr group. Add the name of one of its arrays: {members}."
        )
    ours = description(array)
    points = StoredPoints(
        **table_shape(name, array.shape, array.dtype),
        array=array,
        fill_missing=missing_chunks == "fill" and not ours,
        columns=tuple(ours["columns"]) if ours.get("columns") else None,
        scaling=tuple(zip(scaling["offset"], scaling["scale"], strict=True))
        if (scaling := ours.get("scaling"))
        else None,
    )
    # The margin admits the 128 MiB chunks that Dask writes by default, under the default budget.
    if points.decoding_bytes > 1.05 * memory_budget() and not any_chunks:
        raise ValueError(
            f"{name} has chunks of shape {array.chunks}, which take {points.decoding_bytes / 1e6:.0f} MB to read, but "
            f"distkern.memory is {memory_budget() / 1e6:.0f} MB. Rechunk it to whole rows and about 8 MB, "
            "which `distkern ingest` does, or raise that setting."
        )
    return points
