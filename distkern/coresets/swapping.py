"""Greedy changes to a subset that lower |Σ w_i φ(x_i) - target|², one kernel row at a time.

With g = K (w - target), putting point j in the place of member i changes the square by 2 w_i (f_j - f_i), where
f_j = g_j + w_i (K_jj / 2 - K_ij). This is the refinement of KT-SWAP (Dwivedi and Mackey, "Kernel Thinning",
arXiv:2105.05842), kept free of repeats. Adding the best point again and again is kernel herding.
"""

import numpy as np

from distkern.arrays import Array
from distkern.compiling import jit
from distkern.coresets.grams import Gram
from distkern.devices.cpu.rows import PADDING, Rows, fill_row, least, new_row


@jit
def _herd(rows: Rows, members: Array, filled: int, gradient: Array, costs: Array, embedding: Array) -> None:
    row, nothing = new_row(rows, len(costs)), new_row(rows, len(costs))
    for slot in range(len(members)):
        for point in range(len(embedding)):
            gradient[point] -= embedding[point]
        if slot >= filled:
            members[slot] = least(gradient, costs, nothing, 1.0)
            costs[members[slot]] = np.inf
        fill_row(rows, members[slot], row)
        for point in range(len(embedding)):
            gradient[point] += row[point]


@jit
def _swap(
    rows: Rows, members: Array, weights: Array, gradient: Array, costs: Array, diagonal: Array, passes: int
) -> None:
    old_row, new_one = new_row(rows, len(costs)), new_row(rows, len(costs))
    unchanged = 0
    for turn in range(passes * len(members)):
        slot = turn % len(members)
        old, weight = members[slot], weights[slot]
        unchanged += 1
        if weight > 0:
            fill_row(rows, old, old_row)
            new = least(gradient, costs, old_row, weight)
            staying = gradient[old] + weight * (diagonal[old] / 2 - old_row[old])
            if gradient[new] + weight * (costs[new] - old_row[new]) < staying:
                fill_row(rows, new, new_one)
                for point in range(len(diagonal)):
                    gradient[point] += weight * (np.float64(new_one[point]) - old_row[point])
                members[slot], costs[old], costs[new], unchanged = new, diagonal[old] / 2, np.inf, 0
        if unchanged == len(members):
            break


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


def swap(gram: Gram, members: Array, gradient: Array, passes: int, weights: Array | None = None) -> Array:
    """The members after up to so many passes, in which each may give its place, and its weight, to a better point."""
    members, diagonal = members.astype(np.int64), gram.diagonal()
    weights = np.ones(len(members)) if weights is None else weights
    with gram.rows() as rows:
        _swap(rows, members, weights, _padded(gradient, 0.0), _costs(diagonal, members), diagonal, passes)
    return members
