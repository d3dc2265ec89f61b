"""The rows that a density is made of, and the pass over them that fitting makes."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from distkern.arrays import Array, to_host
from distkern.compiling import jit_reordered
from distkern.data import Points
from distkern.density.views import divided, filled, incomplete, masked
from distkern.engine import Block, Work, fold, weigh

# Rows that are summarised together, column by column, while they stay in the cache.
_RUN = 512


@dataclass(frozen=True, eq=False)
class Moments:
    """Of the rows with positive weight."""

    count: int
    total: float  # Σ w
    pairs: float  # Σ w_i w_j over i < j, which is (total² - Σ w²) / 2 without the cancellation
    mean: Array
    scatter: Array  # Σ w (x - mean)²
    low: Array
    high: Array

    def __add__(self, other: "Moments") -> "Moments":
        total, cross, gap = self.total + other.total, self.total * other.total, other.mean - self.mean
        with np.errstate(over="ignore", invalid="ignore"):
            scatter = self.scatter + other.scatter + gap**2 * (cross / total)
        return Moments(
            self.count + other.count,
            total,
            self.pairs + other.pairs + cross,
            self.mean + gap * (other.total / total),
            scatter,
            np.minimum(self.low, other.low),
            np.maximum(self.high, other.high),
        )

    @property
    def effective_count(self) -> float:
        """Kish's (Σ w)² / Σ w²."""
        return self.total**2 / (self.total**2 - 2 * self.pairs)

    @property
    def deviations(self) -> Array:
        """Each column's standard deviation; with equal weights, that of ddof=1."""
        return np.asarray(np.sqrt(self.scatter * (self.total / (2 * self.pairs))))


@jit_reordered
def _column_moments(points: Array, weights: Array) -> Array:
    """Mean, scatter, least and greatest of each column. Empty weights are ones."""
    found = np.zeros((4, points.shape[1]))
    found[2], found[3] = np.inf, -np.inf
    values, masses, total = np.empty(_RUN), np.ones(_RUN), 0.0
    for first in range(0, len(points), _RUN):
        size, mass = min(_RUN, len(points) - first), 0.0
        for row in range(size if len(weights) else 0):
            masses[row] = weights[first + row]
        for row in range(size):
            mass += masses[row]
        for column in range(points.shape[1]):
            low, high, mean, scatter = found[2, column], found[3, column], 0.0, 0.0
            for row in range(size):
                value = values[row] = points[first + row, column]
                low, high = min(low, value), max(high, value)
            for row in range(size):
                mean += masses[row] * values[row]
            mean /= mass
            for row in range(size):
                scatter += masses[row] * (values[row] - mean) ** 2
            gap, share = mean - found[0, column], mass / (total + mass)
            found[0, column] += gap * share
            found[1, column] += scatter + gap * total * share * gap
            found[2, column], found[3, column] = low, high
        total += mass
    return found


def weighted_rows(block: Block) -> tuple[Array, Array | None, Array | None]:
    """The points, weights and row numbers of the rows that count in a block of [points, weights], on the host.

    Without weights, the last two are None.
    """
    points, weights = block.arrays
    if weights is None:
        return to_host(points), None, None
    kept = np.flatnonzero(weights[:, 0])
    return to_host(points)[kept], weights[kept, 0], kept + block.start


def _moments(block: Block) -> Moments | None:
    points, weights, _ = weighted_rows(block)
    count = len(points)
    if not count:
        return None
    if weights is None:
        return Moments(count, float(count), count * (count - 1) / 2, *_column_moments(points, np.empty(0)))
    before = np.cumsum(weights)
    return Moments(count, float(weights.sum()), float(weights[1:] @ before[:-1]), *_column_moments(points, weights))


def _find_gaps(block: Block) -> tuple[int, Array]:
    """How many rows have a NaN, and the first that has none."""
    gaps = to_host(incomplete(block.arrays[0]))
    return int(gaps.sum()), to_host(block.arrays[0][np.flatnonzero(~gaps)[:1]])


def _merge_gaps(left: tuple[int, Array], right: tuple[int, Array]) -> tuple[int, Array]:
    return left[0] + right[0], left[1] if len(left[1]) else right[1]


@dataclass(frozen=True, eq=False)
class Sample:
    """Complete rows, with weights whose greatest is 1. An omitted row is a copy of another, with weight 0."""

    points: Points
    weights: Points | None
    moments: Moments
    rest: float  # the total weight less the greatest, summed apart so that it survives a dominant row

    @classmethod
    def scan(cls, points: Points, weights: Points | None) -> "Sample":
        """Reads every row, so a bad one is found here. Rows with a NaN are omitted if the points allow NaN."""
        work = Work("fit", 1e-9 * points.dimension, row_bytes=32 + points.row_bytes)
        if points.allow_nan:
            gaps, filler = fold(_find_gaps, [points], work, _merge_gaps)
            if gaps == len(points):
                raise ValueError(f"Every row of {points.name} has a NaN. Drop or fill the incomplete columns.")
            if gaps:
                points, weights = filled(points, filler[0]), masked(weights, points)
        rest = len(points) - 1.0
        if weights is not None:
            totals = weigh(weights)
            weights, rest = divided(weights, totals.heaviest), totals.rest / totals.heaviest
        moments = fold(_moments, [points, weights], work)
        assert moments is not None
        return cls(points, weights, moments, rest)

    @property
    def inputs(self) -> list[Points | None]:
        return [self.points, self.weights]

    def others(self, own_weights: Array) -> Array:
        """The total weight of all rows but one, for rows of these weights."""
        return np.asarray(self.rest + (1 - own_weights))

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        """Row numbers, with replacement and in proportion to the weights."""
        if self.weights is None:
            return rng.integers(len(self.points), size=count)
        work = Work("draw rows", 5e-9, row_bytes=16)
        totals = fold(lambda block: {block.start: block.arrays[0].sum()}, [self.weights], work)
        starts = sorted(totals)
        ends = np.cumsum([totals[start] for start in starts])
        places = np.sort(rng.random(count)) * ends[-1]
        cuts = np.searchsorted(places, ends[:-1])
        offsets = {
            start: part - base for start, part, base in zip(starts, np.split(places, cuts), [0, *ends], strict=False)
        }
        rows: Array = np.concatenate(fold(partial(_locate, offsets), [self.weights], work))
        return rng.permutation(rows)


def _locate(offsets: dict[int, Array], block: Block) -> list[Array]:
    """The rows at these distances into the block's cumulative weight."""
    kept = np.flatnonzero(block.arrays[0])
    ends = np.cumsum(block.arrays[0][kept])
    return [block.start + kept[np.searchsorted(ends[:-1], offsets[block.start], side="right")]]
