"""Spreading onto, and gathering from, one periodic B-spline grid for each direction.

A cell holds `order` numbers side by side: the moments Σ w uⁱ of its points' positions u when spreading, and the
coefficients of its polynomial when gathering. One point is then one short vector operation, at any order.
"""

import numpy as np

from distkern.arrays import Array
from distkern.compiling import jit
from distkern.devices.cpu.tiles import TILE_ROWS, aligned_zeros, fill_products
from distkern.devices.cpu.vectors import PANEL_BYTES, Memory, Value, Variable, emitted, joined, loop

# Points whose moments are summed in the working precision before they join the float64 grid.
_BATCH = 8192


def _locate(tile: Memory, at: Value, mask: Value) -> tuple[Value, Value]:
    """The cells, wrapped, of one register of positions, and the positions within them."""
    position = tile.load(at, tile.register_lanes).at_least(-(2.0**30)).at_most(2.0**30)
    cell = position.call("floor")
    return cell.to_int(32) & mask.to_int(32), position - cell


@emitted
def _spread_tile(
    order: int,
    moments: Memory,
    cells: Value,
    tile: Memory,
    count: Value,
    weights: Memory,
    at: Value,
    terms: Memory,
    places: Memory,
) -> None:
    lanes, step = tile.panel_lanes, tile.register_lanes
    with loop(count) as row, loop(count.like(lanes), step) as lane:
        cell, within = _locate(tile, row * lanes + lane, cells - 1)
        places.store(row * lanes + lane, (cell + (row * cells).to_int(32)) * order)
        powers = [weights.load(at + lane, step)]
        for _ in range(order - 1):
            powers.append(powers[-1] * within)
        by_point = [power * step + point for point in range(step) for power in range(order)]
        terms.store((row * lanes + lane) * order, joined(powers).pick(by_point))
    # Directions alternate, so that points of one cell do not wait for each other's additions.
    with loop(count, 4) as row, loop(count.like(lanes), 4) as lane:
        for offset in (i * lanes + j for j in range(4) for i in range(4)):
            point = row * lanes + lane + offset
            moments.add(places.load(point), terms.load(point * order, order))


@emitted
def _gather_tile(
    order: int,
    polynomials: Memory,
    cells: Value,
    tile: Memory,
    count: Value,
    sums: Memory,
    at: Value,
    offsets: Memory,
    places: Memory,
) -> None:
    lanes, step = tile.panel_lanes, tile.register_lanes
    with loop(count) as row, loop(count.like(lanes), step) as lane:
        cell, within = _locate(tile, row * lanes + lane, cells - 1)
        places.store(row * lanes + lane, (cell + (row * cells).to_int(32)) * order)
        offsets.store(row * lanes + lane, within)
    with loop(count.like(lanes), step) as lane:
        total = Variable(tile.zeros(step))
        with loop(count) as row:
            first = row * lanes + lane
            pieces = joined([polynomials.load(places.load(first + point), order) for point in range(step)])
            within = offsets.load(first, step)
            value = pieces.pick(range(order - 1, step * order, order))
            for power in range(order - 2, -1, -1):
                value = value * within + pieces.pick(range(power, step * order, order))
            total.value = total.value + value
        sums.add(at + lane, total.value)


@jit
def _group_size(width: int) -> int:
    """Directions taken together: few keep their grids in cache, and many save reloading wide points."""
    return min(TILE_ROWS, 4 * (1 + width // 24))


@jit
def spread(panels: Array, directions: Array, weights: Array, basis: Array, grids: Array) -> None:
    """Adds to grids (columns, directions, cells). `weights` is (columns, lanes); directions come in fours."""
    columns, _, cells = grids.shape
    order, width, lanes = len(basis), directions.shape[1], PANEL_BYTES // panels.itemsize
    group, batch = _group_size(width), max(_BATCH, 4 * cells)
    tile, terms = aligned_zeros(group * lanes, panels), aligned_zeros(group * lanes * order, panels)
    places = aligned_zeros(group * lanes, np.empty(0, np.int32))
    moments = aligned_zeros(columns * group * cells * order, panels).reshape(columns, group * cells * order)
    for low in range(0, weights.shape[1], batch):
        for first in range(0, len(directions), group):
            count = min(group, len(directions) - first)
            for point in range(low, min(low + batch, weights.shape[1]), lanes):
                fill_products(tile, panels, point * width, directions, first * width, count, width)
                for column in range(columns):
                    at = column * weights.shape[1] + point
                    if order == 2:
                        _spread_tile(2, moments[column], cells, tile, count, weights, at, terms, places)
                    else:
                        _spread_tile(4, moments[column], cells, tile, count, weights, at, terms, places)
            for column in range(columns):
                for row in range(min(count, grids.shape[1] - first)):
                    _add_moments(grids[column, first + row], moments[column, row * cells * order :], basis)
            moments[:] = 0


@jit
def _add_moments(grid: Array, moments: Array, basis: Array) -> None:
    order, cells = len(basis), len(grid)
    for cell in range(cells):
        if moments[cell * order] != 0 or moments[cell * order + 1] != 0 or moments[cell * order + order - 1] != 0:
            for node in range(order):
                value = 0.0
                for power in range(order):
                    value += basis[node, power] * moments[cell * order + power]
                grid[(cell + node) & (cells - 1)] += value


@jit
def _to_polynomials(polynomials: Array, grid: Array, basis: Array) -> None:
    cells = len(grid)
    if len(basis) == 2:
        for cell in range(cells):
            a, b = grid[cell], grid[(cell + 1) & (cells - 1)]
            for power in range(2):
                polynomials[cell * 2 + power] = basis[0, power] * a + basis[1, power] * b
    else:
        for cell in range(cells):
            a, b = grid[cell], grid[(cell + 1) & (cells - 1)]
            c, d = grid[(cell + 2) & (cells - 1)], grid[(cell + 3) & (cells - 1)]
            for power in range(4):
                polynomials[cell * 4 + power] = (
                    basis[0, power] * a + basis[1, power] * b + basis[2, power] * c + basis[3, power] * d
                )


@jit
def gather(panels: Array, directions: Array, grids: Array, basis: Array) -> Array:
    """The sum over directions of each grid's spline at each lane's projection, as (columns, lanes)."""
    columns, _, cells = grids.shape
    order, width, lanes = len(basis), directions.shape[1], PANEL_BYTES // panels.itemsize
    group, batch = _group_size(width), max(_BATCH, 4 * cells)
    points = len(panels) // width
    sums = aligned_zeros(columns * points, np.empty(0))
    tile, offsets = aligned_zeros(group * lanes, panels), aligned_zeros(group * lanes, panels)
    places = aligned_zeros(group * lanes, np.empty(0, np.int32))
    polynomials = aligned_zeros(columns * group * cells * order, panels).reshape(columns, group * cells * order)
    for low in range(0, points, batch):
        for first in range(0, len(directions), group):
            count = min(group, len(directions) - first)
            for column in range(columns):
                for row in range(count):
                    _to_polynomials(polynomials[column, row * cells * order :], grids[column, first + row], basis)
            for point in range(low, min(low + batch, points), lanes):
                fill_products(tile, panels, point * width, directions, first * width, count, width)
                for column in range(columns):
                    at = column * points + point
                    if order == 2:
                        _gather_tile(2, polynomials[column], cells, tile, count, sums, at, offsets, places)
                    else:
                        _gather_tile(4, polynomials[column], cells, tile, count, sums, at, offsets, places)
    return sums.reshape(columns, points)
