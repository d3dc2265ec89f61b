"""Finds the pairs of a block that tensor.cu can sum within the float32 promise, and lays them out for it."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from distkern.arrays import Array, module_of, to_host
from distkern.devices.cuda.expansion import Rule, rules, tail_limits
from distkern.devices.cuda.programs import (
    THREADS,
    Program,
    constants_of,
    cut_sources,
    in_groups,
    in_tiles,
    padded_rows,
)
from distkern.devices.frames import DOUBLE, SINGLE
from distkern.kernels import Kernel
from distkern.kernels.formula import Formula

# Rows of each side from which the centre, the radius and the share of pairs to redo are judged. They decide the speed
# alone, never the accuracy.
_SAMPLE = 128
# The radius is scaled to this, a quarter of float16's largest number, so that few low parts underflow.
_PACKED_RADIUS = 2.0**14
# In units of the radius, a point nearer to the centre than this has low parts that underflow, and counts as this far.
_NEAREST = 2.0**-10
# The radius exceeds that of most points by at most this factor, and stays in a range that is safe in float32.
_MOST_SLACK, _LEAST_RADIUS = 4, 1e-9
# A rule does not pay if its radius takes in fewer of the pairs than this, or if more of them have to be redone.
_LEAST_INSIDE, _MOST_REDONE = 1 / 2, 1 / 256
# One source in so many bounds the sums from below for the tail rule. More would lower the limits, but cost more.
_PILOT_STRIDE = 8


def _shape(steps: int, columns: int) -> tuple[int, int, int]:
    """M_TILES, N_TILES and HELD: the most that fits in a thread's registers."""
    if steps <= 2:
        return 4 if columns == 1 else 2, 2, steps
    return (2, 2 if steps <= 4 else 1, steps) if steps <= 8 else (2, 4, 0)


def program(formula: Formula, steps: int, columns: int, redoes: bool) -> Program:
    names = ("M_TILES", "N_TILES", "HELD", "COLUMNS", "REDOES")
    values = (*_shape(steps, columns), columns, int(redoes))
    return Program("tensor.cu", SINGLE, tuple(zip(names, values, strict=True)), formula.steps)


def _samples(sources: Array, *of_targets: Array) -> list[Array]:
    """In float64 on the host. The two sides give different rows, in case the targets are the sources."""
    source_stride, stride = (max(1, len(rows) // _SAMPLE) for rows in (sources, of_targets[0]))
    picked = sources[::source_stride], *(rows[stride // 2 :: stride] for rows in of_targets)
    return [to_host(rows).astype(DOUBLE) for rows in picked]


def _scaled(points: Array, centre: Array, inverse: Array) -> tuple[Array, Array]:
    """The points about the centre in units of the scale, and their squared norms, in float64."""
    xp = module_of(points)
    scaled = (points - xp.asarray(centre)) * xp.asarray(inverse)
    return scaled, (scaled * scaled).sum(axis=1)


@dataclass(frozen=True, eq=False)
class Ball:
    """The points whose pairs go to the tensor cores."""

    kernel: Kernel
    formula: Formula
    rule: Rule
    centre: Array
    inverse: Array  # of the kernel's scale, for each column
    radius: float

    @property
    def _steps(self) -> int:
        return -(-len(self.centre) // 16)

    def split(self, points: Array) -> tuple[Array, Array, Array]:
        """The row numbers of the points inside and of those outside, and the squared norms inside."""
        xp, norms = module_of(points), _scaled(points, self.centre, self.inverse)[1]
        inside = xp.flatnonzero(norms <= self.radius**2)
        return inside, xp.flatnonzero(norms > self.radius**2), norms[inside]

    def limits(self, sources: Array, targets: Array, weights: Array, source_norms: Array, norms: Array) -> Array:
        """For each target, the q under which its pairs are redone."""
        xp, norms = module_of(norms), norms + (_NEAREST * self.radius) ** 2
        if not self.rule.tail:
            return self.rule.near * norms
        totals = abs(weights).sum(axis=0, dtype=DOUBLE)
        pilot = (abs(weights[::_PILOT_STRIDE]) / xp.where(totals > 0, totals, 1.0)).astype(SINGLE)
        shares = replace(self, rule=Rule(self.radius)).sums(
            sources[::_PILOT_STRIDE], targets, pilot, xp.zeros(len(targets))
        )
        least = xp.where(totals > 0, shares, 1.0).min(axis=1)
        return tail_limits(self.kernel, self._steps, norms + source_norms.max(), least)

    def redone_share(self, sources: Array, targets: Array, limits: Array) -> float:
        x, y, limits = _samples(sources, targets, limits)
        (x, xx), (y, yy) = (_scaled(points, self.centre, self.inverse) for points in (x, y))
        return float((yy[:, None] + xx - 2 * y @ x.T < limits[:, None]).mean())

    def _packed(self, points: Array, multiple: int, halves: int, order: tuple[int, ...]) -> tuple[Array, Array, Array]:
        """The fragments, the norms and the rows. `order` arranges the fragments' axes, from these:

        0: high or low part, 1: tile, 2: half of the tile, 3: point, 4: step, 5: lane, 6: pair of columns, 7: column.
        """
        xp, rows = module_of(points), padded_rows(points, multiple)
        scaled, norms = _scaled(rows, self.centre, self.inverse)
        whole = padded_rows((scaled * (_PACKED_RADIUS / self.radius)).T, 16, 0).T
        parts = xp.empty((2, *whole.shape), np.float16)
        parts[0] = whole
        parts[1] = whole - parts[0]
        fragments = xp.ascontiguousarray(parts.reshape(2, -1, halves, 8, self._steps, 4, 2, 2).transpose(order))
        return fragments, norms.astype(SINGLE), (rows if self.rule.redoes else rows[:1]).astype(DOUBLE, copy=False)

    def sums(self, sources: Array, targets: Array, weights: Array, limits: Array) -> Array:
        """K(targets, sources) @ weights, for points inside."""
        xp = module_of(sources)
        grouped, columns = in_groups(weights)
        m_tiles, n_tiles, _ = _shape(self._steps, columns)
        block, turn, outputs = THREADS // 32 * 16 * m_tiles, 8 * n_tiles, grouped.shape[1]
        y = self._packed(targets, block, 2, (1, 0, 4, 3, 5, 6, 2, 7))
        x = self._packed(sources, turn, 1, (1, 4, 3, 5, 0, 6, 2, 7))
        blocks, turns = len(y[1]) // block, len(x[1]) // turn
        spans, span = cut_sources(turns, blocks * outputs // columns, outputs * blocks * block)
        out = xp.zeros((spans, outputs, blocks * block))
        program(self.formula, self._steps, columns, self.rule.redoes).launch(
            (blocks, spans, outputs // columns),
            *y,
            *x,
            padded_rows(limits.astype(SINGLE), block, 0),
            xp.asarray(self.inverse),
            constants_of(xp, self.formula, SINGLE),
            np.float32(-2 * (self.radius / _PACKED_RADIUS) ** 2),
            len(self.centre),
            turns,
            span,
            in_tiles(padded_rows(grouped, turn, 0), 8),
            out,
        )
        sums: Array = out.sum(axis=0)[: weights.shape[1], : len(targets)].T
        return sums


def _balls(kernel: Kernel, sources: Array, targets: Array) -> list[Ball]:
    """One for each rule whose radius takes in enough of the pairs."""
    formula, width = kernel.formula("profile"), sources.shape[1]
    if formula is None:
        return []
    x, y = _samples(sources, targets)
    centre, inverse = np.median(np.concatenate([x, y]), axis=0), 1 / np.broadcast_to(kernel.lengths, width)
    xx, yy = (_scaled(points, centre, inverse)[1] for points in (x, y))
    most = max(_MOST_SLACK * math.sqrt(max(np.quantile(xx, 0.9), np.quantile(yy, 0.9))), _LEAST_RADIUS)
    balls = [Ball(kernel, formula, r, centre, inverse, min(r.radius, most)) for r in rules(kernel, -(-width // 16))]
    # With a margin, so that these rows are inside by the device's rounding too, and neither side is left empty.
    farther = np.maximum(yy[:, None], xx) * 1.001
    return [b for b in balls if b.radius >= _LEAST_RADIUS and (farther < b.radius**2).mean() >= _LEAST_INSIDE]


def sums(
    kernel: Kernel,
    sources: Array,
    targets: Array,
    weights: Array,
    by_differences: Callable[[Array, Array, Array], Array],
) -> Array | None:
    """K(targets, sources) @ weights by the first rule that pays, if any does. `by_differences` takes the pairs left."""
    for ball in _balls(kernel, sources, targets):
        (inner, outer, source_norms), (inside, outside, norms) = ball.split(sources), ball.split(targets)
        x, y, w = sources[inner], targets[inside], weights[inner]
        limits = ball.limits(x, y, w, source_norms, norms)
        if ball.rule.redoes and ball.redone_share(x, y, limits) > _MOST_REDONE:
            continue
        sums: Array = module_of(targets).empty((len(targets), weights.shape[1]))
        part = ball.sums(x, y, w, limits)
        sums[inside] = part + by_differences(sources[outer], y, weights[outer]) if len(outer) else part
        if len(outside):
            sums[outside] = by_differences(sources, targets[outside], weights)
        return sums
    return None
