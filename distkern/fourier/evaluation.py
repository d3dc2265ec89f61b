"""Three ways to sum Σ c_k exp(2πi k·x) over a block of arbitrary points.

Horner's rule over the tree of the frequencies' nonzero coordinates costs one complex product for each term, whatever
the dimension. A type 2 NUFFT (Barnett, Magland and af Klinteberg, 2019) costs a constant for each point, for d ≤ 3.
Dense exponentials need only an array module, and so run on a GPU.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from distkern.arrays import Array, to_host
from distkern.compiling import jit_reordered
from distkern.config import memory_budget

# Points that go through the tree together: enough to hide the loop's overhead, few enough for the caches.
_TILE = 64
# A power is the one before times the first for at most so many steps, which bounds its rounding error.
_LONGEST_RUN = 128
# Seconds for each point: a step of the tree, a sine and cosine, and the NUFFT's interpolation by dimension.
_STEP_SECONDS, _SINCOS_SECONDS = 1.5e-10, 1.5e-8
_INTERPOLATION_SECONDS = {1: 3e-8, 2: 9e-8, 3: 8e-7}
# The NUFFT's seconds for a plan, and for each cell of its oversampled grid.
_PLAN_SECONDS, _CELL_SECONDS = 1e-3, 2e-8
# FINUFFT refuses a tolerance below what the rounding of the points allows, which grows with the modes.
_NUFFT_TOLERANCE, _TOLERANCE_PER_MODE = 1e-13, 1e-15
_DENSE_ENTRIES = 2**21


@dataclass(frozen=True, eq=False)
class Tree:
    """A polynomial as a program for a stack of partial sums, and the powers exp(2πi k x_t) that it uses."""

    axes: Array  # of each power
    exponents: Array  # of each power, positive and rising within an axis
    steps: Array  # (depth, power, sign, is_leaf) in postorder
    weights: Array  # the coefficient of each step's own term
    constant: complex

    @classmethod
    def of(cls, frequencies: Array, coefficients: Array) -> "Tree":
        terms, axes = np.nonzero(frequencies)
        values = frequencies[terms, axes]
        powers, power_of = np.unique(axes << 32 | np.abs(values), return_inverse=True)
        paths: list[tuple[int, ...]] = [()] * len(frequencies)
        for term, code in zip(terms.tolist(), (2 * power_of + (values < 0)).tolist(), strict=True):
            paths[term] += (code,)
        weights = dict(zip(paths, coefficients.tolist(), strict=True))
        inner = {path[:length] for path in paths for length in range(len(path))}
        # Reversed, the lexicographic order has each node after all its children.
        nodes = sorted((inner | weights.keys()) - {()}, reverse=True)
        steps = [(len(node), node[-1] // 2, 1 - 2 * (node[-1] % 2), node not in inner) for node in nodes]
        return cls(
            powers >> 32,
            powers & (2**32 - 1),
            np.array(steps, np.int64).reshape(-1, 4),
            np.array([weights.get(node, 0) for node in nodes], complex),
            complex(weights.get((), 0)),
        )

    @property
    def seconds(self) -> float:
        """For each point."""
        direct = np.count_nonzero(np.diff(self.exponents, prepend=-1) != 1)
        return float(_STEP_SECONDS * (len(self.steps) + len(self.axes)) + _SINCOS_SECONDS * direct)

    def __call__(self, points: Array) -> Array:
        depth = int(self.steps[:, 0].max(initial=0))
        return _horner(points, self.axes, self.exponents, self.steps, self.weights, depth) + self.constant


@jit_reordered
def _powers(points: Array, axes: Array, exponents: Array, real: Array, imag: Array) -> None:
    first = 0
    for row in range(len(axes)):
        if axes[row] != axes[first]:
            first = row
        follows = row > first and exponents[first] == 1 and exponents[row] == exponents[row - 1] + 1
        if follows and exponents[row] % _LONGEST_RUN:
            a, b, c, d, re, im = real[row - 1], imag[row - 1], real[first], imag[first], real[row], imag[row]
            for i in range(len(re)):
                re[i] = a[i] * c[i] - b[i] * d[i]
                im[i] = a[i] * d[i] + b[i] * c[i]
        else:
            for i in range(len(points)):
                turns = exponents[row] * points[i, axes[row]]
                angle = 2 * math.pi * (turns - np.rint(turns))
                real[row, i], imag[row, i] = math.cos(angle), math.sin(angle)


@jit_reordered
def _horner(points: Array, axes: Array, exponents: Array, steps: Array, weights: Array, depth: int) -> Array:
    values = np.empty(len(points), np.complex128)
    real, imag = np.zeros((len(axes), _TILE)), np.zeros((len(axes), _TILE))
    sum_real, sum_imag = np.zeros((depth + 1, _TILE)), np.zeros((depth + 1, _TILE))
    for start in range(0, len(points), _TILE):
        tile = points[start : start + _TILE]
        _powers(tile, axes, exponents, real, imag)
        for step in range(len(steps)):
            level, row, sign = steps[step, 0], steps[step, 1], float(steps[step, 2])
            a, b, up = weights[step].real, weights[step].imag, level - 1
            if steps[step, 3]:
                signed_a, signed_b = sign * a, sign * b
                for i in range(len(tile)):
                    c, s = real[row, i], imag[row, i]
                    sum_real[up, i] += a * c - signed_b * s
                    sum_imag[up, i] += b * c + signed_a * s
            else:
                for i in range(len(tile)):
                    re, im, c, s = sum_real[level, i] + a, sum_imag[level, i] + b, real[row, i], sign * imag[row, i]
                    sum_real[up, i] += re * c - im * s
                    sum_imag[up, i] += im * c + re * s
                for i in range(len(tile)):
                    sum_real[level, i] = sum_imag[level, i] = 0.0
        for i in range(len(tile)):
            values[start + i] = complex(sum_real[0, i], sum_imag[0, i])
            sum_real[0, i] = sum_imag[0, i] = 0.0
    return values


def dense_sum(xp: Any, frequencies: Array, coefficients: Array, points: Array) -> Array:
    """The sum as written, by an array module."""
    angles, weights = xp.asarray(2 * np.pi * frequencies.T), xp.asarray(coefficients)
    rows = max(1, _DENSE_ENTRIES // max(1, len(frequencies)))
    parts = [xp.exp(1j * (points[i : i + rows] @ angles)) @ weights for i in range(0, len(points), rows)]
    values: Array = xp.concatenate(parts)
    return values


def _modes(frequencies: Array) -> tuple[int, ...]:
    return tuple((2 * np.abs(frequencies).max(axis=0, initial=0) + 1).tolist())


def _cells(frequencies: Array) -> int:
    """The oversampled grid is twice the modes, and at least twice the width of the window."""
    return math.prod(max(2 * modes, 32) for modes in _modes(frequencies))


def nufft_seconds(frequencies: Array, rows: int) -> float:
    """For each of so many points; infinite if the dimension or the grid is too large."""
    if frequencies.shape[1] > 3 or 2 * 16 * _cells(frequencies) > memory_budget():
        return math.inf
    setup = _PLAN_SECONDS + _CELL_SECONDS * _cells(frequencies)
    # Each block has a plan of its own, since threads cannot share one.
    return _INTERPOLATION_SECONDS[frequencies.shape[1]] + setup / min(rows, 2**18)


def nufft_sum(frequencies: Array, coefficients: Array, points: Array) -> Array:
    import finufft

    modes = _modes(frequencies)
    box = np.zeros(modes, complex)
    box[tuple((frequencies + np.array(modes) // 2).T)] = coefficients
    tolerance = max(_NUFFT_TOLERANCE, _TOLERANCE_PER_MODE * max(modes))
    plan = finufft.Plan(2, modes, eps=tolerance, isign=1, nthreads=1, upsampfac=2.0)
    plan.setpts(*np.ascontiguousarray(2 * np.pi * to_host(points).T))
    values: Array = plan.execute(box)
    return values
