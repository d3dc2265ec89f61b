"""Greedy changes to a subset that lower |Σ φ(x_i) - target|², one kernel row at a time.

With g = K (subset - target), putting point j in the place of member i changes the square by 2 (f_j - f_i), where
f_j = g_j + K_jj / 2 - K_ij. This is the refinement of KT-SWAP (Dwivedi and Mackey, "Kernel Thinning",
arXiv:2105.05842), kept free of repeats. Adding the best point again and again is kernel herding.
"""

import math

import numpy as np

from distkern.arrays import Array
from distkern.compiling import jit
from distkern.coresets.grams import Gram
from distkern.devices.cpu.rows import PADDING, Rows, fill_row, least, new_row

# The first noise, relative to the margin by which a typical member holds its place. Twice this gains a tenth in a few
# dimensions, and loses as much in ten.
_HEAT = 0.7
# Passes without noise, before and after those with it.
_COLD_PASSES = 2


@jit
def _herd(rows: Rows, members: Array, filled: int, gradient: Array, costs: Array, embedding: Array) -> None:
    row, nothing = new_row(rows, len(costs)), new_row(rows, len(costs))
    for slot in range(len(members)):
        for point in range(len(embedding)):
            gradient[point] -= embedding[point]
        if slot >= filled:
            members[slot] = least(gradient, costs, nothing)
            costs[members[slot]] = np.inf
        fill_row(rows, members[slot], row)
        for point in range(len(embedding)):
            gradient[point] += row[point]


@jit
def _swap(rows: Rows, members: Array, gradient: Array, costs: Array, diagonal: Array, passes: int) -> Array:
    """Returns by how much each member, at its last turn, was better than the best other point."""
    leaving, entering = new_row(rows, len(costs)), new_row(rows, len(costs))
    margins, unchanged = np.zeros(len(members)), 0
    for turn in range(passes * len(members)):
        slot = turn % len(members)
        old = members[slot]
        fill_row(rows, old, leaving)
        new = least(gradient, costs, leaving)
        margins[slot] = (
            gradient[new] + (costs[new] - leaving[new]) - (gradient[old] + (diagonal[old] / 2 - leaving[old]))
        )
        unchanged += 1
        if margins[slot] < 0:
            fill_row(rows, new, entering)
            for point in range(len(diagonal)):
                gradient[point] += np.float64(entering[point]) - leaving[point]
            members[slot], costs[old], costs[new], unchanged = new, diagonal[old] / 2, np.inf, 0
        if unchanged == len(members):
            break
    return margins


def _padded(values: Array, fill: float) -> Array:
    padded = np.full(len(values) + -len(values) % PADDING, fill)
    padded[: len(values)] = values
    return padded


def _costs(diagonal: Array, members: Array) -> Array:
    """K_jj / 2, or infinity for the points that cannot enter."""
    costs = _padded(diagonal / 2, np.inf)
    costs[members] = np.inf
    return costs


def herd(gram: Gram, embedding: Array, size: int, start: Array | None = None) -> tuple[Array, Array]:
    """Grows the distinct points `start` to `size` whose mean nears `embedding`; also returns g for `swap`."""
    start = np.empty(0, np.int64) if start is None else start
    members = np.concatenate([start, np.zeros(size - len(start), np.int64)])
    costs = _costs(gram.diagonal(), start)
    gradient = np.zeros(len(costs))
    with gram.rows() as rows:
        _herd(rows, members, len(start), gradient, costs, np.ascontiguousarray(embedding))
    return members, gradient[: len(gram)]


def swap(gram: Gram, members: Array, gradient: Array, passes: int) -> Array:
    """The members after up to so many passes, in which each may give its place to a better point."""
    members, diagonal = members.astype(np.int64), gram.diagonal()
    with gram.rows() as rows:
        _swap(rows, members, _padded(gradient, 0.0), _costs(diagonal, members), diagonal, passes)
    return members


def anneal(gram: Gram, embedding: Array, size: int, passes: int, rng: np.random.Generator) -> Array:
    """Herds, swaps, and then makes `passes` passes with fading noise on f, which lead out of a local minimum."""
    members, gradient = herd(gram, embedding, size)
    if not passes or size == len(gram):
        return members
    diagonal, gradient = gram.diagonal(), _padded(gradient, 0.0)
    costs = _costs(diagonal, members)

    def objective() -> float:
        return math.fsum(gradient[members] - size * embedding[members])

    with gram.rows() as rows:
        heat = _HEAT * np.median(np.abs(_swap(rows, members, gradient, costs, diagonal, _COLD_PASSES)))
        settled, before = members.copy(), objective()
        for left in range(passes, 0, -1):
            noise = _padded(heat * left / passes * np.log(rng.standard_exponential(len(gram))), 0.0)
            gradient += noise
            _swap(rows, members, gradient, costs, diagonal, 1)
            gradient -= noise
        _swap(rows, members, gradient, costs, diagonal, _COLD_PASSES)
    return members if objective() < before else settled
