"""Sums of a wide kernel in linear time, by Nyström features, with a bound on the error of each.

With φ(x) = (K(Z, Z) + λ)^(-1/2) K(Z, x), what is left, K(x, y) - φ(x)·φ(y), is positive semidefinite. So it is at most
p(x) p(y) in size, where p(x)² = 1 - |φ(x)|² is the power function, and a sum is off by at most p(y) Σ_n w_n p(x_n).
"""

from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.linalg import lapack, solve_triangular

from distkern.arrays import Array, to_host
from distkern.config import memory_budget
from distkern.data import Points
from distkern.density.exact import Fast
from distkern.density.sample import Sample
from distkern.devices import CPU, DOUBLE_TOLERANCE, current_device
from distkern.engine import Block, Work, fold, map_items, take
from distkern.engine import sample as sample_rows
from distkern.kernels import Kernel
from distkern.sums.exact import pair_seconds

# λ is far above the rounding in K(Z, Z), and p² is raised by far more than the rounding in φ.
_RIDGE, _SLACK = 1e-6, 1e-7
# The share of `rtol` for the bound.
_BOUND = 0.85
_COUNTS = (32, 64, 128, 192, 256, 384, 512, 768, 1024)
# Rows among which the landmarks are chosen, and rows on which a choice is tried.
_POOL, _TRIAL = 2048, 256
# Choosing takes about this long, and is hopeless for a kernel whose mean value is below that.
CHOOSING_SECONDS, _LEAST_MEAN = 0.4, 0.02
# Measured on one core, for each entry of a float64 matrix that multiplies a row.
_PRODUCT_SECONDS = 2e-11
_TILE_ROWS = 512


def _row_seconds(kernel: Kernel, count: int, dimension: int) -> float:
    return count * (2 * pair_seconds(kernel, dimension, DOUBLE_TOLERANCE) + count * _PRODUCT_SECONDS)


def _powers(squares: Array) -> Array:
    return np.asarray(np.sqrt(np.maximum(1 - squares, 0) + _SLACK))


def _choose(
    kernel: Kernel, rtol: float, shape: tuple[int, int], other: float, rows: Array
) -> tuple[Array, Array] | None:
    """Greedy pivots among the pool, as many as make the whole job fastest, if that halves the `other` way's time."""
    sources, trial, pool = np.split(rows, [_TRIAL, 2 * _TRIAL])
    means = CPU.matrix(kernel, trial, sources, DOUBLE_TOLERANCE).mean(axis=1)
    if np.median(means) < _LEAST_MEAN:
        return None
    _, pivots, rank, _ = lapack.dpstrf(CPU.matrix(kernel, pool, pool, DOUBLE_TOLERANCE).T, tol=_RIDGE, overwrite_a=True)
    points = pool[pivots[: min(rank, _COUNTS[-1])] - 1]
    gram = CPU.matrix(kernel, points, points, DOUBLE_TOLERANCE) + _RIDGE * np.eye(len(points))
    whitening = solve_triangular(np.linalg.cholesky(gram), np.eye(len(points)), lower=True).T
    # The factor is triangular, so the first landmarks have the first features.
    squares = np.cumsum((CPU.matrix(kernel, rows[: 2 * _TRIAL], points, DOUBLE_TOLERANCE) @ whitening) ** 2, axis=1)

    def seconds(count: int) -> float:
        at_sources, at_trial = np.split(_powers(squares[:, count - 1]), 2)
        # A sample misses the rare outliers, which raise the mean power.
        doubtful = np.mean(1.5 * at_sources.mean() * at_trial > _BOUND * rtol * means)
        return float(shape[0] * _row_seconds(kernel, count, shape[1]) + doubtful * other)

    count = min((min(count, len(points)) for count in _COUNTS), key=seconds)
    return (points[:count], whitening[:count, :count].copy()) if seconds(count) < other / 2 else None


@dataclass(frozen=True, eq=False)
class Nystroem:
    kernel: Kernel
    points: Array
    whitening: Array
    rtol: float

    @classmethod
    def plan(cls, sample: Sample, kernel: Kernel, targets: Points, rtol: float, other: float) -> "Nystroem | None":
        """Landmarks that take under half of `other` seconds, if there are any."""
        rng, (count, dimension) = np.random.default_rng(0), sample.points.shape
        if not kernel.positive_definite or 8 * _POOL * (2 * _POOL + 4 * dimension) > memory_budget():
            return None
        trial = sample_rows(targets, _TRIAL, rng)
        drawn = take(sample.points, sample.draw(_TRIAL + _POOL, rng))
        rows = np.concatenate([drawn[:_TRIAL], np.resize(trial, (_TRIAL, dimension)), drawn[_TRIAL:]], dtype=np.float64)
        choose = partial(_choose, kernel, rtol, (count + len(targets), dimension), other)
        (chosen,) = map_items(choose, [rows], "choose landmarks")
        return chosen and cls(kernel, *chosen, rtol)

    def work(self, name: str) -> Work:
        return Work(name, _row_seconds(self.kernel, *self.points.shape), 64, self.whitening.nbytes)

    def _features(self, points: Array) -> tuple[Array, Array]:
        """φ on the device, and p on the host."""
        device = current_device()
        features = device.matrix(self.kernel, points, self.points, DOUBLE_TOLERANCE) @ device.xp.asarray(self.whitening)
        return features, _powers(to_host(device.xp.einsum("ij,ij->i", features, features)))

    def _sketch(self, block: Block) -> tuple[Array, float]:
        points, weights = block.arrays
        total, power = np.zeros(len(self.points)), 0.0
        for start in range(0, len(block), _TILE_ROWS):
            features, powers = self._features(points[start : start + _TILE_ROWS])
            masses = np.ones(len(powers)) if weights is None else weights[start : start + _TILE_ROWS, 0]
            total += to_host(current_device().xp.asarray(masses) @ features)
            power += float(masses @ powers)
        return total, power

    def _evaluate(self, total: Array, power: float, block: Block) -> Array:
        points, own, own_weights = block.arrays
        sums, bounds = np.empty((2, len(block)))
        for start in range(0, len(block), _TILE_ROWS):
            rows = slice(start, start + _TILE_ROWS)
            features, powers = self._features(points[rows])
            sums[rows], bounds[rows] = to_host(features @ current_device().xp.asarray(total)), power * powers
        if own is not None:
            sums -= 1.0 if own_weights is None else own_weights[:, 0]
        return np.log(np.where(bounds < _BOUND * self.rtol * sums, sums, np.nan))

    def sketched(self, sample: Sample) -> Fast:
        sketch = fold(self._sketch, sample.inputs, self.work("landmark sketch"))
        return Fast(partial(self._evaluate, *sketch), self.work("landmark evaluate"))
