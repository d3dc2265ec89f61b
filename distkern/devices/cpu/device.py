"""Lays blocks of points out for the compiled loops, and undoes that for their results."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from distkern.arrays import Array, to_host
from distkern.compiling import jit
from distkern.devices.base import (
    DOUBLE_TOLERANCE,
    SINGLE_TOLERANCE,
    SPLINE_BASES,
    Device,
    SliceGrids,
    promised_tolerance,
)
from distkern.devices.cpu import pairs, splines
from distkern.devices.cpu.profiles import CompiledProfile, compile_profile
from distkern.devices.cpu.tiles import TILE_ROWS, from_panels, panel_lanes, to_panels
from distkern.devices.frames import DOUBLE, SINGLE, Frame, choose_frame
from distkern.kernels.base import Form, Kernel

# With more weight columns than this, the products cost more than the kernel values, and symmetry gains nothing.
_MUTUAL_COLUMNS = 4
# A log sum below minus this has lost more than `SINGLE_TOLERANCE` to float32, and is done again.
_SINGLE_LOG_RANGE = 80.0


def _readable(array: Array) -> Array:
    """A contiguous, read-only view, so that each loop is compiled for one kind of array."""
    view = np.ascontiguousarray(to_host(array)).view()
    view.flags.writeable = False
    return view


@jit
def _to_rows(points: Array, centre: Array, factors: Array, like: Array) -> Array:
    rows = np.empty(points.shape, like.dtype)
    for row in range(len(points)):
        for column in range(points.shape[1]):
            rows[row, column] = (points[row, column] - centre[column]) * factors[column]
    return rows


@dataclass(frozen=True, eq=False)
class Pairs:
    """Two blocks of points and a profile, ready for the loops in `pairs`."""

    frame: Frame
    profile: CompiledProfile
    panels: Array
    rows: Array
    lanes: int

    @classmethod
    def prepare(cls, kernel: Kernel, form: Form, frame: Frame, in_lanes: Array, in_rows: Array) -> "Pairs":
        lanes = panel_lanes(frame.dtype)
        panels = to_panels(in_lanes, frame.centre, frame.factors, lanes, frame.stretch)
        rows = _to_rows(in_rows, frame.centre, frame.factors, frame.stretch)
        return cls(frame, compile_profile(kernel, form, frame.factor, frame.dtype), panels, rows, lanes)

    def run(self, loop: Any, *arguments: Any) -> Any:
        result = loop(
            self.panels, self.rows, self.frame.stretch, self.profile.address, self.profile.constants, *arguments
        )
        self.profile.check()
        return result


def _frame(
    kernel: Kernel, sources: Array, targets: Array, tolerance: float | None, movable: bool = True
) -> tuple[Frame, Array, Array]:
    sources, targets = _readable(sources), _readable(targets)
    tolerance = promised_tolerance(sources.dtype, targets.dtype) if tolerance is None else tolerance
    return choose_frame(kernel, sources, targets, tolerance, movable), sources, targets


def _weight_units(weights: Array) -> Array:
    """A power of two for each column that brings small weights up to 1, away from float32's underflow."""
    largest = np.abs(weights).max(axis=0).astype(DOUBLE)
    return np.asarray(np.ldexp(1.0, np.clip(np.frexp(largest)[1], -1000, 0)))


def _grouped(weights: Array | None, size: int, dtype: np.dtype[Any]) -> tuple[Array, Array]:
    """Weights as (groups, columns, size), padded with zeros, and the units that they are in."""
    if weights is None:
        return np.empty((0, 0, size), dtype), np.empty(0)
    weights = to_host(weights)
    count, columns = weights.shape
    units = _weight_units(weights)
    grouped = np.zeros((-(-count // size), columns, size), dtype)
    whole = count // size
    with np.errstate(over="ignore"):
        np.divide(weights[: whole * size].reshape(whole, size, columns), units, out=grouped[:whole].transpose(0, 2, 1))
        grouped[whole:, :, : count - whole * size] = (weights[whole * size :] / units).T
    return grouped, units


def _overflowed(frame: Frame, *results: Array) -> bool:
    return frame.dtype == SINGLE and not all(np.isfinite(result).all() for result in results)


def _sum_both_ways(
    kernel: Kernel,
    in_lanes: Array,
    in_rows: Array,
    lane_weights: Array | None,
    row_weights: Array | None,
    tolerance: float | None,
) -> tuple[Array, Array]:
    """The sums at the points in lanes and at those in rows. A side without weights gives the other no sums."""
    triangle = in_lanes is in_rows and lane_weights is not None and row_weights is not None
    if row_weights is None:
        frame, in_lanes, in_rows = _frame(kernel, in_lanes, in_rows, tolerance)
    else:
        frame, in_rows, in_lanes = _frame(kernel, in_rows, in_lanes, tolerance)
    block = Pairs.prepare(kernel, "profile", frame, in_lanes, in_rows)
    by_row, row_units = _grouped(row_weights, TILE_ROWS, frame.dtype)
    by_lane, lane_units = _grouped(lane_weights, block.lanes, frame.dtype)
    lane_sums, row_sums = block.run(pairs.pair_sums, by_row, by_lane, triangle)
    if _overflowed(frame, lane_sums, row_sums):
        return _sum_both_ways(
            kernel, in_lanes, in_lanes if triangle else in_rows, lane_weights, row_weights, DOUBLE_TOLERANCE
        )
    if row_weights is not None:
        lane_sums = from_panels(lane_sums, len(in_lanes), len(row_units), block.lanes) * row_units
    return lane_sums, row_sums.T * lane_units


class CpuDevice(Device):
    name = "cpu"
    xp = np

    def sums(
        self, kernel: Kernel, sources: Array, targets: Array, weights: Array, tolerance: float | None = None
    ) -> Array:
        if weights.shape[1] <= _MUTUAL_COLUMNS:
            if targets is sources:
                return np.asarray(np.add(*_sum_both_ways(kernel, sources, sources, weights, weights, tolerance)))
            if len(targets) < min(len(sources), 48):  # Too few to fill the lanes.
                return _sum_both_ways(kernel, sources, targets, weights, None, tolerance)[1]
        return _sum_both_ways(kernel, targets, sources, None, weights, tolerance)[0]

    def mutual_sums(
        self,
        kernel: Kernel,
        left: Array,
        right: Array,
        left_weights: Array,
        right_weights: Array,
        tolerance: float | None = None,
    ) -> tuple[Array, Array]:
        if left_weights.shape[1] > _MUTUAL_COLUMNS:
            return super().mutual_sums(kernel, left, right, left_weights, right_weights, tolerance)
        return _sum_both_ways(kernel, left, right.view(), left_weights, right_weights, tolerance)

    def log_sums(
        self,
        kernel: Kernel,
        sources: Array,
        targets: Array,
        log_weights: Array,
        tolerance: float | None = None,
        skipped: Array | None = None,
    ) -> Array:
        # Where the profile reaches 0, its logarithm has no bounded slope.
        tolerance = tolerance if kernel.steepness < np.inf else DOUBLE_TOLERANCE
        frame, sources, targets = _frame(kernel, sources, targets, tolerance)
        log_weights = to_host(log_weights)
        skipped = np.empty(0, np.int64) if skipped is None else np.array(to_host(skipped), np.int64)
        heaviest = float(np.nan_to_num(log_weights.max(), neginf=0))
        block = Pairs.prepare(kernel, "log_profile", frame, targets, sources)
        peaks, sums = block.run(pairs.log_sums, (log_weights - heaviest).astype(frame.dtype), skipped)
        with np.errstate(divide="ignore"):
            logs: Array = (peaks + np.log(sums))[: len(targets)] + heaviest
        far = np.flatnonzero(~(np.abs(peaks[: len(targets)]) < _SINGLE_LOG_RANGE))
        if frame.dtype == SINGLE and len(far):
            left_out = skipped[far] if len(skipped) else None
            logs[far] = self.log_sums(kernel, sources, targets[far], log_weights, DOUBLE_TOLERANCE, left_out)
        return logs

    def gradients(
        self, kernel: Kernel, sources: Array, targets: Array, weights: Array, tolerance: float | None = None
    ) -> Array:
        frame, sources, targets = _frame(kernel, sources, targets, tolerance, movable=False)
        block = Pairs.prepare(kernel, "slope", frame, targets, sources)
        weights = to_host(weights)
        unit = _weight_units(weights)
        sums = block.run(pairs.gradient_sums, (weights / unit).astype(frame.dtype))
        if _overflowed(frame, sums):
            return self.gradients(kernel, sources, targets, weights, DOUBLE_TOLERANCE)
        chain = 2 * unit / (frame.factors * np.square(kernel.lengths))
        return np.asarray(from_panels(sums, len(targets), targets.shape[1], block.lanes) * chain)

    def matrix(self, kernel: Kernel, left: Array, right: Array, tolerance: float | None = None) -> Array:
        tolerance = promised_tolerance(left.dtype, right.dtype) if tolerance is None else tolerance
        frame, left, right = _frame(kernel, left, right, tolerance)
        matrix = np.empty((len(left), len(right)), SINGLE if tolerance >= SINGLE_TOLERANCE else DOUBLE)
        Pairs.prepare(kernel, "profile", frame, right, left).run(pairs.fill_matrix, matrix)
        if not kernel.decays and matrix.dtype == SINGLE and not np.isfinite(matrix).all():
            return self.matrix(kernel, left, right, DOUBLE_TOLERANCE)
        return matrix

    def spread(self, grids: SliceGrids, points: Array, weights: Array) -> Array:
        panels = _project_from(grids, points)
        directions = np.pad(grids.directions, [(0, -len(grids.directions) % 4), (0, 0)])
        by_lane, units = _grouped(weights, len(panels) // points.shape[1], panels.dtype)
        spread = np.zeros((len(units), len(grids.directions), grids.cells))
        splines.spread(panels, directions, by_lane[0], SPLINE_BASES[grids.order], spread)
        spread *= units[:, None, None]
        return spread

    def gather(self, grids: SliceGrids, points: Array, coefficients: Array) -> Array:
        panels = _project_from(grids, points)
        sums = splines.gather(panels, _readable(grids.directions), _readable(coefficients), SPLINE_BASES[grids.order])
        return sums.T[: len(points)]


def _project_from(grids: SliceGrids, points: Array) -> Array:
    dtype = grids.directions.dtype
    return to_panels(
        _readable(points), grids.centre.copy(), grids.factors.copy(), panel_lanes(dtype), np.empty(0, dtype)
    )
