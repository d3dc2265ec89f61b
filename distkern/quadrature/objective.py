"""D(v) = ½(ω - v)'S(ω - v) = ½(ω'g - 2g'v + v'Sv), with S = K∘K and g = S·ω, over rows that may be in a store.

From Gauthier and Suykens, Optimal quadrature-sparsification for integral operator approximation (2018).
"""

import math
import warnings
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Unpack

import numpy as np

from distkern.arrays import Array
from distkern.checks import refuse_rows
from distkern.data import Points, PointsLike, Reading, as_points, as_weights
from distkern.devices import DOUBLE_TOLERANCE
from distkern.engine import Block, Work, fold, sample_indices, take, weigh
from distkern.kernels import Kernel
from distkern.quadrature.nodes import Nodes, product
from distkern.quadrature.vectors import new_vectors
from distkern.sums import SumResult
from distkern.sums.api import solve
from distkern.sums.exact import pair_seconds, value_at_zero
from distkern.sums.problem import Method, Problem
from distkern.sums.scales import resolve_kernel

# A relative error of 1e-3 in g costs about 1% of D, and 1e-2 several times that. The limit allows for sampling noise.
LARGEST_ERROR = 2e-3
# The weights' total must lie within this factor of 1.
_WIDEST = 1e60
# Rows on which a given or approximate g is checked.
_PROBES = 256
# A kernel whose matrix is this close to the diagonal's own share relates no points to each other.
NEARLY_DIAGONAL = 1.001


def definite_kernel(kernel: Kernel, points: Points) -> Kernel:
    """The resolved kernel, or an error if it defines no positive operator."""
    kernel = resolve_kernel(kernel, points)
    if not kernel.positive_definite or not value_at_zero(kernel) > 0:
        raise ValueError(
            f"The kernel {kernel} is not positive definite, so it has no quadrature or spectrum. Use Gaussian, "
            "Laplace, Matern or Cauchy, or Radial(function, positive_definite=True)."
        )
    return kernel


def warn_of_narrow(kernel: Kernel, depth: int = 4) -> None:
    warnings.warn(
        f"The bandwidth of {kernel} is so narrow for these points that the kernel matrix is diagonal. "
        'Give a larger scale, or scale="median".',
        stacklevel=depth,
    )


def _along_direction(uniform: float, block: Block) -> float:
    direction = block.column(1)
    refuse_rows("direction", direction, block.start, direction <= 0, "be positive")
    return float(block.column(0, uniform) @ direction)


def _weighted_sum(uniform: float, block: Block) -> float:
    return float(block.column(0, uniform) @ block.column(1))


def _sum_at(squared: Kernel, uniform: float, targets: Array, block: Block) -> Array:
    return product(squared, block.arrays[0], block.column(1, uniform), targets)


@dataclass(frozen=True, eq=False)
class Measure:
    """Points with weights ω, by default 1/N, a direction d, by default ones, and a kernel. All have been checked."""

    kernel: Kernel
    points: Points
    weights: Points | None
    direction: Points | None
    total: float  # d'ω
    weight: float  # ω'1
    squared_weight: float  # ω'ω

    @classmethod
    def open(
        cls,
        X: PointsLike,
        kernel: Kernel,
        weights: PointsLike | None = None,
        direction: PointsLike | None = None,
        **reading: Unpack[Reading],
    ) -> "Measure":
        points = as_points(X, "X", **reading)
        kernel = definite_kernel(kernel, points)
        weights = as_weights(weights, points, single=True, **reading)
        direction = as_weights(_values(direction), points, "direction", single=True, **reading)
        weight, squares = 1.0, 1 / len(points)
        if weights is not None:
            totals = weigh(weights)
            if not 1 / _WIDEST < totals.total < _WIDEST:
                raise ValueError(
                    f"The weights add up to {totals.total:.3g}, whose powers float64 cannot hold. Rescale them."
                )
            weight, squares = totals.total, totals.norm**2
        total = weight
        if direction is not None:
            total = fold(partial(_along_direction, 1 / len(points)), [weights, direction], Work("add up", 3e-9, 24))
        return cls(kernel, points, weights, direction, total, weight, squares)

    @property
    def squared(self) -> Kernel:
        return self.kernel.squared()

    @property
    def uniform(self) -> float:
        """The weight of each row if none were given."""
        return 1 / len(self.points)

    def checked_mass(self, mass: float) -> float:
        """The mass, with one that is d'ω but for rounding made equal to it."""
        single = any(given is not None and given.dtype == np.float32 for given in (self.weights, self.direction))
        rounding = 1e-6 if single else 1e-12
        if not 0 < mass <= self.total * (1 + rounding):
            raise ValueError(f"mass must be above 0 and at most direction · weights = {self.total:.12g}; got {mass!r}.")
        return self.total if mass >= self.total * (1 - 1e-12) else float(mass)

    def limit_rows(self, most: float, user: str) -> None:
        if len(self.points) > most:
            raise ValueError(
                f"{user} takes at most {most:,} rows, but X has {len(self.points):,}. Use sparsify's default solver."
            )

    def sum_work(self, name: str, nodes: int, row_bytes: int = 64) -> Work:
        """The cost of a pass that pairs each row with so many nodes."""
        seconds = nodes * pair_seconds(self.squared, self.points.dimension, DOUBLE_TOLERANCE)
        return Work(name, seconds, row_bytes + self.points.row_bytes, nodes * (self.points.row_bytes + 32))

    def distortion_at(self, targets: Array) -> Array:
        """g at any points, exactly."""
        step = partial(_sum_at, self.squared, self.uniform, targets)
        return fold(step, [self.points, self.weights], self.sum_work("distortion at nodes", len(targets)))

    def objective(
        self,
        given: PointsLike | None = None,
        method: str | Method = "exact",
        rtol: float | None = None,
        seed: int = 0,
        **reading: Unpack[Reading],
    ) -> "Objective":
        """The objective, with g as given or as computed by this method."""
        distortion = as_weights(_values(given), self.points, "distortion", single=True, **reading)
        factor = self.uniform if self.weights is None else 1.0
        problem = Problem(self.squared, self.points, self.points, self.weights, factor, rtol, seed)
        exact = rtol is None and method in ("auto", "exact") and problem.tolerance == DOUBLE_TOLERANCE
        trusted = exact and distortion is None
        if distortion is None:
            distortion = new_vectors(len(self.points), 1, lambda output: solve(problem, method, output).values)
        energy = fold(partial(_weighted_sum, self.uniform), [self.weights, distortion], Work("add up", 2e-9, 16))
        objective = Objective(self, distortion, energy, np.zeros(0), 0.0)
        return objective if trusted else objective.probed(seed, given.error if isinstance(given, SumResult) else 0.0)


def _values(given: Any) -> Any:
    return given.values if isinstance(given, SumResult) else given


@dataclass(frozen=True, eq=False)
class Objective:
    """A measure with its distortion term g, and what is known of that term's error e."""

    measure: Measure
    distortion: Points
    energy: float  # ω'g, the squared Hilbert-Schmidt norm of the operator
    errors: Array  # e / d on the probes; empty if g was summed here in float64
    relative_error: float

    @property
    def inputs(self) -> list[Points | None]:
        return [self.measure.points, self.distortion, self.measure.direction]

    def nodes(self, indices: Array) -> Nodes:
        points, direction = self.measure.points, self.measure.direction
        entries = np.ones(len(indices)) if direction is None else take(direction, indices)[:, 0].astype(np.float64)
        return Nodes(indices, take(points, indices), take(self.distortion, indices)[:, 0].astype(np.float64), entries)

    def all_nodes(self) -> Nodes:
        return self.nodes(np.arange(len(self.distortion)))

    def probed(self, seed: int, stated_error: float) -> "Objective":
        nodes = self.nodes(sample_indices(len(self.distortion), _PROBES, np.random.default_rng([seed, 1])))
        exact = self.measure.distortion_at(nodes.points)
        measured = float(np.linalg.norm(nodes.distortion - exact)) / max(float(np.linalg.norm(exact)), math.ulp(0))
        error = max(measured, stated_error)
        if not error <= LARGEST_ERROR:
            raise ValueError(
                f"distortion has a relative error of {error:.2g}, but the limit is {LARGEST_ERROR:g}: more would spoil "
                "the quadrature. Compute it exactly or with rtol=1e-3, from the same points, kernel and weights."
            )
        return replace(self, errors=(nodes.distortion - exact) / nodes.direction, relative_error=error)

    def allowance(self, support: Nodes, mass: float, constrained: bool) -> float:
        """What e can add to D(v) - D*, which is mass · (max e/d - min e/d), with the extremes of the rows checked.

        Nodes are checked too, because the solver favours rows whose g is too large.
        """
        if not len(self.errors):
            return 0.0
        errors = self.errors if constrained else np.append(self.errors, 0.0)
        if len(support):
            nodes = support[:: -(-len(support) // _PROBES)]
            errors = np.append(errors, (nodes.distortion - self.measure.distortion_at(nodes.points)) / nodes.direction)
        return mass * float(np.ptp(errors))
