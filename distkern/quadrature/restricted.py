"""The quadratic program on a set of nodes too large for their matrix to be stored.

Block coordinate descent: each block of neighbouring nodes is solved exactly, with the others fixed, and the gradient is
updated by a kernel sum. Blocks are cut afresh in each sweep, so no pair of neighbours stays apart. The mass constraint
enters as an augmented Lagrangian. Memory is one block's matrix and a few vectors.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy.linalg import blas

from distkern.arrays import Array
from distkern.config import memory_budget
from distkern.devices import DOUBLE_TOLERANCE, SINGLE_TOLERANCE
from distkern.kernels import Kernel
from distkern.quadrature.goal import Goal
from distkern.quadrature.nodes import Nodes, gram, product
from distkern.quadrature.qp import optimality, solve_qp
from distkern.sums.exact import value_at_zero

# Blocks start with a matrix that stays in the caches, and double while sweeps gain too little.
_FIRST_BLOCK = 512
_SLOW_RATE, _RATE_SWEEPS = 0.93, 20
# A block is solved to a share of the sweep's largest violation: a loose one while each sweep halves that.
_LOOSE_SHARE, _TIGHT_SHARE = 0.1, 0.01
# The dense solver holds about three matrices.
_BYTES_PER_ENTRY = 24
# What a float32 sum leaves in the gradient, relative to the length of the step.
_SINGLE_NOISE = 1e-6
# The gradient is summed afresh whenever the violation has fallen by this factor.
_REFRESH = 1e-3
# Sweeps after which the solver gives up, if they have not halved the violation.
_PATIENCE = 100


def largest_block() -> int:
    return max(64, math.isqrt(memory_budget() // _BYTES_PER_ENTRY))


def neighbourhoods(points: Array, size: int, rng: np.random.Generator) -> list[Array]:
    """Splits the rows into groups of at most this size, by cuts across the line between two random points."""
    pending, groups = [np.arange(len(points))], []
    while pending:
        rows = pending.pop()
        parts = -(-len(rows) // size)
        if parts == 1:
            groups.append(rows)
            continue
        block = points[rows]
        ends = block[rng.integers(len(rows), size=2)]
        cut = len(rows) * int(rng.integers(max(1, parts // 3), parts - max(1, parts // 3) + 1)) // parts
        order = np.argpartition(block @ (ends[0] - ends[1]), cut)
        pending += [rows[order[:cut]], rows[order[cut:]]]
    return groups


@dataclass
class RestrictedSolver:
    """Solves on one set of nodes after another, and remembers what size of block they need."""

    squared: Kernel
    block: int = _FIRST_BLOCK

    def solve(self, nodes: Nodes, start: Array, goal: Goal, tolerance: float) -> Array:
        """Weights whose violation of s / d on the nodes is within the tolerance, or as close as rounding allows."""
        linear, direction, mass = nodes.distortion - goal.penalty * nodes.direction, nodes.direction, goal.mass
        weights = start.astype(np.float64)
        if mass is not None:
            weights = weights if weights.any() else nodes.distortion / direction**2 + math.ulp(0)
            weights *= mass / (weights @ direction)
        scaled = ((nodes.points - nodes.points[0].astype(np.float64)) / self.squared.lengths).astype(np.float32)
        rng, history, fresh = np.random.default_rng(0), [], 0.0
        sums, penalty, cold = np.zeros(0), 0.0, not start.any()
        while len(nodes) > min(2 * self.block, largest_block()):
            worst = math.inf if not fresh else optimality(sums, linear, direction, weights, mass is not None)[1]
            if not _REFRESH * fresh < worst < math.inf:
                sums = product(self.squared, nodes.points, weights)
                penalty, worst = optimality(sums, linear, direction, weights, mass is not None)
                fresh = worst
            history.append(worst)
            if worst <= tolerance or min(history[-_PATIENCE:]) > min(history[:-_PATIENCE], default=math.inf) / 2:
                return weights
            slow = len(history) > _RATE_SWEEPS and worst > _SLOW_RATE**_RATE_SWEEPS * history[-1 - _RATE_SWEEPS]
            if slow and self.block < largest_block():
                self.block, history = 2 * self.block, [worst]
            groups = neighbourhoods(scaled, min(self.block, largest_block()), rng)
            share = _LOOSE_SHARE if worst <= 4 * history[0] / 2 ** len(history) else _TIGHT_SHARE
            penalty = self._sweep(nodes, groups, linear, weights, sums, mass, penalty, share * worst)
            cold = False
        matrix = gram(self.squared, nodes.points)
        begin = None if cold else weights
        return solve_qp(matrix, linear, mass=mass, direction=direction, start=begin, tolerance=tolerance).weights

    def _sweep(
        self,
        nodes: Nodes,
        groups: list[Array],
        linear: Array,
        weights: Array,
        sums: Array,
        mass: float | None,
        penalty: float,
        tolerance: float,
    ) -> float:
        """Updates the weights and their sums in place, and returns the multiplier."""
        stiffness, excess = 0.0 if mass is None else float(weights @ sums) / mass**2, 0.0
        longest_single = 0.1 * tolerance * nodes.direction.min() / (_SINGLE_NOISE * value_at_zero(self.squared))
        for rows in groups:
            direction, before = nodes.direction[rows], weights[rows]
            slack = sums[rows] - linear[rows] + (penalty + stiffness * excess) * direction
            matrix = gram(self.squared, nodes.points[rows])
            if stiffness:
                matrix = blas.dger(stiffness, direction, direction, a=matrix.T, overwrite_a=True).T
            weights[rows] = solve_qp(
                matrix, matrix @ before - slack, direction=direction, start=before, tolerance=tolerance
            ).weights
            step = weights[rows] - before
            excess += float(step @ direction)
            precision = SINGLE_TOLERANCE if np.linalg.norm(step) <= longest_single else DOUBLE_TOLERANCE
            sums += product(self.squared, nodes.points[rows], step, nodes.points, precision)
        if mass is not None:
            factor = mass / (weights @ nodes.direction)
            weights *= factor
            sums *= factor
        return penalty + stiffness * excess
