"""MMD² under many labellings of the pooled rows, in one pass. Each labelling is a column w, and its statistic w'Kw.

Both functions return the statistics, the observed one first, and the difference below which two of them are tied.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np

from distkern.arrays import Array, module_of, to_host
from distkern.data import as_points
from distkern.devices import CPU, DOUBLE_TOLERANCE, current_device
from distkern.discrepancy.geometry import landmark_basis
from distkern.discrepancy.ordering import shuffle_keys, shuffled
from distkern.discrepancy.pool import Stacked
from distkern.engine import Block, Work, check_before, fold, fold_pairs
from distkern.engine.threads import single_threaded_blas
from distkern.kernels import Kernel
from distkern.sums.exact import finished, pair_seconds, value_at_zero

# The side of a tile of the kernel matrix: large enough for BLAS to reach its speed.
_TILE = 1024
# Up to this many rows, the products with the labellings are in float64.
_DOUBLE_ROWS = 512
# Ties, as a share of the terms that were summed in float32, and of those summed in float64.
_SINGLE_TIE, _DOUBLE_TIE = 1e-5, 1e-11
# The smaller sample is dealt into this many bins, for about the power of permuting single rows.
_BINS = 128
# The larger sample has at most so many bins of that size, and the rest of it keeps its label.
_MOST_BINS = 512
# Eigenvalues below this share of the largest are rounding.
_CUTOFF = 1e-10


def relabelling_seconds(kernel: Kernel, dimension: int, count: int) -> float:
    """The rough cost of one pair of rows."""
    return 1e-9 + pair_seconds(kernel, dimension, DOUBLE_TOLERANCE) + 1.4e-11 * count


def random_labels(rows: int, split: int, count: int, rng: np.random.Generator, order: Array | None = None) -> Array:
    """(rows, count) bits, packed by row, each column with `split` ones. The first column marks the first rows.

    The others are drawn for the rows as `order` lists them.
    """
    observed = np.arange(rows) < split
    packed = np.empty((rows, -(-count // 8)), np.uint8)
    width = max(1, 2**18 // rows)
    for first in range(0, packed.shape[1], width):
        columns = packed[:, first : first + width]
        labels = rng.permuted(np.tile(observed, (8 * columns.shape[1], 1)), axis=1)
        columns[slice(None) if order is None else order] = np.packbits(labels, axis=0).T
    packed[:, 0] = packed[:, 0] & 127 | observed.astype(np.uint8) << 7
    return packed


@dataclass(frozen=True, eq=False)
class _Relabelled:
    """The forms of all labellings over a pair of blocks.

    Each column adds up to 0, so K(x, y) may be replaced by K(x, y) - g(x) - g(y) for any g. Taking out the large,
    smooth part in this way, and the diagonal, leaves a matrix that loses nothing to float32.
    """

    kernel: Kernel
    anchors: Array
    level: float  # the median kernel value among the anchors
    unit: float  # the size of what is left of the kernel's values
    count: int
    share: float  # of the rows that are labelled 1
    dtype: type

    def _prepare(self, block: Block) -> tuple[Array, Array, Array, Array]:
        device = current_device()
        points, packed = block.arrays
        bits = device.xp.asarray(np.unpackbits(packed.astype(np.uint8), axis=1, count=self.count))
        # Unlike the mean, the median stays 0 for a narrow kernel, whose matrix needs no help.
        to_anchors = device.matrix(self.kernel, points, self.anchors, DOUBLE_TOLERANCE)
        to_anchors.sort(axis=1)
        levels = to_anchors[:, len(self.anchors) // 2] - self.level / 2
        return points, levels, bits.astype(self.dtype) - self.dtype(self.share), bits[:, 0] - self.share

    def __call__(self, left: Block, right: Block) -> tuple[Array, Array, float]:
        """The terms off the diagonal, those on it, and the former in float64 for the observed labels."""
        device = current_device()
        xp = device.xp
        x, x_levels, x_labels, x_observed = prepared = self._prepare(left)
        y, y_levels, y_labels, y_observed = prepared if left is right else self._prepare(right)
        between, own, observed = xp.zeros(self.count), xp.zeros(self.count), 0.0
        for i in range(0, len(x), _TILE):
            for j in range(0, i + 1 if left is right else len(y), _TILE):
                rows, columns = slice(i, i + _TILE), slice(j, j + _TILE)
                tile = device.matrix(self.kernel, x[rows], y[columns], DOUBLE_TOLERANCE)
                tile -= x_levels[rows, None]
                tile -= y_levels[columns]
                twice = 2
                if left is right and i == j:
                    ones = x_labels[rows] > 0
                    own += (1 - 2 * self.share) * (tile.diagonal() @ ones) + self.share**2 * tile.trace()
                    xp.fill_diagonal(tile, 0)
                    twice = 1
                observed += twice * float(x_observed[rows] @ (tile @ y_observed[columns]))
                rounded = xp.multiply(tile, 1 / self.unit, out=xp.empty(tile.shape, self.dtype), casting="same_kind")
                # Subnormal numbers would slow the product many times over.
                rounded += 2.0**-60
                products = rounded @ y_labels[columns]
                products *= x_labels[rows]
                between += twice * self.unit * products.sum(axis=0, dtype=np.float64)
        return to_host(between), to_host(own), observed


def exact_statistics(kernel: Kernel, points: Stacked, labels: Array, count: int, anchors: Array) -> tuple[Array, float]:
    rows, share = len(points), points.split / len(points)
    among = finished(kernel, 1.0, CPU.matrix(kernel, anchors, anchors, DOUBLE_TOLERANCE))
    single = rows > _DOUBLE_ROWS
    unit = float(np.ptp(among)) or 1.0
    step = _Relabelled(
        kernel, anchors, float(np.median(among)), unit, count, share, np.float32 if single else np.float64
    )
    work = Work("mmd test", relabelling_seconds(kernel, points.dimension, count), 9 * count, 16 * count)
    check_before([points], work.seconds * rows**2 / 2)
    between, own, observed = fold_pairs(step, [points, as_points(labels, "labels")], work)
    between[0] = observed
    # The weights 1/n and -1/m are the centred labels times this.
    factor = 1 / (rows * share * (1 - share))
    tie = (_SINGLE_TIE if single else _DOUBLE_TIE) * (np.median(np.abs(between)) + abs(observed))
    tie += _DOUBLE_TIE * np.abs(own).max() + 1e-14 * abs(value_at_zero(kernel)) / factor
    return finished(kernel, factor**2, between + own), float(tie * factor**2)


@dataclass(frozen=True, eq=False)
class _Bins:
    """Deals each sample's rows at random into bins of one size. Its last bin takes what is left, and is never moved."""

    rows: tuple[int, int]
    size: int
    keys: tuple[Array, Array]

    @property
    def counts(self) -> list[int]:
        return [min(rows // self.size, _MOST_BINS) for rows in self.rows]

    def of(self, places: Array) -> Array:
        """The bins of these places in the pooled table: those of X, those of Y, then the rest of X and of Y."""
        bins, counts = np.empty(len(places), np.int64), self.counts
        for side in (0, 1):
            here = (places >= self.rows[0]) == side
            dealt = shuffled(places[here] - side * self.rows[0], self.rows[side], self.keys[side]) // self.size
            bins[here] = np.where(dealt < counts[side], dealt + side * counts[0], sum(counts) + side)
        return bins


def _sum_by_bin(kernel: Kernel, landmarks: Array, bins: _Bins, block: Block) -> Array:
    points, places = block.arrays
    dealt = bins.of(np.arange(block.start, block.stop) if places is None else places[:, 0].astype(np.int64))
    by_bin = np.argsort(dealt.astype(np.int16), kind="stable")
    sums = np.zeros((sum(bins.counts) + 2, len(landmarks)))
    for start in range(0, len(block), _TILE):
        rows = by_bin[start : start + _TILE]
        present = np.unique(dealt[rows])
        members = (dealt[rows, None] == present).astype(np.float64)
        sources = points[module_of(points).asarray(rows)]
        sums[present] += to_host(current_device().sums(kernel, sources, landmarks, members, DOUBLE_TOLERANCE)).T
    return sums


def binned_statistics(
    kernel: Kernel, points: Stacked, order: Array | None, landmarks: Array, count: int, rng: np.random.Generator
) -> tuple[Array, float]:
    """Projects the samples on the landmarks, and relabels whole bins, which are exchangeable if the rows are."""
    n, m = points.split, len(points) - points.split
    bins = _Bins((n, m), max(1, min(n, m) // _BINS), (shuffle_keys(rng), shuffle_keys(rng)))
    places = None
    if order is not None:
        ranks = np.empty(len(points), np.int64)
        ranks[order[order < n]], ranks[order[order >= n]] = np.arange(n), np.arange(n, n + m)
        places = as_points(ranks, "places")
    movable = sum(bins.counts)
    seconds = len(landmarks) * pair_seconds(kernel, points.dimension, DOUBLE_TOLERANCE)
    work = Work("mmd test", seconds, 64, 8 * len(landmarks) * (movable + 2 + points.dimension))
    sums = finished(kernel, 1.0, fold(partial(_sum_by_bin, kernel, landmarks, bins), [points, places], work))
    labels = random_labels(movable, bins.counts[0], count, rng)
    with single_threaded_blas():
        sizes = np.array([*[bins.size] * movable, n - bins.counts[0] * bins.size, m - bins.counts[1] * bins.size])
        features = (sums - np.outer(sizes, sums.sum(axis=0) / (n + m))) @ landmark_basis(kernel, landmarks, _CUTOFF)[1]
        # The centred features add up to 0, so the difference of the means is a multiple of the sum over X.
        features *= 1 / n + 1 / m
        parts = np.array_split(labels, -(-count // _TILE), axis=1)
        means = (np.unpackbits(part, axis=1).T @ features[:movable] + features[movable] for part in parts)
        statistics = np.concatenate([np.square(mean).sum(axis=1) for mean in means])[:count]
    return statistics, 1e-7 * float(statistics[0]) + 1e-14 * abs(value_at_zero(kernel)) * (1 / n + 1 / m)
