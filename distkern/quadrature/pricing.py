"""One pass over all rows, for the largest violation -s/d of s = Sv - g + αd ≥ 0 and for rows worth adding.

Since Sv ≥ 0, a row with g ≤ αd violates nothing and is skipped. The others are summed in float32, and again in float64
where that leaves the sign of s, or the largest violation, in doubt. So the certificate is as exact as float64.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np

from distkern.arrays import Array, highest, to_host
from distkern.devices import DOUBLE_TOLERANCE, SINGLE_TOLERANCE
from distkern.engine import Block, fold
from distkern.kernels import Kernel
from distkern.quadrature.nodes import Nodes, product
from distkern.quadrature.objective import Objective
from distkern.randomness import exponentials

# Below this many pairs, a second call costs more than float32 saves.
_FEW_PAIRS = 2**21


@dataclass(frozen=True, eq=False)
class Prices:
    """The largest violation, its row, and candidates by falling key. Violators have positive keys."""

    violation: float
    worst: Nodes
    candidates: Nodes
    keys: Array


def _price(
    squared: Kernel,
    support: Nodes,
    weights: Array,
    penalty: float,
    count: int,
    seed: tuple[int, ...],
    block: Block,
) -> Prices:
    distortion, direction = block.column(1), block.column(2)
    rows = np.flatnonzero(distortion > penalty * direction)
    nodes = Nodes(block.start + rows, to_host(block.arrays[0])[rows], distortion[rows], direction[rows])
    if not len(nodes):
        return Prices(-np.inf, nodes, nodes, np.zeros(0))
    tolerance = DOUBLE_TOLERANCE if len(nodes) * len(support) < _FEW_PAIRS else SINGLE_TOLERANCE
    sums = product(squared, support.points, weights, nodes.points, tolerance)
    violations = (nodes.distortion - sums) / nodes.direction - penalty
    if tolerance == SINGLE_TOLERANCE:
        doubt = SINGLE_TOLERANCE * sums / nodes.direction
        redo = (violations + doubt >= (violations - doubt).max()) | (np.abs(violations) <= doubt)
        sums[redo] = product(squared, support.points, weights, nodes.points[redo])
        violations = (nodes.distortion - sums) / nodes.direction - penalty
    # The worst violators lie close together, so a random draw covers more ground.
    keys = np.where(violations > 0, violations / exponentials(seed, block.start, block.stop)[rows], violations)
    outside = np.flatnonzero(~np.isin(nodes.indices, support.indices, assume_unique=True))
    best, worst = outside[highest(keys[outside], count)], violations.argmax()
    return Prices(float(violations[worst]), nodes[[worst]], nodes[best], keys[best])


def _merge(count: int, left: Prices, right: Prices) -> Prices:
    keys, worse = np.concatenate([left.keys, right.keys]), right if right.violation > left.violation else left
    best = highest(keys, count)
    candidates = (left.candidates + right.candidates)[best]
    return Prices(worse.violation, worse.worst, candidates, keys[best])


def price(
    objective: Objective, support: Nodes, weights: Array, penalty: float, count: int = 0, seed: tuple[int, ...] = (0,)
) -> Prices:
    """Prices every row against these weights, and picks up to `count` candidates outside the support."""
    step = partial(_price, objective.measure.squared, support, weights, penalty, count, seed)
    work = objective.measure.sum_work("pricing", len(support), 128)
    prices: Prices = fold(step, objective.inputs, work, partial(_merge, count))
    return prices
