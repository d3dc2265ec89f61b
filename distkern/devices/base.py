"""What a device provides: an array module and the hot loops. Everything else is written against the array module."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from distkern.arrays import Array
from distkern.kernels import Kernel

Item = TypeVar("Item")

# What an exact sum promises for each target, relative to Σ|w·K|, by the precision of the points.
SINGLE_TOLERANCE = 1e-4
DOUBLE_TOLERANCE = 1e-10

# basis[node, power]: the uniform B-spline weights of nodes cell, cell + 1, … as polynomials on one cell.
SPLINE_BASES = {
    2: np.array([[1.0, -1.0], [0.0, 1.0]]),
    4: np.array([[1, -3, 3, -1], [4, 0, -6, 3], [1, 3, 3, -3], [0, 0, 0, 1]]) / 6,
}


@dataclass(frozen=True, eq=False)
class SliceGrids:
    """One periodic grid for each direction. A point x lies at ((x - centre) · factors) @ direction, in cells."""

    centre: Array  # (d,) float64
    factors: Array  # (d,) float64
    directions: Array  # (P, d), in the type that the arithmetic is to use
    cells: int  # a power of two
    order: int  # a key of SPLINE_BASES


def promised_tolerance(*dtypes: np.dtype[Any]) -> float:
    return SINGLE_TOLERANCE if all(dtype == np.float32 for dtype in dtypes) else DOUBLE_TOLERANCE


class Device(ABC):
    """The loops over one block of points. They take NumPy or device arrays, and return arrays on the device.

    Points are finite float32 or float64 arrays (n, d), and kernels are resolved. `tolerance` is the error allowed to
    each target, relative to Σ|w·K|; None means the promise for the points' type. From `SINGLE_TOLERANCE` up, a device
    works in float32 wherever that is safe, whatever the points' type; below it, in float64.
    """

    name: str
    xp: Any

    @abstractmethod
    def sums(
        self, kernel: Kernel, sources: Array, targets: Array, weights: Array, tolerance: float | None = None
    ) -> Array:
        """K(targets, sources) @ weights in float64, for weights (n, k). Uses symmetry if `targets is sources`."""

    @abstractmethod
    def mutual_sums(
        self,
        kernel: Kernel,
        left: Array,
        right: Array,
        left_weights: Array,
        right_weights: Array,
        tolerance: float | None = None,
    ) -> tuple[Array, Array]:
        """The sums at `left` over `right`, and at `right` over `left`."""

    @abstractmethod
    def log_sums(
        self,
        kernel: Kernel,
        sources: Array,
        targets: Array,
        log_weights: Array,
        tolerance: float | None = None,
        skipped: Array | None = None,
    ) -> Array:
        """log Σ exp(log_weights) K for each target, (m,) float64, within `tolerance` however far the target is.

        Target i leaves out source number `skipped[i]`, if that is in range.
        """

    @abstractmethod
    def gradients(
        self, kernel: Kernel, sources: Array, targets: Array, weights: Array, tolerance: float | None = None
    ) -> Array:
        """The gradient in each target of its sum, (m, d) float64, for weights (n,)."""

    @abstractmethod
    def matrix(self, kernel: Kernel, left: Array, right: Array, tolerance: float | None = None) -> Array:
        """K(left, right): float32 from `SINGLE_TOLERANCE` up, unless that would overflow, and otherwise float64."""

    @abstractmethod
    def spread(self, grids: SliceGrids, points: Array, weights: Array) -> Array:
        """The weights (n, k) spread by B-splines at each point's projections: (k, P, cells) float64."""

    @abstractmethod
    def gather(self, grids: SliceGrids, points: Array, coefficients: Array) -> Array:
        """The transpose of `spread`: the splines (k, P, cells) at each point, summed over directions: (n, k)."""

    def read_ahead(self, items: Iterator[Item]) -> Iterator[Item]:
        """The same items. A device that leaves the host idle fetches the next while the caller works on this one."""
        return items
