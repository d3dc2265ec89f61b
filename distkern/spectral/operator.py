"""T = K·diag(ω) on L²(ω), with Σω = 1, and the algebra of functions given by their values on all rows.

Such values are `Points` with a column for each function, so they may be in a scratch store. With centring, T is
P K diag(ω) on functions of mean 0, where P takes away the mean.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from distkern.arrays import Array, to_host
from distkern.data import Output, Points
from distkern.devices import CPU, DOUBLE_TOLERANCE, SINGLE_TOLERANCE, current_device
from distkern.devices.cpu.near_sums import near_sums
from distkern.engine import Block, Work, fold, map_pairs, map_rows
from distkern.kernels import Kernel
from distkern.quadrature.objective import Measure
from distkern.quadrature.vectors import new_vectors
from distkern.sums.exact import pair_seconds, value_at_zero

# One multiplication and addition in a float64 matrix product.
PRODUCT_SECONDS = 3e-11
# What float32 sums leave in Tφ, relative to the largest eigenvalue, and the rows below which they save too little.
_SINGLE_NOISE, _FEWEST_SINGLE_ROWS = 1e-6, 4096


@dataclass(frozen=True)
class Arithmetic:
    """The device tolerance of products with T, and the kernel value below which pairs may be left out."""

    tolerance: float = DOUBLE_TOLERANCE
    cutoff: float = 0.0

    @classmethod
    def within(cls, error: float, largest: float, rows: int) -> "Arithmetic":
        """The fastest that changes T by at most about `error` in norm, given its largest eigenvalue before centring."""
        if rows <= _FEWEST_SINGLE_ROWS:
            return cls()
        return cls(SINGLE_TOLERANCE if _SINGLE_NOISE * largest <= error else DOUBLE_TOLERANCE, error)

    @property
    def dtype(self) -> Any:
        return np.float32 if self.tolerance >= SINGLE_TOLERANCE else np.float64

    def sums(self, kernel: Kernel, sources: Array, targets: Array, weights: Array) -> Array:
        device = current_device()
        if device is CPU:
            return near_sums(kernel, sources, targets, weights, self.tolerance, self.cutoff)
        return to_host(device.sums(kernel, sources, targets, weights, self.tolerance))


def _joined(arrays: Sequence[Array]) -> Any:
    xp = current_device().xp
    return xp.concatenate([xp.asarray(array) for array in arrays], axis=1, dtype=np.float64)


def _combine(matrix: Array, shift: Array | float, block: Block) -> Array:
    return to_host(_joined(block.arrays[1:]) @ current_device().xp.asarray(matrix)) - shift


def _weights(factor: float, uniform: float, block: Block) -> Array:
    return factor * block.column(1, uniform)


@dataclass(frozen=True, eq=False)
class Operator:
    measure: Measure
    centred: bool

    @property
    def kernel(self) -> Kernel:
        return self.measure.kernel

    @property
    def peak(self) -> float:
        """K(x, x), which is also the trace before centring."""
        return value_at_zero(self.kernel)

    @property
    def rows(self) -> int:
        return len(self.measure.points)

    @property
    def inputs(self) -> list[Points | None]:
        return [self.measure.points, self.measure.weights]

    @property
    def weights_of(self) -> "partial[Array]":
        """The function from a block that starts with `inputs` to its ω. Unlike the operator, it holds no rows."""
        return partial(_weights, 1 / self.measure.weight, self.measure.uniform)

    def pair_seconds(self, tolerance: float, columns: int) -> float:
        return pair_seconds(self.kernel, self.measure.points.dimension, tolerance, columns)

    def fold(self, step: Any, vectors: Sequence[Points], work: Work, **merge: Any) -> Any:
        """Folds step(ω, the vectors side by side, the first row's number) over blocks, without reading the points."""
        return fold(partial(_on_values, self.weights_of, step), [None, self.measure.weights, *vectors], work, **merge)

    def inner(self, left: Sequence[Points], right: Sequence[Points]) -> Array:
        """The inner products of the left functions with the left and the right ones."""
        count, total = sum(v.dimension for v in left), sum(v.dimension for v in (*left, *right))
        work = Work("inner products", PRODUCT_SECONDS * count * total, 16 * total, 8 * count * total)
        return np.asarray(self.fold(partial(_inner, count), [*left, *right], work))

    def moments(self, values: Points, images: Points, eigenvalues: Array) -> Array:
        """|φ|², <φ, r> and |r|², where r = Tφ - λφ, for the first functions."""
        work = Work("residuals", 1e-8 * values.dimension, 48 * values.dimension)
        return np.asarray(self.fold(partial(_moments, eigenvalues), [values, images], work))

    def combine(self, vectors: Sequence[Points], matrix: Array, shift: Array | float = 0.0) -> Points:
        """The vectors side by side, times the matrix, less the shift."""
        work = Work("combine vectors", PRODUCT_SECONDS * matrix.size, 16 * sum(matrix.shape), matrix.nbytes)

        def fill(output: Output) -> Any:
            map_rows(partial(_combine, matrix, shift), [None, *vectors], work, output)
            return output.complete()

        return new_vectors(self.rows, matrix.shape[1], fill, vectors[0].dtype)

    def apply(self, values: Points, arithmetic: Arithmetic) -> tuple[Points, Array]:
        """Tφ, by a pass over all pairs, and the means that centring took away."""
        columns = values.dimension
        work = Work("apply the operator", self.pair_seconds(arithmetic.tolerance, columns), 16 * columns)

        def fill(output: Output) -> Any:
            step = partial(_apply, self.kernel, self.weights_of, arithmetic)
            map_pairs(step, [self.measure.points], [*self.inputs, values], work, output)
            return output.complete()

        images = new_vectors(self.rows, columns, fill, arithmetic.dtype)
        if not self.centred:
            return images, np.zeros(columns)
        means = self.fold(_mean, [images], Work("means", 2e-9 * columns, 16 * columns))
        return self.combine([images], np.eye(columns), means), means


def _on_values(weights_of: Any, step: Any, block: Block) -> Any:
    return step(current_device().xp.asarray(weights_of(block)), _joined(block.arrays[2:]), block.start)


def _mean(weights: Array, values: Array, start: int) -> Array:
    return to_host(weights @ values)


def _inner(count: int, weights: Array, values: Array, start: int) -> Array:
    return to_host((weights[:, None] * values[:, :count]).T @ values)


def _moments(eigenvalues: Array, weights: Array, both: Array, start: int) -> Array:
    count, width = len(eigenvalues), both.shape[1] // 2
    values = both[:, :count]
    residuals = both[:, width : width + count] - current_device().xp.asarray(eigenvalues) * values
    return np.array([to_host(weights @ terms) for terms in (values**2, values * residuals, residuals**2)])


def _apply(kernel: Kernel, weights_of: Any, arithmetic: Arithmetic, targets: Block, sources: Block) -> Array:
    points, _, values = sources.arrays
    xp = current_device().xp
    weighted = xp.asarray(values) * xp.asarray(weights_of(sources).astype(values.dtype))[:, None]
    return arithmetic.sums(kernel, points, targets.arrays[0], weighted)
