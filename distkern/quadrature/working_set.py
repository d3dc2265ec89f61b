"""The default solver: solve on a working set in memory, price all rows, exchange zero weights for violators, repeat.

The set doubles while it is too small, so about ten pricing passes do, and they are the only jobs over all the rows.
"""

import math
from dataclasses import replace

import numpy as np

from distkern.arrays import Array
from distkern.engine import map_items
from distkern.quadrature.goal import Goal, Outcome
from distkern.quadrature.nodes import Nodes, product
from distkern.quadrature.objective import Objective
from distkern.quadrature.pricing import price
from distkern.quadrature.restricted import RestrictedSolver, largest_block

# Up to this many rows, one dense solve on all of them is the fastest.
_WHOLE_ROWS = 3200
_FIRST_SIZE = 1000
_LEAST_ADDED = 256
# The working set is solved to this share of the last violation: more is wasted while rows are missing.
_INNER_SHARE = 0.005
MOST_PASSES = 100
# Passes in a row that may fail to lower the gap, which then is at the level of rounding.
_PATIENCE = 5


def _solve(problem: tuple[RestrictedSolver, Nodes, Array, Goal, float]) -> tuple[RestrictedSolver, Array]:
    """A pure task, so that a resumed call need not repeat it."""
    solver = replace(problem[0])
    return solver, solver.solve(*problem[1:])


def solve_by_working_set(
    objective: Objective,
    goal: Goal,
    seed: int,
    most_passes: int = MOST_PASSES,
    start: Outcome | None = None,
    most_nodes: float = math.inf,
) -> Outcome:
    """Stops at the goal's tolerance, after so many passes, or once the support exceeds `most_nodes`."""
    support, weights = objective.nodes(np.zeros(0, np.int64)), np.zeros(0)
    rows = len(objective.distortion)
    whole = rows <= min(_WHOLE_ROWS, largest_block())
    solver = RestrictedSolver(objective.measure.squared, rows) if whole else RestrictedSolver(objective.measure.squared)
    prices = price(objective, support, weights, goal.penalty, rows if whole else _FIRST_SIZE, (seed, 0))
    if not len(prices.candidates):
        return Outcome(support, weights, goal.penalty, 0.0, 0)
    if start is not None:
        support, weights = start.nodes, start.weights
    violation, least, idle = 0.0 if whole else 0.1 * prices.violation, math.inf, 0
    for passes in range(1, most_passes + 1):
        added = (
            prices.worst + prices.candidates[: max(_LEAST_ADDED, np.count_nonzero(prices.keys > 0), len(support) // 4)]
        )
        nodes, weights = (support + added).distinct(np.append(weights, np.zeros(len(added))))
        final = goal.tolerance(objective, nodes, weights) / goal.reach
        problem = (solver, nodes, weights, goal, max(_INNER_SHARE * violation, final / 4))
        ((solver, weights),) = map_items(_solve, [problem], "solve on the working set")
        support, weights = nodes[weights > 0], weights[weights > 0]
        sums = product(solver.squared, support.points, weights)
        penalty = goal.multiplier(support, weights, sums)
        prices = price(objective, support, weights, penalty, max(_LEAST_ADDED, len(support)), (seed, passes))
        gap = goal.gap(support, weights, sums, prices.violation)
        violation = gap / goal.reach
        least, idle = (gap, 0) if gap < least or len(support) > len(nodes) - len(added) // 2 else (least, idle + 1)
        if gap <= goal.tolerance(objective, support, weights) or idle > _PATIENCE or len(support) > most_nodes:
            break
    return Outcome(support, weights, penalty, gap, passes)
