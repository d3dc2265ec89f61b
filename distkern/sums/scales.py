"""Fits a kernel to the points: checks its scales against their columns, and applies the median rule."""

from dataclasses import replace

import numpy as np
import scipy

from distkern.data import Points
from distkern.engine import draw_by_weight, sample, take, weigh
from distkern.kernels import Kernel, ScaledKernel

# The median of the distances within this many rows is within a few percent of that of all rows.
MEDIAN_ROWS = 1000


def check_kernel_type(kernel: Kernel) -> None:
    if not isinstance(kernel, Kernel):
        raise TypeError(f'kernel must be a kernel object, such as distkern.Gaussian("median"); got {kernel!r}.')


def _weighted_median(points: Points, weights: Points) -> float:
    """The median of the positive distances, as if rows were repeated by their weights."""
    indices, masses = draw_by_weight(weights, MEDIAN_ROWS, (0,), weigh(weights).total).first(MEDIAN_ROWS)
    distances = scipy.spatial.distance.pdist(take(points, indices).astype(np.float64))
    order = np.argsort(distances)[np.count_nonzero(distances == 0) :]
    if not len(order):
        raise ValueError('scale="median" needs two different rows of positive weight, not one class. Give the scale.')
    left, right = (masses[side] for side in np.triu_indices(len(masses), 1))
    shares = np.cumsum((left * right)[order])
    return float(distances[order[np.searchsorted(shares / shares[-1], [0.5 - 1e-12, 0.5 + 1e-12])]].mean())


def resolve_kernel(kernel: Kernel, points: Points, sample_weight: Points | None = None) -> Kernel:
    """The kernel, checked against these points, with a median scale measured on them. No seed changes that scale."""
    check_kernel_type(kernel)
    if sample_weight is not None and isinstance(kernel, ScaledKernel) and kernel.needs_sample:
        kernel = replace(kernel, scale=_weighted_median(points, sample_weight))
    rows = sample(points, MEDIAN_ROWS, np.random.default_rng(0)) if kernel.needs_sample else None
    return kernel.resolved(points.dimension, rows)
