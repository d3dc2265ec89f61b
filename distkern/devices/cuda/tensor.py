"""The float32 sum on tensor cores, for the points at which that keeps the float32 promise.

About a centre, the expansion q = |x|² + |y|² - 2x·y is off by at most ε(|x|² + |y|²), which changes a kernel value by
that times g(q) = |d log K / dq|. Two rules keep the change within the promise:

- Only points within a radius R of the centre take part, so the error in q is at most 2εR². No float16 overflows,
  either. The pairs of all other points are summed from differences.
- For a kernel with a cusp or a pole, where g is unbounded, the loop redoes from differences each pair with
  q < θ|y|². Since |x| ≤ |y| + √q, the others have |x|² + |y|² ≤ (5 + 2.25/θ) q, and so a small relative error in q.
"""

import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from distkern.arrays import Array, module_of, to_host
from distkern.devices.base import SINGLE_TOLERANCE
from distkern.devices.cuda.programs import (
    THREADS,
    Program,
    constants_of,
    cut_sources,
    in_groups,
    in_tiles,
    padded_rows,
)
from distkern.devices.framed import Framed
from distkern.devices.frames import DOUBLE, SINGLE
from distkern.kernels import Kernel
from distkern.kernels.formula import Formula

# The rest of the promise is left to the profile and the sum in float32.
_ALLOWED = 0.7 * SINGLE_TOLERANCE
# The worst case of ε in units of 2⁻²⁴: 4 for the split, 4 for the dropped low·low product, 20 for the tensor core's
# truncation and 4 for the norms. Each step of 16 columns adds one.
_ROUNDINGS = 32
# Rows of each side from which the centre, the radius and the share of near pairs are judged.
_SAMPLE = 128
# The radius is scaled to this, a quarter of float16's largest number, so that few low parts underflow.
_PACKED_RADIUS = 2.0**14
# In units of the radius, a point nearer to the centre than this has low parts that underflow, and counts as this far.
_NEAREST = 2.0**-10
# The radius exceeds that of most points by at most this factor, and stays in a range that is safe in float32.
_MOST_SLACK, _LEAST_RADIUS = 8, 1e-9
# Differences are faster if the radius takes in fewer of the pairs than this, or if more of them have to be redone.
_LEAST_INSIDE, _MOST_NEAR = 1 / 4, 1 / 512


@dataclass(frozen=True)
class Limits:
    radius: float  # R, in units of the scale
    near: float  # θ; 0 for a smooth kernel


@lru_cache(maxsize=128)
def limits(kernel: Kernel, steps: int) -> Limits:
    """The largest R, and the least θ, for which the bounds above keep the promise at every distance."""
    if kernel.decays and kernel.steepness == math.inf:
        return Limits(0, 0)
    epsilon = (_ROUNDINGS + steps) * 2.0**-24
    q = np.geomspace(1e-30, 1e30, 2001)
    with np.errstate(all="ignore"):
        size, slope = kernel.profile(q), np.abs(kernel.slope(q))
        # Near a zero of the kernel the promise is relative to |K| + r|K′|.
        size = np.abs(size) + 2 * q * slope if size.min() < 0 < size.max() else np.abs(size)
        g = np.where(size > 1e-300, slope / size, 0)
    near = 0.0
    if not (kernel.decays and kernel.roughness >= 2):
        # This θ makes the pairs that are not redone safe at any radius wherever q·g ≤ 1/2, as for the energy kernel.
        ratio = 1.99 * _ALLOWED / epsilon
        if ratio < 8:
            return Limits(0, 0)
        near, g = 2.25 / (ratio - 5), np.where(ratio * epsilon * q * g > _ALLOWED, g, 0)
    return Limits(math.sqrt(_ALLOWED / (2 * epsilon * g.max())) if g.any() else math.inf, near)


def _shape(steps: int, columns: int) -> tuple[int, int, int]:
    """M_TILES, N_TILES and HELD: the most that fits in a thread's registers."""
    if steps <= 2:
        return 4 if columns == 1 else 2, 2, steps
    return (2, 2 if steps <= 4 else 1, steps) if steps <= 8 else (2, 4, 0)


def program(formula: Formula, steps: int, columns: int, rough: bool) -> Program:
    # Rounding can make q negative, which only a root or a logarithm minds.
    clamped = not rough and any(step[0] in ("sqrt", "log") for step in formula.steps)
    names = ("M_TILES", "N_TILES", "HELD", "COLUMNS", "ROUGH", "CLAMPED")
    values = (*_shape(steps, columns), columns, int(rough), int(clamped))
    return Program("tensor.cu", SINGLE, tuple(zip(names, values, strict=True)), formula.steps)


def _sample(points: Array, offset: float) -> Array:
    stride = max(1, len(points) // _SAMPLE)
    return to_host(points[int(offset * stride) :: stride]).astype(DOUBLE)


@dataclass(frozen=True, eq=False)
class Ball:
    """The points whose pairs go to the tensor cores."""

    centre: Array
    inverse: Array  # of the kernel's scale, for each column
    radius: float
    near: float

    @classmethod
    def around(cls, framed: Framed) -> "Ball | None":
        """None if a sample shows that it would not pay. The sample decides the speed alone, never the accuracy."""
        width = framed.sources.shape[1]
        allowed = limits(framed.kernel, -(-width // 16))
        inverse = 1 / np.broadcast_to(framed.kernel.lengths, width)
        # Different rows, in case the targets are the sources.
        x, y = _sample(framed.sources, 0), _sample(framed.targets, 0.5)
        centre = np.median(np.concatenate([x, y]), axis=0)
        x, y = (x - centre) * inverse, (y - centre) * inverse
        xx, yy = (x * x).sum(axis=1), (y * y).sum(axis=1)
        usual = math.sqrt(max(np.quantile(xx, 0.9), np.quantile(yy, 0.9)))
        ball = cls(centre, inverse, min(allowed.radius, max(_MOST_SLACK * usual, _LEAST_RADIUS)), allowed.near)
        # With a margin, so that these rows are inside by the device's rounding too, and neither side is left empty.
        inside = np.maximum(yy[:, None], xx) < 0.999 * ball.radius**2
        near = inside & (yy[:, None] + xx - 2 * y @ x.T < ball.near_limits(yy)[:, None])
        pays = inside.mean() >= _LEAST_INSIDE and not (ball.near and near.mean() > _MOST_NEAR)
        return ball if pays and ball.radius >= _LEAST_RADIUS else None

    def near_limits(self, norms: Array) -> Array:
        return self.near * (norms + (_NEAREST * self.radius) ** 2)

    def _scaled(self, points: Array) -> tuple[Array, Array]:
        """The points about the centre in units of the scale, and their squared norms, in float64."""
        xp = module_of(points)
        scaled = (points - xp.asarray(self.centre)) * xp.asarray(self.inverse)
        return scaled, (scaled * scaled).sum(axis=1)

    def split(self, points: Array) -> tuple[Array, Array]:
        """The row numbers of the points inside, and of those outside."""
        xp, inside = module_of(points), self._scaled(points)[1] <= self.radius**2
        return xp.flatnonzero(inside), xp.flatnonzero(~inside)

    def _packed(self, points: Array, multiple: int, halves: int, order: tuple[int, ...]) -> tuple[Array, Array, Array]:
        """The fragments, the norms and the rows. `order` arranges the fragments' axes, from these:

        0: high or low part, 1: tile, 2: half of the tile, 3: point, 4: step, 5: lane, 6: pair of columns, 7: column.
        """
        xp, rows = module_of(points), padded_rows(points, multiple)
        scaled, norms = self._scaled(rows)
        whole = padded_rows((scaled * (_PACKED_RADIUS / self.radius)).T, 16, 0).T
        parts = xp.empty((2, *whole.shape), np.float16)
        parts[0] = whole
        parts[1] = whole - parts[0]
        fragments = xp.ascontiguousarray(
            parts.reshape(2, -1, halves, 8, whole.shape[1] // 16, 4, 2, 2).transpose(order)
        )
        # Only a rough kernel reads the rows.
        return fragments, norms.astype(SINGLE), (rows if self.near else rows[:1]).astype(DOUBLE, copy=False)

    def sums(self, formula: Formula, sources: Array, targets: Array, weights: Array) -> Array:
        """K(targets, sources) @ weights, for points inside."""
        xp, width = module_of(sources), sources.shape[1]
        grouped, columns = in_groups(weights)
        steps, outputs = -(-width // 16), grouped.shape[1]
        m_tiles, n_tiles, _ = _shape(steps, columns)
        block, turn = THREADS // 32 * 16 * m_tiles, 8 * n_tiles
        y = self._packed(targets, block, 2, (1, 0, 4, 3, 5, 6, 2, 7))
        x = self._packed(sources, turn, 1, (1, 4, 3, 5, 0, 6, 2, 7))
        blocks, turns = len(y[1]) // block, len(x[1]) // turn
        spans, span = cut_sources(turns, blocks * outputs // columns, outputs * blocks * block)
        out = xp.zeros((spans, outputs, blocks * block))
        program(formula, steps, columns, self.near > 0).launch(
            (blocks, spans, outputs // columns),
            *y,
            *x,
            self.near_limits(y[1]).astype(SINGLE, copy=False),
            xp.asarray(self.inverse),
            constants_of(xp, formula, SINGLE),
            np.float32(-2 * (self.radius / _PACKED_RADIUS) ** 2),
            width,
            turns,
            span,
            in_tiles(padded_rows(grouped, turn, 0), 8),
            out,
        )
        sums: Array = out.sum(axis=0)[: weights.shape[1], : len(targets)].T
        return sums
