"""Sums with many weight columns under a narrow kernel, leaving out the pairs whose value is below a cutoff.

Every kernel value is still computed, which is cheap. Only those above the cutoff are multiplied by a row of weights,
which with hundreds of columns is nearly all the work.
"""

import math

import numpy as np
from llvmlite import ir

from distkern.arrays import Array
from distkern.compiling import jit
from distkern.devices import CPU
from distkern.devices.cpu.device import Pairs
from distkern.devices.cpu.profiles import apply_profile
from distkern.devices.cpu.tiles import TILE_ROWS, aligned_zeros, fill_distances
from distkern.devices.cpu.vectors import PANEL_BYTES, REGISTER_BYTES, Memory, Value, Variable, emitted, loop
from distkern.devices.frames import choose_frame
from distkern.kernels import Kernel

# Registers of columns that are summed at once: enough chains to hide the latency of an addition.
_REGISTERS = 5
# A strip of so many sources' weights stays in the first-level cache, and the sums of so many targets in the second.
_GROUP, _TARGETS = 128, 256
# In units of one column of the dense sum: what finding the pairs costs, and what each column of a kept pair costs.
_SEARCH_COLUMNS, _KEPT_COST = 16, 2.2
# Points on each side from which the share of kept pairs is judged, and the pairs that repay judging it.
_JUDGED, _FEWEST_PAIRS = 64, 2**18


@emitted
def _collect(
    tile: Memory,
    at: Value,
    cutoff: Memory,
    first: Value,
    counts: Memory,
    row: Value,
    places: Memory,
    values: Memory,
    room: Value,
) -> None:
    """Appends the entries of the tile's row at `at` that exceed the cutoff to list `row`. Lane 0 is source `first`."""
    builder, lanes = tile.builder, tile.panel_lanes
    above = tile.load(at, lanes).compare(">", cutoff.load(0))
    bits = builder.bitcast(above.raw, ir.IntType(lanes))
    mask = Variable(Value(builder, builder.zext(bits, ir.IntType(64))))
    found, start = Value(builder, builder.ctpop(mask.value.raw)), row * room + counts.load(row)
    with loop(found) as i:
        lane = Value(builder, builder.cttz(mask.value.raw, ir.IntType(1)(1)))
        places.store(start + i, (first + lane).to_int(32))
        values.store(start + i, tile.load(at + lane))
        mask.value = mask.value & (mask.value - 1)
    counts.store(row, counts.load(row) + found)


@emitted
def _add_listed(
    sums: Memory, at: Value, places: Memory, values: Memory, start: Value, count: Value, weights: Memory, strip: Value
) -> None:
    """Adds Σ value · the strip's row `place`, over a list, to the sums from `at`."""
    lanes = sums.register_lanes
    totals = [Variable(sums.zeros(lanes)) for _ in range(_REGISTERS)]
    with loop(count) as i:
        value, row = values.load(start + i), strip + places.load(start + i).to_int(64) * (_REGISTERS * lanes)
        for part, total in enumerate(totals):
            total.value = total.value + weights.load(row + part * lanes, lanes) * value
    for part, total in enumerate(totals):
        sums.add(at + part * lanes, total.value)


@jit
def _near_sums(
    panels: Array, rows: Array, stretch: Array, profile: int, constants: Array, weights: Array, cutoff: Array
) -> Array:
    """Sources are in panels. `weights` is (strips, sources, columns), and the result (strips, targets, columns)."""
    (count, width), (strips, sources, columns) = rows.shape, weights.shape
    lanes = PANEL_BYTES // rows.itemsize
    sums, tile = aligned_zeros(strips * count * columns, rows), aligned_zeros(TILE_ROWS * lanes, rows)
    room = _GROUP + 16  # Lists a power of two apart would share cache sets.
    places, values = np.empty(_TARGETS * room, np.int32), np.empty(_TARGETS * room, rows.dtype)
    for top in range(0, count, _TARGETS):
        targets = min(_TARGETS, count - top)
        for low in range(0, sources, _GROUP):
            counts = np.zeros(targets, np.int64)
            for first in range(0, targets, TILE_ROWS):
                size, start = min(TILE_ROWS, targets - first), (top + first) * width
                for left in range(low, min(low + _GROUP, sources), lanes):
                    fill_distances(tile, panels, left * width, rows, start, size, width, stretch, len(stretch))
                    apply_profile(profile, tile, size * lanes, constants)
                    for row in range(size):
                        _collect(tile, row * lanes, cutoff, left, counts, first + row, places, values, room)
            for strip in range(strips):
                for row in range(targets):
                    if counts[row]:
                        at, origin = (strip * count + top + row) * columns, strip * sources * columns
                        _add_listed(sums, at, places, values, row * room, counts[row], weights, origin)
    return sums.reshape(strips, count, columns)


def _is_sparse(kernel: Kernel, sources: Array, targets: Array, columns: int, cutoff: float) -> bool:
    if not (cutoff and kernel.decays and columns > _SEARCH_COLUMNS and len(sources) * len(targets) >= _FEWEST_PAIRS):
        return False
    left, right = [points[:: -(-len(points) // _JUDGED)] for points in (sources, targets)]
    return bool(_SEARCH_COLUMNS + _KEPT_COST * columns * (CPU.matrix(kernel, left, right) > cutoff).mean() < columns)


def near_sums(kernel: Kernel, sources: Array, targets: Array, weights: Array, tolerance: float, cutoff: float) -> Array:
    """As `CPU.sums` for weights of moderate size, but with leave to skip any pair whose value is below the cutoff."""
    sources, targets, (count, columns) = CPU.place(sources), CPU.place(targets), weights.shape
    if not _is_sparse(kernel, sources, targets, columns, cutoff):
        return CPU.sums(kernel, sources, targets, weights, tolerance)
    frame = choose_frame(kernel, sources, targets, tolerance)
    block, step = (
        Pairs.prepare(kernel, "profile", frame, sources, targets),
        _REGISTERS * REGISTER_BYTES // frame.dtype.itemsize,
    )
    shape = (-(-columns // step), count + -count % block.lanes, step)
    strips = aligned_zeros(math.prod(shape), block.rows).reshape(shape)
    for strip, first in zip(strips, range(0, columns, step), strict=True):
        strip[:count, : columns - first] = weights[:, first : first + step]
    sums = block.run(_near_sums, strips, np.array([cutoff], frame.dtype))
    return np.concatenate(sums, axis=1, dtype=np.float64)[:, :columns]
