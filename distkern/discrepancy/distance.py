"""The maximum mean discrepancy: MMD² = (a - b)' K (a - b), for the probability weights a of X and b of Y.

After Gretton, Borgwardt, Rasch, Schölkopf and Smola (2006). With the kernel -r it is Székely's energy distance.
"""

import math
from dataclasses import dataclass
from functools import partial
from typing import Unpack

import numpy as np

from distkern.arrays import Array, to_host
from distkern.checks import check_rtol
from distkern.data import PointsLike, Reading, Saveable, as_points, as_targets, as_weights
from distkern.devices import DOUBLE_TOLERANCE, current_device
from distkern.discrepancy.forms import estimate_forms
from distkern.discrepancy.geometry import check_kernel, pooled_kernel
from distkern.discrepancy.pool import Measures, Stacked, measures, pool
from distkern.engine import Block, Work, check_before, fold_pairs, resumable
from distkern.kernels import Kernel
from distkern.randomness import RandomState, as_seed
from distkern.sums.exact import finished, pair_seconds, value_at_zero
from distkern.sums.problem import Problem

# A difference this small a share of the sums that it is taken from is rounding.
_ROUNDING = 2e-15
# Slicing gets this share of the time of every pair, since it may use it all and still fall short.
_SLICING_SHARE = 0.3


@dataclass(frozen=True)
class Discrepancy(Saveable, kind="discrepancy.mmd"):
    """The distance between two samples. `float(result)` is its value.

    Attributes
    ----------
    squared
        MMD². An unbiased estimate may be negative.
    error
        The estimated error of `squared`, relative to `squared` itself; 0 if every pair was evaluated.
    method
        "exact" or "sliced".
    kernel
        The kernel, with a median scale replaced by its value.
    """

    squared: float
    error: float
    method: str
    kernel: Kernel

    @property
    def value(self) -> float:
        """√max(squared, 0)."""
        return math.sqrt(max(self.squared, 0))

    def __float__(self) -> float:
        return self.value


def _gram_of_blocks(kernel: Kernel, left: Block, right: Block) -> Array:
    (x, x_weights), (y, y_weights) = left.arrays, right.arrays
    # Only the samples that a block holds rows of: one, but for the block at the join.
    present = np.flatnonzero(y_weights.any(axis=0))
    gram = np.zeros((2, 2))
    if len(present):
        sums = to_host(current_device().sums(kernel, y, x, y_weights[:, present], DOUBLE_TOLERANCE))
        # Pairwise summation, whose rounding hardly grows with the rows.
        gram[:, present] = np.multiply(x_weights.T[:, None], sums.T, order="C").sum(axis=2)
    return gram if left is right else gram + gram.T


def exact_seconds(kernel: Kernel, points: Stacked) -> float:
    return pair_seconds(kernel, points.dimension, DOUBLE_TOLERANCE) * len(points) ** 2 / 2


def _exact_forms(kernel: Kernel, points: Stacked, weights: Measures) -> Array:
    """The forms of a - b, a and b. Always in float64: the first is a small difference of the others' size."""
    check_before([points], exact_seconds(kernel, points))
    work = Work("mmd", pair_seconds(kernel, points.dimension, DOUBLE_TOLERANCE), row_bytes=96)
    (xx, xy), (yx, yy) = finished(kernel, 1.0, fold_pairs(partial(_gram_of_blocks, kernel), [points, weights], work))
    difference = (xx - xy) + (yy - yx)
    return np.array([difference if abs(difference) > _ROUNDING * (abs(xx) + abs(yy)) else 0.0, xx, yy])


def discrepancy(
    kernel: Kernel, points: Stacked, weights: Measures, unbiased: bool = False, rtol: float | None = None, seed: int = 0
) -> Discrepancy:
    """`mmd` for opened samples and a resolved kernel."""
    # Leaving out a sample's own pairs adds (a'Ka - K(0)) Σa² / (1 - Σa²).
    shares = [square / (1 - square) if unbiased else 0.0 for square in weights.squares]
    factors, offset = np.array([1.0, *shares]), -value_at_zero(kernel) * sum(shares)
    if rtol:
        columns = weights.mixed((1, -1), (1, 0), (0, 1)) if unbiased else weights.mixed((1, -1))
        problem = Problem(kernel, points, points, columns, rtol=rtol, seed=seed)
        seconds = _SLICING_SHARE * exact_seconds(kernel, points)
        found = estimate_forms(problem, factors[: columns.dimension], offset, seconds)
        if found is not None:
            return Discrepancy(*found, "sliced", kernel)
    return Discrepancy(float(factors @ _exact_forms(kernel, points, weights) + offset), 0.0, "exact", kernel)


@resumable
def mmd(
    X: PointsLike,
    Y: PointsLike,
    *,
    kernel: Kernel,
    unbiased: bool = False,
    x_weights: PointsLike | None = None,
    y_weights: PointsLike | None = None,
    rtol: float | None = None,
    random_state: RandomState = 0,
    **reading: Unpack[Reading],
) -> Discrepancy:
    """The maximum mean discrepancy between two samples.

    Parameters
    ----------
    X, Y
        Points with the same columns, in any form that `kernel_sum` takes.
    kernel
        A positive definite kernel, or `Riesz()` for the energy distance. A median scale is that of the pooled rows.
    unbiased
        Leaves out the pair of each row with itself. The result may then be negative.
    x_weights, y_weights
        One weight of at least 0 for each row. Each sample's are divided by their total.
    rtol
        The error allowed to `squared`, relative to itself. None evaluates every pair.
    random_state
        Seeds the approximation.
    **reading
        `missing_chunks` and `storage_options`, for stores.

    Examples
    --------
    >>> import distkern as dk
    >>> round(dk.mmd([0], [0, 1], kernel=dk.Gaussian(1)).squared, 6)
    0.196735
    """
    check_rtol(rtol)
    check_kernel(kernel)
    seed = as_seed(random_state)
    x = as_points(X, "X", **reading)
    y = as_targets(Y, x, "Y", **reading)
    points = pool(x, y)
    weights = measures(
        points,
        as_weights(x_weights, x, "x_weights", single=True, **reading),
        as_weights(y_weights, y, "y_weights", single=True, **reading),
    )
    for name, square in zip("XY", weights.squares, strict=True):
        if unbiased and square > 1 - 1e-9:
            raise ValueError(
                f"The unbiased MMD needs two rows of positive weight in each sample, but {name} has one. "
                "Pass unbiased=False."
            )
    return discrepancy(pooled_kernel(kernel, points), points, weights, unbiased, rtol, seed)
