"""Ways to choose landmarks.

Randomly pivoted Cholesky (Chen, Epperly, Tropp and Webber, arXiv:2207.06503) draws each in proportion to ω E(x, x), the
part of the kernel that the others leave unexplained. It is best where eigenvalues fall fast. Energy sampling (from
Matthew Hutchings's thesis, Cardiff) takes Frank-Wolfe steps on the squared-kernel discrepancy, and is best for narrow
kernels. Both run on a pool of rows.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy import linalg

from distkern.arrays import Array, highest, to_host
from distkern.data import Points, as_targets, labelled
from distkern.devices.cpu.rows import fill_row, kernel_rows, new_row
from distkern.engine import Block, Draw, fold, take
from distkern.kernels import Kernel
from distkern.quadrature.goal import Goal
from distkern.quadrature.nodes import Nodes, gram
from distkern.quadrature.restricted import RestrictedSolver
from distkern.quadrature.sizing import solve_for_size
from distkern.quadrature.working_set import MOST_PASSES
from distkern.spectral.operator import Operator
from distkern.spectral.samples import Sample
from distkern.spectral.subspace import NEGLIGIBLE, Basis, Subspace
from distkern.sums.exact import value_at_zero

NAMES = ("auto", "cholesky", "energy", "uniform", "quadrature", "coreset")

# Rows in a pool, for each landmark and at least.
_POOL_FACTOR, _LEAST_POOL = 4, 4096
# Pivots that are proposed at once, so that the factor grows by matrix products.
_PROPOSALS = 64
# Frank-Wolfe may return to a landmark; it gets this many steps for each.
_ENERGY_STEPS = 4
# Weights for landmarks that have none are fitted to this share of the largest g.
_FIT_SHARE = 1e-6


@dataclass(frozen=True, eq=False)
class Landmarks:
    """Points, with positive weights if they came as a quadrature."""

    points: Array
    weights: Array | None = None

    def weighted(self, operator: Operator) -> tuple[Array, Array]:
        """The points and weights, which are fitted if there are none."""
        if self.weights is not None:
            return self.points, self.weights
        ones = np.ones(len(self.points))
        nodes = Nodes(np.arange(len(ones)), self.points, operator.measure.distortion_at(self.points), ones)
        solver, tolerance = RestrictedSolver(operator.measure.squared), _FIT_SHARE * nodes.distortion.max()
        weights = solver.solve(nodes, 0 * ones, Goal(1.0), tolerance)
        return self.points[weights > 0], weights[weights > 0]


def pool_size(count: int) -> int:
    return max(_LEAST_POOL, _POOL_FACTOR * count)


def energy_sample(operator: Operator, pool: Array, count: int) -> Landmarks:
    """Adds the row with the largest g - Sv, then sets the scale of v and the new weight to minimise D."""
    distortion, peak = operator.measure.distortion_at(pool), operator.peak**2
    weights, sums, size = np.zeros(len(pool)), np.zeros(len(pool)), 0
    with kernel_rows(operator.measure.squared, pool) as matrix:
        column = new_row(matrix, len(pool))
        for _ in range(_ENERGY_STEPS * count):
            row = int(np.argmax(distortion - sums))
            # v is at its best scale, where v'Sv = g'v.
            square = weights @ sums
            share = sums[row] / square if size else 0.0
            curvature = peak - share * sums[row]
            if (
                size == count
                or min(distortion[row] - sums[row], curvature * distortion[row] / peak) <= 1e-9 * distortion[row]
            ):
                break
            step = (distortion[row] - sums[row]) / curvature
            if step * share >= 1:
                break
            fill_row(matrix, row, column)
            size += weights[row] == 0
            weights *= 1 - step * share
            weights[row] += step
            sums = (1 - step * share) * sums + step * column[: len(pool)]
    return Landmarks(pool[weights > 0], weights[weights > 0])


def pivots(kernel: Kernel, basis: Basis | None, pool: Sample, count: int, rng: np.random.Generator | None) -> Array:
    """Up to `count` rows of the pool to add to the basis, drawn in proportion to weight · E(x, x).

    Proposals are drawn in batches, and each is accepted with the share of E(x, x) that the earlier ones have left it,
    which gives the same law as drawing them one by one. Without a generator, the largest are proposed.
    """
    known, peak = 0 if basis is None else len(basis), value_at_zero(kernel)
    factor, size = np.empty((known + count, len(pool.points))), known
    if basis is not None:
        factor[:known] = to_host(basis.features(pool.points)).T
    unexplained, chosen = peak - np.einsum("ij,ij->j", factor[:known], factor[:known]), [np.zeros(0, np.int64)]
    while (
        size < known + count
        and (priorities := pool.weights * unexplained * (unexplained > 10 * NEGLIGIBLE * peak)).any()
    ):
        if rng is None:
            rows, bars = highest(priorities, _PROPOSALS), np.full(_PROPOSALS, 0.7)
        else:
            rows, bars = (
                rng.choice(len(priorities), _PROPOSALS, p=priorities / priorities.sum()),
                rng.random(_PROPOSALS),
            )
        block = gram(kernel, pool.points[rows]) - factor[:size, rows].T @ factor[:size, rows]
        bars = np.maximum(bars[: len(rows)] * block.diagonal(), NEGLIGIBLE * peak)
        accepted: list[int] = []
        for i in range(len(rows)):
            if block[i, i] > bars[i] and size + len(accepted) < known + count:
                block[i:, i] /= np.sqrt(block[i, i])
                block[i + 1 :, i + 1 :] -= np.outer(block[i + 1 :, i], block[i + 1 :, i])
                accepted.append(i)
        if not accepted:
            break
        rows, lower = rows[accepted], block[np.ix_(accepted, accepted)]
        columns = gram(kernel, pool.points[rows], pool.points) - factor[:size, rows].T @ factor[:size]
        new = factor[size : size + len(rows)] = linalg.solve_triangular(lower, columns, lower=True, check_finite=False)
        unexplained -= np.einsum("ij,ij->j", new, new)
        size += len(rows)
        chosen.append(rows)
    return pool.points[np.concatenate(chosen)]


def more_pivots(operator: Operator, subspace: Subspace, count: int, seed: int) -> Array:
    """Pivots from the rows that a scan drew."""
    pool = Sample.of(subspace.draw, operator, pool_size(count))
    return pivots(operator.kernel, subspace.basis, pool, count, np.random.default_rng([seed, 4, len(subspace.basis)]))


def _crowded(basis: Basis, weights_of: Any, least: float, size: int, block: Block) -> Draw:
    weights, distortion, scores = weights_of(block), block.column(2), np.zeros(len(block))
    rows = np.flatnonzero((distortion >= least) & (weights > 0))
    if len(rows):
        scores[rows] = distortion[rows] * basis.unexplained(basis.features(to_host(block.arrays[0])[rows])) ** 2
    return Draw.of(size, block, distortion, scores, None)


def overlooked(operator: Operator, basis: Basis, distortion: Points, eigenvalue: float, count: int) -> Array:
    """Rows that the basis explains badly though they have much weight close by, as g shows.

    A cluster with no landmark has an eigenfunction that no residual points to. Its g is about its eigenvalue.
    """
    least = eigenvalue * operator.peak * operator.measure.weight / 64
    step = partial(_crowded, basis, operator.weights_of, least, pool_size(count))
    draw = fold(step, [*operator.inputs, distortion], basis.work("seek overlooked clusters", operator))
    pool = Sample(take(operator.measure.points, draw.indices), draw.table[:, 2], False)
    return pivots(operator.kernel, basis, pool, count, None) if len(draw.indices) else pool.points


def given_landmarks(given: Any, operator: Operator) -> Landmarks:
    """The points of a quadrature, a coreset or a table. Signed weights are no quadrature, and are left out."""
    rows = labelled(given.points, "landmarks", given.columns, given.scaling) if hasattr(given, "points") else given
    table = as_targets(rows, operator.measure.points, "landmarks")
    points = take(table, np.arange(len(table)))
    weights = to_host(given.weights) if hasattr(given, "points") else None
    if weights is None or (weights < 0).any():
        return Landmarks(points)
    return Landmarks(points[weights > 0], weights[weights > 0].astype(np.float64))


def named_landmarks(name: str, operator: Operator, count: int, seed: int) -> Landmarks:
    measure, kernel, rng = operator.measure, operator.kernel, np.random.default_rng([seed, 5])
    if name == "quadrature":
        outcome = solve_for_size(measure.objective(), count, seed, MOST_PASSES)
        return Landmarks(outcome.nodes.points, outcome.weights)
    if name == "coreset" and count < operator.rows:
        from distkern.coresets import thin

        coreset = thin(measure.points, count, kernel=measure.squared, weights=measure.weights, random_state=seed)
        return given_landmarks(coreset, operator)
    pool = Sample.by_weight(operator, count if name in ("uniform", "coreset") else pool_size(count), seed)
    if len(pool.points) <= count:
        return Landmarks(pool.points, pool.weights)
    if name == "energy":
        return energy_sample(operator, pool.points, count)
    if name == "auto":
        first = energy_sample(operator, pool.points, -(-count // 2)).points
        return Landmarks(
            np.concatenate([first, pivots(kernel, Basis.spanning(kernel, first), pool, count - len(first), rng)])
        )
    if pool.whole:
        return Landmarks(pivots(kernel, None, pool, count, rng))
    # The second half comes from all rows, since a uniform pool holds few of those far out.
    basis = Basis.spanning(kernel, pivots(kernel, None, pool, -(-count // 2), rng))
    subspace = Subspace.scan(operator, basis, pool_size(count), seed)
    return Landmarks(np.concatenate([basis.landmarks, more_pivots(operator, subspace, count - len(basis), seed)]))
