"""A Cholesky factor R'R = S_JJ that follows a changing set J, at O(n²) a change.

R is the upper triangle of the first n rows and columns of a larger array. `solved` holds R^-T b for a few vectors b on
J, one to a row, and is kept in step.
"""

import math

from distkern.arrays import Array
from distkern.compiling import jit_reordered


@jit_reordered
def dot(left: Array, right: Array) -> float:
    total = 0.0
    for i in range(len(left)):
        total += left[i] * right[i]
    return total


@jit_reordered
def add_multiple(target: Array, factor: float, source: Array) -> None:
    for i in range(len(target)):
        target[i] += factor * source[i]


@jit_reordered
def solve_forward(factor: Array, n: int, vector: Array) -> None:
    """vector = R^-T vector."""
    for i in range(n):
        vector[i] /= factor[i, i]
        add_multiple(vector[i + 1 : n], -vector[i], factor[i, i + 1 : n])


@jit_reordered
def solve_backward(factor: Array, n: int, vector: Array) -> None:
    """vector = R^-1 vector."""
    for i in range(n - 1, -1, -1):
        vector[i] = (vector[i] - dot(factor[i, i + 1 : n], vector[i + 1 : n])) / factor[i, i]


@jit_reordered
def append(factor: Array, n: int, column: Array, diagonal: float, solved: Array) -> bool:
    """Adds an index, given its `column` of S_JJ, which is overwritten, and its entries of b in `solved[:, n]`.

    Returns False, with the factor as it was, if the index depends on the others.
    """
    solve_forward(factor, n, column)
    pivot = diagonal - dot(column[:n], column[:n])
    if not pivot > 0:
        return False
    for i in range(n):
        factor[i, n] = column[i]
    factor[n, n] = math.sqrt(pivot)
    for row in range(len(solved)):
        solved[row, n] = (solved[row, n] - dot(column[:n], solved[row, :n])) / factor[n, n]
    return True


@jit_reordered
def close_up(vector: Array, position: int, n: int) -> None:
    """Drops one of the first n entries."""
    tail = vector[position:n]
    for i in range(len(tail) - 1):
        tail[i] = tail[i + 1]


@jit_reordered
def remove(factor: Array, n: int, position: int, solved: Array) -> None:
    """Drops the index at this position, by Givens rotations. Later indices move up by one."""
    for i in range(position + 1):
        close_up(factor[i], position, n)
    for i in range(position, n - 1):
        upper, lower = factor[i, i : n - 1], factor[i + 1, i:n]
        # The lower row has yet to be shifted, so its entries are one place to the right.
        length = math.hypot(upper[0], lower[1])
        cosine, sine = upper[0] / length, lower[1] / length
        for j in range(len(upper)):
            above, below = upper[j], lower[j + 1]
            upper[j], lower[j] = cosine * above + sine * below, cosine * below - sine * above
        for row in range(len(solved)):
            above, below = solved[row, i], solved[row, i + 1]
            solved[row, i], solved[row, i + 1] = cosine * above + sine * below, cosine * below - sine * above
