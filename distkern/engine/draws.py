"""A sample of rows in proportion to priorities, without replacement, in one pass. Chunks do not change it.

Rows are ranked by priority / an exponential number. Given the first key left out, t, a row is in the sample with
probability 1 - exp(-priority / t), so dividing by that gives unbiased sums, and exact ones if no row is left out.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np

from distkern.arrays import Array, highest
from distkern.data import Points
from distkern.engine.blocks import Block
from distkern.engine.drivers import fold
from distkern.engine.layout import Work
from distkern.randomness import exponentials


@dataclass(frozen=True, eq=False)
class Draw:
    """Rows by falling key, one more than `size` if there are so many. `table` has key, priority and weight."""

    size: int
    indices: Array
    table: Array

    @classmethod
    def of(cls, size: int, block: Block, weights: Array, priorities: Array, seed: tuple[int, ...] | None) -> "Draw":
        """A step of a fold. Without a seed, the rows of highest priority."""
        keys = priorities if seed is None else priorities / exponentials(seed, block.start, block.stop)
        rows = np.flatnonzero(priorities > 0)
        rows = rows[highest(keys[rows], size + 1)]
        return cls(size, block.start + rows, np.column_stack([keys[rows], priorities[rows], weights[rows]]))

    def __add__(self, other: "Draw") -> "Draw":
        indices, table = np.concatenate([self.indices, other.indices]), np.concatenate([self.table, other.table])
        best = highest(table[:, 0], self.size + 1)
        return Draw(self.size, indices[best], table[best])

    def first(self, size: int) -> tuple[Array, Array]:
        """Up to so many row numbers, and masses with which sums over them estimate the weighted sums over all rows."""
        size = min(size, self.size)
        _, priorities, weights = self.table[:size].T
        chances = 1.0 if len(self.table) <= size else -np.expm1(-priorities / self.table[size, 0])
        return self.indices[:size], weights / chances


def _by_weight(size: int, seed: tuple[int, ...], total: float, block: Block) -> Draw:
    weights = block.column(0)
    # A weight that underflows here must still be drawn before a row without any.
    shares = np.where(weights > 0, np.maximum(weights / total, 1e-300), 0)
    return Draw.of(size, block, shares, shares, seed)


def draw_by_weight(weights: Points, size: int, seed: tuple[int, ...], total: float) -> Draw:
    """Rows in proportion to one column of weights, which are divided by `total`."""
    return fold(partial(_by_weight, size, seed, total), [weights], Work("draw rows", 2e-8, 64, 32 * size))
