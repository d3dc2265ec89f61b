"""Fits a sparse series to a table of any length.

Terms are sought on a sample, where a sweep is cheap, and then carried to larger samples and to all the rows, which
decide the size, the penalty and the coefficients. So the whole table is read a few times only.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from distkern.arrays import Array, to_host
from distkern.config import memory_budget
from distkern.engine import Block, Work, fold, take
from distkern.fourier import ridge
from distkern.fourier.bases import Attribute, Basis
from distkern.fourier.frequencies import row_keys
from distkern.fourier.index_sets import IndexSet
from distkern.fourier.link import Link, all_classes
from distkern.fourier.models import Series
from distkern.fourier.passes import Equations, Rows
from distkern.fourier.selection import Fit, Selector

MOST_CLASSES = 256
# Rows of the first sample, and the factor to each next one. A sample is skipped if the table is under twice its size.
_FIRST_ROWS, _MORE_ROWS = 2**15, 8
# The most sweeps on each later sample, and on the whole table.
_LATER_SWEEPS = 4
# Bases are compared on models of at most so many terms. If those are too few, Legendre's must win by this factor: its
# higher degrees swing at the ends of the range.
_PILOT_TERMS, _CLEAR_WIN = 100, 0.9
# A prediction may leave the range of the targets by this share of it.
_MARGIN = 0.5


@dataclass(frozen=True, eq=False)
class Settings:
    """The estimators' parameters, checked, with columns as positions."""

    families: tuple[str, ...]
    terms: int
    domain: IndexSet
    max_order: int
    penalty: str
    alpha: float | None
    scaling: str
    periods: dict[int, float]
    categorical: frozenset[int]
    incremental: bool
    sweeps: int


def _survey(classify: bool, block: Block) -> tuple[Any, ...]:
    """For the columns of X and then y: the least and greatest values, and whether there are blanks. And the labels."""
    X, y = (to_host(array) for array in block.arrays)
    ranges = [np.concatenate([pick.reduce(X), pick.reduce(y)]) for pick in (np.fmin, np.fmax)]
    labels = np.unique(y)[: MOST_CLASSES + 1] if classify else np.zeros(0)
    return np.array(ranges, np.float64), np.isnan(X).any(axis=0), labels


def _merge_surveys(left: tuple[Array, ...], right: tuple[Array, ...]) -> tuple[Array, ...]:
    ranges = np.array([np.fmin(left[0][0], right[0][0]), np.fmax(left[0][1], right[0][1])])
    return ranges, left[1] | right[1], np.union1d(left[2], right[2])[: MOST_CLASSES + 1]


def _basis(sample: Array, ranges: Array, blanks: Array, family: str, settings: Settings) -> Basis:
    attributes = []
    for axis, values in enumerate(sample.T.astype(np.float64)):
        # What the sample missed of the whole table: its extremes, and any blank.
        extremes = [value for value in ranges[:, axis] if value == value and value not in values]
        values = np.concatenate([values, extremes, [np.nan] * int(blanks[axis] and not np.isnan(values).any())])
        if axis in settings.categorical:
            attributes.append(Attribute.categorical(values))
            continue
        on_torus = family == "periodic" and ranges[0, axis] >= 0 and ranges[1, axis] <= 1 and len(np.unique(values)) > 3
        period = settings.periods.get(axis, 1.0 if on_torus else None)
        attributes.append(Attribute.numeric(values, family, settings.domain.max_frequency, settings.scaling, period))
    return Basis(tuple(attributes))


def _sample_sizes(rows: Rows) -> list[int]:
    """The first may be the whole table."""
    most = max(2**10, memory_budget() // (2 * (rows.X.row_bytes + rows.y.row_bytes + 8)))
    size, sizes = min(_FIRST_ROWS, most), []
    while 2 * size <= len(rows) and size <= most:
        sizes.append(size)
        size *= _MORE_ROWS
    return sizes or [len(rows)]


def _importance(equations: Equations, coefficients: Array) -> tuple[Array, Array]:
    """Each set of attributes, and its share of the variances of the model's parts."""
    gram, uses = equations.grams.sum(axis=0) / equations.counts.sum(), equations.terms > 0
    _, first, group = np.unique(row_keys(uses), return_index=True, return_inverse=True)
    variances = np.zeros(len(first))
    for number in range(len(first)):
        own = np.flatnonzero(group == number)
        part = coefficients[own]
        variances[number] = np.vdot(part, gram[np.ix_(own, own)] @ part) - np.sum((gram[0, own] @ part) ** 2)
    order = [number for number in np.argsort(-variances, kind="stable") if first[number]]
    variances = np.maximum(variances[order], 0)
    return uses[first[order]], variances / (variances.sum() or 1)


def _pilot(selectors: list[Selector], sweeps: int) -> tuple[int, Fit, bool]:
    """Which basis is best, a start in it, and whether further sweeps can add to that."""
    if len(selectors) == 1:
        return 0, selectors[0].constant(), True
    pilots = [
        replace(each, most=min(each.most, _PILOT_TERMS)).sweep(each.constant(), sweeps, True) for each in selectors
    ]
    crowded = [len(pilot.equations) == _PILOT_TERMS for pilot in pilots]
    best = int(pilots[1].loss < pilots[0].loss * (_CLEAR_WIN if crowded[1] else 1))
    return best, pilots[best], crowded[best]


def fit_series(rows: Rows, settings: Settings, classify: bool) -> tuple[Series, Any]:
    """The model, and for a classifier the labels that y holds."""
    dim, work = rows.X.dimension, Work("survey", 2e-9 * rows.X.dimension, rows.X.dimension + 16)
    ranges, blanks, classes = fold(partial(_survey, classify), [rows.X, rows.y], work, _merge_surveys)
    if classify:
        _check_classes(classes)
    sizes = _sample_sizes(rows)
    sample = rows.sample(sizes[0])
    X, y = (take(points, np.arange(len(sample))) for points in (sample.X, sample.y))
    low, high = ranges[:, dim:]
    span = np.where(high > low, high - low, 1)
    relative = (y - low) / span
    centre, scale = low + span * relative.mean(axis=0), span * np.where(relative.std(axis=0), relative.std(axis=0), 1)
    units: dict[str, Any] = {"classes": classes} if classify else {"centre": centre, "scale": scale}
    rows, sample = replace(rows, **units), replace(sample, **units)

    def selector(part: Rows, basis: Basis) -> Selector:
        most = min(settings.terms, len(part) // 2 + 1)
        return Selector(part, basis, settings.domain, most, settings.max_order, settings.penalty, settings.alpha)

    selectors = [selector(sample, _basis(X, ranges, blanks, family, settings)) for family in settings.families]
    best, fit, unfinished = _pilot(selectors, settings.sweeps or _LATER_SWEEPS)
    last, basis = selectors[best], selectors[best].basis
    if settings.incremental:
        # What the pass misses it never finds, so it needs all the rows.
        last = selector(rows, basis)
        fit = last.sweep(last.by_attributes(last.constant()), settings.sweeps)
    else:
        fit = last.sweep(fit, settings.sweeps) if unfinished else fit
        for size in [*sizes[1:], len(rows)] if sizes[0] < len(rows) else []:
            sample = rows.sample(size) if size < len(rows) else sample
            last = selector(sample if size < len(rows) else rows, basis)
            fit = last.carried(fit, min(settings.sweeps, _LATER_SWEEPS))
    fit = last.without_idle_attributes(fit)

    equations, link = fit.equations, None
    penalties = fit.alpha * len(rows) * last.weights(basis.degrees(equations.terms))
    coefficients = ridge.solve(equations.grams.sum(axis=0), equations.moments.sum(axis=0), penalties)
    groups, shares = _importance(equations, coefficients)
    points, targets = sample.whole()[1]
    scores, count = basis.values(equations.terms, fit.coefficients, points), max(1, len(points))
    if classify:
        link = Link.fitted(scores, targets.T)
        error = np.count_nonzero(link(scores).argmax(axis=1) != all_classes(targets.T).argmax(axis=1)) / count
        bounds = np.array([[-_MARGIN], [1 + _MARGIN]])
    else:
        error = scale.max() * np.linalg.norm((scores - targets.T) * (scale / scale.max())) / np.sqrt(count * len(scale))
        coefficients *= scale
        coefficients[0] += centre
        bounds = np.array([low - _MARGIN * (high - low), high + _MARGIN * (high - low)])
    family, terms = settings.families[best], equations.terms
    return Series(family, basis, terms, coefficients, bounds, link, fit.alpha, float(error), groups, shares), classes


def _check_classes(classes: Array) -> None:
    if len(classes) < 2:
        raise ValueError("y has only one class, but a classifier needs two or more.")
    if len(classes) > MOST_CLASSES or (classes != np.rint(classes)).any():
        raise ValueError(
            f"y must be the labels of at most {MOST_CLASSES} classes, but it has more values, or continuous ones. "
            "To predict a quantity, use SparseFourierRegressor (--task regression)."
        )
