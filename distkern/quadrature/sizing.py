"""A quadrature of a given size: raise the mass until the support is well above it, merge down, and refit freely.

That beats the mass whose optimum has this support, which leaves out the tails.
"""

import math

import numpy as np
from scipy.special import expit

from distkern.quadrature.goal import Goal, Outcome
from distkern.quadrature.merging import merge_nodes, refit
from distkern.quadrature.nodes import product
from distkern.quadrature.objective import Objective
from distkern.quadrature.pricing import price
from distkern.quadrature.working_set import solve_by_working_set
from distkern.sums.exact import value_at_zero

# The support to merge from: this many times the size, and no fewer nodes than are nearly free.
_SURPLUS, _LEAST_SUPPORT = 2, 256
# The share of the mass is stepped in log odds, up to this: the rest would change D by rounding.
_HIGHEST_ODDS, _ODDS_STEPS = 14.0, (0.5, 3.0)
# Each mass is solved to this share of a rough D. Merging costs far more.
_GAP_SHARE = 0.01


def solve_for_size(objective: Objective, size: int, seed: int, most_passes: int) -> Outcome:
    measure, aim = objective.measure, max(_SURPLUS * size, _LEAST_SUPPORT)
    # A node stands for about ω'g / (ω'1)² S_ii of the measure.
    share = objective.energy / (measure.weight**2 * value_at_zero(measure.squared))
    odds, outcome, passes = min(0.0, math.log(0.05 * aim * share)), None, 0
    while True:
        kept = float(expit(odds))
        goal = Goal(measure.total, kept * measure.total, tol=_GAP_SHARE * min(kept, (1 - kept) ** 2) * objective.energy)
        outcome = solve_by_working_set(objective, goal, seed, most_passes, outcome, most_nodes=2 * aim)
        passes += outcome.iterations
        if len(outcome.nodes) >= aim or odds >= _HIGHEST_ODDS:
            break
        odds += float(np.clip(1.5 * math.log(aim / len(outcome.nodes)), *_ODDS_STEPS))
    nodes, weights = outcome.nodes, outcome.weights
    weights = merge_nodes(measure.squared, nodes, weights, size, "strong")[0]
    weights = refit(measure.squared, nodes, weights, Goal(measure.total))
    nodes, weights = nodes[weights > 0], weights[weights > 0]
    goal, sums = Goal(measure.total, float(weights @ nodes.direction)), product(measure.squared, nodes.points, weights)
    gap = goal.gap(nodes, weights, sums, price(objective, nodes, weights, 0.0).violation)
    # No discrepancy is negative, so this one's is a bound too, and usually the better.
    gap = min(gap, max(0.0, (objective.energy + float(weights @ (sums - 2 * nodes.distortion))) / 2))
    return Outcome(nodes, weights, 0.0, gap, passes + 1)
