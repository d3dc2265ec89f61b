"""A sparse quadrature, and what can be done with one."""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Unpack, get_args

import numpy as np

from distkern.arrays import Array, module_of, to_host
from distkern.checks import check_choice, check_count
from distkern.data import Destination, PointsLike, Reading, Saveable, Scaling, as_targets, open_output
from distkern.devices import current_device
from distkern.engine import Block, Work, check_before, map_pairs, resumable, take
from distkern.engine.threads import single_threaded_blas
from distkern.kernels import Kernel
from distkern.quadrature import merging
from distkern.quadrature.eigenpairs import quadrature_eigenpairs
from distkern.quadrature.goal import Goal
from distkern.quadrature.merging import Strategy
from distkern.quadrature.nodes import Nodes, product
from distkern.quadrature.objective import LARGEST_ERROR, Measure

# Nodes at which `one_class` checks that it was given the quadrature's own points and weights.
_CHECKED_NODES = 16


def _one_class(
    squared: Kernel, uniform: float, indices: Array, weights: Array, targets: Block, sources: Block
) -> Array:
    signed = -sources.column(1, uniform)
    found, positions = sources.locate(indices)
    signed[positions] += weights[found]
    return to_host(current_device().sums(squared, sources.arrays[0], targets.arrays[0], signed[:, None]))


@dataclass(frozen=True, eq=False)
class Quadrature(Saveable, kind="quadrature.quadrature"):
    """Positive weights v on a few rows, whose kernel operator is close to that of all rows.

    Attributes
    ----------
    indices, points, weights
        The nodes' row numbers in rising order, their coordinates, and v.
    discrepancy
        D(v) = ½(ω - v)'S(ω - v): half the squared Hilbert-Schmidt distance between the two operators.
    gap
        A bound on how far the objective is above its minimum: the Frank-Wolfe gap, plus what an inexact S·ω can add.
    converged
        Whether the solver reached its tolerance.
    mass, penalty
        κ = d'v, and α.
    energy
        ω'Sω, which is twice the discrepancy of no nodes at all.
    details
        The solver, its iterations, and the error of S·ω.
    columns, scaling
        The input's column names, and how `ingest` standardised it, if it has those.
    """

    nodes: Nodes
    weights: Array
    kernel: Kernel
    energy: float
    discrepancy: float
    gap: float
    penalty: float
    converged: bool
    details: dict[str, Any] = field(default_factory=dict)
    columns: tuple[str, ...] | None = None
    scaling: Scaling = None

    @classmethod
    def of(cls, nodes: Nodes, weights: Array, kernel: Kernel, energy: float, **fields: Any) -> "Quadrature":
        """The quadrature on the nodes with positive weights, with its discrepancy."""
        nodes, weights = nodes[weights > 0], weights[weights > 0]
        sums = product(kernel.squared(), nodes.points, weights)
        discrepancy = max(0.0, (energy + float((weights * (sums - 2 * nodes.distortion)).sum())) / 2)
        return cls(nodes, weights, kernel, energy, discrepancy, **fields)

    @property
    def indices(self) -> Array:
        return self._placed(self.nodes.indices)

    @property
    def points(self) -> Array:
        return self._placed(self.nodes.points)

    @property
    def _weights(self) -> Array:
        return to_host(self.weights)

    def _placed(self, values: Array) -> Array:
        """Where the weights are, which is on the GPU for CuPy input."""
        placed: Array = module_of(self.weights).asarray(values)
        return placed

    @property
    def mass(self) -> float:
        return float((self._weights * self.nodes.direction).sum())

    def __len__(self) -> int:
        return len(self.nodes)

    def __repr__(self) -> str:
        return (
            f"Quadrature({len(self)} nodes, mass={self.mass:.6g}, penalty={self.penalty:.7g}, "
            f"discrepancy={self.discrepancy:.7g}, gap={self.gap:.2g}{'' if self.converged else ', NOT CONVERGED'})"
        )

    @property
    def conic_factor(self) -> float:
        """The c that minimises D(cv): g'v / v'Sv."""
        square = float((self._weights * product(self.kernel.squared(), self.nodes.points, self._weights)).sum())
        return float((self._weights * self.nodes.distortion).sum()) / square if square else 1.0

    def rescaled(self) -> "Quadrature":
        """The best multiple of this quadrature. Its gap is its discrepancy, the only bound known at its new mass."""
        weights = self.conic_factor * self._weights
        result = self._with(weights)
        return replace(result, gap=result.discrepancy, penalty=0.0)

    def eigenvalues(self, count: int | None = None) -> Array:
        """The largest eigenvalues θ of this quadrature's operator; by default all.

        With the true eigenvalues λ, Σ(λ - θ)² ≤ 2D, so those of `rescaled()` are the better estimates.
        """
        count = len(self) if count is None else check_count("count", count)
        return quadrature_eigenpairs(self.kernel, self.nodes.points, self._weights, count)[0]

    def merge(self, size: int, strategy: Strategy = "strong", refit: bool = True) -> "Quadrature":
        """A quadrature of the same mass on at most `size` of these nodes. The data are not read.

        "strong" merges the cheapest pair at each step, and "weak" the lightest node into its cheapest partner. `refit`
        then solves for the weights. The gap grows by the rise in D, and `details["merge_costs"]` has each step's.
        """
        size = check_count("size", size)
        check_choice("strategy", strategy, get_args(Strategy))
        if self.details.get("constrained"):
            raise ValueError("Merging would break the constraints that this quadrature was made with.")
        if size >= len(self):
            return self
        squared, goal = self.kernel.squared(), Goal(self.mass, self.mass)
        with single_threaded_blas():
            weights, costs = merging.merge_nodes(squared, self.nodes, self._weights, size, strategy)
            weights = merging.refit(squared, self.nodes, weights, goal) if refit else weights
        result = self._with(weights, merge_costs=costs)
        return replace(result, gap=max(0.0, self.gap + result.discrepancy - self.discrepancy))

    def _with(self, weights: Array, **details: Any) -> "Quadrature":
        kept = {name: getattr(self, name) for name in ("gap", "penalty", "converged", "columns", "scaling")}
        result = Quadrature.of(self.nodes, weights, self.kernel, self.energy, **kept, details=self.details | details)
        return replace(result, weights=self._placed(result.weights))

    @resumable
    def one_class(
        self,
        Y: PointsLike,
        X: PointsLike,
        weights: PointsLike | None = None,
        *,
        out: Destination | None = None,
        overwrite: bool = False,
        **reading: Unpack[Reading],
    ) -> Any:
        """The one-class SVM function f(y) = Σ_k (v_k - ω_k) K(y, x_k)² at each row of Y.

        X and `weights` are those that were sparsified. At the optimum, f + `penalty` · d is 0 on the nodes and at least
        0 on all of X. Far from the data f is 0.
        """
        measure = Measure.open(X, self.kernel, weights, **reading)
        targets = as_targets(Y, measure.points, "Y", **reading)
        inputs, options = [measure.points, measure.weights, targets], reading.get("storage_options")
        output = open_output(out, (len(targets),), "one-class", inputs, overwrite=overwrite, storage_options=options)
        self._check_origin(measure)
        work = Work("one-class function", measure.sum_work("", 1).seconds, 64)
        check_before(inputs, work.seconds * len(targets) * len(measure.points), output)
        step = partial(_one_class, measure.squared, measure.uniform, self.nodes.indices, self._weights)
        map_pairs(step, [targets], inputs[:2], work, output)
        return output.complete()

    def _check_origin(self, measure: Measure) -> None:
        nodes = self.nodes[:: max(1, len(self) // _CHECKED_NODES)]
        rows, dimension = measure.points.shape
        same = dimension == nodes.points.shape[1] and self.nodes.indices.max(initial=0) < rows
        if same and len(nodes):
            error = np.linalg.norm(measure.distortion_at(nodes.points) - nodes.distortion)
            same = np.allclose(take(measure.points, nodes.indices), nodes.points, rtol=1e-6, atol=0)
            same = same and bool(error <= 10 * LARGEST_ERROR * np.linalg.norm(nodes.distortion))
        if not same:
            raise ValueError("X and weights must be the ones that this quadrature was made from, in the same order.")
