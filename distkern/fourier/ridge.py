"""Regularised least squares on sums that are at hand: (AᵀA + diag(penalties)) c = AᵀY.

Ranking the terms by forward selection is a Cholesky factorisation that pivots on the gain in the objective. Its leading
blocks are the fits of every smaller size, so sizes are compared on the held-out rows at little cost.
"""

import math

import numpy as np
import scipy.linalg

from distkern.arrays import Array
from distkern.fourier.passes import Equations

# Pivots between two updates of the rest of the matrix.
_PANEL = 96
# A term with less than this share of its square outside the span of the others adds only rounding errors.
DEPENDENT = 1e-10
# Sizes are compared in steps of this factor.
_SIZE_STEP = 1.12


def penalised(gram: Array, penalties: Array) -> Array:
    matrix = gram.copy()
    # The last part keeps the factorisation from failing where terms are dependent and the penalty is zero.
    matrix.flat[:: len(matrix) + 1] += penalties + DEPENDENT / 100 * (gram.diagonal() + 1)
    return matrix


def factorise(gram: Array, penalties: Array) -> Array:
    lower: Array = scipy.linalg.cholesky(penalised(gram, penalties).T, lower=True, overwrite_a=True, check_finite=False)
    return lower


def solve(gram: Array, moments: Array, penalties: Array) -> Array:
    return np.ascontiguousarray(scipy.linalg.cho_solve((factorise(gram, penalties), True), moments, check_finite=False))


def ranking(gram: Array, moments: Array, penalties: Array, most: int) -> Array:
    """Up to `most` terms, each the one that lowers the objective most after those before it. The constant is first."""
    rest, moments, alive = penalised(gram, penalties), moments.copy(), np.arange(len(gram))
    floors = DEPENDENT * (rest.diagonal() + 1)
    order: list[int] = []
    while True:
        panel, squares = np.zeros((_PANEL, len(alive))), rest.diagonal().copy()
        for step in range(_PANEL):
            gains = np.where(
                squares > floors, np.einsum("ij,ij->i", moments, moments) / np.maximum(squares, floors), -1
            )
            pivot = int(gains.argmax()) if order else 0
            if len(order) == most or gains[pivot] < 0:
                return np.array(order)
            root = math.sqrt(squares[pivot])
            panel[step] = (rest[pivot] - panel[:step, pivot] @ panel[:step]) / root
            moments -= np.outer(panel[step], moments[pivot] / root)
            squares -= panel[step] ** 2
            squares[pivot] = 0
            order.append(int(alive[pivot]))
        left = np.flatnonzero(squares > floors)
        if not len(left):
            return np.array(order)
        rest, panel = rest.take(left, axis=0).take(left, axis=1), panel[:, left]
        rest -= panel.T @ panel
        moments, alive, floors = moments[left], alive[left], floors[left]


def path(equations: Equations, penalties: Array) -> list[Array]:
    """The fits to the training rows of the first 1, 2, … terms, at sizes that thin out, and of all."""
    lower, size = factorise(equations.grams[0], penalties), len(equations)
    sizes = np.unique(np.ceil(size / _SIZE_STEP ** np.arange(math.log(size, _SIZE_STEP) + 2)).astype(int))
    rotated = scipy.linalg.solve_triangular(lower, equations.moments[0], lower=True, check_finite=False)
    # Zeros below a size stay zeros in the solution, so one solve serves all sizes.
    cut = np.concatenate([rotated * (np.arange(size) < kept)[:, None] for kept in sizes], axis=1)
    fits = scipy.linalg.solve_triangular(lower, cut, trans="T", lower=True, check_finite=False)
    return [fit[:kept].copy() for kept, fit in zip(sizes, np.split(fits, len(sizes), axis=1), strict=True)]


def no_worse(equations: Equations, simple: Array, best: Array, errors: float) -> bool:
    """Whether a simpler fit's held-out loss is within so many standard errors of the difference of the best's."""
    size = max(len(simple), len(best))
    change = np.pad(simple, ((0, size - len(simple)), (0, 0))) - np.pad(best, ((0, size - len(best)), (0, 0)))
    count, loss = max(float(equations.counts[1]), 1.0), equations.loss(best)
    distance = max(float(np.vdot(change, equations.grams[1, :size, :size] @ change)), 0.0) / count
    uncertainty = 2 * math.sqrt(loss * distance / (count * best.shape[1]))
    return equations.loss(simple) <= loss + errors * uncertainty + rounding(equations)


def rounding(equations: Equations) -> float:
    """A loss below this is lost in the subtraction that gives it."""
    return 1e-14 * float(equations.squares.sum() / equations.counts.sum())
