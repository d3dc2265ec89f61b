"""Random walks that round shares in [0, 1] to 0 or 1, keep their total, and keep |Σ (rounded - share) φ(x)| small.

With every share ½ these are the published halvers:

- kernel halving (Dwivedi and Mackey, "Kernel Thinning", arXiv:2105.05842). For a pair with f = φ(x) - φ(x′), and the
  signed sum ψ so far, it keeps x with probability (1 - ⟨ψ, f⟩ / a) / 2, where the threshold a adapts to ψ's variance;
- the self-balancing walk, which is the same with a = max |f|²;
- the Gram-Schmidt walk, which moves all undecided points at once, in the direction that changes ψ least.

Other shares arise from weights, and from sizes that are no power of two apart. A pair then trades share until one of
the two is decided, and the other is paired with the next point.
"""

import math

import numpy as np
from scipy import linalg

from distkern.arrays import Array
from distkern.compiling import jit, jit_reordered
from distkern.coresets.grams import BLOCK, Gram, centred

KERNEL_HALVING, SELF_BALANCING, GREEDY = range(3)
# A share this near to 0 or 1 is there, but for rounding.
_DECIDED = 1e-9
# The Gram-Schmidt walk moves this many points at once, at a cost of its square for each point.
_WINDOW = 256
# Its ridge, relative to the mean squared length of the centred features.
_RIDGE = 1e-4


@jit
def _settled(share: float) -> float:
    return 0.0 if share < _DECIDED else 1.0 if share > 1 - _DECIDED else share


@jit
def _pair_walk(
    matrix: Array, shares: Array, drift: Array, uniforms: Array, rule: int, log_term: float, spread: float
) -> float:
    """Rounds one block, whose `drift` is K (rounded - share). `spread` is the threshold's state, which it returns."""
    held = -1
    for point in range(len(shares)):
        if not 0 < shares[point] < 1:
            continue
        if held < 0:
            held = point
            continue
        first, second = matrix[held], matrix[point]
        up, down = min(1 - shares[held], shares[point]), min(shares[held], 1 - shares[point])
        length = max(0.0, np.float64(first[held]) + second[point] - 2 * np.float64(first[point]))
        slope = drift[held] - drift[point]
        # The published quantities are for steps of ±1; these steps have variance up · down.
        squared, alpha, threshold = 4 * up * down * length, 4 * math.sqrt(up * down) * slope, 0.0
        if rule == KERNEL_HALVING:
            threshold = max(math.sqrt(2 * squared * spread * log_term), squared)
            if threshold > 0:
                spread += squared * max(0.0, 1 + (squared / threshold - 2) * spread / threshold)
        elif rule == SELF_BALANCING:
            threshold = spread = max(spread, squared)
        pull = min(max(alpha / threshold, -1.0), 1.0) if threshold > 0 else 0.0
        rises = uniforms[point] * (up + down) < down - pull * min(up, down)
        if rule == GREEDY and 2 * slope != (down - up) * length:
            rises = 2 * slope < (down - up) * length
        step = up if rises else -down
        shares[held], shares[point] = _settled(shares[held] + step), _settled(shares[point] - step)
        drift[held] += step * (np.float64(first[held]) - second[held])
        later, first, second = drift[point:], first[point:], second[point:]
        for other in range(len(later)):
            later[other] += step * (first[other] - second[other])
        held = held if 0 < shares[held] < 1 else point if 0 < shares[point] < 1 else -1
    return spread


def _undecided(shares: Array) -> Array:
    return np.flatnonzero((shares > 0) & (shares < 1))


def pair_walk(gram: Gram, shares: Array, rng: np.random.Generator, delta: float, rule: int) -> Array:
    """Which points are kept. A block needs one kernel sum over the points before it, and its own matrix."""
    rounded, spread, uniforms = shares.copy(), 0.0, rng.random(len(shares))
    log_term = math.log(2 * len(shares) / delta)
    for start in range(0, len(shares), BLOCK):
        members = np.arange(start, min(start + BLOCK, len(shares)))
        drift = np.zeros(len(members))
        if start:
            members = np.concatenate([_undecided(rounded[:start]), members])
            drift = np.ascontiguousarray(gram.times((rounded - shares)[:start, None], members)[:, 0])
        block = rounded[members]
        spread = _pair_walk(gram.block(members), block, drift, uniforms[members], rule, log_term, spread)
        rounded[members] = block
    return rounded > 0.5


@jit_reordered
def _gram_schmidt(inverse: Array, shares: Array, uniforms: Array, left: int) -> None:
    """Walks until `left` points are undecided. Fixing a point takes a rank-one term from `inverse`, kept in `terms`."""
    count = len(shares)
    terms, direction, moving = np.empty((count, count)), np.empty(count), np.ones(count, np.bool_)
    fixed, pivot = 0, count - 1
    _reduced_row(inverse, terms, fixed, pivot, direction)
    while count - fixed > left:
        if not moving[pivot]:
            while not moving[pivot]:
                pivot -= 1
            _reduced_row(inverse, terms, fixed, pivot, direction)
        up, down = np.inf, np.inf
        for point in range(count):
            if moving[point] and direction[point] != 0:
                to_one, to_zero = (1 - shares[point]) / direction[point], -shares[point] / direction[point]
                up, down = min(up, max(to_one, to_zero)), min(down, -min(to_one, to_zero))
        step = up if uniforms[fixed] * (up + down) < down else -down
        for point in range(count):
            if moving[point]:
                shares[point] = _settled(shares[point] + step * direction[point])
        for point in range(count):
            if moving[point] and not 0 < shares[point] < 1:
                term = terms[fixed]
                _reduced_row(inverse, terms, fixed, point, term)
                scale = 1 / math.sqrt(max(term[point], 1e-300))
                for other in range(count):
                    term[other] *= scale
                for other in range(count):
                    direction[other] -= term[pivot] * term[other]
                moving[point] = False
                fixed += 1


@jit_reordered
def _reduced_row(inverse: Array, terms: Array, fixed: int, point: int, row: Array) -> None:
    for other in range(len(row)):
        row[other] = inverse[point, other]
    for earlier in range(fixed):
        factor, term = terms[earlier, point], terms[earlier]
        for other in range(len(row)):
            row[other] -= factor * term[other]


def _balanced_inverse(matrix: Array) -> Array:
    """The inverse of the matrix plus a ridge, among the directions that keep the total."""
    noise = np.finfo(matrix.dtype).eps * len(matrix) * float(np.abs(matrix).max())
    matrix = centred(matrix)
    scale = max(float(matrix.diagonal().mean()), noise / _RIDGE) or 1.0
    # A constant term makes the direction of the total an eigenvector of eigenvalue 1, whose part is then removed.
    matrix = matrix / scale + (1 - _RIDGE) / len(matrix)
    matrix[np.diag_indices_from(matrix)] += _RIDGE
    return np.ascontiguousarray(linalg.inv(matrix, overwrite_a=True) - 1 / len(matrix))


def gram_schmidt_walk(gram: Gram, shares: Array, rng: np.random.Generator, delta: float) -> Array:
    """Which points are kept. When half of a window is decided, the next points take their places."""
    rounded, waiting, members = shares.copy(), _undecided(shares), np.empty(0, np.int64)
    while len(waiting):
        room = _WINDOW - len(members)
        members, waiting = np.concatenate([members, waiting[:room]]), waiting[room:]
        block, left = rounded[members], _WINDOW // 2 if len(waiting) else 1
        _gram_schmidt(_balanced_inverse(gram.block(members)), block, rng.random(len(block)), left)
        rounded[members] = block
        members = members[_undecided(block)]
    return rounded > 0.5
