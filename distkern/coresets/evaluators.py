"""The two kinds of kernel that thinning takes, a kernel object and a user's function, behind one interface."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from typing import Any, Self, TypeAlias

import numpy as np

from distkern.arrays import Array, to_host
from distkern.devices import CPU, DOUBLE_TOLERANCE, SINGLE_TOLERANCE, current_device
from distkern.devices.cpu.rows import Rows, called_rows, kernel_rows
from distkern.kernels import Kernel
from distkern.sums.exact import pair_seconds, value_at_zero

# Maps float64 points (m, d) and (n, d) to their (m, n) kernel matrix.
KernelFunction: TypeAlias = Callable[[Array, Array], Any]

# A user's function is called on tiles of this side, so that one that broadcasts to (m, n, d) stays small.
_TILE = 256
_TILE_ENTRIES = 2**21
# Its diagonal is read from tiles of this side: smaller ones waste fewer values, and more calls.
_DIAGONAL_TILE = 32


class Evaluator(ABC):
    """A symmetric kernel. Points are in main memory or on the device; results are in main memory."""

    @abstractmethod
    def matrix(self, left: Array, right: Array) -> Array:
        """K(left, right), as a new float32 or float64 array."""

    @abstractmethod
    def sums(self, sources: Array, targets: Array, weights: Array) -> Array:
        """K(targets, sources) @ weights in float64, for weights (n, k)."""

    @abstractmethod
    def diagonal(self, points: Array) -> Array:
        """K(x, x) for each point, in float64."""

    @abstractmethod
    def seconds(self, dimension: int) -> float:
        """The rough cost of one pair on one core."""

    def rows(self, points: Array) -> AbstractContextManager[Rows]:
        """The rows of K(points, points), for a compiled loop."""
        return called_rows(lambda row: self.matrix(points[row : row + 1], points)[0], len(points))

    def in_single(self) -> Self:
        """This kernel, in float32 wherever that is safe."""
        return self


@dataclass(frozen=True)
class Compiled(Evaluator):
    kernel: Kernel
    tolerance: float = DOUBLE_TOLERANCE

    def matrix(self, left: Array, right: Array) -> Array:
        # The loops that read a matrix run on the CPU, which fills one faster than a GPU can send it.
        return CPU.matrix(self.kernel, left, right, self.tolerance)

    def sums(self, sources: Array, targets: Array, weights: Array) -> Array:
        return to_host(current_device().sums(self.kernel, sources, targets, weights, self.tolerance))

    def diagonal(self, points: Array) -> Array:
        return np.full(len(points), value_at_zero(self.kernel))

    def seconds(self, dimension: int) -> float:
        return pair_seconds(self.kernel, dimension, self.tolerance)

    def rows(self, points: Array) -> AbstractContextManager[Rows]:
        return kernel_rows(self.kernel, points, self.tolerance)

    def in_single(self) -> Self:
        return replace(self, tolerance=SINGLE_TOLERANCE)


@dataclass(frozen=True)
class Called(Evaluator):
    function: KernelFunction

    def _tile(self, left: Array, right: Array) -> Array:
        # Copies, since the function may write to its arguments.
        values = np.asarray(self.function(to_host(left).astype(np.float64), to_host(right).astype(np.float64)))
        if values.shape != (len(left), len(right)):
            raise ValueError(
                f"The kernel function gave shape {values.shape} for arrays of shapes {left.shape} and {right.shape}. "
                f"It must give their kernel matrix, of shape {(len(left), len(right))}."
            )
        if not np.isfinite(values).all():
            raise FloatingPointError("The kernel function gave a NaN or an infinity. It must be finite for all pairs.")
        return values

    @staticmethod
    def _tiles(left: Array, right: Array) -> list[tuple[slice, slice]]:
        height = min(len(left), _TILE)
        width = max(1, min(_TILE**2, _TILE_ENTRIES // left.shape[1]) // height)
        return [
            (slice(top, top + height), slice(first, first + width))
            for top in range(0, len(left), height)
            for first in range(0, len(right), width)
        ]

    def matrix(self, left: Array, right: Array) -> Array:
        matrix = np.empty((len(left), len(right)))
        for rows, columns in self._tiles(left, right):
            matrix[rows, columns] = self._tile(left[rows], right[columns])
        return matrix

    def sums(self, sources: Array, targets: Array, weights: Array) -> Array:
        sums, weights = np.zeros((len(targets), weights.shape[1])), to_host(weights).astype(np.float64)
        for rows, columns in self._tiles(targets, sources):
            sums[rows] += self._tile(targets[rows], sources[columns]) @ weights[columns]
        return sums

    def diagonal(self, points: Array) -> Array:
        parts = np.split(points, range(_DIAGONAL_TILE, len(points), _DIAGONAL_TILE))
        return np.concatenate([self._tile(part, part).diagonal() for part in parts], dtype=np.float64)

    def seconds(self, dimension: int) -> float:
        return 1e-9 * (5 + dimension / 2)


@dataclass(frozen=True)
class Added(Evaluator):
    """The sum of two kernels."""

    first: Evaluator
    second: Evaluator

    def matrix(self, left: Array, right: Array) -> Array:
        return np.asarray(self.first.matrix(left, right) + self.second.matrix(left, right))

    def sums(self, sources: Array, targets: Array, weights: Array) -> Array:
        return np.asarray(self.first.sums(sources, targets, weights) + self.second.sums(sources, targets, weights))

    def diagonal(self, points: Array) -> Array:
        return np.asarray(self.first.diagonal(points) + self.second.diagonal(points))

    def seconds(self, dimension: int) -> float:
        return self.first.seconds(dimension) + self.second.seconds(dimension)

    def in_single(self) -> Self:
        return replace(self, first=self.first.in_single(), second=self.second.in_single())
