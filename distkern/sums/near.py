"""The near field: a kernel less a smooth stand-in, which differ only within a small radius, summed pair by pair.

Inside the radius the stand-in is the polynomial in r² that continues the kernel from just outside it. This is the
splitting of Potts and Steidl's fast summation by the NFFT.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from distkern.arrays import Array, to_host
from distkern.config import memory_budget
from distkern.devices import DOUBLE_TOLERANCE
from distkern.engine import Block
from distkern.engine.blocks import Inputs
from distkern.kernels import Kernel
from distkern.kernels.base import Form
from distkern.kernels.formula import Formula, record
from distkern.sums.exact import Pairwise
from distkern.sums.problem import weighted

# Neighbouring targets go to the device in groups of this size, with the leaves of sources that they can reach.
GROUP, LEAF = 256, 32
# Sources are sorted in blocks of this share of the budget, copies included.
_BLOCK_SHARE = 1 / 5
# The polynomial meets the kernel at squared distances up to this much beyond the radius's.
_CONTACT = 0.3


def _horner(coefficients: Any, x: Any) -> Any:
    value = coefficients[-1]
    for coefficient in coefficients[-2::-1]:
        value = value * x + coefficient
    return value


@dataclass(frozen=True)
class NearKernel(Kernel):
    """base - Σ_i coefficients[i] (q / limit - 1)^i for q < limit, and 0 beyond."""

    base: Kernel
    limit: float
    coefficients: tuple[float, ...]

    single_precision = False

    @classmethod
    def within(cls, base: Kernel, radius: float, degree: int) -> "NearKernel":
        nodes = _CONTACT * (1 - np.cos(np.pi * np.arange(degree + 1) / degree)) / 2
        fit = np.polynomial.Chebyshev.fit(nodes, base.profile(radius**2 * (1 + nodes)), degree)
        coefficients = fit.convert(kind=np.polynomial.Polynomial).coef
        return cls(base, radius**2, tuple(np.pad(coefficients, (0, degree + 1 - len(coefficients))).tolist()))

    def stand_in(self, q: Any) -> Any:
        return _horner(self.coefficients, q * (1 / self.limit) - 1)

    def profile(self, q: Any) -> Any:
        return np.where(q < self.limit, self.base.profile(q) - self.stand_in(q), 0.0)

    def slope(self, q: Any) -> Any:
        derivative = [power * value / self.limit for power, value in enumerate(self.coefficients)][1:]
        return np.where(q < self.limit, self.base.slope(q) - _horner(derivative, q * (1 / self.limit) - 1), 0.0)

    @property
    def lengths(self) -> float | tuple[float, ...]:
        return self.base.lengths

    def formula(self, form: Form) -> Formula | None:
        return record(getattr(self, form))


@dataclass(frozen=True)
class _Recorded(NearKernel):
    """Keeps its formulas, for the many small calls of one task."""

    def formula(self, form: Form) -> Formula | None:
        known = vars(self).setdefault("_formulas", {})
        formula: Formula | None = known[form] if form in known else known.setdefault(form, super().formula(form))
        return formula


def _tiled(points: Array, size: int) -> Array:
    """Row numbers (leaves, size) of compact leaves, by sorting into slabs along each column in turn.

    Spare places hold len(points).
    """
    count, dimension = points.shape
    extents, leaves, shape = np.ptp(points.T.copy(), axis=1) + 1e-300, -(-count // size), []
    axes = np.argsort(extents)
    for done in range(dimension):
        rest = np.log(extents[axes[done:]])
        slabs = math.exp((math.log(leaves) - rest.sum()) / len(rest) + rest[0])
        shape.append(leaves if done == dimension - 1 else max(1, round(slabs)))
        leaves = -(-leaves // shape[-1])
    order = np.minimum(np.arange(math.prod(shape) * size), count)[None]
    for axis, slabs in zip(axes, shape, strict=True):
        if slabs > 1:
            keys = np.append(points[:, axis], np.inf)[order]
            order = np.take_along_axis(order, np.argsort(keys, axis=1), axis=1).reshape(len(order) * slabs, -1)
    return np.asarray(order[order.min(axis=1) < count])


def _boxes(points: Array, leaves: Array) -> tuple[Array, Array]:
    """The corners (d, leaves) of each leaf."""
    columns = points.T[:, np.where(leaves < len(points), leaves, leaves.min(axis=1, keepdims=True))]
    return columns.min(axis=2), columns.max(axis=2)


def block_budget() -> int:
    return int(_BLOCK_SHARE * memory_budget())


def block_rows(budget: int, dimension: int, columns: int) -> int:
    return max(GROUP, budget // (32 * (dimension + columns + 1)))


@dataclass(frozen=True, eq=False)
class NearField:
    kernel: NearKernel
    centre: Array
    budget: int  # bytes for one block of sources, as it is sorted
    seconds: float  # for each target, roughly

    def pairwise(self, gradient: bool) -> Pairwise:
        return Pairwise(self.kernel, DOUBLE_TOLERANCE, gradient)

    def _placed(self, points: Array) -> Array:
        return np.asarray((points - self.centre) / self.kernel.lengths)

    def sums(self, sources: Inputs, far: Array, targets: Array, gradient: bool) -> Array:
        """The near field of all sources but the far ones, which are read block by block."""
        pairwise = Pairwise(_Recorded(**vars(self.kernel)), DOUBLE_TOLERANCE, gradient)
        targets = to_host(targets)
        placed = self._placed(targets)
        groups = _tiled(placed, GROUP)
        lows, highs = _boxes(placed, groups)
        count, dimension, columns = len(sources[0] or ()), targets.shape[1], sources[1].dimension if sources[1] else 1
        values = np.zeros((len(targets), dimension if gradient else columns))
        rows = block_rows(self.budget, dimension, columns)
        for start in range(0, count, rows):
            stop = min(start + rows, count)
            block = Block(start, stop, tuple(table and to_host(table.read(start, stop)) for table in sources))
            points, weights = (np.delete(array, block.locate(far)[1], axis=0) for array in weighted(block))
            if not len(points):
                continue
            leaves = _tiled(self._placed(points), LEAF)
            leaf_lows, leaf_highs = _boxes(self._placed(points), leaves)
            weights = np.where((leaves < len(points))[..., None], weights.take(leaves, axis=0, mode="clip"), 0)
            points = points.take(leaves, axis=0, mode="clip")
            for group, low, high in zip(groups, lows.T[..., None], highs.T[..., None], strict=True):
                gaps = np.maximum(np.maximum(leaf_lows - high, low - leaf_highs), 0)
                reached = np.flatnonzero(np.einsum("ij,ij->j", gaps, gaps) < self.kernel.limit)
                if len(reached):
                    at = group[group < len(targets)]
                    near, near_weights = (a.take(reached, axis=0).reshape(-1, a.shape[2]) for a in (points, weights))
                    values[at] += pairwise(near, targets[at], near_weights)
        return values
