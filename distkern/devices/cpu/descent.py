"""Sums a kernel over a tree of boxes, opening the box of greatest uncertainty until what is left is negligible.

For a profile k that is convex and falls in q, a box of mass m whose points have q in [a, b], with mean q̄, holds
between m k(q̄) (Jensen) and m times the chord from a to b at q̄. If k is completely monotone and q has a variance
of at most σ², the weight at a is also at most σ² / (σ² + (q̄ - a)²), with the rest beyond q̄ (Bennett). A closed box
counts as its lower bound.
"""

import functools
from typing import NamedTuple

import numpy as np
from llvmlite import ir
from numba.cpython.unsafe.numbers import trailing_zeros

from distkern.arrays import Array
from distkern.compiling import jit, jit_reordered
from distkern.devices.cpu.profiles import CompiledProfile, apply_profile
from distkern.devices.cpu.tiles import ROW_BLOCK, aligned_zeros
from distkern.devices.cpu.vectors import Memory, Value, Variable, emitted, loop

# Boxes under one parent, which are bounded together.
FAN = 16
# Targets that share each leaf while it is in the cache. Each has a bit in the leaf's mask.
_COMPANY = 512
# Targets that go through a leaf together.
_BATCH = 16
# A target sums leaves of so many points at once, to learn the size of its sum. Later ones wait for its company.
_EAGER_ROWS = 2048
# Coordinates are moved so many at a time, which reads and writes a little past a row.
_STEP = 8
# Covers the rounding of a box's mean, which can hide a near point of very small weight.
_SHARE_SLACK = 1e-6
# A box is never opened if its uncertainty is this share of what is left of half the allowance.
_DROPPED = 1 / 512
# Partial sums that each target keeps.
_PARTS = 8
# Boxes wait in one list for each binary exponent of their uncertainty. A sum is at most the number of points.
_TOP_EXPONENT = 1023 + 40


@emitted
def _box_distances(
    tile: Memory, boxes: Memory, targets: Memory, target: Value, width: Value, spreads: Memory, slot: Value
) -> None:
    """The least, greatest and mean q from the target to each of `FAN` boxes, and the shares of the upper bounds."""
    least, most, away = (Variable(boxes.zeros(FAN)) for _ in range(3))
    with loop(width) as column:
        low, high, centre = (boxes.load(slot * width * 3 + (column * 3 + i) * FAN, FAN) for i in range(3))
        entry = low.like(targets.load(target * width + column))
        gap, reach = (low - entry).at_least(entry - high).at_least(0), (entry - low).at_least(high - entry)
        least.value, most.value = least.value + gap * gap, most.value + reach * reach
        away.value = away.value + (centre - entry) * (centre - entry)
    spread, widest, radial = (spreads.load(slot * 3 + i * FAN, FAN) for i in range(3))
    mean, deviation = away.value + spread, away.value.call("sqrt") * widest * 2 + radial
    for i, q in enumerate((least.value, most.value, mean)):
        tile.store(i * FAN, q.to_float(tile.bits))
    chord, ratio = (most.value - mean) / (most.value - least.value), (mean - least.value) / deviation
    for i, share in enumerate((chord + _SHARE_SLACK, ratio.like(1) / (ratio * ratio + 1) + _SHARE_SLACK), 4):
        tile.store(i * FAN, share.like(1).unless(share.compare("<", 1), share.at_least(0)).to_float(tile.bits))


@emitted
def _box_bounds(bounds: Memory, tile: Memory, masses: Memory, slot: Value, negligible: Value, kept: Memory) -> None:
    """The lower bounds; how far above them the upper ones lie; and the sums of both where the latter is negligible.

    `kept` gets a bit for each of the other boxes.
    """
    near, far, middle, chord, share = (tile.load(i * FAN, FAN).to_float(64) for i in (0, 1, 2, 4, 5))
    mass = masses.load(slot, FAN)
    above = ((near - far) * chord + (far - middle)).at_most((near - middle) * share)
    low, gap = mass * middle, mass * above.at_least(0)
    matters = gap.compare(">", negligible)
    for i, values in enumerate((low, gap)):
        bounds.store(i * FAN, values)
        bounds.add(2 * FAN + i, values.unless(matters, 0).folded(1))
    builder = tile.builder
    kept.store(0, Value(builder, builder.zext(builder.bitcast(matters.raw, ir.IntType(FAN)), ir.IntType(64))))


@emitted
def _leaf_distances(
    tile: Memory,
    leaves: Memory,
    leaf: Value,
    centres: Memory,
    targets: Memory,
    company: Memory,
    count: Value,
    width: Value,
    size: Value,
    offsets: Memory,
) -> None:
    """tile[j] = q from target company[j] to a leaf's points, which are stored relative to the leaf's centre."""
    with loop(count) as row, loop(width, _STEP) as column:
        offset = targets.load(company.load(row) * width + column, _STEP) - centres.load(leaf * width + column, _STEP)
        offsets.store(row * width + column, offset.to_float(offsets.bits))
    lanes = leaves.panel_lanes
    with loop(size, lanes) as strip, loop(count, ROW_BLOCK) as row:
        starts = [(row + i).at_most(count - 1) * width for i in range(ROW_BLOCK)]
        totals = [Variable(leaves.zeros(lanes)) for _ in starts]
        with loop(width) as column:
            entries = leaves.load((leaf * width + column) * size + strip, lanes)
            for start, total in zip(starts, totals, strict=True):
                difference = entries - offsets.load(start + column)
                total.value = total.value + difference * difference
        for i, total in enumerate(totals):
            tile.store((row + i) * size + strip, total.value.to_float(tile.bits))


@emitted
def _add_leaf(partial: Memory, at: Value, tile: Memory, row: Value, weights: Memory, leaf: Value, size: Value) -> None:
    lanes = tile.panel_lanes
    total = Variable(tile.zeros(lanes))
    with loop(size, lanes) as strip:
        total.value = total.value + tile.load(row * size + strip, lanes) * weights.load(leaf * size + strip, lanes)
    partial.add(at, total.value.folded(_PARTS))


@jit_reordered
def _total(values: Array, start: int, stop: int) -> float:
    total = 0.0
    for i in range(np.uint64(start), np.uint64(stop)):
        total += values[i]
    return total


class Layout(NamedTuple):
    """A tree in flat arrays. A slot is a place in a group of `FAN` boxes. Leaves come first, the root group last."""

    boxes: Array  # (groups, d, 3, FAN): least, greatest and mean coordinates
    masses: Array  # (slots,)
    # (groups, 3, FAN). With p the offset from the mean: E|p|², and bounds on the deviations of p in any direction and
    # of |p|². The last is infinite where Bennett's bound does not apply.
    spreads: Array
    below: Array  # (slots,) the group of a box's children
    above: Array  # (groups,) the slot of a group's parent, or -1
    leaves: Array  # (leaves, d, size) float64, with a size that is a multiple of 64
    near_leaves: Array  # the same less `centres`, in the type of the arithmetic
    centres: Array  # (leaves, d); 0 for a wide leaf
    wide: Array  # (leaves,) whether float32 would round its points too far
    weights: Array  # (leaves, size) in the type of the arithmetic


def _padded(rows: Array) -> Array:
    return np.append(rows, np.zeros(_STEP))[: rows.size].reshape(rows.shape)


def descend(
    layout: Layout, profile: CompiledProfile, targets: Array, own: Array, rtol: float, floor: float
) -> tuple[Array, int, int]:
    """Sums that fall short by at most `rtol` of themselves or `floor`, and how many parents and leaves were opened.

    Target i leaves out the point at position own[i], unless that is negative. No sum depends on the other targets.
    """
    sums, slots, levels = np.zeros(len(targets)), len(layout.masses), _TOP_EXPONENT + 1
    like = np.empty(0, layout.weights.dtype)
    tiles = aligned_zeros(_BATCH * layout.weights.shape[1], like), aligned_zeros(6 * FAN, like)
    bounds, partial = aligned_zeros(2 * FAN + 2, sums), aligned_zeros(_COMPANY * _PARTS, sums)
    lists = np.full(levels, -1), np.empty(slots, np.int64), np.empty(slots), np.zeros(levels), np.zeros(levels)
    marks = (
        np.empty(_BATCH, np.int64),
        np.zeros((len(layout.wide), _COMPANY // 64), np.uint64),
        np.zeros(len(layout.above), np.int64),
    )
    offsets = [np.empty(_BATCH * targets.shape[1] + _STEP, dtype) for dtype in (like.dtype, np.float64)]
    scratch = (*tiles, *offsets, bounds, bounds.view(np.int64), partial), lists, marks
    layout, targets = layout._replace(centres=_padded(layout.centres)), _padded(targets)
    parents, leaves = _descend(layout, scratch, profile.address, profile.constants, targets, own, rtol, floor, sums)
    profile.check()
    return sums, parents, leaves


@functools.partial(jit, counted=False)
def _descend(
    layout: Layout,
    scratch: tuple[tuple[Array, ...], ...],
    profile: int,
    constants: Array,
    targets: Array,
    own: Array,
    rtol: float,
    floor: float,
    sums: Array,
) -> tuple[int, int]:
    boxes, masses, spreads, below, above, leaves, near_leaves, centres, wide, weights = layout
    tile, box_tile, offsets, wide_offsets, bounds, bits, partial = scratch[0]
    # For each level: its list of slots, and the totals of their lower bounds and uncertainties.
    heads, links, slot_lows, lows, gaps = scratch[1]
    # For each leaf, the targets that wait for it; for each group, 1 + the lane that holds the point left out.
    company, waiting, holds_own = scratch[2]
    width, leaf_count, root = targets.shape[1], len(wide), len(above) - 1
    size, opened_parents, opened_leaves = weights.shape[1], 0, 0

    def add_leaf(leaf: int, first: int, count: int) -> None:
        """For the first `count` targets in `company`."""
        if wide[leaf]:
            _leaf_distances(tile, leaves, leaf, centres, targets, company, count, width, size, wide_offsets)
        else:
            _leaf_distances(tile, near_leaves, leaf, centres, targets, company, count, width, size, offsets)
        apply_profile(profile, tile, count * size, constants)
        for row in range(count):
            if np.uint64(own[company[row]] - leaf * size) < size:
                tile[row * size + own[company[row]] - leaf * size] = 0
            _add_leaf(partial, (company[row] - first) * _PARTS, tile, row, weights, leaf, size)

    def mark_own(i: int, present: int) -> None:
        slot = own[i] // size
        while slot >= 0:
            holds_own[slot // FAN], slot = present * (1 + slot % FAN), above[slot // FAN]

    for first in range(0, len(targets), _COMPANY):
        first_leaf, last_leaf = leaf_count, -1
        for i in range(first, min(first + _COMPANY, len(targets))):
            mark_own(i, 1)
            top = bottom = _TOP_EXPONENT
            group, allowed, eager, promised, at = root, floor, _EAGER_ROWS // size, 0.0, (i - first) * _PARTS
            bounds[2 * FAN :] = 0
            while True:
                if group >= 0:
                    opened_parents += 1
                    _box_distances(box_tile, boxes, targets, i, width, spreads, group * FAN)
                    apply_profile(profile, box_tile, 4 * FAN, constants)
                    negligible = -1.0 if holds_own[group] else (allowed / 2 - bounds[2 * FAN + 1]) * _DROPPED
                    _box_bounds(bounds, box_tile, masses, group * FAN, negligible, company)
                    if holds_own[group]:
                        bounds[holds_own[group] - 1], bounds[FAN + holds_own[group] - 1] = 0, np.inf
                    kept = company[0]
                    while kept:
                        lane, kept = np.uint64(trailing_zeros(kept)), kept & (kept - 1)
                        low, gap, child = bounds[lane], bounds[np.uint64(FAN) + lane], np.uint64(group * FAN) + lane
                        level = min(top, max(bits[np.uint64(FAN) + lane] >> 52, 0))
                        bottom, place = min(bottom, level), np.uint64(level)
                        links[child], heads[place], slot_lows[child] = heads[place], child, low
                        lows[place] += low
                        gaps[place] += gap
                    group = -1
                slot = heads[top]
                if slot >= 0:
                    heads[top] = links[slot]
                    if slot >= leaf_count:
                        group = below[slot]
                        continue
                    opened_leaves += 1
                    if eager:
                        eager, company[0] = eager - 1, i
                        add_leaf(slot, first, 1)
                    else:
                        waiting[slot, (i - first) >> 6] |= np.uint64(1) << np.uint64((i - first) & 63)
                        promised += slot_lows[slot]
                        first_leaf, last_leaf = min(first_leaf, slot), max(last_leaf, slot)
                    continue
                lows[top] = gaps[top] = 0.0
                while top >= bottom and heads[top] < 0:
                    top -= 1
                sums[i] = bounds[2 * FAN] + _total(lows, bottom, top + 1)
                allowed = max(rtol * (sums[i] + promised + _total(partial, at, at + _PARTS)), allowed)
                if top < bottom or not bounds[2 * FAN + 1] + _total(gaps, bottom, top + 1) > allowed:
                    break
            heads[bottom : top + 1], lows[bottom : top + 1], gaps[bottom : top + 1] = -1, 0.0, 0.0
            mark_own(i, 0)
        for leaf in range(first_leaf, last_leaf + 1):
            count = 0
            for word in range(_COMPANY // 64):
                mask, waiting[leaf, word] = waiting[leaf, word], 0
                while mask:
                    company[count] = first + 64 * word + np.int64(trailing_zeros(mask))
                    count, mask = count + 1, mask & (mask - np.uint64(1))
                    if count == _BATCH:
                        add_leaf(leaf, first, count)
                        count = 0
            if count:
                add_leaf(leaf, first, count)
        for i in range(first, min(first + _COMPANY, len(targets))):
            sums[i] += _total(partial, (i - first) * _PARTS, (i - first + 1) * _PARTS)
        partial[:] = 0
    return opened_parents, opened_leaves
