"""Spread and gather for slicing: cuBLAS projects the points, and the loops in splines.cu do the rest."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from distkern.arrays import Array, module_of
from distkern.devices.base import SPLINE_BASES, SliceGrids
from distkern.devices.cuda.programs import THREADS, Program
from distkern.devices.frames import DOUBLE

# Projections held at a time, and the directions that one launch can take.
_MOST_POSITIONS, _MOST_DIRECTIONS = 2**25, 2**15
# Cells in a block's 32 KB of shared memory, and the points that it spreads, enough to pay for clearing and draining it.
_SHARED_CELLS, _SPAN = 4096, 16384


def program(loop: str, dtype: np.dtype[Any], order: int) -> Program:
    return Program("splines.cu", dtype, ((loop, 1), ("ORDER", order), ("SHARED_CELLS", _SHARED_CELLS)))


def _projections(grids: SliceGrids, points: Array) -> Iterator[tuple[slice, tuple[Array, Array, int, int]]]:
    """For each batch of directions, the arguments with which both loops start."""
    xp, dtype = module_of(points), grids.directions.dtype
    scaled = ((points - xp.asarray(grids.centre)) * xp.asarray(grids.factors)).astype(dtype, copy=False)
    directions, basis = xp.asarray(grids.directions), xp.asarray(SPLINE_BASES[grids.order].astype(dtype))
    size = min(max(1, _MOST_POSITIONS // len(points)), _MOST_DIRECTIONS)
    for start in range(0, len(directions), size):
        batch = slice(start, start + size)
        yield batch, (xp.ascontiguousarray(directions[batch] @ scaled.T), basis, len(points), int(grids.cells))


def spread(grids: SliceGrids, points: Array, weights: Array) -> Array:
    xp, dtype, (count, columns) = module_of(points), grids.directions.dtype, weights.shape
    # In these steps, all the weights together stay under 2⁶².
    steps = 2.0 ** (61 - count.bit_length())
    fixed = xp.ascontiguousarray(weights.T * steps, dtype)
    spread: Array = xp.empty((columns, len(grids.directions), grids.cells))
    for batch, arguments in _projections(grids, points):
        out = xp.zeros((columns, len(arguments[0]), grids.cells), np.int64)
        grid = (-(-count // _SPAN), len(arguments[0]), columns)
        program("SPREAD", dtype, grids.order).launch(grid, *arguments, fixed, _SPAN, out)
        spread[:, batch] = out.astype(DOUBLE) / steps
    return spread


def gather(grids: SliceGrids, points: Array, coefficients: Array) -> Array:
    xp, dtype = module_of(points), grids.directions.dtype
    out: Array = xp.zeros((len(coefficients), len(points)))
    for batch, arguments in _projections(grids, points):
        table = xp.ascontiguousarray(coefficients[:, batch], dtype)
        grid = (-(-len(points) // THREADS), len(coefficients))
        program("GATHER", dtype, grids.order).launch(grid, *arguments, table, table.shape[1], out)
    return out.T
