"""The constrained problem, d'v = κ, or the regularised one, D(v) + αd'v, and the Frank-Wolfe gap of either.

With r = Sv - g and s = r + αd, a feasible v is within this gap of the optimum:
constrained, with α = -v'r / κ:  κ · max(-s/d);   regularised:  v's + d'ω · max(0, max(-s/d)).
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from distkern.arrays import Array
from distkern.quadrature.nodes import Nodes
from distkern.quadrature.objective import Objective

# The default gap, as a share of g'v. Supports are fragile: in two dimensions a gap of 1e-9 can still hide a node.
_RELATIVE_GAP = 1e-11
# The same where g was summed in float32 or approximated, and more digits would describe only its error.
_INEXACT_RELATIVE_GAP = 1e-7
# No gap below this share of its largest term can be told from rounding.
_ROUNDING = 64 * float(np.finfo(np.float64).eps)


@dataclass(frozen=True)
class Goal:
    """A mass κ, or else a penalty α. `total` is d'ω, and `tol` the gap at which to stop, if not the default."""

    total: float
    mass: float | None = None
    penalty: float = 0.0
    tol: float | None = None

    @property
    def reach(self) -> float:
        """A bound on the optimum's mass."""
        return self.total if self.mass is None else self.mass

    def multiplier(self, nodes: Nodes, weights: Array, sums: Array) -> float:
        """α, given `sums` = Sv on the nodes."""
        return self.penalty if self.mass is None else float(weights @ (nodes.distortion - sums)) / self.mass

    def gap(self, nodes: Nodes, weights: Array, sums: Array, violation: float) -> float:
        """The gap, given the largest -s/d of all rows."""
        slack = sums - nodes.distortion + self.multiplier(nodes, weights, sums) * nodes.direction
        return max(0.0, float(weights @ slack) + self.reach * max(violation, 0.0))

    def gap_on(self, nodes: Nodes, weights: Array, sums: Array) -> float:
        """The gap, if the nodes are all the rows."""
        violation = ((nodes.distortion - sums) / nodes.direction).max() - self.multiplier(nodes, weights, sums)
        return self.gap(nodes, weights, sums, float(violation))

    def tolerance(self, objective: Objective, nodes: Nodes, weights: Array) -> float:
        if self.tol is not None:
            return self.tol
        # Rounding to float32 shows on the probes as about 1e-7, and an exact float64 term as about 1e-16.
        share = _INEXACT_RELATIVE_GAP if objective.relative_error > 1e-10 else _RELATIVE_GAP
        scale = objective.energy if self.mass is None else float(weights @ nodes.distortion)
        return max(share * scale, _ROUNDING * self.reach * float((nodes.distortion / nodes.direction).max(initial=0)))


class Outcome(NamedTuple):
    """Where a solver stopped. Weights may be zero."""

    nodes: Nodes
    weights: Array
    penalty: float
    gap: float
    iterations: int
