"""The two-sample permutation test: p = (1 + #{relabellings with MMD² at least the observed}) / (1 + permutations)."""

import math
from dataclasses import dataclass
from itertools import combinations
from typing import Literal, Unpack

import numpy as np

from distkern.arrays import Array
from distkern.checks import check_choice, check_count
from distkern.config import memory_budget
from distkern.data import PointsLike, Reading, Saveable, as_points, as_targets
from distkern.discrepancy.geometry import check_kernel, pooled_kernel
from distkern.discrepancy.ordering import draw, order_by_value
from distkern.discrepancy.pool import pool
from distkern.discrepancy.relabelling import binned_statistics, exact_statistics, random_labels, relabelling_seconds
from distkern.engine import resumable
from distkern.kernels import Kernel
from distkern.randomness import RandomState, as_seed

METHODS = ("auto", "exact", "landmarks")
# "auto" is exact while that takes about this long on one core: 25,000 rows a side with 999 permutations.
_EXACT_SECONDS = 20.0
# Rows whose typical kernel values are taken out of the matrix before it is rounded to float32.
_ANCHORS = 32
_MOST_LANDMARKS, _MOST_PERMUTATIONS = 8192, 10**6


@dataclass(frozen=True, eq=False)
class TwoSampleTest(Saveable, kind="discrepancy.test"):
    """The outcome of `mmd_test`.

    Attributes
    ----------
    statistic
        The biased MMD²; for the method "landmarks", the part of it that the landmarks see.
    pvalue
        Never 0. Under the null hypothesis it is at most α with probability at most α.
    null_distribution
        The statistic under each relabelling.
    method
        "exact", "landmarks", or "exhaustive" if every labelling was tried.
    kernel
        The kernel, with a median scale replaced by its value.
    """

    statistic: float
    pvalue: float
    null_distribution: Array
    method: str
    kernel: Kernel

    def __repr__(self) -> str:
        return f"TwoSampleTest(statistic={self.statistic:.6g}, pvalue={self.pvalue:.4g}, method={self.method!r})"


def _all_labels(rows: int, split: int, most: int) -> Array | None:
    """Every labelling, packed as by `random_labels` with the observed one first, if there are at most so many."""
    fewer = min(split, rows - split)
    if fewer > 64 or math.comb(rows, fewer) > most:
        return None
    # The smaller sample's rows come first, so the first choice is the observed one.
    chosen = (np.array(list(combinations(range(rows), fewer))) + (0 if fewer == split else split)) % rows
    columns = np.arange(len(chosen))[:, None]
    packed = np.zeros((rows, -(-len(chosen) // 8)), np.uint8)
    np.bitwise_or.at(packed, (chosen, columns // 8), (128 >> columns % 8).astype(np.uint8))
    return packed if fewer == split else ~packed


@resumable
def mmd_test(
    X: PointsLike,
    Y: PointsLike,
    *,
    kernel: Kernel,
    permutations: int = 999,
    method: Literal["auto", "exact", "landmarks"] = "auto",
    landmarks: int = 1024,
    random_state: RandomState = 0,
    **reading: Unpack[Reading],
) -> TwoSampleTest:
    """Tests whether two samples of independent rows come from one distribution.

    Parameters
    ----------
    X, Y
        Points with the same columns, in any form that `kernel_sum` takes, and with their rows in any order.
    kernel
        As for `mmd`.
    permutations
        How many random relabellings. If there are no more labellings than that, all are tried.
    method
        "exact" evaluates every pair. "landmarks" takes linear time, and has the same level but may have less power.
        "auto" is exact up to about 50,000 rows in all.
    landmarks
        How many, for the method of that name.
    random_state
        Seeds the relabellings and the landmarks.
    **reading
        `missing_chunks` and `storage_options`, for stores.

    Examples
    --------
    >>> import distkern as dk
    >>> dk.mmd_test([0, 1, 2], [10, 11, 12], kernel=dk.Gaussian(1))
    TwoSampleTest(statistic=1.26595, pvalue=0.1, method='exhaustive')
    """
    check_kernel(kernel)
    check_count("permutations", permutations, 1, _MOST_PERMUTATIONS)
    check_count("landmarks", landmarks, 2, _MOST_LANDMARKS)
    check_choice("method", method, METHODS)
    rng = np.random.default_rng(as_seed(random_state))
    x = as_points(X, "X", **reading)
    points = pool(x, as_targets(Y, x, "Y", **reading))
    order = order_by_value(points)
    kernel = pooled_kernel(kernel, points, order)
    seconds = relabelling_seconds(kernel, points.dimension, permutations) * len(points) ** 2 / 2

    if method == "landmarks" or (method == "auto" and seconds > _EXACT_SECONDS and len(points) > 2 * landmarks):
        name, count = "landmarks", permutations + 1
        statistics, tie = binned_statistics(kernel, points, order, draw(points, order, landmarks, rng), count, rng)
    else:
        if len(points) * permutations > 8 * memory_budget():
            raise MemoryError(
                f"{permutations} permutations of {len(points)} rows take a bit each, which is over distkern.memory. "
                'Raise that, or use fewer permutations, or method="landmarks".'
            )
        labels = _all_labels(len(points), points.split, permutations + 1)
        name, count = ("exact", permutations + 1) if labels is None else ("exhaustive", math.comb(len(points), len(x)))
        if labels is None:
            labels = random_labels(len(points), points.split, count, rng, order)
        statistics, tie = exact_statistics(kernel, points, labels, count, draw(points, order, _ANCHORS, rng))
    pvalue = np.count_nonzero(statistics >= statistics[0] - tie) / count
    return TwoSampleTest(max(float(statistics[0]), 0.0), float(pvalue), statistics[1:], name, kernel)
