"""Minimises ½v'Sv - g'v over v ≥ 0, with or without d'v = mass, for a positive semidefinite S in memory.

With s = Sv - g + αd, the optimum has s ≥ 0, and s = 0 where v > 0. Coordinate descent runs while it gains quickly,
which is to the end if S is nearly diagonal. A primal active-set method finishes. It factors S_JJ with a small shift
but takes the true gradient, so a singular S biases nothing.
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack

from distkern.arrays import Array
from distkern.compiling import jit_reordered
from distkern.quadrature.cholesky import add_multiple, append, close_up, dot, remove, solve_backward, solve_forward

# Gradients below this share of their terms are rounding.
_ROUNDING = 16 * float(np.finfo(np.float64).eps)
# Relative shifts of the diagonal, tried in turn. The later ones serve matrices that were rounded to float32.
_SHIFTS = (1e-13, 1e-11, 1e-8, 1e-5)
# Coordinate descent passes over violations below this share of the largest, which keeps its iterates sparse.
_GREED = 0.4
# The active-set method costs about as much as this many coordinate steps, times support³ / size.
_STEPS_PER_CUBE = 0.04
# An index enters only if it has kept this share of its violation since all were priced.
_KEPT_VIOLATION = 0.3
# Pricing rounds in a row that may fail to halve the violation, once no index enters.
_PATIENCE = 3
# Indices that can enter before the support is factored afresh.
_ROOM = 64


@dataclass(frozen=True, eq=False)
class Solution:
    """The weights v, with exact zeros; the multiplier α, 0 without a mass; and the largest violation of s / d."""

    weights: Array
    penalty: float
    violation: float


@jit_reordered
def _multiply(matrix: Array, weights: Array) -> Array:
    product = np.zeros(len(weights))
    for i in range(len(weights)):
        if weights[i] != 0:
            add_multiple(product, weights[i], matrix[i])
    return product


@jit_reordered
def optimality(
    product: Array, linear: Array, direction: Array, weights: Array, constrained: bool
) -> tuple[float, float]:
    """α and the largest violation, given Sv. Violations within rounding count as 0."""
    penalty = (dot(weights, linear) - dot(weights, product)) / dot(weights, direction) if constrained else 0.0
    worst = 0.0
    for i in range(len(weights)):
        slack = product[i] - linear[i] + penalty * direction[i]
        violation = abs(slack) if weights[i] > 0 else -slack
        if violation > worst * direction[i] and violation > _ROUNDING * (abs(product[i]) + abs(linear[i])):
            worst = violation / direction[i]
    return penalty, worst


@jit_reordered
def _descend(matrix: Array, linear: Array, direction: Array, weights: Array, mass: float, tolerance: float) -> None:
    """Coordinate descent, on the augmented Lagrangian if mass > 0, until the active-set method would be cheaper."""
    size, constrained = len(weights), mass > 0
    product = _multiply(matrix, weights)
    penalty, worst = optimality(product, linear, direction, weights, constrained)
    excess, steps = 0.0, 0
    while worst > tolerance:
        stiffness = dot(weights, product) / (mass + excess) ** 2 if constrained else 0.0
        threshold, worst, support = _GREED * worst, 0.0, 0
        for i in range(size):
            slack = product[i] - linear[i] + (penalty + stiffness * excess) * direction[i]
            violation = (abs(slack) if weights[i] > 0 else -slack) / direction[i]
            worst = max(worst, violation)
            if violation > threshold:
                step = max(-slack / (matrix[i, i] + stiffness * direction[i] ** 2), -weights[i])
                if constrained and excess + step * direction[i] < -mass / 2:
                    step = (-mass / 2 - excess) / direction[i]
                weights[i] += step
                excess += step * direction[i]
                add_multiple(product, step, matrix[i])
                steps += 1
            support += weights[i] > 0
        penalty += stiffness * excess
        worst = max(worst, stiffness * abs(excess))
        steps += 8  # The scan itself.
        if steps > 16 + size + 4 * support + _STEPS_PER_CUBE * support**3 / size:
            break
    if constrained:
        weights *= mass / dot(weights, direction)


@jit_reordered
def _walk(factor: Array, n: int, support: Array, solved: Array, weights: Array, constrained: bool) -> int:
    """Moves to the minimum on the support, dropping each weight that reaches 0. `solved` is R^-T [gradient, d]."""
    step = np.empty(n)
    while n:
        gradient, direction = solved[0, :n], solved[1, :n]
        if constrained:
            add_multiple(gradient, -dot(gradient, direction) / dot(direction, direction), direction)
        for i in range(n):
            step[i] = gradient[i]
        solve_backward(factor, n, step)
        length, blocking = 1.0, -1
        for i in range(n):
            if step[i] > 0 and weights[support[i]] <= length * step[i]:
                length, blocking = weights[support[i]] / step[i], i
        for i in range(n):
            weights[support[i]] = max(weights[support[i]] - length * step[i], 0.0)
            gradient[i] *= 1 - length
        if blocking < 0:
            break
        weights[support[blocking]] = 0.0
        remove(factor, n, blocking, solved)
        close_up(support, blocking, n)
        n -= 1
    return n


@jit_reordered
def _slack(matrix: Array, linear: Array, support: Array, weights: Array, index: int) -> float:
    total = 0.0
    for i in support:
        total += matrix[index, i] * weights[i]
    return float(total - linear[index])


@jit_reordered
def _enter(
    matrix: Array,
    linear: Array,
    direction: Array,
    weights: Array,
    constrained: bool,
    factor: Array,
    n: int,
    support: Array,
    solved: Array,
    shift: float,
    candidates: Array,
    violations: Array,
) -> tuple[int, int]:
    """Brings in each candidate that is still violated when its turn comes. Returns the size, and how many stayed."""
    column, entered = np.empty(len(weights)), 0
    for turn in range(len(candidates)):
        if n == len(factor):
            return n, entered + 1
        index = candidates[turn]
        slack = _slack(matrix, linear, support[:n], weights, index)
        if constrained:
            slack -= _slack(matrix, linear, support[:n], weights, support[0]) / direction[support[0]] * direction[index]
        if -slack < _KEPT_VIOLATION * max(violations[turn], _KEPT_VIOLATION * violations[0]) * direction[index]:
            continue
        for i in range(n):
            column[i] = matrix[index, support[i]]
        solved[0, n], solved[1, n] = slack, direction[index]
        if append(factor, n, column, matrix[index, index] * (1 + shift), solved):
            support[n] = index
            n = _walk(factor, n + 1, support, solved, weights, constrained)
            entered += weights[index] > 0
    return n, entered


@jit_reordered
def _fill_block(matrix: Array, support: Array, shift: float, block: Array) -> None:
    """The upper triangle of S_JJ, with its diagonal raised, padded with the identity."""
    for i in range(len(block)):
        block[i, max(i, len(support)) :] = 0.0
        block[i, i] = 1.0
    for i in range(len(support)):
        source, places, target = matrix[support[i]], support[i:], block[i, i:]
        for j in range(len(places)):
            target[j] = source[np.uint64(places[j])]
        target[0] *= 1 + shift


def _factor(matrix: Array, support: Array) -> tuple[Array, float]:
    """The factor, with room for the support to grow a little, and the shift that it took."""
    size = min(len(matrix), len(support) + max(_ROOM, len(support) // 16))
    factor = np.empty((size, size))
    for shift in _SHIFTS:
        _fill_block(matrix, support, shift, factor)
        if not lapack.dpotrf(factor.T, lower=True, overwrite_a=True, clean=False)[1]:
            return factor, shift
    raise ValueError("The kernel matrix is not positive semidefinite. Use a positive definite kernel.")


def _active_set(matrix: Array, linear: Array, direction: Array, weights: Array, mass: float, tolerance: float) -> None:
    size, constrained, n = len(weights), mass > 0, int(np.count_nonzero(weights))
    support, solved = np.argsort(-weights * direction, kind="stable"), np.empty((2, size))
    # The lightest come last, where they are cheapest to drop.
    factor, shift = _factor(matrix, support[:n])
    least, idle = np.inf, 0
    for _ in range(100 + 10 * size):
        product = _multiply(matrix, weights)
        penalty, worst = optimality(product, linear, direction, weights, constrained)
        idle, least = (0, worst) if worst < least / 2 else (idle + 1, least)
        if worst <= tolerance or idle > _PATIENCE:
            return
        if n == len(factor) < size:
            factor, shift = _factor(matrix, support[:n])
        slack = product - linear + penalty * direction
        solved[0, :n], solved[1, :n] = slack[support[:n]], direction[support[:n]]
        for row in solved:
            solve_forward(factor, n, row)
        n = _walk(factor, n, support, solved, weights, constrained)
        violations = -slack / direction
        violations[support[:n]] = 0
        candidates = np.flatnonzero(violations > np.maximum(tolerance, _ROUNDING * np.abs(linear) / direction))
        candidates = candidates[np.argsort(-violations[candidates], kind="stable")]
        state = (factor, n, support, solved, shift)
        n, entered = _enter(matrix, linear, direction, weights, constrained, *state, candidates, violations[candidates])
        if entered:
            least = np.inf
        if constrained:
            weights *= mass / (weights @ direction)


def solve_qp(
    matrix: Array,
    linear: Array,
    *,
    mass: float | None = None,
    direction: Array | None = None,
    start: Array | None = None,
    tolerance: float = 0.0,
) -> Solution:
    """The minimum of ½v'Sv - g'v over v ≥ 0.

    Parameters
    ----------
    matrix, linear
        S, symmetric and positive semidefinite with a positive diagonal, and g. Neither is modified.
    mass, direction
        If a mass is given, d'v equals it. d is positive, and ones by default.
    start
        Non-negative weights to start from, which are rescaled to the mass.
    tolerance
        The violation of s / d at which to stop. 0 means at rounding.

    Examples
    --------
    >>> solve_qp(np.array([[1, 0.5], [0.5, 1]]), np.array([1, 0.2])).weights.round(6)
    array([1., 0.])
    """
    matrix, linear = np.require(matrix, np.float64, ["C", "W"]), np.array(linear, np.float64)
    direction = np.ones(len(linear)) if direction is None else np.array(direction, np.float64)
    weights = np.zeros(len(linear)) if start is None else np.maximum(start, 0.0, dtype=np.float64)
    if mass == 0:
        return Solution(np.zeros(len(linear)), float((linear / direction).max()), 0.0)
    if mass is not None:
        if not weights.any():
            weights[np.argmax(linear / direction)] = 1.0
        weights *= mass / (weights @ direction)
    for method in (_descend, _active_set):
        method(matrix, linear, direction, weights, float(mass or 0), float(tolerance))
        penalty, worst = optimality(_multiply(matrix, weights), linear, direction, weights, mass is not None)
        if worst <= tolerance:
            break
    return Solution(weights, penalty, worst)
