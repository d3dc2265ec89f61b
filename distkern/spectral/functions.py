"""Functions φ(y) = Σ_j a_j K(y, z_j) + Σ_n c_n K(y, x_n) - offset, over landmarks z and, once refined, all rows x."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from distkern.arrays import Array, to_host
from distkern.data import Output, Points, Saveable, as_points
from distkern.devices import DOUBLE_TOLERANCE, current_device
from distkern.engine import Block, Work, check_before, map_pairs, map_rows
from distkern.kernels import Kernel
from distkern.quadrature.vectors import new_vectors
from distkern.spectral.operator import Arithmetic
from distkern.sums.exact import pair_seconds


@dataclass(frozen=True, eq=False)
class Functions(Saveable, kind="spectral.functions"):
    """One function to a column. The sum over landmarks can cancel heavily, so it has its own tolerance."""

    kernel: Kernel
    landmarks: Array
    coefficients: Array
    offsets: Array
    landmark_tolerance: float = DOUBLE_TOLERANCE
    points: Array | None = None
    point_coefficients: Array | None = None
    point_tolerance: float = DOUBLE_TOLERANCE

    def __len__(self) -> int:
        return len(self.offsets)

    def mixed(self, matrix: Array) -> "Functions":
        """These functions times a matrix."""
        refined = self.point_coefficients
        return replace(
            self,
            coefficients=self.coefficients @ matrix,
            offsets=self.offsets @ matrix,
            point_coefficients=None if refined is None else refined @ matrix.astype(refined.dtype),
        )

    def landmark_part(self, targets: Array) -> Array:
        """The sum over landmarks less the offsets: all there is before refinement."""
        sums = current_device().sums(self.kernel, self.landmarks, targets, self.coefficients, self.landmark_tolerance)
        return to_host(sums) - self.offsets

    def work(self, name: str) -> Work:
        """The cost of `landmark_part`."""
        seconds = pair_seconds(self.kernel, self.landmarks.shape[1], self.landmark_tolerance, len(self))
        return Work(name, len(self.landmarks) * seconds, 32 * len(self), self.coefficients.nbytes)

    def write(self, targets: Points, output: Output) -> Any:
        """Fills and completes the output with the values at the targets."""
        head, work = replace(self, points=None, point_coefficients=None), self.work("eigenfunctions")
        if self.points is None:
            check_before([targets], work.seconds * len(targets), output)
            map_rows(partial(_at_block, head), [targets], work, output)
        else:
            work = replace(work, seconds=pair_seconds(self.kernel, targets.dimension, self.point_tolerance, len(self)))
            check_before([targets], work.seconds * len(targets) * len(self.points), output)
            sources = [as_points(self.points), as_points(self.point_coefficients)]
            map_pairs(partial(_at_pair, head), [targets], sources, work, output)
        return output.complete()

    def values(self, targets: Points, arithmetic: Arithmetic) -> Points:
        return new_vectors(len(targets), len(self), partial(self.write, targets), arithmetic.dtype)


def _at_block(head: Functions, targets: Block) -> Array:
    return head.landmark_part(targets.arrays[0])


def _at_pair(head: Functions, targets: Block, sources: Block) -> Array:
    points, coefficients = sources.arrays
    sums = to_host(current_device().sums(head.kernel, points, targets.arrays[0], coefficients, head.point_tolerance))
    return sums + _at_block(head, targets) if sources.start == 0 else sums


def extremes(weights: Array, values: Array, start: int) -> Array:
    """What `signs` needs of a block: each function's greatest value and negated least one, and its trend by row."""
    weights, values = to_host(weights), to_host(values)
    held = values if weights.all() else values[weights > 0]
    trend = (weights * np.arange(start, start + len(values))) @ values
    return np.array([held.max(axis=0, initial=0), -held.min(axis=0, initial=0), trend])


def merge_extremes(left: Array, right: Array) -> Array:
    return np.concatenate([np.maximum(left[:2], right[:2]), left[2:] + right[2:]])


def signs(found: Array) -> Array:
    """Signs that make the value of largest size positive. Symmetric data tie, and then early rows are positive."""
    tied = np.isclose(found[0], found[1], rtol=1e-6, atol=0)
    return np.where(np.where(tied, found[2] <= 0, found[0] > found[1]), 1.0, -1.0)
