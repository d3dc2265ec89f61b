"""The weights w ≥ 0 with Σ w = 1 that minimise MMD² = w'Kw - 2 w'z + constant, for the mean embedding z.

Points that are to get such weights are best chosen for them. Forward selection adds the point that lowers the MMD most
when all weights are refitted without the sign constraint, which is one step of a pivoted Cholesky factorisation.
"""

import math

import numpy as np

from distkern.arrays import Array, highest
from distkern.config import memory_budget
from distkern.coresets.evaluators import Evaluator
from distkern.coresets.grams import centred
from distkern.quadrature.qp import solve_qp

# Copies of the kernel matrix that the solver holds.
_COPIES = 3
# A budget is never taken to be too small for this many weights.
_ALWAYS = 1024
# Forward selection holds a row of the factor for each point, over at least twice as many candidates.
_FACTOR_SHARE = 1 / 2
# A candidate whose feature lies this near to the span of the others, relative to the kernel's values, is rounding.
_SPANNED = 1e-13
# Points that end without weight are replaced, until this share have weight, or for so many rounds.
_USEFUL_SHARE, _ROUNDS = 0.95, 6


def most_weights() -> int:
    return max(_ALWAYS, math.isqrt(memory_budget() // (8 * _COPIES)))


def optimal_weights(kernel: Evaluator, points: Array, embedding: Array) -> Array:
    """The weights on these points, with exact zeros, given the mean embedding at each."""
    matrix = kernel.matrix(points, points)
    # On the simplex, centring the features changes the objective by a constant. It makes the energy kernel's matrix
    # semidefinite, and a constant term, which changes nothing either, keeps its diagonal positive.
    linear, noise = embedding - matrix.mean(axis=0), np.finfo(float).eps * np.abs(matrix).max()
    matrix = centred(matrix)
    matrix += max(matrix.diagonal().mean(), 1e9 * noise) or 1.0
    weights = solve_qp(matrix, linear - linear.mean(), mass=1.0, start=np.ones(len(points))).weights
    return np.asarray(weights / weights.sum())


def _forward(kernel: Evaluator, points: Array, embedding: Array, kept: Array, size: int) -> Array:
    """`kept` and the best further points, up to `size`. Features count from the first, so weights add up to 1."""
    anchor, diagonal = kept[0], kernel.diagonal(points)
    at_anchor = kernel.matrix(points[anchor : anchor + 1], points)[0]
    residual = embedding - at_anchor - (embedding[anchor] - at_anchor[anchor])
    variance = diagonal - 2 * at_anchor + at_anchor[anchor]
    floor = _SPANNED * max(np.abs(diagonal).max(), np.abs(at_anchor).max()) or 1.0
    members, factor = [anchor], np.empty((size - 1, len(points)))
    for step in range(size - 1):
        variance[members[-1]] = 0
        gains = np.where(variance > 4 * floor, residual, 0) / np.sqrt(np.maximum(variance, floor))
        point = kept[step + 1] if step + 1 < len(kept) else gains.argmax()
        if step + 1 >= len(kept) and gains[point] <= 0:
            break
        row = kernel.matrix(points[point : point + 1], points)[0] - at_anchor - (at_anchor[point] - at_anchor[anchor])
        length = math.sqrt(max(variance[point], 0) + floor)
        factor[step] = (row - factor[:step, point] @ factor[:step]) / length
        residual -= factor[step] * (residual[point] / length)
        variance -= factor[step] ** 2
        members.append(point)
    return np.array(members)


def best_support(
    kernel: Evaluator, points: Array, embedding: Array, members: Array, rng: np.random.Generator
) -> tuple[Array, Array]:
    """As many points as `members`, and their optimal weights. They are never worse than `members` with theirs."""

    def weighed(support: Array) -> tuple[float, Array, Array]:
        weights = optimal_weights(kernel, points[support], embedding[support])
        own = kernel.sums(points[support], points[support], weights[:, None])[:, 0]
        return math.fsum(weights * (own - 2 * embedding[support])), support, weights

    size, best = len(members), weighed(members)
    room = int(_FACTOR_SHARE * memory_budget()) // (8 * size)
    if size == len(points) or room < min(2 * size, len(points)):
        return best[1:]
    others = rng.permutation(np.setdiff1d(np.arange(len(points)), members))
    candidates = np.concatenate([members, others[: room - size]])
    kept = np.zeros(1, np.int64)
    for _ in range(_ROUNDS):
        chosen = _forward(kernel, points[candidates], embedding[candidates], kept, size)
        # Spread-out points fill the places that are left, and often take over from a negative weight.
        chosen = np.concatenate([chosen, np.setdiff1d(np.arange(size), chosen)[: size - len(chosen)]])
        found = weighed(candidates[chosen])
        best = min(best, found, key=lambda scored: scored[0])
        kept = chosen[highest(found[2], int(np.count_nonzero(found[2])))]
        if len(kept) >= _USEFUL_SHARE * size:
            break
    return best[1:]
