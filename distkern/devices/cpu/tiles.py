"""The register-blocked steps that fill and reduce one tile.

A *panel* holds a few dozen points column by column, one point to a vector lane. A *tile* has one row of lanes for
each of up to `TILE_ROWS` other points, and stays in the first-level cache while the steps pass over it.

Distances come from coordinate differences, never from |x|² + |y|² - 2x·y, so no offset can cancel their digits. CPUs
with separate adders run the subtractions beside the multiplications, at no cost in time.
"""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from distkern.arrays import Array
from distkern.compiling import jit
from distkern.devices.cpu import elementary
from distkern.devices.cpu.vectors import PANEL_BYTES, Memory, Value, Variable, emitted, loop

TILE_ROWS = 64
# Rows whose accumulators share the registers.
ROW_BLOCK = 4
# Columns summed at a time: their part of a panel fits the first-level cache, and rounding does not build up with d.
_DEPTH = 96


@jit
def aligned_zeros(size: int, like: Array) -> Array:
    """Starts on a cache line, since a vector that straddles two loads at half speed."""
    buffer = np.zeros(size + 16, like.dtype)
    start = (64 - np.int64(buffer.ctypes.data) % 64) % 64 // like.itemsize
    return buffer[start : start + size]


def _accumulate(
    term: Any, panels: Memory, panel: Value, rows: Memory, starts: list[Value], first: Value, count: Value
) -> list[Value]:
    """For each row, the sum over `count` columns from `first` of term(panel's lanes, row's entry, column)."""
    lanes = panels.panel_lanes
    totals = [Variable(panels.zeros(lanes)) for _ in starts]
    with loop(count) as offset:
        column = first + offset
        entries = panels.load(panel + column * lanes, lanes)
        for total, start in zip(totals, starts, strict=True):
            total.value = total.value + term(entries, rows.load(start + column), column)
    return [total.value for total in totals]


def _row_starts(start: Value, row: Value, count: Value, stride: Value) -> list[Value]:
    """Where a block of rows begins. Past the last row, the last is repeated."""
    return [start + (row + i).at_most(count - 1) * stride for i in range(ROW_BLOCK)]


def _fill(
    term: Any, tile: Memory, panels: Memory, panel: Value, rows: Memory, start: Value, count: Value, width: Value
) -> None:
    def sweep(first: Value, write: Any) -> None:
        with loop(count, ROW_BLOCK) as row:
            starts = _row_starts(start, row, count, width)
            totals = _accumulate(term, panels, panel, rows, starts, first, (width - first).at_most(_DEPTH))
            for i, total in enumerate(totals):
                write((row + i) * total.lanes, total)

    sweep(width.like(0), tile.store)
    with loop(width - _DEPTH, _DEPTH) as done:
        sweep(done + _DEPTH, tile.add)


def _squares(tile: Memory, stretch: Memory, stretched: Value) -> Iterator[Any]:
    """Yields the term of a squared distance with the stretch and without, each within its branch of the code."""

    def square(entries: Value, entry: Value, column: Value) -> Value:
        difference = entries - entry
        return difference * difference

    def stretched_square(entries: Value, entry: Value, column: Value) -> Value:
        difference = (entries - entry) * stretch.load(column)
        return difference * difference

    with tile.builder.if_else(stretched.compare("!=", 0).raw) as branches:
        for branch, term in zip(branches, (stretched_square, square), strict=True):
            with branch:
                yield term


@emitted
def fill_distances(
    tile: Memory,
    panels: Memory,
    panel: Value,
    rows: Memory,
    start: Value,
    count: Value,
    width: Value,
    stretch: Memory,
    stretched: Value,
) -> None:
    """tile[j] = squared distances from the panel at `panel` to row j of `count` rows of this width at `start`.

    If `stretched` is not 0, each difference is first multiplied by its column's entry of `stretch`.
    """
    for term in _squares(tile, stretch, stretched):
        _fill(term, tile, panels, panel, rows, start, count, width)


@emitted
def fill_row_distances(
    out: Memory, count: Value, panels: Memory, point: Memory, width: Value, stretch: Memory, stretched: Value
) -> None:
    """As `fill_distances`, from one point to the first `count` points of the panels."""
    zero = count.like(0)
    for term in _squares(out, stretch, stretched):
        with loop(count, out.panel_lanes) as first:
            out.store(first, *_accumulate(term, panels, first * width, point, [zero], zero, width))


def _product(entries: Value, entry: Value, column: Value) -> Value:
    return entries * entry


@emitted
def fill_products(
    tile: Memory, panels: Memory, panel: Value, rows: Memory, start: Value, count: Value, width: Value
) -> None:
    """As `fill_distances`, with inner products."""
    _fill(_product, tile, panels, panel, rows, start, count, width)


@emitted
def add_lane_sums(
    sums: Memory, at: Value, tile: Memory, count: Value, weights: Memory, start: Value, columns: Value
) -> None:
    """sums[c, lane] += Σ_j weights[c, j] tile[j, lane], for weights in rows of `TILE_ROWS` from `start`."""
    lanes, zero = tile.panel_lanes, count.like(0)
    blocked = columns & -ROW_BLOCK
    with loop(blocked, ROW_BLOCK) as column:
        starts = [start + (column + i) * TILE_ROWS for i in range(ROW_BLOCK)]
        for i, total in enumerate(_accumulate(_product, tile, zero, weights, starts, zero, count)):
            sums.add(at + (column + i) * lanes, total)
    with loop(columns - blocked) as rest:
        column = blocked + rest
        # Two chains hide the latency of the additions. An odd count's extra row has weight 0.
        chains = [Variable(tile.zeros(lanes)) for _ in range(2)]
        with loop(count, 2) as row:
            for i, chain in enumerate(chains):
                weight = weights.load(start + column * TILE_ROWS + row + i)
                chain.value = chain.value + tile.load((row + i).at_most(count - 1) * lanes, lanes) * weight
        sums.add(at + column * lanes, chains[0].value + chains[1].value)


@emitted
def add_row_sums(partial: Memory, at: Value, tile: Memory, count: Value, weights: Memory, start: Value) -> None:
    """partial[j] += Σ_lane weights[lane] tile[j, lane], left as one register of partial sums for each row."""
    step = tile.register_lanes
    parts = [(lane, weights.load(start + lane, step)) for lane in range(0, tile.panel_lanes, step)]
    with loop(count) as row:
        total = partial.load(at + row * step, step)
        for lane, weight in parts:
            total = total + tile.load(row * tile.panel_lanes + lane, step) * weight
        partial.store(at + row * step, total)


@emitted
def drain_row_sums(sums: Memory, at: Value, partial: Memory, start: Value, count: Value) -> None:
    """Adds what `add_row_sums` left to sums[at + j], and clears it."""
    step = partial.register_lanes
    with loop(count) as row:
        sums.add(at + row, partial.load(start + row * step, step).folded(1))
        partial.store(start + row * step, partial.zeros(step))


@emitted
def add_log_sums(
    peaks: Memory, sums: Memory, at: Value, tile: Memory, count: Value, log_weights: Memory, start: Value
) -> None:
    """Adds Σ_j exp(tile[j] + log_weights[j]) to each lane's running total, which is sums · exp(peaks)."""
    lanes = tile.panel_lanes
    before = peaks.load(at, lanes)
    peak, total = Variable(before), Variable(tile.zeros(lanes))
    with loop(count) as row:
        peak.value = peak.value.at_least(tile.load(row * lanes, lanes) + log_weights.load(start + row))
    shift = peak.value.unless(peak.value.compare("==", -math.inf), 0)
    with loop(count) as row:
        total.value = total.value + elementary.exp(
            tile.load(row * lanes, lanes) + log_weights.load(start + row) - shift
        )
    rescale = elementary.exp(before - shift).to_float(64)
    sums.store(at, sums.load(at, lanes) * rescale + total.value.to_float(64))
    peaks.store(at, peak.value)


@emitted
def add_gradients(
    sums: Memory,
    tile: Memory,
    panels: Memory,
    panel: Value,
    rows: Memory,
    first: Value,
    count: Value,
    width: Value,
    weights: Memory,
) -> None:
    """sums[c, lane] += Σ_j weights[j] tile[j, lane] (panel[c, lane] - rows[j, c]), laid out as the panels."""
    lanes = tile.panel_lanes
    with loop(count) as row:
        tile.store(row * lanes, tile.load(row * lanes, lanes) * weights.load(first + row))
    with loop(width) as column:
        entries, total = panels.load(panel + column * lanes, lanes), Variable(tile.zeros(lanes))
        with loop(count) as row:
            difference = entries - rows.load((first + row) * width + column)
            total.value = total.value + tile.load(row * lanes, lanes) * difference
        sums.add(panel + column * lanes, total.value)


@emitted
def copy_tile(matrix: Memory, at: Value, stride: Value, tile: Memory, count: Value, room: Value) -> None:
    """Writes the tile's rows into a matrix, cut off after `room` lanes."""
    lanes = tile.panel_lanes
    with loop(count) as row, tile.builder.if_else(room.compare(">=", lanes).raw) as (whole, cut):
        with whole:
            matrix.store(at + row * stride, tile.load(row * lanes, lanes).to_float(matrix.bits))
        with cut, loop(room) as lane:
            matrix.store(at + row * stride + lane, tile.load(row * lanes + lane).to_float(matrix.bits))


def panel_lanes(dtype: np.dtype[Any]) -> int:
    return PANEL_BYTES // dtype.itemsize


@jit
def to_panels(points: Array, centre: Array, factors: Array, lanes: int, like: Array) -> Array:
    """(points - centre) · factors in the type of `like`, as flat (panels, columns, lanes).

    Spare lanes repeat the last point, so that a profile sees only distances that occur.
    """
    count, width = points.shape
    panels = aligned_zeros(-(-count // lanes) * lanes * width, like)
    for first in range(0, count, lanes):
        block = points[first : first + lanes]
        for column in range(width):
            target = panels[first * width + column * lanes :]
            shift, factor = centre[column], factors[column]
            for lane in range(len(block)):
                target[lane] = (block[lane, column] - shift) * factor
            for lane in range(len(block), lanes):
                target[lane] = target[len(block) - 1]
    return panels


def from_panels(panels: Array, count: int, width: int, lanes: int) -> Array:
    """The (count, width) array that flat panels hold."""
    return panels.reshape(-1, width, lanes).transpose(0, 2, 1).reshape(-1, width)[:count]
