"""Spreads points on a grid of 1 to 3 dimensions with a Gaussian window, and gathers from it. All in float64.

A point lies at (x - anchor) · factors + margin, in cells. Its window covers an even `width` of nodes on each
axis, and up to `whole_vectors(width)` on the last. It weighs a node t cells away by exp(-sharpness t²).
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from distkern.arrays import Array
from distkern.compiling import jit
from distkern.devices.cpu import elementary
from distkern.devices.cpu.vectors import Memory, Value, Variable, emitted, loop

_LANES = 8
# Points whose windows are made before any touches the grid, so that their cache misses overlap.
_BATCH = 32


class Lattice(NamedTuple):
    anchor: Array
    factors: Array
    margin: float
    shape: Array
    width: int
    sharpness: float


@jit
def whole_vectors(width: int) -> int:
    return width + -width % _LANES


@emitted
def _exponentials(
    windows: Memory, fractions: Memory, count: Value, width: Value, nodes: Memory, sharpness: Value
) -> None:
    with loop(width, _LANES) as node, loop(count) as i:
        offsets = nodes.load(node, _LANES) - fractions.load(i)
        windows.store(i * width + node, elementary.exp(offsets * offsets * -sharpness))


@jit
def _place(lattice: Lattice, points: Array, nodes: Array, fractions: Array, corners: Array, windows: Array) -> None:
    """Each point's first node, or -1 if its window leaves the grid, and its window along each axis."""
    anchor, factors, margin, shape, width, sharpness = lattice
    dimension = points.shape[1]
    for i in range(len(points)):
        corner, inside = 0, True
        for axis in range(dimension):
            position = (points[i, axis] - anchor[axis]) * factors[axis] + margin - (width // 2 - 1)
            fits = (position >= 0) & (position < shape[axis] - len(nodes) + 1)
            position = position if fits else 0.0
            cell = int(position)
            fractions[i * dimension + axis] = position - cell
            corner, inside = corner * shape[axis] + cell, inside & fits
        corners[i] = corner if inside else -1
    _exponentials(windows, fractions, len(points) * dimension, len(nodes), nodes, sharpness)


def _each_line(
    visit: Callable[[Value, Value], None],
    windows: Memory,
    at: Value,
    corner: Value,
    shape: Memory,
    width: Value,
    dimension: int,
) -> None:
    """Calls visit(place in the grid, window values) for each run of `_LANES` nodes under one point's window."""

    span = (width + (_LANES - 1)) & -_LANES

    def along(axis: int, place: Value, values: Value) -> None:
        if axis == dimension - 1:
            visit(place, values)
            return
        stride = shape.load(dimension - 1) * (shape.load(1) if axis < dimension - 2 else 1)
        with loop(width, 2) as first:
            for step in range(2):
                node = first + step
                along(axis + 1, place + node * stride, values * windows.load(at + span * axis + node))

    with loop(width, _LANES) as node:
        along(0, corner + node, windows.load(at + span * (dimension - 1) + node, _LANES))


@emitted
def _spread_one(
    grid: Memory, weight: Value, windows: Memory, at: Value, corner: Value, shape: Memory, width: Value, dimension: int
) -> None:
    _each_line(lambda place, values: grid.add(place, values * weight), windows, at, corner, shape, width, dimension)


@emitted
def _gather_one(
    grid: Memory,
    sums: Memory,
    i: Value,
    windows: Memory,
    at: Value,
    corner: Value,
    shape: Memory,
    width: Value,
    dimension: int,
) -> None:
    total = Variable(grid.zeros(_LANES))

    def visit(place: Value, values: Value) -> None:
        total.value = total.value + grid.load(place, _LANES) * values

    _each_line(visit, windows, at, corner, shape, width, dimension)
    sums.store(i, total.value.folded(1))


@jit
def _scratch(lattice: Lattice) -> tuple[Array, Array, Array, Array]:
    size, span = _BATCH * len(lattice.shape), whole_vectors(lattice.width)
    nodes = np.arange(span) - (lattice.width // 2 - 1.0)
    return nodes, np.empty(size), np.empty(_BATCH, np.int64), np.empty(size * span)


@jit
def spread(lattice: Lattice, points: Array, weights: Array) -> tuple[Array, float]:
    """The flat grid, and the weight of the points that it has no room for. Empty weights are ones."""
    shape, width, dimension = lattice.shape, lattice.width, points.shape[1]
    nodes, fractions, corners, windows = _scratch(lattice)
    grid, outside = np.zeros(shape.prod()), 0.0
    for first in range(0, len(points), _BATCH):
        _place(lattice, points[first : first + _BATCH], nodes, fractions, corners, windows)
        for i in range(min(_BATCH, len(points) - first)):
            weight, at, corner = weights[first + i] if len(weights) else 1.0, i * dimension * len(nodes), corners[i]
            if corner < 0:
                outside += weight
            elif dimension == 1:
                _spread_one(grid, weight, windows, at, corner, shape, width, 1)
            elif dimension == 2:
                _spread_one(grid, weight, windows, at, corner, shape, width, 2)
            else:
                _spread_one(grid, weight, windows, at, corner, shape, width, 3)
    return grid, outside


@jit
def gather(lattice: Lattice, points: Array, grid: Array) -> Array:
    """The transpose of `spread`; 0 for a point that the grid has no room for."""
    shape, width, dimension = lattice.shape, lattice.width, points.shape[1]
    nodes, fractions, corners, windows = _scratch(lattice)
    sums = np.zeros(len(points))
    for first in range(0, len(points), _BATCH):
        _place(lattice, points[first : first + _BATCH], nodes, fractions, corners, windows)
        for i in range(min(_BATCH, len(points) - first)):
            at, corner = i * dimension * len(nodes), corners[i]
            if corner < 0:
                continue
            if dimension == 1:
                _gather_one(grid, sums, first + i, windows, at, corner, shape, width, 1)
            elif dimension == 2:
                _gather_one(grid, sums, first + i, windows, at, corner, shape, width, 2)
            else:
                _gather_one(grid, sums, first + i, windows, at, corner, shape, width, 3)
    return sums


@jit
def bin_linearly(
    points: Array, weights: Array, anchor: float, factor: float, shift: float, nodes: int
) -> tuple[Array, float]:
    """Shares each weight between the two nodes around (x - anchor) · factor + shift, on a line.

    Also gives the weight of the points beyond the nodes. Empty weights are ones.
    """
    pairs = np.zeros((nodes + 1, 2))  # Apart, so that no store overlaps half of another.
    for i in range(len(points)):
        position, weight = (points[i, 0] - anchor) * factor + shift, weights[i] if len(weights) else 1.0
        position = position if 0 <= position < nodes - 1 else nodes
        cell = np.uint32(position)
        pairs[cell, 0] += weight * (cell + 1.0 - position)
        pairs[cell, 1] += weight * (position - cell)
    return pairs[:-1, 0] + np.append(0.0, pairs[:-2, 1]), pairs[-1, 0]


@jit
def interpolate(points: Array, values: Array, anchor: float, factor: float, shift: float) -> Array:
    """The transpose of `bin_linearly`; 0 for a point beyond the nodes."""
    found = np.empty(len(points))
    for i in range(len(points)):
        position = (points[i, 0] - anchor) * factor + shift
        if 0 <= position < len(values) - 1:
            cell = np.uint32(position)
            found[i] = values[cell] * (cell + 1.0 - position) + values[cell + np.uint32(1)] * (position - cell)
        else:
            found[i] = 0.0
    return found
