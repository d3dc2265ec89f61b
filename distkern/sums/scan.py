"""The fold of a survey: scores every row, and keeps those that lead a score and those asked for by number."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from distkern.arrays import Array, highest, module_of, to_host
from distkern.data import Points
from distkern.devices import SINGLE_TOLERANCE, current_device
from distkern.devices.frames import bounds
from distkern.engine import Block, sample_indices, take
from distkern.kernels import Riesz
from distkern.sums.problem import Problem, weighted
from distkern.sums.strata import depths, leaders

# Rows kept for their isolation, for their oddness and for their weight.
LEADING = 256
# Probes, and outlying candidates for landmarks, for each score and level.
_LEVEL_PROBES, _LEVEL_LANDMARKS = 10, 24
# The sources from which isolation is measured, and the most by which a quiet column is stretched.
_ANCHORS, _MOST_STRETCH = 32, 100
# The centre comes from this many runs of this many rows, which touch few chunks of a large store.
_CENTRE_RUNS = 16
# Entries scored at a time on a CPU, which stay in its cache.
SCORE_BATCH = 2**16
# Scores are not told apart beyond so many typical distances, which keeps them within float32.
_REMOTE = 1e12
# Bounds for each column serve the Fourier sum alone.
_BOXED_DIMENSIONS = 3


@dataclass(frozen=True, eq=False)
class Rows:
    """Some rows, with their numbers and scores."""

    indices: Array
    points: Array
    weights: Array
    radii: Array  # distances from the centre, in units of the scale
    isolation: Array  # rises with the distance from the nearest anchor
    oddness: Array  # rises with the distance from the centre, once every column has the same spread

    def __len__(self) -> int:
        return len(self.indices)

    def __getitem__(self, which: Array) -> "Rows":
        at = np.flatnonzero(which) if which.dtype == bool else which
        return Rows(*(to_host(array.take(module_of(array).asarray(at), axis=0)) for array in vars(self).values()))

    def __add__(self, other: "Rows") -> "Rows":
        return Rows(*(np.concatenate(pair) for pair in zip(vars(self).values(), vars(other).values(), strict=True)))

    def among(self, indices: Array) -> Array:
        """Which rows have one of these sorted numbers."""
        return np.asarray(np.searchsorted(indices, self.indices, "right") > np.searchsorted(indices, self.indices))

    def distinct(self) -> "Rows":
        return self[np.unique(self.indices, return_index=True)[1]]


@dataclass(frozen=True, eq=False)
class Scanned:
    notable: Rows  # those that lead some score
    drawn: Rows  # those asked for by number
    box: Array  # of the rows that are not notable
    weight_range: Array
    squared_weight: float


@dataclass(frozen=True, eq=False)
class Scan:
    """A fold over one side's rows."""

    centre: Array
    factors: Array  # bring the typical distance from the centre to 1, well inside the range of float32
    unit: float  # that distance, in units of the scale
    stretch: Array
    anchors: Array
    dtype: np.dtype[Any]  # of the arithmetic
    outermost: int  # rows kept for their radius
    salts: tuple[int, ...] = ()  # for the probes and for the landmarks; none if these rows are not targets
    levels: int = 0
    by_weight: bool = False  # whether a target's own weight is a score
    wanted: Array = field(default_factory=lambda: np.arange(0))  # rows to bring back

    def _scores(self, points: Array) -> tuple[Array, Array, Array]:
        """The radii, and for targets the other two scores."""
        device = current_device()
        xp, dtype = device.xp, self.dtype
        squares, isolation, oddness = np.zeros((3, len(points)))
        step = min(len(points), max(256, SCORE_BATCH // (points.shape[1] + 8))) if xp is np else len(points)
        # NumPy is slow to broadcast short rows.
        copies = (step if xp is np and points.shape[1] < 64 else 1, 1)
        constants = [xp.tile(xp.asarray(array, dtype), copies) for array in (self.centre, self.factors, self.stretch)]
        for rows in (slice(start, start + step) for start in range(0, len(points), step)):
            centre, factors, stretch = (array[: len(squares[rows])] for array in constants)
            with np.errstate(over="ignore"):
                scaled = xp.asarray(points[rows]) - centre
                scaled *= factors
                squares[rows] = to_host(xp.einsum("ij,ij->i", scaled, scaled))
            if self.salts:
                scaled = xp.clip(scaled, -_REMOTE, _REMOTE) if squares[rows].max() > _REMOTE else scaled
                scaled = scaled.astype(np.float32, copy=False)
                isolation[rows] = -to_host(device.matrix(Riesz(2), self.anchors, scaled, SINGLE_TOLERANCE).max(axis=0))
                scaled *= stretch
                oddness[rows] = to_host(xp.einsum("ij,ij->i", scaled, scaled))
        return np.sqrt(squares) * self.unit, isolation, oddness

    def ranked(self, rows: Rows, stream: int) -> list[tuple[Array, Array]]:
        """Each score, and its leaders."""
        size = (_LEVEL_PROBES + 1, _LEVEL_LANDMARKS)[stream]
        seen_until = depths(rows.indices, self.salts[stream], self.levels)
        scores = rows.radii, rows.isolation, rows.oddness, *([heaviness(rows.weights)] if self.by_weight else [])
        return [(score, leaders(score, seen_until, self.levels, size)) for score in scores]

    def _sifted(self, rows: Rows, drawn: Rows, box: Array, weight_range: Array, squared_weight: float) -> Scanned:
        kept = [highest(rows.radii, self.outermost)]
        if (weight_range[0] < weight_range[1]).any():
            kept.append(highest(heaviness(rows.weights), LEADING))
        kept += [places.ravel() for stream in range(len(self.salts)) for _, places in self.ranked(rows, stream)]
        for scores in (rows.isolation, rows.oddness) if self.salts else ():
            kept.append(leaders(scores, np.zeros(len(rows), np.int8), 1, LEADING).ravel())
        at = distinct(np.concatenate(kept))
        if len(self.centre) <= _BOXED_DIMENSIONS and len(at) < len(rows):
            rest = to_host(rows.points).copy()
            rest[at] = self.centre
            box = joined(box, np.array(bounds(rest)))
        return Scanned(rows[at], drawn, box, weight_range, squared_weight)

    def step(self, block: Block) -> Scanned:
        points, weights = weighted(block)
        weights = to_host(weights)
        rows = Rows(np.arange(block.start, block.stop), points, weights, *self._scores(points))
        drawn = rows[block.locate(self.wanted)[1]]
        box = np.array([self.centre, self.centre])
        return self._sifted(rows, drawn, box, np.array(bounds(weights)), float(heaviness(weights).sum()))

    def merge(self, left: Scanned, right: Scanned) -> Scanned:
        return self._sifted(
            left.notable + right.notable,
            left.drawn + right.drawn,
            joined(left.box, right.box),
            joined(left.weight_range, right.weight_range),
            left.squared_weight + right.squared_weight,
        )


def distinct(positions: Array) -> Array:
    """Sorted, without the -1 of an empty place. Sorting is several times faster than `np.unique` here."""
    ordered = np.sort(positions, axis=None)
    return ordered[np.diff(ordered, prepend=-1) > 0]


def joined(*ranges: Array) -> Array:
    together = np.concatenate(ranges)
    return np.array([together.min(axis=0), together.max(axis=0)])


def heaviness(weights: Array) -> Array:
    with np.errstate(over="ignore"):
        return np.asarray(np.einsum("ij,ij->i", weights, weights, dtype=np.float64))


def _central_rows(points: Points, rng: np.random.Generator) -> Array:
    starts = sample_indices(len(points), _CENTRE_RUNS, rng)
    return take(points, np.unique(np.add.outer(starts, np.arange(_CENTRE_RUNS)) % len(points)))


def start_scan(problem: Problem, outermost: int) -> tuple[Scan, float]:
    """The scan for rows that are not targets, and the median distance from its centre."""
    central = _central_rows(problem.sources, problem.rng("centre"))
    centre = np.sort(central, axis=0)[len(central) // 2].astype(np.float64)
    scaled = (central - centre) * problem.inverse_lengths
    typical = float(np.median(np.hypot.reduce(np.abs(scaled), axis=1)))
    unit = typical or float(np.abs(scaled).max()) or 1.0
    spreads = np.median(np.abs(scaled), axis=0) / unit
    stretch = _MOST_STRETCH / np.maximum(spreads * (_MOST_STRETCH / (spreads.max() or 1.0)), 1)
    anchors = scaled[sample_indices(len(central), _ANCHORS, problem.rng("anchors"))] / unit
    dtype = np.result_type(problem.sources.dtype, problem.targets.dtype)
    anchors = np.clip(anchors, -_REMOTE, _REMOTE).astype(np.float32)
    return Scan(centre, problem.inverse_lengths / unit, unit, stretch, anchors, dtype, outermost), typical
