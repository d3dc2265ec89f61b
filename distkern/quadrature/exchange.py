"""Vertex exchange: each step moves mass from the node with the largest r/d to the row with the least, r = Sv - g.

Moving t from j to i changes D by t(r_i/d_i - r_j/d_j) + ½t²h, with h = S_ii/d_i² + S_jj/d_j² - 2S_ij/(d_i d_j).
A step costs two columns of S, so the points are held in memory. This is the solver of Gauthier and Suykens (2018).
"""

import numpy as np

from distkern.arrays import Array
from distkern.compiling import jit
from distkern.devices.cpu.rows import Rows, fill_row, kernel_rows, new_row
from distkern.quadrature.goal import Goal, Outcome
from distkern.quadrature.nodes import product
from distkern.quadrature.objective import Objective
from distkern.sums.exact import value_at_zero

MOST_STEPS = 200_000
# Kernel values between fresh sums of the gradient, at which the caller can also interrupt.
_BATCH_VALUES = 2**31


@jit
def _exchange(
    matrix: Rows,
    peak: float,
    inverse: Array,
    masses: Array,
    slopes: Array,
    support: Array,
    size: int,
    spare: float,
    tolerance: float,
    steps: int,
) -> int:
    """Steps on masses d·v and slopes s/d. `spare` ≥ 0 is unused mass, a vertex with slope 0 that is numbered -1."""
    rise, fall, gained, lost = 0.0, 0.0, new_row(matrix, len(slopes)), new_row(matrix, len(slopes))
    for step in range(steps):
        taker, giver, place, mean, total = -1, -1, 0, 0.0, max(spare, 0.0)
        least, most = 0.0 if spare >= 0 else np.inf, 0.0 if spare > 0 else -np.inf
        for k in range(len(slopes)):
            slopes[k] += (rise * gained[k] - fall * lost[k]) * inverse[k]
        for k in range(len(slopes)):
            if slopes[k] < least:
                taker, least = k, slopes[k]
        for position in range(size):
            k = support[position]
            mean, total = mean + masses[k] * slopes[k], total + masses[k]
            if slopes[k] > most:
                giver, most, place = k, slopes[k], position
        if mean - total * least <= tolerance or taker == giver:
            return step
        fill_row(matrix, max(taker, 0), gained)
        fill_row(matrix, max(giver, 0), lost)
        rise, fall = inverse[taker] if taker >= 0 else 0.0, inverse[giver] if giver >= 0 else 0.0
        curvature = peak * (rise**2 + fall**2) - 2 * rise * fall * gained[max(giver, 0)]
        moved = masses[giver] if giver >= 0 else spare
        if curvature * moved > most - least:
            moved = (most - least) / curvature
        if giver < 0:
            spare -= moved
        else:
            masses[giver] -= moved
            if masses[giver] == 0:
                support[place], size = support[size - 1], size - 1
        if taker < 0:
            spare += moved
        elif moved > 0:
            if masses[taker] == 0:
                support[size], size = taker, size + 1
            masses[taker] += moved
        rise, fall = moved * rise, moved * fall
    return steps


def solve_by_exchange(objective: Objective, goal: Goal, most_steps: int = MOST_STEPS) -> Outcome:
    nodes, squared = objective.all_nodes(), objective.measure.squared
    masses, inverse, done, stuck = np.zeros(len(nodes)), 1 / nodes.direction, 0, False
    masses[np.argmax(nodes.distortion * inverse)] = goal.mass or 0.0
    with kernel_rows(squared, nodes.points) as matrix:
        while True:
            weights = masses * inverse
            sums = product(squared, nodes.points, weights)
            gap, tolerance = goal.gap_on(nodes, weights, sums), goal.tolerance(objective, nodes, weights)
            if gap <= tolerance or done >= most_steps or stuck:
                return Outcome(nodes, weights, goal.multiplier(nodes, weights, sums), gap, done)
            slopes = (sums - nodes.distortion) * inverse + goal.penalty
            spare = max(goal.total - masses.sum(), 0.0) if goal.mass is None else -1.0
            support, size = np.argsort(masses == 0, kind="stable"), int(np.count_nonzero(masses))
            steps = min(most_steps - done, max(2 * size, _BATCH_VALUES // (2 * len(nodes))))
            taken = _exchange(
                matrix, value_at_zero(squared), inverse, masses, slopes, support, size, spare, tolerance, steps
            )
            done, stuck = done + taken, taken == 0
