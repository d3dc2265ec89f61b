"""Chooses the arithmetic for a block of pairs, and the coordinates in which it is safe.

Differences of the points as stored are exact to rounding at any offset, and so are those of the points times a power
of two. Centring, scaling and rounding them first is cheaper when it saves float64 or a factor for each column, but it
moves each point by a unit of rounding of its distance from the centre, so it needs compact targets.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from distkern.arrays import Array, on_gpu, to_host
from distkern.compiling import jit
from distkern.devices.base import SINGLE_TOLERANCE
from distkern.kernels import Kernel

SINGLE, DOUBLE = np.dtype(np.float32), np.dtype(np.float64)
# Beyond these magnitudes, in units of the scale, a squared distance could leave float32's range.
_LARGEST, _SMALLEST_EXTENT, _SMALLEST_ENTRY = 1e15, 1e-3, 1e-11


@dataclass(frozen=True, eq=False)
class Frame:
    """With p' = (p - centre) · factors in `dtype`, q = factor · |(x' - y') · stretch|². An empty stretch means ones."""

    dtype: np.dtype[Any]
    centre: Array
    factors: Array
    stretch: Array
    factor: float


@jit
def _bounds(points: Array) -> tuple[Array, Array]:
    low, high = points[0].copy(), points[0].copy()
    for row in range(len(points)):
        for column in range(points.shape[1]):
            low[column] = min(low[column], points[row, column])
            high[column] = max(high[column], points[row, column])
    return low, high


def bounds(points: Array) -> tuple[Array, Array]:
    """The least and greatest entry of each column, in float64 on the host."""
    # NumPy is the faster for one column, and many times slower for a few.
    reduced = on_gpu(points) or points.shape[1] == 1
    low, high = (points.min(axis=0), points.max(axis=0)) if reduced else _bounds(points)
    return to_host(low).astype(DOUBLE), to_host(high).astype(DOUBLE)


def _fits_single(kernel: Kernel, sources: Array, targets: Array, shortest: float) -> bool:
    extents = [max(float(points.max()), -float(points.min())) / shortest for points in (sources, targets)]
    if max(extents) > _LARGEST or (not kernel.decays and extents[0] < _SMALLEST_EXTENT):
        return False
    return kernel.roughness >= 1 or not any(((abs(p) < _SMALLEST_ENTRY) & (p != 0)).any() for p in (sources, targets))


def choose_frame(kernel: Kernel, sources: Array, targets: Array, tolerance: float, movable: bool = True) -> Frame:
    """The fastest frame within the tolerance. A gradient's points are not `movable`: it needs their directions."""
    dimension = sources.shape[1]
    lengths = kernel.lengths
    isotropic = isinstance(lengths, float)
    inverse = np.full(dimension, 1 / lengths) if isinstance(lengths, float) else 1 / np.array(lengths)
    single = tolerance >= SINGLE_TOLERANCE and kernel.single_precision
    single = single and _fits_single(kernel, sources, targets, 1 / inverse.max())
    stored_single = sources.dtype == targets.dtype == SINGLE
    if movable and kernel.steepness < np.inf and (not isotropic or (single and not stored_single)):
        low, high = bounds(targets)
        radius = np.linalg.norm((high - low) / 2 * inverse)
        for dtype in (SINGLE, DOUBLE) if single else (DOUBLE,):
            if radius * np.finfo(dtype).eps * kernel.steepness <= tolerance / 2:
                return Frame(dtype, (low + high) / 2, inverse, np.empty(0, dtype), 1.0)
            if stored_single and single:
                break
    dtype = SINGLE if single and stored_single else DOUBLE
    mantissas, exponents = np.frexp(inverse)
    centre, factors = np.zeros(dimension), np.ldexp(1.0, exponents)
    if isotropic:
        return Frame(dtype, centre, factors, np.empty(0, dtype), float(mantissas[0]) ** 2)
    return Frame(dtype, centre, factors, mantissas.astype(dtype), 1.0)
