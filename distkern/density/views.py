"""Tables that are computed from others as they are read, so that a store is never copied."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np

from distkern.arrays import Array, module_of, to_host
from distkern.data import MemoryPoints, Points

_DOUBLE = np.dtype(np.float64)


@dataclass(frozen=True, eq=False, kw_only=True)
class Derived(Points):
    """`function` of the rows of `parents`, from row `first` on. Without parents it is given the row numbers."""

    function: Callable[..., Array]
    parents: tuple[Points, ...] = ()
    first: int = 0

    @property
    def chunk_rows(self) -> int:
        return max((parent.chunk_rows for parent in self.parents), default=1)

    @property
    def decoding_bytes(self) -> int:
        return sum(parent.decoding_bytes for parent in self.parents)

    def read(self, start: int, stop: int) -> Array:
        start, stop = start + self.first, stop + self.first
        rows = [parent.read(start, stop) for parent in self.parents] or [np.arange(start, stop)[:, None]]
        values: Array = self.function(*rows)
        return values.astype(self.dtype, copy=False)

    def reordered(self, order: list[int]) -> Self:
        raise NotImplementedError("Columns are matched before a view is made.")


def _derive(function: Callable[..., Array], parents: tuple[Points, ...], **fields: Any) -> Points:
    """Tables in memory are computed at once, since only plain arrays are cut up for the workers."""
    derived = Derived(function=function, parents=parents, **fields)
    if all(isinstance(parent, MemoryPoints) for parent in parents):
        return MemoryPoints(values=derived.read(0, len(derived)), **fields)
    return derived


def window(points: Points, start: int, stop: int) -> Points:
    """Rows start to stop, numbered from 0."""
    shape = (stop - start, points.dimension)
    if shape == points.shape:
        return points
    if isinstance(points, MemoryPoints):
        return replace(points, shape=shape, values=points.values[start:stop])
    return Derived(name=points.name, shape=shape, dtype=points.dtype, function=to_host, parents=(points,), first=start)


def row_numbers(start: int, stop: int) -> Points:
    return Derived(name="row numbers", shape=(stop - start, 1), dtype=_DOUBLE, function=to_host, first=start)


def incomplete(rows: Array) -> Array:
    """Which rows have a NaN."""
    found: Array = module_of(rows).isnan(rows).any(axis=1)
    return found


def _fill(filler: Array, rows: Array) -> Array:
    xp = module_of(rows)
    complete: Array = xp.where(incomplete(rows)[:, None], xp.asarray(filler), rows)
    return complete


def filled(points: Points, filler: Array) -> Points:
    """The points with `filler` for each row that has a NaN."""
    fields = {"name": points.name, "shape": points.shape, "dtype": points.dtype, "columns": points.columns}
    return _derive(partial(_fill, filler), (points,), **fields)


def _mask(rows: Array, weights: Array | None = None) -> Array:
    return np.where(to_host(incomplete(rows))[:, None], 0.0, 1.0 if weights is None else to_host(weights))


def _weights(function: Callable[..., Array], *parents: Points) -> Points:
    return _derive(function, parents, name="sample_weight", shape=(len(parents[0]), 1), dtype=_DOUBLE, flat=True)


def masked(weights: Points | None, points: Points) -> Points:
    """The weights, or ones, with 0 for each row of the points that has a NaN."""
    return _weights(_mask, points) if weights is None else _weights(_mask, points, weights)


def _divide(unit: float, weights: Array) -> Array:
    return to_host(weights).astype(_DOUBLE) / unit


def divided(weights: Points, unit: float) -> Points:
    return _weights(partial(_divide, unit), weights)
