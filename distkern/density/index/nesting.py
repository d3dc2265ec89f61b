"""The nested coresets of one cell: an order of some of its points in which every prefix of 32 · 2^j stands for all.

Each level is a halving of the one before by a balancing walk. For points within r of the centre and queries beyond
R = ρr, the kernel G(|p - q|²) is an inner product of features whose Gram matrix on the points is

    G(|p|² + |p'|² - 2ρ p·p' + R² - r²),

with squared norms of at most G((R - r)²) and not G(0). This is the modified feature map of Charikar, Kapralov and
Waingarten, in a closed form for kernels that are mixtures of Gaussians.
"""

import numpy as np

from distkern.arrays import Array
from distkern.coresets.halving import halve
from distkern.devices import CPU, DOUBLE_TOLERANCE, SINGLE_TOLERANCE
from distkern.devices.cpu.cells import GROUP
from distkern.kernels import Kernel, Riesz

# ρ: queries count as far from this many radii on.
_FAR = 2.0
# Rows that enter the first halving, and that one walk balances: its matrix then stays in the second-level cache.
_MOST_DRAWN, _BLOCK = 2048, 512
# The sizes of the nested coresets.
LEVELS = GROUP << np.arange(5)
# Trial queries: so many at each of these multiples of a point's offset from the centre.
_TRIALS, _SHELLS = 16, np.array([-1.0, 1.5, -3.0])
# No coreset is taken to err less, or more, than these multiples of what a random sample does.
_SAVINGS_RANGE = (0.15, 1.5)


def far_gram(kernel: Kernel, points: Array) -> Array:
    """The modified Gram matrix of points about the origin, as the kernel between two liftings by two columns."""
    squares = np.square(points).sum(axis=1)
    lift = np.sqrt((_FAR - 1) * (squares.max() - squares) + (_FAR - 1) ** 2 * squares.max() / 2)
    left, right = (np.column_stack([_FAR**0.5 * points, *pair]) for pair in [(lift, 0 * lift), (0 * lift, lift)])
    return CPU.matrix(kernel, left, right, SINGLE_TOLERANCE)


def _gram(kernel: Kernel, points: Array) -> Array:
    """The modified features beside the plain ones, since queries within the cell read its coresets too."""
    near, far = CPU.matrix(kernel, points, points, SINGLE_TOLERANCE), far_gram(kernel, points)
    far *= 1 / max(float(far.diagonal().max()), 1e-30)
    near += far
    return near


def nested_coresets(kernel: Kernel, points: Array, weights: Array, size: int, rng: np.random.Generator) -> Array:
    """`size` row numbers, of equal weight, so that a heavy row may repeat. Points are centred, and the scale is 1."""
    # Only an even halving is unbiased, and a bias would add up over cells. So a systematic draw gives a power of two,
    # by repeating some rows, which adds less noise than dropping some.
    count = min(max(1 << (len(points) - 1).bit_length(), 2 * size), _MOST_DRAWN)
    shuffle = rng.permutation(len(points))
    ends = np.cumsum(weights[shuffle])
    order = rng.permutation(shuffle[np.searchsorted(ends[:-1], (np.arange(count) + rng.random()) * (ends[-1] / count))])
    while count > GROUP:
        blocks = np.split(points[order[:count]], max(1, count // _BLOCK))
        kept = np.concatenate([halve(_gram(kernel, block), rng, halver="greedy", passes=1) for block in blocks])
        order[:count] = np.concatenate([order[:count][kept], order[:count][~kept]])
        count //= 2
    return order[:size]


def measure_savings(kernel: Kernel, points: Array, weights: Array, coreset: Array, rng: np.random.Generator) -> Array:
    """For each level, its error over that of a random sample, on trial queries in the shell where that is largest.

    A query can see only the scatter of the kernel's values, which does not show what the balancing has saved.
    """
    queries = points[rng.integers(len(points), size=_TRIALS * len(_SHELLS))] * _SHELLS.repeat(_TRIALS)[:, None]
    shares = weights / weights.sum()
    truths = CPU.sums(kernel, points, queries, shares[:, None], DOUBLE_TOLERANCE)
    means = np.square(queries).sum(axis=1, keepdims=True) + shares @ np.square(points).sum(axis=1)
    errors = CPU.matrix(kernel, queries, coreset, DOUBLE_TOLERANCE) - truths
    offsets = CPU.matrix(Riesz(2), queries, coreset, DOUBLE_TOLERANCE) + means
    sizes = LEVELS[len(coreset) >= LEVELS]
    with np.errstate(all="ignore"):
        errors /= truths
        terms = np.stack([errors, offsets, errors**2, offsets**2, errors * offsets])
        v, u, vv, uu, uv = np.add.reduceat(terms, [0, *sizes[:-1]], axis=2).cumsum(axis=2) / sizes
        slopes = (uv - u * v) / (uu - u * u)
        ratios = (v - slopes * u) ** 2 * (sizes - 2) / (vv - v * v - slopes * (uv - u * v))
        worst = np.sqrt(ratios.reshape(len(_SHELLS), _TRIALS, -1).mean(axis=1).max(axis=0))
    savings = np.ones(len(LEVELS))
    savings[: len(sizes)] = np.clip(np.nan_to_num(worst, nan=1.0), *_SAVINGS_RANGE)
    return savings
