"""The loops over all pairs of a block of points in panels and a block in rows."""

import numpy as np

from distkern.arrays import Array
from distkern.compiling import jit
from distkern.devices.cpu.profiles import apply_profile
from distkern.devices.cpu.tiles import (
    TILE_ROWS,
    add_gradients,
    add_lane_sums,
    add_log_sums,
    add_row_sums,
    aligned_zeros,
    copy_tile,
    drain_row_sums,
    fill_distances,
    fill_row_distances,
)
from distkern.devices.cpu.vectors import PANEL_BYTES, REGISTER_BYTES

# Panels are taken in groups of this many bytes, which stay in the second-level cache while all rows pass.
_GROUP_BYTES = 256 * 1024


@jit
def _group_size(width: int) -> int:
    """Panels in a group; at most 64, which bounds the float32 chains of `add_row_sums`."""
    return max(1, min(64, _GROUP_BYTES // (width * PANEL_BYTES)))


@jit
def pair_sums(
    panels: Array,
    rows: Array,
    stretch: Array,
    profile: int,
    constants: Array,
    row_weights: Array,
    lane_weights: Array,
    triangle: bool,
) -> tuple[Array, Array]:
    """Sums over the rows for each lane, as panels, and over the lanes for each row, as (columns, rows).

    `row_weights` is (tiles, columns, TILE_ROWS) and `lane_weights` (panels, columns, lanes); either may have no
    columns. With `triangle` the panels and rows hold the same points, and each pair is evaluated once.
    """
    count, width = rows.shape
    lanes, register = PANEL_BYTES // rows.itemsize, REGISTER_BYTES // rows.itemsize
    panel_count, columns, lane_columns = len(panels) // (lanes * width), row_weights.shape[1], lane_weights.shape[1]
    lane_sums = aligned_zeros(panel_count * columns * lanes, np.empty(0))
    row_sums = np.zeros((lane_columns, count))
    tile = aligned_zeros(TILE_ROWS * lanes, rows)
    partial = aligned_zeros(lane_columns * TILE_ROWS * register, rows)
    group = _group_size(width + columns)
    for low in range(0, panel_count, group):
        high = min(low + group, panel_count)
        for first in range(0, min(count, high * lanes) if triangle else count, TILE_ROWS):
            size = min(TILE_ROWS, count - first)
            for panel in range(max(low, first // lanes) if triangle else low, high):
                fill_distances(
                    tile, panels, panel * width * lanes, rows, first * width, size, width, stretch, len(stretch)
                )
                apply_profile(profile, tile, size * lanes, constants)
                add_lane_sums(lane_sums, panel * columns * lanes, tile, size, row_weights, first * columns, columns)
                if not triangle or panel * lanes >= first + TILE_ROWS:
                    for column in range(lane_columns):
                        at = (panel * lane_columns + column) * lanes
                        add_row_sums(partial, column * TILE_ROWS * register, tile, size, lane_weights, at)
            for column in range(lane_columns):
                drain_row_sums(row_sums, column * count + first, partial, column * TILE_ROWS * register, size)
    return lane_sums, row_sums


@jit
def log_sums(
    panels: Array, rows: Array, stretch: Array, profile: int, constants: Array, log_weights: Array, skipped: Array
) -> tuple[Array, Array]:
    """For each lane, the largest log term and the sum of the terms relative to it. Lane i leaves out row skipped[i]."""
    count, width = rows.shape
    lanes = PANEL_BYTES // rows.itemsize
    panel_count = len(panels) // (lanes * width)
    peaks, sums = np.full(panel_count * lanes, -np.inf, rows.dtype), np.zeros(panel_count * lanes)
    tile = aligned_zeros(TILE_ROWS * lanes, rows)
    group = _group_size(width)
    for low in range(0, panel_count, group):
        for first in range(0, count, TILE_ROWS):
            size = min(TILE_ROWS, count - first)
            for panel in range(low, min(low + group, panel_count)):
                fill_distances(
                    tile, panels, panel * width * lanes, rows, first * width, size, width, stretch, len(stretch)
                )
                apply_profile(profile, tile, size * lanes, constants)
                for lane in range(min(lanes, len(skipped) - panel * lanes)):
                    row = skipped[panel * lanes + lane] - first
                    if 0 <= row < size:
                        tile[row * lanes + lane] = -np.inf
                add_log_sums(peaks, sums, panel * lanes, tile, size, log_weights, first)
    return peaks, sums


@jit
def row_log_sums(
    panels: Array, rows: Array, stretch: Array, profile: int, constants: Array, log_weights: Array, skipped: Array
) -> tuple[Array, Array]:
    """As `log_sums`, over the lanes for each row: (rows, lanes) parts. `log_weights` is padded with -inf."""
    count, width = rows.shape
    lanes = PANEL_BYTES // rows.itemsize
    peaks, sums = np.full((count, lanes), -np.inf, rows.dtype), np.zeros((count, lanes))
    tile, nothing = aligned_zeros(TILE_ROWS * lanes, rows), np.zeros(TILE_ROWS, rows.dtype)
    for first in range(0, len(log_weights), len(tile)):
        own = log_weights[first : first + len(tile)]
        for row in range(count):
            fill_row_distances(tile, len(own), panels[first * width :], rows[row], width, stretch, len(stretch))
            apply_profile(profile, tile, len(own), constants)
            for i in range(len(own)):
                tile[i] += own[i]
            if len(skipped) and 0 <= skipped[row] - first < len(own):
                tile[skipped[row] - first] = -np.inf
            add_log_sums(peaks, sums, row * lanes, tile, len(own) // lanes, nothing, 0)
    return peaks, sums


@jit
def gradient_sums(panels: Array, rows: Array, stretch: Array, profile: int, constants: Array, weights: Array) -> Array:
    """For each lane, Σ_j weights[j] profile(r²) (lane's point - row j), as panels."""
    count, width = rows.shape
    lanes = PANEL_BYTES // rows.itemsize
    sums = aligned_zeros(len(panels), np.empty(0))
    tile = aligned_zeros(TILE_ROWS * lanes, rows)
    group = _group_size(3 * width) * width * lanes
    for low in range(0, len(panels), group):
        for first in range(0, count, TILE_ROWS):
            size = min(TILE_ROWS, count - first)
            for panel in range(low, min(low + group, len(panels)), width * lanes):
                fill_distances(tile, panels, panel, rows, first * width, size, width, stretch, len(stretch))
                apply_profile(profile, tile, size * lanes, constants)
                add_gradients(sums, tile, panels, panel, rows, first, size, width, weights)
    return sums


@jit
def fill_matrix(panels: Array, rows: Array, stretch: Array, profile: int, constants: Array, matrix: Array) -> None:
    """matrix[j, i] = the profile between row j and lane i."""
    count, width = rows.shape
    lanes = PANEL_BYTES // rows.itemsize
    tile = aligned_zeros(TILE_ROWS * lanes, rows)
    group = _group_size(width) * lanes
    for low in range(0, matrix.shape[1], group):
        for first in range(0, count, TILE_ROWS):
            size = min(TILE_ROWS, count - first)
            for left in range(low, min(low + group, matrix.shape[1]), lanes):
                fill_distances(tile, panels, left * width, rows, first * width, size, width, stretch, len(stretch))
                apply_profile(profile, tile, size * lanes, constants)
                copy_tile(matrix, first * matrix.shape[1] + left, matrix.shape[1], tile, size, matrix.shape[1] - left)
