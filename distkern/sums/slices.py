"""The two sketches of a sliced sum: spline grids for ordinary accuracy, and FINUFFT's modes for high accuracy."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import scipy

from distkern.arrays import Array, module_of, to_host
from distkern.compiling import jit
from distkern.devices import SliceGrids, current_device
from distkern.devices.base import SPLINE_BASES
from distkern.engine import Work
from distkern.sums.lines import Line
from distkern.sums.sketch import Sketch

# float32 places a point to a thousandth of a cell on a grid of this size, which suffices down to this tolerance.
_SINGLE_CELLS, _SINGLE_TOLERANCE = 8192, 1e-6
# Entries transformed at a time, which bounds the padded copies.
_FFT_BATCH = 2**18
# Projections differentiated at a time, which stay in a CPU's cache.
_SLOPE_BATCH = 2**16


def slicing_work(directions: int, dimension: int, columns: int, cells: int, nufft: bool) -> Work:
    per_direction = 0.02 * dimension + 14 * columns if nufft else 0.01 * dimension + 0.5 * columns
    state = directions * columns * cells * (48 if nufft else 8)
    return Work(
        "sliced", 1e-9 * directions * per_direction, 24 * dimension + 24 * columns, state + 8 * directions * dimension
    )


def slope_seconds(directions: int, dimension: int) -> float:
    """The cost of the gradient at one target."""
    return 1e-9 * directions * (0.04 * dimension + 1.5)


def _look_up(positions: Array, pieces: Array) -> Array:
    """At positions (P, n), the periodic piecewise polynomials with coefficients (P, cells, degree + 1)."""
    xp, (count, cells, terms) = module_of(positions), pieces.shape
    cell = xp.floor(positions)
    at = ((cell.astype(np.intp) & (cells - 1)) + cells * xp.arange(count)[:, None]) * terms
    values: Array = pieces.take(at + terms - 1)
    for power in range(terms - 2, -1, -1):
        values = values * (positions - cell) + pieces.take(at + power)
    return values


@jit
def _look_up_in_place(positions: Array, pieces: Array) -> Array:
    """As `_look_up`, for constant or quadratic pieces, and several times faster on a CPU."""
    for row in range(len(positions)):
        line, table, mask = positions[row], pieces[row], np.uint64(pieces.shape[1] - 1)
        for i in range(len(line)):
            cell = np.floor(line[i])
            at, within = np.uint64(np.int64(cell)) & mask, line[i] - cell
            line[i] = table[at, 0] + (within * (table[at, 1] + within * table[at, 2]) if pieces.shape[2] > 1 else 0)
    return positions


@dataclass(frozen=True, eq=False)
class Slices(Sketch):
    """(1/P) Σ_p Σ_n w_n f(ξ_p·(x_n - y)), with the points centred and divided by the kernel's scale."""

    directions: Array
    total: int  # P, of which these directions may be a part
    design: str
    centre: Array
    inverse_lengths: Array
    line: Line
    tolerance: float
    at_zero: float  # the kernel's value for coincident points

    method = "sliced"

    @property
    def details(self) -> dict[str, Any]:
        grid = {0: "finufft", 2: "linear", 4: "cubic"}[self.line.order]
        return {"directions": self.total, "design": self.design, "grid": grid, "cells": self.line.cells}

    @property
    def column_bytes(self) -> int:
        return len(self.directions) * (8 * self.line.cells if self.line.order else 16 * self.line.length)

    def work(self, columns: int) -> Work:
        count, dimension = self.directions.shape
        return slicing_work(count, dimension, columns, self.line.cells, nufft=not self.line.order)

    def gradient_work(self) -> Work:
        work = self.work(1)
        seconds = max(work.seconds, slope_seconds(*self.directions.shape))
        return replace(work, seconds=seconds, fixed_bytes=work.fixed_bytes + 10 * _SLOPE_BATCH)

    def parts(self, most_bytes: int) -> list[Self]:
        count = -(-(self.column_bytes + self.directions.nbytes) // most_bytes)
        groups = np.array_split(self.directions, min(count, len(self.directions)))
        return [self] if count == 1 else [replace(self, directions=group) for group in groups]

    @property
    def self_error(self) -> float:
        coefficients = self.line.coefficients
        return float(self.at_zero - (2 * coefficients[:-1].sum() - coefficients[0]))


class SplineSlices(Slices):
    """Spreads each projection onto a grid, convolves that with the profile by FFT, and interpolates."""

    @cached_property
    def _grids(self) -> SliceGrids:
        line = self.line
        single = self.tolerance >= _SINGLE_TOLERANCE and line.cells <= _SINGLE_CELLS and line.length > line.cells
        directions = self.directions.astype(np.float32 if single else np.float64)
        return SliceGrids(self.centre, self.inverse_lengths / line.step, directions, line.cells, line.order)

    def of(self, points: Array, weights: Array) -> Array:
        return current_device().spread(self._grids, points, weights)

    def finish(self, total: Array) -> Array:
        cells, length, order = self.line.cells, self.line.length, self.line.order
        # Spreading and interpolating each smooth by one B-spline, which this undoes.
        multiplier = self.line.coefficients * length / self.total / np.sinc(scipy.fft.rfftfreq(length)) ** (2 * order)
        multiplier[-1] = 0
        grids = total.reshape(-1, cells)
        table = np.empty_like(grids)
        batch = max(1, _FFT_BATCH // length)
        for start in range(0, len(grids), batch):
            # Negative positions lie at the far end of a grid.
            centred = scipy.fft.fftshift(grids[start : start + batch], axes=1)
            convolved = scipy.fft.irfft(scipy.fft.rfft(centred, length) * multiplier, length)[:, :cells]
            table[start : start + batch] = scipy.fft.ifftshift(convolved, axes=1)
        return table.reshape(total.shape)

    def evaluate(self, table: Array, points: Array) -> Array:
        return current_device().gather(self._grids, points, table)

    def gradient(self, table: Array, points: Array) -> Array:
        """Σ_p ξ_p g_p'(ξ_p·y) for the splines g_p, by two matrix products and a look-up between them."""
        xp, grids = current_device().xp, self._grids
        cells, order, dtype = grids.cells, grids.order, grids.directions.dtype
        derivatives = xp.asarray(SPLINE_BASES[order][:, 1:] * np.arange(1, order))
        placed = ((xp.asarray(points) - xp.asarray(grids.centre)) * xp.asarray(grids.factors)).astype(dtype)
        total = xp.zeros(points.shape)
        batch, look_up = (_SLOPE_BATCH, _look_up_in_place) if xp is np else (64 * _SLOPE_BATCH, _look_up)
        group = max(1, min(batch // cells, max(32, points.shape[1])))
        for first in range(0, len(grids.directions), group):
            directions = xp.asarray(grids.directions[first : first + group])
            splines = xp.asarray(table[0, first : first + group])
            nodes = xp.stack([xp.roll(splines, -node, axis=1).ravel() for node in range(order)])
            pieces = (nodes.T @ derivatives).astype(dtype).reshape(len(directions), cells, order - 1)
            for start in range(0, len(points), batch // group):
                rows = slice(start, start + batch // group)
                total[rows] += look_up(directions @ placed[rows].T, pieces).T @ directions
        gradients: Array = total * xp.asarray(grids.factors)
        return gradients


class NufftSlices(Slices):
    """One type 1 and one type 2 transform for each direction. It runs on the CPU on every worker."""

    def _transforms(self, kind: int, points: Array, columns: int) -> Any:
        """Yields a plan set up for each direction in turn. A plan must never be shared between threads."""
        import finufft

        # FINUFFT refuses a tolerance below what the rounding of the positions allows.
        tolerance = max(self.tolerance / 10, 4e-16 * self.line.length)
        plan = finufft.Plan(kind, (self.line.length - 1,), columns, tolerance, nthreads=1)
        turns = (to_host(points) - self.centre) * (self.inverse_lengths / (self.line.step * self.line.length))
        for direction in self.directions:
            position = turns @ direction
            plan.setpts(2 * np.pi * (position - np.rint(position)))
            yield plan

    def of(self, points: Array, weights: Array) -> Array:
        strengths = np.ascontiguousarray(to_host(weights).T, np.complex128)
        return np.stack([plan.execute(strengths) for plan in self._transforms(1, points, len(strengths))], axis=1)

    def finish(self, total: Array) -> Array:
        half = self.line.coefficients[:-1]
        return np.asarray(total * (np.concatenate([half[:0:-1], half]) / self.total))

    def evaluate(self, table: Array, points: Array) -> Array:
        plans = enumerate(self._transforms(2, points, len(table)))
        return np.transpose(sum(plan.execute(np.ascontiguousarray(table[:, at])).real for at, plan in plans))

    def gradient(self, table: Array, points: Array) -> Array:
        half = self.line.length // 2
        differentiate = 2j * np.pi * np.arange(1 - half, half) / (self.line.step * self.line.length)
        total = np.zeros(points.shape)
        for plan, modes, direction in zip(self._transforms(2, points, 1), table[0], self.directions, strict=True):
            total += np.outer(plan.execute(modes * -differentiate).real, direction)
        return np.asarray(total * self.inverse_lengths)
