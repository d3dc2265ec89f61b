"""The functions of each attribute, whose products are the terms of a regression.

A number is mapped to u in [0, 1] by a piecewise linear curve through its quantiles, and has the functions

    cosine     √2 cos(π k u)
    legendre   √(2k + 1) P_k(2u - 1)
    periodic   √2 cos(2π k u), √2 sin(2π k u)

for k = 1, 2, …, which are orthonormal for uniform u. A category has an indicator for each level. Functions are centred,
and zero at a blank or an unknown level, so those get the average effect; blanks also have an indicator of their own.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from distkern.arrays import Array, highest
from distkern.compiling import jit, jit_reordered
from distkern.data import Saveable

FAMILIES = ("cosine", "legendre", "periodic", "levels")
_COSINE, _LEGENDRE, _PERIODIC = range(3)
_SINE_SERIES = tuple((-1) ** k / math.factorial(2 * k + 1) for k in range(10, -1, -1))
_QUANTILES = 64
# The curve may miss a quantile by this many 1/√n, so that it does not follow the sample's noise.
_CURVE_SLACK = 1.6
# A value that many rows share takes at most this much of [0, 1], which leaves the resolution to the others.
_LARGEST_TIE = 0.1
# A function is centred if its mean is this many standard errors. Centring by noise would spoil an exact sparsity.
_OFF_CENTRE = 4
# An indicator's height, at which a level with half the rows has unit variance. Rare levels are shrunk more.
_HEIGHT = 2.0
# A tile of function values has about this many entries, and between so many rows.
_TILE_ENTRIES, _FEWEST_ROWS, _MOST_ROWS = 2**18, 256, 1024
# A category has functions for at most so many levels, each with at least so many rows.
MOST_LEVELS, RAREST_LEVEL = 255, 2


@dataclass(frozen=True, eq=False)
class Attribute(Saveable, kind="fourier.attribute"):
    """The functions of one column, in order: those of its family, the straight line if any, the blank's if any."""

    family: str
    count: int  # functions of the family
    knots: Array  # (2, n): values, and their places in [0, 1]; for a period, one period; or (1, n), the levels
    wraps: bool = False  # whether values beyond the knots continue periodically, and are not clamped
    line: tuple[float, float] | None = None  # centre and scale of the value itself, where the curve bends
    blank: bool = False
    means: Array | None = None

    @classmethod
    def numeric(cls, values: Array, family: str, degree: int, scaling: str, period: float | None) -> "Attribute":
        present = np.sort(values[~np.isnan(values)])
        unique, counts = np.unique(present, return_counts=True)
        blank = 0 < len(present) < len(values)
        if period is not None:
            count = min(2 * degree, len(unique) // 2 * 2)
            return cls("periodic", count, np.array([[0, period], [0, 1.0]]), True, None, blank).centred(values)
        if len(unique) < 2:
            return cls(family, 0, np.array([[0, 1.0], [0, 1.0]]), blank=blank).centred(values)
        knots = _curve(unique, counts) if scaling == "quantile" else np.array([unique[[0, -1]], [0, 1.0]])
        count = min(2 * degree, len(unique) // 2 * 2) if family == "periodic" else min(degree, len(unique) - 1)
        line = None
        if knots.shape[1] > 2 and family != "periodic":
            span = unique[-1] - unique[0]
            line = (float(present.mean()), float((present / span).std() * span))
        return cls(family, count, knots, False, line, blank).centred(values)

    @classmethod
    def categorical(cls, codes: Array) -> "Attribute":
        present = codes[~np.isnan(codes)]
        unique, counts = np.unique(present, return_counts=True)
        common = highest(counts, min(MOST_LEVELS, int(np.count_nonzero(counts >= RAREST_LEVEL))))
        # Of two levels, the indicator of one says all.
        count = len(unique) - 1 if 0 < len(common) == len(unique) <= 2 else len(common)
        return cls("levels", count, unique[common][None], blank=0 < len(present) < len(codes)).centred(codes)

    def centred(self, values: Array) -> "Attribute":
        sums = np.zeros(self.size)
        for start in range(0, len(values), 4096):
            part = values[start : start + 4096]
            table = np.empty((self.size, len(part)))
            replace(self, means=np.zeros(self.size)).fill(part, table)
            sums += table.sum(axis=1)
        present = max(
            1, int(np.count_nonzero(np.isin(values, self.knots) if self.family == "levels" else values == values))
        )
        means = sums / present
        if self.family != "levels":
            means[np.abs(means) < _OFF_CENTRE / math.sqrt(present)] = 0
        if self.blank:
            means[-1] = sums[-1] / len(values)
        return replace(self, means=means)

    @property
    def size(self) -> int:
        return self.count + (self.line is not None) + self.blank

    @property
    def degrees(self) -> Array:
        own = np.arange(self.count)
        degrees = own // 2 + 1 if self.family == "periodic" else own * (self.family != "levels") + 1
        return np.concatenate([degrees, np.ones(self.size - self.count, int)])

    def fill(self, values: Array, table: Array, count: int | None = None) -> None:
        """Writes a row of `table` for each function, leaving out those of the family after the first `count`."""
        assert self.means is not None
        own = table[: self.count if count is None else count]
        if self.family == "levels":
            _indicators(values, self.knots[0], self.means, own)
        elif len(own):
            places = values % self.knots[0, 1] / self.knots[0, 1] if self.wraps else _along(values, *self.knots)
            _recurrence(FAMILIES.index(self.family), places, self.means, own)
        _finish(values, self.knots[0], self.line, self.blank, self.means, table, self.count)


def _curve(unique: Array, counts: Array) -> Array:
    """Knots of the distribution function, as few as its sampling error allows (the rule of Douglas and Peucker)."""
    masses = np.minimum(counts / counts.sum(), _LARGEST_TIE)
    places = np.cumsum(masses) - masses / 2
    places = (places - places[0]) / (places[-1] - places[0])
    chosen, slack = [0, len(unique) - 1], _CURVE_SLACK / math.sqrt(counts.sum())
    while len(chosen) <= _QUANTILES:
        misses = np.abs(np.interp(unique, unique[chosen], places[chosen]) - places)
        if misses.max() <= max(slack, 0.25 / _QUANTILES):
            break
        chosen = sorted([*chosen, int(misses.argmax())])
    return np.array([unique[chosen], places[chosen]])


@jit_reordered
def _along(values: Array, knots: Array, places: Array) -> Array:
    """`np.interp`, as a sum of ramps, since that vectorises and a search does not."""
    found = np.full(len(values), places[0])
    for k in range(len(knots) - 1):
        low, width = knots[k], knots[k + 1] - knots[k]
        slope = (places[k + 1] - places[k]) / width
        for i in range(len(values)):
            found[i] += min(max(values[i] - low, 0.0), width) * slope
    return found


@jit
def _indicators(values: Array, levels: Array, means: Array, table: Array) -> None:
    known = np.zeros(len(values))
    for level in levels:
        for i in range(len(values)):
            known[i] += values[i] == level
    for row in range(len(table)):
        level, mean, own = levels[row], means[row], table[row]
        for i in range(len(values)):
            own[i] = (_HEIGHT * (values[i] == level) - mean) * known[i]


@jit
def _finish(values: Array, knots: Array, line: Any, blank: bool, means: Array, table: Array, count: int) -> None:
    """Writes the straight line and the blank's indicator, and clears the other functions at the blanks."""
    if line is not None:
        for i in range(len(values)):
            table[count, i] = (min(max(values[i], knots[0]), knots[-1]) - line[0]) / line[1]
    for i in range(len(values)):
        if math.isnan(values[i]):
            table[:, i] = 0.0
    if blank:
        for i in range(len(values)):
            table[-1, i] = _HEIGHT * math.isnan(values[i]) - means[-1]


@jit_reordered
def _cosines(places: Array, out: Array) -> None:
    """cos(π u) for u in [0, 1], by the series of the sine about 1/2, which unlike the C library's vectorises."""
    for i in range(len(places)):
        x, total = math.pi * (0.5 - places[i]), 0.0
        for term in _SINE_SERIES:
            total = total * (x * x) + term
        out[i] = x * total


@jit
def _recurrence(family: int, places: Array, means: Array, table: Array) -> None:
    """Each family has f[k+1] = a_k t f[k] - b_k f[k-1]; the periodic one twice, for cosines and for sines."""
    chains = 2 if family == _PERIODIC else 1
    t, before, current = np.empty(len(places)), np.empty(len(places)), np.empty(len(places))
    if family == _LEGENDRE:
        t[:] = 2 * places - 1
    else:
        _cosines(places, t)
    if family == _PERIODIC:
        t[:] = 2 * t * t - 1
    for chain in range(chains):
        for i in range(len(places)):
            before[i] = 1 - chain
            current[i] = math.sin(2 * math.pi * places[i]) if chain else t[i]
        for row in range(chain, len(table), chains):
            k, mean = row // chains + 1, means[row]
            scale, a, b = math.sqrt(2), 2.0, 1.0
            if family == _LEGENDRE:
                scale, a, b = math.sqrt(2 * k + 1), (2 * k + 1) / (k + 1), k / (k + 1)
            for i in range(len(places)):
                table[row, i] = scale * current[i] - mean
                before[i], current[i] = current[i], a * t[i] * current[i] - b * before[i]


@dataclass(frozen=True, eq=False)
class Basis(Saveable, kind="fourier.basis"):
    """All attributes. A term is a row of integers: for each attribute, 0 or the number of a function, from 1."""

    attributes: tuple[Attribute, ...]

    @cached_property
    def starts(self) -> Array:
        """A table has a row of ones, and then each attribute's functions from these rows on."""
        return np.cumsum([1, *(attribute.size for attribute in self.attributes)])

    @cached_property
    def row_degrees(self) -> Array:
        return np.concatenate([[0], *(attribute.degrees for attribute in self.attributes)])

    @cached_property
    def row_attributes(self) -> Array:
        """Whose each row is, after the row of ones."""
        return np.repeat(np.arange(len(self.attributes)), np.diff(self.starts))

    def rows(self, terms: Array) -> Array:
        return np.where(terms > 0, terms + self.starts[:-1] - 1, 0)

    def degrees(self, terms: Array) -> Array:
        degrees: Array = self.row_degrees[self.rows(terms)]
        return degrees

    def factors(self, terms: Array) -> Array:
        """The rows of the table that each term multiplies, padded with the row of ones."""
        order = max(1, int(np.count_nonzero(terms, axis=1).max(initial=0)))
        return np.ascontiguousarray(np.sort(self.rows(terms), axis=1)[:, : -order - 1 : -1])

    def tiles(self, points: Array, needed: Array) -> Iterator[tuple[slice, Array]]:
        """The table for each run of points, in one reused array. Only the `needed` rows are sure to be filled."""
        rows = np.unique(needed[needed > 0])
        owners, own = self.row_attributes[rows - 1], np.array([attribute.count for attribute in self.attributes])
        numbers, counts = rows + 1 - self.starts[owners], np.zeros(len(own), int)
        np.maximum.at(counts, owners, np.where(numbers <= own[owners], numbers, 0))
        used = np.unique(owners).tolist()
        step = int(np.clip(_TILE_ENTRIES // self.starts[-1], _FEWEST_ROWS, _MOST_ROWS))
        table = np.empty((0, 0))
        for start in range(0, len(points), step):
            columns = np.ascontiguousarray(points[start : start + step].T, np.float64)
            if table.shape[1] != columns.shape[1]:
                table = np.empty((self.starts[-1], columns.shape[1]))
                table[0] = 1
            for axis in used:
                self.attributes[axis].fill(
                    columns[axis], table[self.starts[axis] : self.starts[axis + 1]], counts[axis]
                )
            yield slice(start, start + step), table

    def values(self, terms: Array, coefficients: Array, points: Array) -> Array:
        """Σ coefficients · terms, (points, outputs)."""
        values, factors = np.empty((len(points), coefficients.shape[1])), self.factors(terms)
        for tile, table in self.tiles(points, factors):
            values[tile] = series(table, factors, coefficients).T
        return values


@jit
def products(table: Array, factors: Array) -> Array:
    """The value of each term at each point of a table."""
    values = np.empty((len(factors), table.shape[1]))
    for term in range(len(factors)):
        _product(table, factors[term], values[term])
    return values


@jit
def _product(table: Array, rows: Array, value: Array) -> None:
    first, second = table[rows[0]], table[rows[1] if len(rows) > 1 else 0]
    for i in range(len(value)):
        value[i] = first[i] * second[i]
    for row in rows[2:]:
        if row:
            factor = table[row]
            for i in range(len(value)):
                value[i] *= factor[i]


@jit_reordered
def series(table: Array, factors: Array, coefficients: Array) -> Array:
    """Σ coefficients · terms, (outputs, points). Each point's sum runs in the same order, whatever its neighbours."""
    sums, value = np.zeros((coefficients.shape[1], table.shape[1])), np.empty(table.shape[1])
    for term in range(len(factors)):
        _product(table, factors[term], value)
        for output in range(len(sums)):
            total, weight = sums[output], coefficients[term, output]
            for i in range(len(value)):
                total[i] += weight * value[i]
    return sums
