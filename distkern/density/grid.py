"""Gaussian sums in 1 to 3 dimensions in linear time, with a bound on the error of each.

This is the NUFFT sum with a Gaussian window, except that the grid is convolved directly. A Gaussian is the convolution
of three narrower ones, g * m * g: spread with g, convolve with m, gather with g. No FFT cancels anything, so every
term is positive and each pair's error is relative:

    |K̃ - K| ≤ ε K + floor,

where ε bounds aliasing (by Poisson summation), and `floor` what the windows cut off for distant pairs.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache, partial

import numpy as np

from distkern.arrays import Array, to_host
from distkern.config import memory_budget
from distkern.density.exact import Fast
from distkern.density.sample import Moments, Sample
from distkern.devices.cpu.gridding import Lattice, bin_linearly, gather, interpolate, spread, whole_vectors
from distkern.engine import Block, Work, fold, map_items
from distkern.engine import sample as sample_rows
from distkern.kernels import Gaussian, Kernel

# The shares of `rtol` for ε and for everything absolute.
_RELATIVE, _ABSOLUTE = 0.6, 0.3
# Below this tolerance, rounding the positions matters.
_LEAST_RTOL = 1e-7
# A cell's side in bandwidths. Finer grids have a lower floor, so they vouch for more of the tails.
_FINEST, _COARSEST = 0.04, 0.5
# With this many points for each cell, the grid itself costs little beside them.
_POINTS_PER_CELL = 16
# A grid takes at most this share of the budget, since several meet in a merge.
_GRID_SHARE = 1 / 10
# How far the grid reaches past the points that it holds, in bandwidths, by dimension.
_MARGINS = {1: 12.0, 2: 8.0, 3: 3.0}
# The shares of the points that may be cut off at each end of each axis, if the grid cannot hold them all.
_TRIMS, _TRIM_ROWS = (0.0, 0.002, 0.01, 0.04), 2048
# Pairs further apart than this many bandwidths count as lost. Three such factors stay above underflow.
_LONGEST_REACH = 18.0
_WIDTHS = (8, 10, 12, 16)
# On a line with many points: the share of ε for linear binning, and the distance in bandwidths up to which it holds.
_BINNING, _BINNED_REACH = 0.6, 10.0
# Grid lines that one matrix product convolves.
_BAND_ROWS = 64


@lru_cache(maxsize=64)
def window_for(spacing: float, width: int, dimension: int, relative: float) -> tuple[float, float]:
    """The window's standard deviation in cells that has the lowest floor at this ε, and that floor."""
    deviations = np.linspace(0.55, 0.11 * width, 48)[:, None, None]
    r = np.linspace(0, _LONGEST_REACH, 721)[:, None]
    # Given both ends, the two nodes of a path are jointly normal. Their mean drifts by `share` of the distance.
    share = np.minimum((deviations * spacing) ** 2, 0.5)
    variance, covariance = deviations**2 * (1 - share), deviations**2 * share
    j, k = np.mgrid[-3:4, -3:4].reshape(2, -1)
    waves = np.exp(-2 * np.pi**2 * (variance * (j * j + k * k) + 2 * covariance * j * k))
    aliasing = (1 + waves[..., (j != 0) | (k != 0)].sum(axis=2)) ** dimension - 1
    drift = share * (r + 0.025) / spacing  # One step on, so that the bound holds between the radii too.
    dropped = width / 2 + np.arange(3)
    tails = sum(np.exp(-((dropped + side * drift) ** 2) / (2 * variance)) for side in (-1, 1))
    lost = np.where(drift < width / 2, tails / np.sqrt(2 * np.pi * variance), 1).sum(axis=2)
    excess = np.minimum(aliasing + 2.02 * dimension * lost, 1) - relative
    floors = np.where(aliasing[:, 0] < relative, (excess * np.exp(-(r[:, 0] ** 2) / 2)).max(axis=1), 1)
    best = int(floors.argmin())
    return float(deviations.flat[best]), max(float(floors[best]), math.exp(-(_LONGEST_REACH**2) / 2))


def _convolved(shape: Array, taps: Array, grid: Array) -> Array:
    """With the same symmetric taps on each axis, as products with a band matrix."""
    reach = len(taps) - 1
    offsets = np.abs(np.subtract.outer(np.arange(-reach, _BAND_ROWS + reach), np.arange(_BAND_ROWS)))
    band = np.append(taps, np.zeros(_BAND_ROWS))[offsets]
    for size in shape:
        lines = grid.reshape(size, -1)
        grid = np.empty((lines.shape[1], size))  # The axis goes last, so that all come round.
        for first in range(0, size, _BAND_ROWS):
            low, high, count = (
                max(0, first - reach),
                min(size, first + _BAND_ROWS + reach),
                min(_BAND_ROWS, size - first),
            )
            part = band[low - first + reach : high - first + reach, :count]
            np.matmul(lines[low:high].T, part, out=grid[:, first : first + count])
    return grid.ravel()


def _ranges(sample: Sample) -> Iterator[tuple[Array, Array]]:
    """Boxes around all of the points, then around ever fewer."""
    yield sample.moments.low, sample.moments.high
    rows = sample_rows(sample.points, _TRIM_ROWS, np.random.default_rng(0)).astype(np.float64)
    for trim in _TRIMS:
        yield np.quantile(rows, trim, axis=0), np.quantile(rows, 1 - trim, axis=0)


def _faces(lattice: Lattice, moments: Moments) -> Array:
    """Where the room for points ends, a cell early for rounding; infinite on a side that no point passes."""
    first = lattice.width / 2 + 1 - lattice.margin
    last = first + lattice.shape - whole_vectors(lattice.width) - 4
    with np.errstate(over="ignore"):
        low, high = (np.array([moments.low, moments.high]) - lattice.anchor) * lattice.factors
    return np.array([np.where(low < first, first, -np.inf), np.where(high > last, last, np.inf)])


@dataclass(frozen=True, eq=False)
class Grid:
    lattice: Lattice
    spacing: float
    floor: float
    rtol: float
    refinement: int  # on a line, the nodes in each cell onto which points are first binned linearly; or 0
    faces: Array  # (2, d), in cells from the anchor: any point that the grid has no room for lies beyond these

    @classmethod
    def plan(cls, sample: Sample, kernel: Kernel, queries: int, rtol: float) -> "Grid | None":
        """A grid over all or most of the sample, if one fits in memory."""
        dimension, points = sample.points.dimension, len(sample.points) + queries
        if type(kernel) is not Gaussian or dimension > 3 or rtol < _LEAST_RTOL:
            return None
        most, lengths = _GRID_SHARE * memory_budget() / 8, np.broadcast_to(kernel.lengths, dimension)
        # Linear binning changes a term at distance r by a share of about (r step)² / 8, at both ends.
        step = math.sqrt(4 * _BINNING * _RELATIVE * rtol) / (_BINNED_REACH + 1)
        for low, high in _ranges(sample):
            with np.errstate(over="ignore"):
                extents = (high - low) / lengths + 2 * _MARGINS[dimension]
                ideal = (extents.prod() / min(most / 2, points / _POINTS_PER_CELL)) ** (1 / dimension)
                binned = dimension == 1 and bool(extents[0] / step < min(most / 8, points / _POINTS_PER_CELL))
            # A few sizes only, so that rounding in the bandwidth does not change the grid.
            spacing = float(np.clip(2 ** (np.ceil(4 * np.log2(ideal)) / 4), _FINEST, _COARSEST))
            for width in _WIDTHS:
                deviation, floor = window_for(spacing, width, dimension, _RELATIVE * rtol * (1 - _BINNING * binned))
                if floor * sample.moments.count <= _ABSOLUTE * rtol:  # It vouches for a sum of one mean weight.
                    break
            else:
                return None
            shape = np.ceil(extents / spacing) + whole_vectors(width)
            if (shape <= most).all() and shape.prod() <= most:
                margin, factors = _MARGINS[dimension] / spacing + width / 2, 1 / (lengths * spacing)
                lattice = Lattice(low, factors, margin, shape.astype(np.int64), width, 0.5 / deviation**2)
                floor += binned * math.exp(-((_BINNED_REACH - 1) ** 2) / 2)
                refinement = binned * math.ceil(spacing / step)
                return cls(lattice, spacing, floor, rtol, refinement, _faces(lattice, sample.moments))
        return None

    @property
    def _reach(self) -> int:
        return math.ceil(math.sqrt(-2 * math.log(self.floor)) / self.spacing) + self.lattice.width

    def work(self, name: str) -> Work:
        dimension, width = len(self.lattice.shape), self.lattice.width
        seconds = 1e-9 * whole_vectors(width) * (0.5 * dimension + 0.15 * width ** (dimension - 1))
        return Work(
            name, 2e-9 if self.refinement else seconds, row_bytes=40, fixed_bytes=8 * int(self.lattice.shape.prod())
        )

    def seconds(self, points: int) -> float:
        """Roughly, for so many sources and targets together."""
        cell = 1e-9 * len(self.lattice.shape) * (3 + 0.06 * self._reach)
        return self.work("").seconds * points + cell * int(self.lattice.shape.prod())

    @property
    def _fine_line(self) -> tuple[float, float, float, int]:
        """Anchor, factor and shift from a point to the fine nodes, and their number. All their windows fit."""
        lattice, count = self.lattice, self.refinement
        nodes = (lattice.shape[0] - whole_vectors(lattice.width) - 1) * count
        return lattice.anchor[0], lattice.factors[0] * count, (lattice.margin - lattice.width // 2) * count, nodes

    def _spread(self, block: Block) -> tuple[Array, float]:
        points, weights = to_host(block.arrays[0]), np.empty(0) if block.arrays[1] is None else block.arrays[1][:, 0]
        return (
            bin_linearly(points, weights, *self._fine_line)
            if self.refinement
            else spread(self.lattice, points, weights)
        )

    def _smoothed(self, grid: Array) -> Array:
        lattice = self.lattice
        window, whole = 0.5 / lattice.sharpness, self.spacing**-2  # variances, in cells
        middle = whole - 2 * window
        taps = (
            np.exp(-(np.arange(self._reach + 1) ** 2) / (2 * middle)) * math.sqrt(whole / middle) / (2 * np.pi * window)
        )
        if not self.refinement:
            return _convolved(lattice.shape, taps, grid)
        nodes = np.arange(float(len(grid)))[:, None]
        lattice = lattice._replace(anchor=np.zeros(1), factors=np.ones(1) / self.refinement, margin=lattice.width / 2)
        return gather(lattice, nodes, _convolved(lattice.shape, taps, spread(lattice, nodes, grid)[0]))

    def _evaluate(self, values: Array, total: float, outside: float, block: Block) -> Array:
        """`outside` is the weight of the points that the grid had no room for."""
        points, own, own_weights = block.arrays
        lattice, points = self.lattice, to_host(points)
        sums = interpolate(points, values, *self._fine_line[:3]) if self.refinement else gather(lattice, points, values)
        error: Array | float = total * self.floor
        if outside:
            with np.errstate(over="ignore", invalid="ignore"):
                below, above = (points - lattice.anchor) * lattice.factors - self.faces[:, None]
            depths = np.minimum(below, -above).min(axis=1).clip(0, 1e9)
            error = error + outside * np.exp(-0.5 * (self.spacing * depths) ** 2)
        if own is not None:
            own_terms = 1.0 if own_weights is None else own_weights[:, 0]
            sums -= own_terms
            error = error + _RELATIVE * self.rtol * own_terms
        sums[sums <= error / (_ABSOLUTE * self.rtol)] = np.nan
        return np.log(sums, out=sums)

    def sketched(self, sample: Sample) -> Fast:
        grid, outside = fold(self._spread, sample.inputs, self.work("spread on a grid"))
        (values,) = map_items(self._smoothed, [grid], "convolve")
        return Fast(partial(self._evaluate, values, sample.moments.total, outside), self.work("gather from a grid"))
