"""Greedy pairwise merging (Gauthier and Suykens, 2018): node i absorbs node j's mass t = d_j v_j, and d'v is kept.

D changes by t(r_i/d_i - r_j/d_j) + ½t²h_ij, with r and h as for vertex exchange. The strong strategy takes the cheapest
pair, and the weak one the cheapest partner for the lightest node. Neither reads a row outside the support.
"""

from typing import Literal, TypeAlias

import numpy as np

from distkern.arrays import Array
from distkern.compiling import jit
from distkern.devices.cpu.rows import Rows, fill_row, kernel_rows, new_row
from distkern.kernels import Kernel
from distkern.quadrature.goal import Goal
from distkern.quadrature.nodes import Nodes, product
from distkern.quadrature.restricted import RestrictedSolver
from distkern.sums.exact import value_at_zero

Strategy: TypeAlias = Literal["strong", "weak"]

# Up to this many nodes, a strong merge is the cheapest of all pairs. Beyond, where that would take cubic time, it is
# the cheapest among each node's last best partner.
EXHAUSTIVE_NODES = 1024
# Merged nodes are cleared out, and best partners found afresh, once this share is left.
_STAGE_SHARE = 0.8
# Times that nodes may be put back in the place of those that a refit has dropped.
_REFILLS = 20
# A refit stops at this violation, relative to the largest g/d.
_REFIT_SHARE = 1e-9


@jit
def _best_partner(
    matrix: Rows, peak: float, inverse: Array, masses: Array, slopes: Array, giver: int
) -> tuple[int, float, float]:
    """The cheapest node to absorb this one, their h, and the least h of any node."""
    row = new_row(matrix, len(masses))
    fill_row(matrix, giver, row)
    best, chosen, nearest, least = -1, 0.0, np.inf, np.inf
    for k in range(len(masses)):
        curvature = peak * (inverse[k] ** 2 + inverse[giver] ** 2) - 2 * inverse[k] * inverse[giver] * row[k]
        cost = slopes[k] + masses[giver] * curvature / 2
        if (cost < least or curvature < nearest) and k != giver and masses[k] > 0:
            nearest = min(nearest, curvature)
            if cost < least:
                best, chosen, least = k, curvature, cost
    return best, chosen, nearest


@jit
def _merge(
    matrix: Rows, peak: float, inverse: Array, masses: Array, slopes: Array, costs: Array, strong: bool, exact: bool
) -> None:
    """Makes a merge for each entry of `costs`. A merged node has mass 0 and an infinite slope."""
    size = len(masses)
    gained, lost = new_row(matrix, size), new_row(matrix, size)
    partners, curvatures, nearest = np.full(size, -1), np.zeros(size), np.zeros(size)
    for merge in range(len(costs)):
        giver, least, lowest = -1, np.inf, slopes.min() if exact else 0.0
        for k in range(size):
            if masses[k] == 0:
                continue
            cost = masses[k]
            if strong:
                if partners[k] < 0 or masses[partners[k]] == 0:
                    partners[k], curvatures[k], nearest[k] = _best_partner(matrix, peak, inverse, masses, slopes, k)
                cost *= slopes[partners[k]] - slopes[k] + masses[k] * curvatures[k] / 2
            if cost < least:
                giver, least = k, cost
        for k in range(size if exact else 0):
            if masses[k] > 0 and masses[k] * (lowest - slopes[k] + masses[k] * nearest[k] / 2) < least:
                partners[k], curvatures[k], nearest[k] = _best_partner(matrix, peak, inverse, masses, slopes, k)
                cost = masses[k] * (slopes[partners[k]] - slopes[k] + masses[k] * curvatures[k] / 2)
                if cost < least:
                    giver, least = k, cost
        taker, curvature, _ = _best_partner(matrix, peak, inverse, masses, slopes, giver)
        moved = masses[giver]
        costs[merge] = moved * (slopes[taker] - slopes[giver] + moved * curvature / 2)
        fill_row(matrix, taker, gained)
        fill_row(matrix, giver, lost)
        rise, fall = moved * inverse[taker], moved * inverse[giver]
        for k in range(size):
            slopes[k] += (rise * gained[k] - fall * lost[k]) * inverse[k]
        masses[taker] += moved
        masses[giver], slopes[giver], partners[taker] = 0.0, np.inf, -1


def merge_nodes(squared: Kernel, nodes: Nodes, weights: Array, size: int, strategy: Strategy) -> tuple[Array, Array]:
    """The weights, of which `size` are left positive, and the change in D from each merge."""
    masses, costs = weights * nodes.direction, [np.zeros(0)]
    slopes = (product(squared, nodes.points, weights) - nodes.distortion) / nodes.direction
    while len(alive := np.flatnonzero(masses)) > size:
        exhaustive = len(alive) <= EXHAUSTIVE_NODES
        costs.append(
            np.empty(len(alive) - max(size, int(_STAGE_SHARE * len(alive)), 0 if exhaustive else EXHAUSTIVE_NODES))
        )
        state, strong = (masses[alive], slopes[alive]), strategy == "strong"
        with kernel_rows(squared, nodes.points[alive]) as matrix:
            inverse = 1 / nodes.direction[alive]
            _merge(matrix, value_at_zero(squared), inverse, *state, costs[-1], strong, strong and exhaustive)
        masses[alive], slopes[alive] = state
    return masses / nodes.direction, np.concatenate(costs)


def refit(squared: Kernel, nodes: Nodes, weights: Array, goal: Goal) -> Array:
    """The best weights on the support. Where that drops nodes, the most violated of the others take their place."""
    solver, chosen = RestrictedSolver(squared), np.flatnonzero(weights)
    size, tolerance = len(chosen), _REFIT_SHARE * float((nodes.distortion / nodes.direction).max())
    for _ in range(_REFILLS):
        fitted = solver.solve(nodes[chosen], weights[chosen], goal, tolerance)
        weights = np.zeros(len(nodes))
        weights[chosen] = fitted
        if (dropped := size - np.count_nonzero(fitted)) == 0:
            break
        sums = product(squared, nodes.points, weights)
        violations = (nodes.distortion - sums) / nodes.direction - goal.multiplier(nodes, weights, sums)
        violators = np.flatnonzero((violations > tolerance) & (weights == 0))
        if not len(violators):
            break
        chosen = np.union1d(np.flatnonzero(weights), violators[np.argsort(-violations[violators])[:dropped]])
    return weights
