"""Lays blocks of points out for the compiled loops, and undoes that for their results."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from distkern.arrays import Array, to_host
from distkern.compiling import jit
from distkern.devices.base import SPLINE_BASES, SliceGrids
from distkern.devices.cpu import pairs, splines
from distkern.devices.cpu.profiles import CompiledProfile, compile_profile
from distkern.devices.cpu.tiles import TILE_ROWS, from_panels, panel_lanes, to_panels
from distkern.devices.framed import Framed, FramedDevice
from distkern.devices.frames import Frame
from distkern.kernels.base import Form, Kernel

# With more weight columns than this, the products cost more than the kernel values, and symmetry gains nothing.
_MUTUAL_COLUMNS = 4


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


def _grouped(weights: Array | None, size: int, dtype: np.dtype[Any]) -> Array:
    """Weights as (groups, columns, size), padded with zeros."""
    if weights is None:
        return np.empty((0, 0, size), dtype)
    count, columns = weights.shape
    grouped = np.zeros((-(-count // size), columns, size), dtype)
    whole = count // size
    grouped[:whole].transpose(0, 2, 1)[...] = weights[: whole * size].reshape(whole, size, columns)
    grouped[whole:, :, : count - whole * size] = weights[whole * size :].T
    return grouped


def _sum_both_ways(
    framed: Framed,
    in_lanes: Array,
    in_rows: Array,
    lane_weights: Array | None,
    row_weights: Array | None,
    triangle: bool = False,
) -> tuple[Array, Array]:
    """The sums at the points in lanes and at those in rows. A side without weights gives the other no sums."""
    frame = framed.frame
    block = Pairs.prepare(framed.kernel, "profile", frame, in_lanes, in_rows)
    by_row, by_lane = _grouped(row_weights, TILE_ROWS, frame.dtype), _grouped(lane_weights, block.lanes, frame.dtype)
    lane_sums, row_sums = block.run(pairs.pair_sums, by_row, by_lane, triangle)
    if row_weights is not None:
        lane_sums = from_panels(lane_sums, len(in_lanes), row_weights.shape[1], block.lanes)
    return lane_sums, row_sums.T


def _targets_in_lanes(framed: Framed, form: Form) -> Pairs:
    return Pairs.prepare(framed.kernel, form, framed.frame, framed.targets, framed.sources)


class CpuDevice(FramedDevice):
    name = "cpu"
    xp = np

    def place(self, array: Array) -> Array:
        return _readable(array)

    def _sums(self, framed: Framed, weights: Array) -> Array:
        sources, targets = framed.sources, framed.targets
        if weights.shape[1] <= _MUTUAL_COLUMNS:
            if targets is sources:
                with np.errstate(invalid="ignore"):
                    return np.asarray(np.add(*_sum_both_ways(framed, sources, sources, weights, weights, True)))
            if len(targets) < min(len(sources), 48):  # Too few to fill the lanes.
                return _sum_both_ways(framed, sources, targets, weights, None)[1]
        return _sum_both_ways(framed, targets, sources, None, weights)[0]

    def _mutual_sums(self, framed: Framed, source_weights: Array, target_weights: Array) -> tuple[Array, Array]:
        if target_weights.shape[1] > _MUTUAL_COLUMNS:
            return super()._mutual_sums(framed, source_weights, target_weights)
        return _sum_both_ways(framed, framed.targets, framed.sources, target_weights, source_weights)

    def _log_sums(self, framed: Framed, log_weights: Array, skipped: Array | None) -> tuple[Array, Array]:
        skipped = np.empty(0, np.int64) if skipped is None else skipped
        if 2 * len(framed.targets) < min(len(framed.sources), panel_lanes(framed.frame.dtype)):
            block = _targets_in_lanes(framed.swapped(), "log_profile")
            padded = np.pad(log_weights, (0, -len(log_weights) % block.lanes), constant_values=-np.inf)
            peaks, sums = block.run(pairs.row_log_sums, padded, skipped)
            top = peaks.max(axis=1, initial=np.finfo(peaks.dtype).min)
            return top, (sums * np.exp(peaks - top[:, None], dtype=np.float64)).sum(axis=1)
        peaks, sums = _targets_in_lanes(framed, "log_profile").run(pairs.log_sums, log_weights, skipped)
        return peaks[: len(framed.targets)], sums[: len(framed.targets)]

    def _slope_sums(self, framed: Framed, weights: Array) -> Array:
        block = _targets_in_lanes(framed, "slope")
        count, dimension = framed.targets.shape
        return from_panels(block.run(pairs.gradient_sums, weights), count, dimension, block.lanes)

    def _matrix(self, framed: Framed, dtype: np.dtype[Any]) -> Array:
        matrix = np.empty((len(framed.sources), len(framed.targets)), dtype)
        _targets_in_lanes(framed, "profile").run(pairs.fill_matrix, matrix)
        return matrix

    def _spread(self, grids: SliceGrids, points: Array, weights: Array) -> Array:
        panels = _project_from(grids, points)
        directions = np.pad(grids.directions, [(0, -len(grids.directions) % 4), (0, 0)])
        by_lane = _grouped(weights, len(panels) // points.shape[1], panels.dtype)
        spread = np.zeros((weights.shape[1], len(grids.directions), grids.cells))
        splines.spread(panels, directions, by_lane[0], SPLINE_BASES[grids.order], spread)
        return spread

    def _gather(self, grids: SliceGrids, points: Array, coefficients: Array) -> Array:
        panels = _project_from(grids, points)
        sums = splines.gather(panels, _readable(grids.directions), coefficients, SPLINE_BASES[grids.order])
        return sums.T[: len(points)]


def _project_from(grids: SliceGrids, points: Array) -> Array:
    dtype = grids.directions.dtype
    return to_panels(points, grids.centre.copy(), grids.factors.copy(), panel_lanes(dtype), np.empty(0, dtype))
