"""Non-uniform FFTs between points in [-π, π)^d and an odd number of modes along each axis, lowest first.

CPUs use FINUFFT. Other devices spread onto a grid with the same window, exp(β (√(1 - z²) - 1)), through their array
module. Both give the same modes, so the sketches of different workers add.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
import scipy

from distkern.arrays import Array, to_host
from distkern.devices import current_device

# Entries of the window that a device holds at a time.
_WINDOW_BATCH = 2**22


def _sign_of(kind: int) -> int:
    return -1 if kind == 1 else 1


@dataclass(frozen=True)
class Transform:
    modes: tuple[int, ...]
    tolerance: float
    oversampling: float  # FINUFFT's: 2, or 1.25 for a smaller grid and a wider window

    @property
    def width(self) -> int:
        """Of the window, in cells."""
        digits = -math.log(self.tolerance) / (math.pi * math.sqrt(1 - 1 / self.oversampling))
        return min(16, math.ceil(digits) + 1)

    @property
    def grid(self) -> tuple[int, ...]:
        return tuple(scipy.fft.next_fast_len(max(math.ceil(self.oversampling * n), 2 * self.width)) for n in self.modes)

    def to_modes(self, angles: Array, weights: Array) -> Array:
        """Σ_n weights[n] exp(-i k·angles[:, n]) for weights (n, columns), as (columns, *modes) on the host."""
        xp = current_device().xp
        if xp is not np:
            return spread_modes(self, xp, angles, weights)
        plan, modes = self._plan(1, angles), np.empty((weights.shape[1], *self.modes), np.complex128)
        for column, into in zip(weights.T, modes, strict=True):
            plan.execute(column.astype(np.complex128), into)
        return modes

    def to_points(self, angles: Array, columns: Iterator[Array]) -> Array:
        """Re Σ_k modes[k] exp(i k·angles[:, n]) for the modes of each column, as (n, columns) on the host."""
        xp = current_device().xp
        if xp is not np:
            return gather_modes(self, xp, angles, columns)
        plan = self._plan(2, angles)
        return np.column_stack([plan.execute(np.ascontiguousarray(modes)).real.copy() for modes in columns])

    def _plan(self, kind: int, angles: Array) -> Any:
        """A plan must never be shared between threads."""
        import finufft

        plan = finufft.Plan(
            kind, self.modes, 1, self.tolerance, _sign_of(kind), nthreads=1, upsampfac=self.oversampling
        )
        plan.setpts(*angles)
        return plan


def _window(transform: Transform, xp: Any, z: Array) -> Any:
    steepness = 0.97 * math.pi * (1 - 0.5 / transform.oversampling) * transform.width
    return xp.exp(steepness * (xp.sqrt(xp.maximum(1 - z * z, 0)) - 1))


def _stencils(transform: Transform, xp: Any, angles: Array) -> Iterator[tuple[slice, Array, Array]]:
    """Batches of points, with the cells (n, width^d) that each touches and the window there."""
    width, step = transform.width, max(1, _WINDOW_BATCH // transform.width ** len(angles))
    for rows in (slice(start, start + step) for start in range(0, angles.shape[1], step)):
        cells, values = xp.zeros((1, 1), np.int64), xp.ones((1, 1))
        for along, size in zip(angles[:, rows], transform.grid, strict=True):
            position = along[:, None] * (size / (2 * math.pi))
            nodes = xp.ceil(position - width / 2) + xp.arange(width)
            window = _window(transform, xp, (nodes - position) * (2 / width))
            cells = (cells[:, :, None] * size + nodes.astype(np.int64)[:, None] % size).reshape(len(along), -1)
            values = (values[:, :, None] * window[:, None]).reshape(len(along), -1)
        yield rows, cells, values


def _deconvolution(transform: Transform, xp: Any) -> tuple[Any, Array]:
    """Where the modes lie in the grid's FFT, and one over the window's transform there."""
    nodes, weights = scipy.special.roots_legendre(4 * transform.width)
    weights = weights * _window(transform, np, nodes) * transform.width / 2
    places, factors = [], []
    for count, size in zip(transform.modes, transform.grid, strict=True):
        k = np.arange(count) - count // 2
        places.append(xp.asarray(k % size))
        terms = (
            weight * np.cos(np.pi * transform.width / size * node * k)
            for node, weight in zip(nodes, weights, strict=True)
        )
        factors.append(1 / sum(terms))
    return xp.ix_(*places), xp.asarray(reduce(np.multiply.outer, factors))


def spread_modes(transform: Transform, xp: Any, angles: Array, weights: Array) -> Array:
    (places, factors), size, columns = _deconvolution(transform, xp), math.prod(transform.grid), []
    for column in xp.asarray(weights).T:
        grid = xp.zeros(size)
        for rows, cells, values in _stencils(transform, xp, angles):
            grid += xp.bincount(cells.ravel(), (values * column[rows, None]).ravel(), size)
        columns.append(to_host(xp.fft.fftn(grid.reshape(transform.grid))[places] * factors))
    return np.stack(columns)


def gather_modes(transform: Transform, xp: Any, angles: Array, columns: Iterator[Array]) -> Array:
    (places, factors), found = _deconvolution(transform, xp), []
    for modes in columns:
        spectrum = xp.zeros(transform.grid, np.complex128)
        spectrum[places] = xp.asarray(modes) * factors
        grid = xp.fft.ifftn(spectrum, norm="forward").real.ravel()
        parts = [(grid[cells] * values).sum(axis=1) for _, cells, values in _stencils(transform, xp, angles)]
        found.append(to_host(xp.concatenate(parts)))
    return np.column_stack(found)
