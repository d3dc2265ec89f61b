"""A sample of rows in proportion to priorities that a pass computes, without replacement.

Rows are ranked by priority / an exponential number. Given the first key left out, t, a row is in the sample with
probability 1 - exp(-priority / t), so dividing by that gives unbiased sums, and exact ones if no row is left out.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from distkern.arrays import Array
from distkern.engine import Block, Work, fold, sample_indices, take
from distkern.quadrature.pricing import exponentials, largest
from distkern.spectral.operator import Operator


@dataclass(frozen=True, eq=False)
class Sample:
    """Points, and weights with which sums over them estimate sums with ω over all rows."""

    points: Array
    weights: Array
    whole: bool


@dataclass(frozen=True, eq=False)
class Draw:
    """Rows by falling key, one more than `size` if there are so many. `table` has key, priority and ω."""

    size: int
    indices: Array
    table: Array

    @classmethod
    def of(cls, size: int, block: Block, weights: Array, priorities: Array, keys: Array) -> "Draw":
        rows = np.flatnonzero(priorities > 0)
        return cls(size, block.start + rows, np.column_stack([keys, priorities, weights])[rows])._best()

    def _best(self) -> "Draw":
        best = largest(self.table[:, 0], self.size + 1)
        return Draw(self.size, self.indices[best], self.table[best])

    def __add__(self, other: "Draw") -> "Draw":
        joined = np.concatenate([self.indices, other.indices]), np.concatenate([self.table, other.table])
        return Draw(self.size, *joined)._best()

    def sample(self, operator: Operator, size: int) -> Sample:
        size = min(size, self.size)
        (_, priorities, weights), whole = self.table[:size].T, len(self.table) <= size
        chances = 1.0 if whole else -np.expm1(-priorities / self.table[size, 0])
        return Sample(take(operator.measure.points, self.indices[:size]), weights / chances, whole)


def _draw_by_weight(weights_of: Any, size: int, seed: tuple[int, ...], block: Block) -> Draw:
    weights = weights_of(block)
    return Draw.of(size, block, weights, weights, weights / exponentials(seed, block))


def sample_by_weight(operator: Operator, size: int, seed: int) -> Sample:
    """Up to `size` rows, drawn in proportion to ω."""
    if operator.measure.weights is None:
        indices = sample_indices(operator.rows, size, np.random.default_rng([seed, 2]))
        return Sample(
            take(operator.measure.points, indices), np.full(len(indices), 1 / len(indices)), size >= operator.rows
        )
    step = partial(_draw_by_weight, operator.weights_of, size, (seed, 2))
    return fold(step, [None, operator.measure.weights], Work("draw rows", 1e-7, 64, 32 * size)).sample(operator, size)
