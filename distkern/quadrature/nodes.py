"""A few rows in memory, with all that the quadratic program needs to know of them."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from distkern.arrays import Array, to_host
from distkern.data import Saveable
from distkern.devices import DOUBLE_TOLERANCE, current_device
from distkern.kernels import Kernel


@dataclass(frozen=True, eq=False)
class Nodes(Saveable, kind="quadrature.nodes"):
    """Row numbers, their points, and their entries of g = S·ω and of the direction d."""

    indices: Array
    points: Array
    distortion: Array
    direction: Array

    def __len__(self) -> int:
        return len(self.indices)

    def __getitem__(self, chosen: Any) -> "Nodes":
        return Nodes(self.indices[chosen], self.points[chosen], self.distortion[chosen], self.direction[chosen])

    def __add__(self, other: "Nodes") -> "Nodes":
        return Nodes(*map(np.concatenate, zip(vars(self).values(), vars(other).values(), strict=True)))

    def distinct(self, weights: Array) -> tuple["Nodes", Array]:
        """One of each set of rows with equal points and directions, in row order, holding the weight of them all."""
        order = np.lexsort((self.indices, -self.distortion))
        table = np.column_stack([self.points, self.direction])[order] + 0.0  # -0.0 becomes 0.0
        keys = np.ascontiguousarray(table).view(f"V{table.shape[1] * table.itemsize}")[:, 0]
        _, first, groups = np.unique(keys, return_index=True, return_inverse=True)
        by_row = np.argsort(self.indices[order[first]])
        return self[order[first][by_row]], np.bincount(groups, weights[order])[by_row]


def gram(kernel: Kernel, left: Array, right: Array | None = None) -> Array:
    """K(left, right) in float64, in main memory."""
    return to_host(current_device().matrix(kernel, left, left if right is None else right, DOUBLE_TOLERANCE))


def product(
    kernel: Kernel, points: Array, weights: Array, targets: Array | None = None, tolerance: float = DOUBLE_TOLERANCE
) -> Array:
    """K(targets, points) @ weights for one vector, skipping its zeros. The targets are by default the points."""
    targets, used = points if targets is None else targets, np.flatnonzero(weights)
    if not len(used) or not len(targets):
        return np.zeros(len(targets))
    if targets is not points or 2 * len(used) < len(points):
        points, weights = points[used], weights[used]
    return to_host(current_device().sums(kernel, points, targets, weights[:, None], tolerance))[:, 0]
