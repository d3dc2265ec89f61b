"""The query loop of the density index: it refines the cells of a tree until their errors fit a relative tolerance.

A cell is in one of three states. *Unread*, its sum is bounded from the mean and variance of q = |x - y|² alone.
*Sampled*, it is estimated from a prefix of its nested coresets, by regression on q, whose mean is known. *Opened*, it
is replaced by its children or, for a leaf, by its exact sum. Arithmetic is float64, on differences of stored points.
"""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from distkern.arrays import Array
from distkern.compiling import jit, jit_reordered
from distkern.devices.cpu.profiles import apply_profile
from distkern.devices.cpu.tiles import aligned_zeros
from distkern.devices.cpu.vectors import Memory, Value, Variable, emitted, loop

# Points are stored in groups of so many, column by column. It is also the size of the smallest coreset.
GROUP = 32
# Rows of `Tree.moments`. With p the offset from the centre: the total weight, the largest weight of one point, the
# largest |p|, the mean and variance of |p|², |E p |p|²|, and the least and greatest variance along a direction.
MASS, HEAVIEST, RADIUS, MEAN_SQUARE, RADIAL_VARIANCE, SKEW, THINNEST, WIDEST = range(8)
# Columns of `Tree.links`: where the children, the points and the coresets start, and how many there are.
FIRST_CHILD, CHILDREN, FIRST_POINT, POINTS, FIRST_SAMPLE, SAMPLES = range(6)

# Standard errors that must fit within the tolerance.
_STANDARD_ERRORS = 2.6
# A coreset is trusted only if so many of the cell's points, as near as the cell allows, would be within the tolerance.
_CLUMP = 8.0
# Each round refines the cells that gain at least this share of the best gain for each evaluation.
_GREED = 0.25
# Below this a sum may have lost terms to underflow.
_SMALLEST = 1e-280
_TILE = 1024

# What is known of each cell in play: its estimate, bounds, deviation, bias, what one clump could add, the kernel at its
# nearest, its mean q, and the sums over its prefix of v, v², u, u², uv, with u = q - mean and v the kernel's value.
_VALUE, _LOW, _HIGH, _DEVIATION, _BIAS, _HAZARD, _PEAK, _MEAN, _V, _VV, _U, _UU, _UV, _READ, _GAIN = range(15)


class Tree(NamedTuple):
    centres: Array  # (groups, d, GROUP) float64; a cell's children are consecutive and start a group
    moments: Array
    links: Array
    points: Array  # (groups, d, GROUP)
    weights: Array  # one for each place in `points`; 0 for padding
    samples: Array  # (groups, d, GROUP)
    savings: Array  # (cells, levels): the error of each coreset, as a share of that of a random sample
    stretch: Array  # 1 / scale, for each column
    top: int  # how many cells have no parent
    monotone: bool  # whether the profile is completely monotone, as all positive definite ones are
    profile: int
    constants: Array


_inner = partial(jit_reordered, counted=False)


@emitted
def _distances(
    tile: Memory, groups: Memory, first: Value, count: Value, query: Memory, stretch: Memory, width: Value
) -> None:
    """tile[i] = q between the query and point first + i, in whole groups."""
    with loop(count, GROUP) as done:
        total = Variable(tile.zeros(GROUP))
        with loop(width) as column:
            entries = groups.load((first + done) * width + column * GROUP, GROUP).to_float(64)
            difference = (entries - query.load(column)) * stretch.load(column)
            total.value = total.value + difference * difference
        tile.store(done, total.value)


@jit
def _padded(count: int) -> int:
    return -(-count // GROUP) * GROUP


@_inner
def _bound(tree: Tree, query: Array, first: int, count: int, state: Array, at: int, tile: Array) -> None:
    """Puts cells in play, unread.

    Given the range, mean and variance of q, the mean of a completely monotone profile lies between those of the two
    two-point laws that have a point at an end of the range (Bennett). It grows with the variance, which is bracketed.
    """
    size, moments = _padded(count), tree.moments
    nearest, above, furthest, below = tile[:size], tile[size:], tile[2 * size :], tile[3 * size :]
    near_share, far_share, means = tile[4 * size :], tile[5 * size :], state[_MEAN][at:]
    _distances(nearest, tree.centres, first, size, query, tree.stretch, len(query))
    squares, radii, radial = moments[MEAN_SQUARE][first:], moments[RADIUS][first:], moments[RADIAL_VARIANCE][first:]
    skews, thinnest, widest = moments[SKEW][first:], moments[THINNEST][first:], moments[WIDEST][first:]
    for i in range(size):
        means[i] = nearest[i] + squares[i]
    for i in range(size):
        distance = math.sqrt(nearest[i])
        above[i] = radial[i] + 4 * (nearest[i] * widest[i] + distance * skews[i])
        below[i] = max(radial[i] + 4 * (nearest[i] * thinnest[i] - distance * skews[i]), 0.0)
        nearest[i], furthest[i] = max(distance - radii[i], 0.0) ** 2, (distance + radii[i]) ** 2
    for i in range(size):
        gap = max(means[i] - nearest[i], 1e-150)
        shift = above[i] / gap
        near_share[i], above[i] = shift / (shift + gap) if tree.monotone else 1.0, means[i] + shift
    for i in range(size):
        gap = max(furthest[i] - means[i], 1e-150)
        shift = min(below[i] / gap, means[i]) if tree.monotone else 0.0
        far_share[i], below[i] = shift / (shift + gap), means[i] - shift
    apply_profile(tree.profile, tile, 4 * size, tree.constants)
    masses, lows, highs = moments[MASS][first:], state[_LOW][at:], state[_HIGH][at:]
    values, biases, peaks = state[_VALUE][at:], state[_BIAS][at:], state[_PEAK][at:]
    for i in range(size):
        lows[i] = masses[i] * (far_share[i] * furthest[i] + (1 - far_share[i]) * below[i])
    for i in range(size):
        highs[i] = max(masses[i] * (near_share[i] * nearest[i] + (1 - near_share[i]) * above[i]), lows[i])
    for i in range(size):
        values[i], biases[i], peaks[i] = (highs[i] + lows[i]) / 2, (highs[i] - lows[i]) / 2, nearest[i]
    for row in (_DEVIATION, _HAZARD, _READ):
        state[row][at : at + size] = 0.0


@_inner
def _read(tree: Tree, query: Array, cell: int, state: Array, at: int, tile: Array) -> None:
    """Doubles the prefix of a cell's coresets that has been read."""
    done = int(state[_READ, at])
    count = max(done, GROUP)
    squares, mean, unit = tile[_TILE:], state[_MEAN, at], 1 / max(state[_PEAK, at], 1e-300)
    _distances(tile, tree.samples, tree.links[cell, FIRST_SAMPLE] + done, count, query, tree.stretch, len(query))
    for i in range(count):
        squares[i] = tile[i] - mean
    apply_profile(tree.profile, tile, count, tree.constants)
    v = vv = u = uu = uv = 0.0
    for i in range(count):
        value = tile[i] * unit
        v, vv, u, uu, uv = v + value, vv + value * value, u + squares[i], uu + squares[i] ** 2, uv + squares[i] * value
    if done:
        v, vv, u, uu, uv = (
            v + state[_V, at],
            vv + state[_VV, at],
            u + state[_U, at],
            uu + state[_UU, at],
            uv + state[_UV, at],
        )
    n = done + count
    state[_V, at], state[_VV, at], state[_U, at], state[_UU, at], state[_UV, at], state[_READ, at] = v, vv, u, uu, uv, n
    spread, covariance = uu - u * u / n, uv - u * v / n
    slope = covariance / spread if spread > 1e-9 * uu else 0.0
    scale = tree.moments[MASS, cell] / unit
    residual = scale * math.sqrt(max(vv - v * v / n - slope * covariance, 0.0) / (n - 2))
    level = 0
    while GROUP << level < n:
        level += 1
    residual *= tree.savings[cell, level]
    value = min(max(scale * (v - slope * u) / n, state[_LOW, at]), state[_HIGH, at])
    # A fitted slope biases the estimate by about the residual over n, and with the same sign in every cell.
    state[_VALUE, at], state[_DEVIATION, at], state[_BIAS, at] = value, residual / math.sqrt(n), residual / n
    state[_HAZARD, at] = min(_CLUMP * tree.moments[HEAVIEST, cell] * state[_PEAK, at], state[_HIGH, at] - value)


@_inner
def _leaf_sum(tree: Tree, query: Array, cell: int, skipped: int, tile: Array) -> float:
    start, total = tree.links[cell, FIRST_POINT], 0.0
    stop = start + _padded(tree.links[cell, POINTS])
    for first in range(start, stop, _TILE):
        count = min(_TILE, stop - first)
        _distances(tile, tree.points, first, count, query, tree.stretch, len(query))
        apply_profile(tree.profile, tile, count, tree.constants)
        if first <= skipped < first + count:
            tile[skipped - first] = 0.0
        weights = tree.weights[first : first + count]
        for i in range(count):
            total += weights[i] * tile[i]
    return total


@_inner
def _totals(state: Array, count: int, exact: float) -> tuple[float, float, float]:
    """The estimate, and its deviation and bias relative to it."""
    values, deviations, biases = state[_VALUE], state[_DEVIATION], state[_BIAS]
    total, variance, bias = exact, 0.0, 0.0
    for i in range(count):
        total += values[i]
        bias += biases[i]
    unit = 1 / total
    for i in range(count):
        variance += (deviations[i] * unit) ** 2
    return total, math.sqrt(variance), bias * unit


@_inner
def _rank(state: Array, count: int, total: float, deviation: float) -> float:
    """Notes what each cell's next step takes from the error for each evaluation, and returns the most."""
    deviations, biases, read, gains = state[_DEVIATION], state[_BIAS], state[_READ], state[_GAIN]
    unit, factor, best = 1 / total, _STANDARD_ERRORS / (4 * max(deviation, 1e-150)), 0.0
    for i in range(count):
        gains[i] = (factor * (deviations[i] * unit) ** 2 + biases[i] * unit) / max(read[i], GROUP)
    for i in range(count):
        best = max(best, gains[i])
    return best


@_inner
def _answer(
    tree: Tree,
    query: Array,
    skipped: int,
    rtol: float,
    most: int,
    state: Array,
    cells: Array,
    chosen: Array,
    tile: Array,
) -> tuple[float, int]:
    links, count, spent, exact = tree.links, tree.top, tree.top, 0.0
    _bound(tree, query, 0, count, state, 0, tile)
    for at in range(count):
        cells[at] = at
    checked = 0 if skipped >= 0 else len(cells)
    while True:
        # The cells that hold the row to be left out are opened first.
        picked = 0
        for at in range(checked, count):
            if 0 <= skipped - links[cells[at], FIRST_POINT] < links[cells[at], POINTS]:
                chosen[picked], picked = ~at, picked + 1
        checked = max(checked, count)
        if not picked:
            total, deviation, bias = _totals(state, count, exact)
            if not _SMALLEST < total < math.inf:
                return math.nan, spent
            enough = _STANDARD_ERRORS * deviation + bias <= rtol / (1 + rtol)
            least = math.inf if enough else _GREED * _rank(state, count, total, deviation)
            gains, hazards, allowed = state[_GAIN], state[_HAZARD], rtol * total
            for at in range(count):
                if hazards[at] > allowed:
                    chosen[picked], picked = ~at, picked + 1
                elif not enough and gains[at] >= least:
                    cell = cells[at]
                    clump = _CLUMP * tree.moments[HEAVIEST, cell] * state[_PEAK, at]
                    trusted = min(clump, state[_HIGH, at] - state[_LOW, at]) <= allowed
                    chosen[picked] = at if trusted and state[_READ, at] < links[cell, SAMPLES] else ~at
                    picked += 1
            if not picked:
                return total if enough else math.nan, spent

        cost = 0
        for at in chosen[:picked]:
            cost += (
                max(int(state[_READ, at]), GROUP)
                if at >= 0
                else links[cells[~at], CHILDREN] or links[cells[~at], POINTS]
            )
        if spent + cost > most:
            return math.nan, spent
        spent += cost
        for at in chosen[:picked]:
            if at >= 0:
                _read(tree, query, cells[at], state, at, tile)
                continue
            cell = cells[~at]
            state[_VALUE, ~at] = state[_DEVIATION, ~at] = state[_BIAS, ~at] = state[_HAZARD, ~at] = 0.0
            first, children = links[cell, FIRST_CHILD], links[cell, CHILDREN]
            if children:
                _bound(tree, query, first, children, state, count, tile)
                for child in range(children):
                    cells[count + child] = first + child
                count += children
            else:
                exact += _leaf_sum(tree, query, cell, skipped, tile)


@jit
def nearest_cells(tree: Tree, queries: Array) -> Array:
    """The top cell nearest to each query. Queries that share it read much the same points."""
    nearest, tile = np.zeros(len(queries), np.int64), np.empty(_padded(tree.top))
    for i in range(len(queries)):
        _distances(tile, tree.centres, 0, tree.top, queries[i], tree.stretch, queries.shape[1])
        best = tile[0]
        for cell in range(1, tree.top):
            if tile[cell] < best:
                best, nearest[i] = tile[cell], cell
    return nearest


@jit
def refine(tree: Tree, queries: Array, order: Array, skipped: Array, rtol: float, most: int) -> tuple[Array, Array]:
    """Each query's sum and the distances computed for it. The sum is NaN if it underflows or needs over `most`.

    Query i leaves out the point at place skipped[i], unless that is negative.
    """
    sums, spent = np.empty(len(queries)), np.empty(len(queries), np.int64)
    state = np.zeros((_GAIN + 1, len(tree.links) + GROUP + 8))
    cells, chosen = np.empty(len(tree.links), np.int64), np.empty(len(tree.links), np.int64)
    tile = aligned_zeros(max(2 * _TILE, 6 * _padded(tree.top)), sums)
    for i in order:
        sums[i], spent[i] = _answer(tree, queries[i], skipped[i], rtol, most, state, cells, chosen, tile)
    return sums, spent
