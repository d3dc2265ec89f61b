"""Two samples as one table, X above Y, so that a discrepancy is a quadratic form in one kernel matrix."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from distkern.arrays import Array, to_host
from distkern.data import Points
from distkern.engine import take, weigh


@dataclass(frozen=True, eq=False, kw_only=True)
class Stacked(Points):
    """The rows of two tables in turn. Nothing is copied until it is read."""

    parts: tuple[Points | None, Points | None]
    split: int  # the rows of the first

    @property
    def _given(self) -> list[Points]:
        return [part for part in self.parts if part is not None]

    @property
    def in_memory(self) -> bool:
        return any(part.in_memory for part in self._given)

    @property
    def on_gpu(self) -> bool:
        return any(part.on_gpu for part in self._given)

    @property
    def chunk_rows(self) -> int:
        return max((part.chunk_rows for part in self._given), default=1)

    @property
    def decoding_bytes(self) -> int:
        return max((part.decoding_bytes for part in self._given), default=0)

    def _ranges(self, start: int, stop: int) -> list[tuple[int, int]]:
        """The same rows, numbered within each part."""
        return [
            (min(start, self.split), min(stop, self.split)),
            (max(start - self.split, 0), max(stop - self.split, 0)),
        ]

    def _read_part(self, side: int, start: int, stop: int) -> Array:
        part = self.parts[side]
        assert part is not None
        return part.read(start, stop).astype(self.dtype, copy=False)

    def read(self, start: int, stop: int) -> Array:
        pieces = [self._read_part(side, a, b) for side, (a, b) in enumerate(self._ranges(start, stop)) if a < b]
        return pieces[0] if len(pieces) == 1 else np.concatenate([to_host(piece) for piece in pieces])

    def reordered(self, order: list[int]) -> Self:
        return self._with_columns(order, parts=tuple(part and part.reordered(order) for part in self.parts))

    def section(self, start: int, stop: int) -> Self:
        first, second = (p and p.section(*rows) for p, rows in zip(self.parts, self._ranges(start, stop), strict=True))
        return replace(self, parts=(first, second))

    def fingerprint(self) -> str:
        return " ".join("none" if part is None else part.fingerprint() for part in self.parts)

    def take(self, indices: Array) -> Array:
        rows = np.empty((len(indices), self.dimension), self.dtype)
        for side, part in enumerate(self._given):
            here = (indices >= self.split) == side
            rows[here] = take(part, indices[here] - side * self.split)
        return rows


def pool(x: Points, y: Points) -> Stacked:
    shape, dtype = (len(x) + len(y), x.dimension), np.promote_types(x.dtype, y.dtype)
    return Stacked(name=f"{x.name} and {y.name}", shape=shape, dtype=dtype, parts=(x, y), split=len(x))


@dataclass(frozen=True, eq=False, kw_only=True)
class Measures(Stacked):
    """Combinations of the two samples' probability weights, one to a column. A part that is None has equal weights."""

    totals: tuple[float, float]  # of the weights as given
    squares: tuple[float, float]  # Σ p² of each sample's probabilities
    mixes: Array  # (2, columns): how much of each sample each column holds

    def _read_part(self, side: int, start: int, stop: int) -> Array:
        part = self.parts[side]
        weights = np.ones((stop - start, 1)) if part is None else to_host(part.read(start, stop))
        return np.asarray(weights.astype(np.float64) / self.totals[side] * self.mixes[side])

    def fingerprint(self) -> str:
        return f"{super().fingerprint()} {self.split} {self.mixes.tolist()}"

    def mixed(self, *columns: tuple[float, float]) -> Self:
        """With these columns; (1, -1) is the difference of the samples."""
        return replace(self, shape=(len(self), len(columns)), mixes=np.array(columns, np.float64).T)


def _moments(weights: Points | None, rows: int) -> tuple[float, float]:
    if weights is None:
        return rows, 1 / rows
    totals = weigh(weights)
    return totals.total, (totals.norm / totals.total) ** 2


def measures(points: Stacked, x_weights: Points | None = None, y_weights: Points | None = None) -> Measures:
    """Two columns: the probabilities of X and of Y, each 0 on the other's rows."""
    x, y = _moments(x_weights, points.split), _moments(y_weights, len(points) - points.split)
    return Measures(
        name="weights",
        shape=(len(points), 2),
        dtype=np.dtype(np.float64),
        parts=(x_weights, y_weights),
        split=points.split,
        totals=(x[0], y[0]),
        squares=(x[1], y[1]),
        mixes=np.eye(2),
    )
