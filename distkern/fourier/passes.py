"""The passes of a regression over its rows: the normal equations, and the screening of new terms. Both are folds.

With A the values of the terms at the rows, a pass adds up AᵀA and AᵀY, separately for the training rows and for those
held out. Every fit and every held-out loss then follows from these sums, and A is never stored.
"""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from distkern.arrays import Array, to_host
from distkern.compiling import jit
from distkern.config import memory_budget
from distkern.data import Points, as_points
from distkern.engine import Block, Work, fold, sample_indices, take
from distkern.fourier.bases import Basis, products, series
from distkern.randomness import mixed, spaced

# One row in each run of so many is held out.
HELD_OUT = 5
# Partial sums that a task may hold at once: those that it merges, its result and a temporary.
_STRIPS_HELD = 7
# Seconds for a multiplication and addition in a matrix product, and for one value of a function or a term.
_PRODUCT_SECONDS, VALUE_SECONDS = 2.5e-11, 5e-10


@jit
def _held_out(numbers: Array, salt: int) -> Array:
    """A hash picks the row within each run, so that no period in the table lines up with the choice."""
    held = np.empty(len(numbers), np.bool_)
    for i, number in enumerate(numbers):
        run, place = divmod(number, HELD_OUT)
        # Never the very first row, so that the shortest table has one to train on.
        held[i] = place == max(np.int64(mixed(spaced(run + salt)) % np.uint64(HELD_OUT)), run == 0)
    return held


@dataclass(frozen=True, eq=False)
class Rows:
    """Attributes and targets, or a sample of them."""

    X: Points
    y: Points
    seed: int
    classes: Array | None = None  # the labels in y, for a classifier
    centre: Array | float = 0.0  # y is fitted as (y - centre) / scale
    scale: Array | float = 1.0
    numbers: Points | None = None  # for a sample, the number of each row in the whole

    def __len__(self) -> int:
        return len(self.X)

    @property
    def outputs(self) -> int:
        return self.y.dimension if self.classes is None else 1 if len(self.classes) == 2 else len(self.classes)

    def sample(self, size: int) -> "Rows":
        """So many rows from all over, in memory."""
        numbers = sample_indices(len(self), size, np.random.default_rng(self.seed))
        X, y = (as_points(take(points, numbers), allow_nan=True) for points in (self.X, self.y))
        return replace(self, X=X, y=y, numbers=as_points(numbers))

    def split(self, block: Block) -> list[tuple[Array, Array]]:
        """The points and targets (outputs, n) of the training rows, then of those held out. Row numbers decide."""
        points, y = to_host(block.arrays[0]), to_host(block.arrays[1])
        numbers = np.arange(block.start, block.stop) if self.numbers is None else block.arrays[2][:, 0]
        held = _held_out(numbers.astype(np.int64), self.seed % 2**62)
        if self.classes is None:
            targets = ((y.astype(np.float64) - self.centre) / self.scale).T
        else:
            targets = np.equal(y.T, self.classes[-self.outputs :, None]).astype(np.float64)
        return [(points[part], np.ascontiguousarray(targets[:, part])) for part in (~held, held)]

    def whole(self) -> list[tuple[Array, Array]]:
        """`split` for all of a sample."""
        arrays = tuple(points and points.read(0, len(self)) for points in (self.X, self.y, self.numbers))
        return self.split(Block(0, len(self), arrays))

    def fold(self, step: "partial[tuple[Array, ...]]", name: str, seconds: float, state: int) -> tuple[Array, ...]:
        # Tasks get their own rows, so the step carries only the way to split them.
        rule = replace(self, X=self.X.section(0, 0), y=self.y.section(0, 0))
        rule = replace(rule, numbers=self.numbers and self.numbers.section(0, 0))
        work = Work(name, seconds, self.X.row_bytes + 32 * self.outputs + 48, state)
        return fold(partial(step, rule), [self.X, self.y, self.numbers], work)


@dataclass(frozen=True, eq=False)
class Equations:
    """Sums over the training rows [0] and the held-out rows [1]. Term 0 is the constant."""

    terms: Array  # (s, attributes)
    grams: Array  # AᵀA, (2, s, s)
    moments: Array  # AᵀY, (2, s, outputs)
    squares: Array  # ‖Y‖², (2,)

    @classmethod
    def of(cls, rows: Rows, basis: Basis, terms: Array) -> "Equations":
        empty = cls(terms[:0], np.zeros((2, 0, 0)), np.zeros((2, 0, rows.outputs)), np.zeros(2))
        return empty.extended(rows, basis, terms)

    def __len__(self) -> int:
        return len(self.terms)

    @property
    def counts(self) -> Array:
        return self.grams[:, 0, 0]

    def subset(self, chosen: Array) -> "Equations":
        grams = self.grams.take(chosen, axis=1).take(chosen, axis=2)
        return Equations(self.terms[chosen], grams, self.moments[:, chosen], self.squares)

    def extended(self, rows: Rows, basis: Basis, more: Array) -> "Equations":
        """With further terms. Only their rows of the matrices are summed, in strips that fit the memory budget."""
        terms, old, squares = np.concatenate([self.terms, more]), len(self), self.squares
        grams, moments = np.empty((2, len(terms), len(terms))), np.empty((2, len(terms), rows.outputs))
        grams[:, :old, :old], moments[:, :old] = self.grams, self.moments
        width = max(16, memory_budget() // (16 * _STRIPS_HELD * len(terms)))
        for start in range(old, len(terms), width):
            stop = min(start + width, len(terms))
            seconds = _PRODUCT_SECONDS * (stop - start) * (start + stop) / 2 + VALUE_SECONDS * (
                stop + 40 * terms.shape[1]
            )
            step = partial(_strip, basis, terms[:stop], start)
            strip, moments[:, start:stop], squares = rows.fold(
                step, "normal equations", seconds, 16 * (stop - start) * stop
            )
            grams[:, start:stop, :stop], grams[:, :stop, start:stop] = strip, strip.transpose(0, 2, 1)
        return Equations(terms, grams, moments, squares)

    def loss(self, coefficients: Array, part: int = 1) -> float:
        """The mean squared error of the first so many terms, by default on the held-out rows."""
        size = len(coefficients)
        fitted = self.grams[part, :size, :size] @ coefficients
        total = self.squares[part] + np.vdot(coefficients, fitted - 2 * self.moments[part, :size])
        return max(float(total), 0.0) / max(float(self.counts[part]), 1.0)


def _strip(basis: Basis, terms: Array, start: int, rows: Rows, block: Block) -> tuple[Array, ...]:
    factors, new = basis.factors(terms), len(terms) - start
    grams, moments, squares = np.zeros((2, new, len(terms))), np.zeros((2, new, rows.outputs)), np.zeros(2)
    for part, (points, targets) in enumerate(rows.split(block)):
        squares[part] = np.vdot(targets, targets)
        for tile, table in basis.tiles(points, factors):
            values = products(table, factors)
            fresh = values[start:]
            grams[part, :, :start] += fresh @ values[:start].T
            grams[part, :, start:] += fresh @ fresh.T
            moments[part] += fresh @ targets[:, tile].T
    return grams, moments, squares


def screen(
    rows: Rows, basis: Basis, terms: Array, coefficients: Array, parents: Array, functions: Array
) -> tuple[Array, ...]:
    """For each parent times each of these rows of the table: ‖its products with the training residuals‖², and ‖it‖²."""
    entries = len(parents) * len(functions) * (rows.outputs + 1)
    values = len(terms) * rows.outputs + 4 * len(parents) + 2 * len(functions)
    step = partial(_screen, basis, basis.factors(terms), coefficients, basis.factors(parents), functions)
    inner, squares = rows.fold(step, "screen", _PRODUCT_SECONDS * entries / 2 + VALUE_SECONDS * values, 8 * entries)
    return (inner**2).sum(axis=0), squares


def _screen(
    basis: Basis, factors: Array, coefficients: Array, parents: Array, functions: Array, rows: Rows, block: Block
) -> tuple[Array, ...]:
    points, targets = rows.split(block)[0]
    squares = np.zeros((len(parents), len(functions)))
    inner = np.zeros((rows.outputs, *squares.shape))
    for tile, table in basis.tiles(points, np.concatenate([factors, parents, functions], axis=None)):
        # These sums only rank candidates, so single precision will do.
        residuals = (targets[:, tile] - series(table, factors, coefficients)).astype(np.float32)
        left, right = products(table, parents).astype(np.float32), table[functions].astype(np.float32)
        for output, residual in enumerate(residuals):
            inner[output] += (left * residual) @ right.T
        squares += np.square(left, out=left) @ np.square(right, out=right).T
    return inner, squares
