"""The two sketches on landmarks: the projection alone, and with slices of what it leaves."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from distkern.arrays import Array, to_host
from distkern.devices import SINGLE_TOLERANCE, current_device
from distkern.engine import Work
from distkern.kernels import Kernel
from distkern.sums.exact import pair_seconds
from distkern.sums.landmarks.interpolation import Interpolation
from distkern.sums.sketch import Sketch
from distkern.sums.slices import Slices

# Pivots are dropped below these, in float32 and in float64, where they would only amplify rounding.
_SINGLE_PIVOT, _DOUBLE_PIVOT = 1e-8, 1e-14


@dataclass(frozen=True, eq=False)
class Polynomials:
    """The functions offsets + (x - centre) @ slopes. Constants have no slopes."""

    centre: Array
    offsets: Array
    slopes: Array | None = None

    def moments(self, points: Array, weights: Array) -> Array:
        """Σ_n weights[n] p(points[n]), as (t, k)."""
        xp = current_device().xp
        weights = xp.asarray(weights, np.float64)
        moments = np.outer(self.offsets, to_host(weights.sum(axis=0)))
        if self.slopes is not None:
            moments += self.slopes.T @ to_host((xp.asarray(points) - xp.asarray(self.centre)).T @ weights)
        return moments

    def values(self, points: Array, coefficients: Array) -> Array:
        """On the host; one row stands for all if they are constants."""
        values = (self.offsets @ coefficients)[None]
        if self.slopes is not None:
            xp = current_device().xp
            centred = xp.asarray(points) - xp.asarray(self.centre)
            values = values + to_host(centred @ xp.asarray(self.slopes @ coefficients))
        return np.asarray(values)


@dataclass(frozen=True, eq=False)
class Projection(Sketch):
    """The sum at the landmarks, interpolated by the kernel. A row of the sketch is those sums and then the moments."""

    kernel: Kernel
    points: Array
    polynomials: Polynomials
    tolerance: float
    finishing: int = 0  # bytes

    method = "landmarks"

    @cached_property
    def solver(self) -> Interpolation:
        """It is as large as the landmarks squared, so it does not travel with the sketch."""
        terms = len(self.polynomials.offsets)
        basis = np.broadcast_to(self.polynomials.values(self.points, np.eye(terms)), (len(self.points), terms))
        threshold = _SINGLE_PIVOT if self.tolerance >= SINGLE_TOLERANCE else _DOUBLE_PIVOT
        return Interpolation.at(self.kernel, self.points, basis, threshold)

    def pruned(self) -> "Projection":
        """Without the landmarks that the others determine."""
        kept, candidates = self.solver.kept, len(self.points)
        finishing = 8 * (candidates**2 + len(kept) ** 2 * (len(kept) < candidates))
        pruned = replace(self, points=self.points[kept], finishing=finishing)
        vars(pruned)["solver"] = replace(self.solver, kept=np.arange(len(kept)))
        return pruned

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "solver"}

    @property
    def details(self) -> dict[str, Any]:
        single = self.tolerance >= SINGLE_TOLERANCE
        return {"landmarks": len(self.points), "arithmetic": "float32" if single else "float64"}

    @property
    def size(self) -> int:
        return len(self.points) + len(self.polynomials.offsets)

    @property
    def column_bytes(self) -> int:
        return 8 * self.size

    @property
    def finishing_bytes(self) -> int:
        return self.finishing

    def work(self, columns: int) -> Work:
        count, dimension = self.points.shape
        seconds = count * pair_seconds(self.kernel, dimension, self.tolerance, columns)
        return Work("landmarks", seconds, 8 * dimension + 24 * columns, 8 * count * (dimension + columns))

    def gradient_work(self) -> Work:
        return self.work(2 * self.points.shape[1])

    def of(self, points: Array, weights: Array) -> Array:
        sums = to_host(current_device().sums(self.kernel, points, self.points, weights, self.tolerance))
        return np.concatenate([sums, self.polynomials.moments(points, weights)]).T

    def finish(self, total: Array) -> Array:
        count, kept, table = len(self.points), self.solver.kept, np.zeros(total.shape[::-1])
        table[kept], table[count:] = self.solver.solve(total.T[kept], total.T[count:])
        return table.T

    def evaluate(self, table: Array, points: Array) -> Array:
        weights, coefficients = np.split(table.T, [len(self.points)])
        sums = to_host(current_device().sums(self.kernel, self.points, points, weights, self.tolerance))
        return sums + self.polynomials.values(points, coefficients) if len(coefficients) else sums

    def gradient(self, table: Array, points: Array) -> Array:
        weights, coefficients = np.split(table[0], [len(self.points)])
        gradients = to_host(current_device().gradients(self.kernel, self.points, points, weights, self.tolerance))
        return gradients if self.polynomials.slopes is None else gradients + self.polynomials.slopes @ coefficients


@dataclass(frozen=True, eq=False)
class SlicedResidual(Sketch):
    """The projection, plus slices of the sources less their projection, less the interpolant of those slices.

    With Π the interpolation and E the error of slicing, the error is (1 - Π) E (1 - Π)ᵀ, which has mean 0. The
    residual is linear in the two sketches, so one pass makes both. A row is the projection's and then the grids.
    """

    projection: Projection
    slices: Slices

    method = "landmarks"

    @property
    def details(self) -> dict[str, Any]:
        return self.projection.details | self.slices.details

    @property
    def column_bytes(self) -> int:
        return self.projection.column_bytes + self.slices.column_bytes

    @property
    def finishing_bytes(self) -> int:
        return self.projection.finishing_bytes

    @property
    def self_error(self) -> float:
        return self.slices.self_error

    @staticmethod
    def _both(first: Work, second: Work) -> Work:
        row_bytes = max(first.row_bytes, second.row_bytes)
        return Work(first.name, first.seconds + second.seconds, row_bytes, first.fixed_bytes + second.fixed_bytes)

    def work(self, columns: int) -> Work:
        return self._both(self.projection.work(columns), self.slices.work(columns))

    def gradient_work(self) -> Work:
        return self._both(self.projection.gradient_work(), self.slices.gradient_work())

    def parts(self, most_bytes: int) -> list["SlicedResidual"]:
        return [replace(self, slices=part) for part in self.slices.parts(most_bytes)]

    def _split(self, rows: Array) -> tuple[Array, Array]:
        size = self.projection.size
        return rows[:, :size], rows[:, size:].reshape(len(rows), len(self.slices.directions), -1)

    def of(self, points: Array, weights: Array) -> Array:
        grids = to_host(self.slices.of(points, weights))
        return np.concatenate([self.projection.of(points, weights), grids.reshape(len(grids), -1)], axis=1)

    def finish(self, total: Array) -> Array:
        (sums, grids), landmarks = self._split(total), self.projection.points
        weights = self.projection.finish(sums)[:, : len(landmarks)].T
        table = self.slices.finish(grids - to_host(self.slices.of(landmarks, weights)))
        share = len(self.slices.directions) / self.slices.total
        # Each landmark meets its own large weight at the grid's cusp, an error that its neighbours do not share.
        sliced = to_host(self.slices.evaluate(table, landmarks)) - share * self.self_error * weights
        left = share * sums
        left[:, : len(landmarks)] -= sliced.T
        return np.concatenate([self.projection.finish(left), table.reshape(len(table), -1)], axis=1)

    def evaluate(self, table: Array, points: Array) -> Array:
        weights, grids = self._split(table)
        return np.asarray(self.projection.evaluate(weights, points) + to_host(self.slices.evaluate(grids, points)))

    def gradient(self, table: Array, points: Array) -> Array:
        weights, grids = self._split(table)
        return np.asarray(self.projection.gradient(weights, points) + to_host(self.slices.gradient(grids, points)))
