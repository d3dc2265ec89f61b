"""Two ways to cut points into compact cells: k-means, and the random ball carving of the published structure.

Both are fitted to a sample and then assign any number of points. Distances are in units of the kernel's scale.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from distkern.arrays import Array, to_host
from distkern.compiling import jit_reordered
from distkern.devices import DOUBLE_TOLERANCE, current_device
from distkern.kernels import Riesz

_LLOYD_STEPS = 3
# Halvings of the interval, in the logarithm, in which the carving radius is sought.
_RADIUS_STEPS = 12
# Entries of a distance matrix that stay in the second-level cache.
_TILE_ENTRIES = 2**16


@dataclass(frozen=True, eq=False)
class Partition:
    """A point belongs to the first centre within `radius`, or failing that to the nearest."""

    centres: Array
    radius: float = 0.0

    def assign(self, points: Array) -> Array:
        labels, size = np.empty(len(points), np.int64), max(256, _TILE_ENTRIES // len(self.centres))
        for start in range(0, len(points), size):
            closeness = current_device().matrix(Riesz(2), points[start : start + size], self.centres, DOUBLE_TOLERANCE)
            if self.radius:
                closeness.clip(None, -(self.radius**2), out=closeness)
            labels[start : start + size] = to_host(closeness.argmax(axis=1))
        return labels


@jit_reordered
def _squared_distance(points: Array, first: int, second: int) -> float:
    total = 0.0
    for column in range(points.shape[1]):
        total += (points[first, column] - points[second, column]) ** 2
    return total


@jit_reordered
def _spread_seeds(points: Array, uniforms: Array) -> Array:
    """k-means++: each seed is drawn in proportion to the squared distance from those before it."""
    seeds, squares = np.zeros(len(uniforms), np.int64), np.full(len(points), np.inf)
    for found in range(1, len(seeds)):
        total = 0.0
        for row in range(len(points)):
            squares[row] = min(squares[row], _squared_distance(points, row, seeds[found - 1]))
            total += squares[row]
        if not 0 < total < np.inf:
            return seeds[:found]
        left, row = uniforms[found] * total, 0
        while row < len(points) - 1 and left >= squares[row]:
            left, row = left - squares[row], row + 1
        seeds[found] = row
    return seeds


def k_means(sample: Array, count: int, rng: np.random.Generator) -> Partition:
    centres = sample[_spread_seeds(sample, rng.random(count))]
    for _ in range(_LLOYD_STEPS):
        order, starts = grouped(Partition(centres).assign(sample))
        centres = np.add.reduceat(sample[order], starts[:-1]) / np.diff(starts)[:, None]
    return Partition(centres)


@jit_reordered
def _carve(points: Array, squared_radius: float, most: int) -> Array:
    """Each point that no ball holds yet starts one. It stops after `most` + 1 balls."""
    balls, count = np.empty(most + 1, np.int64), 0
    for row in range(len(points)):
        ball = 0
        while ball < count and _squared_distance(points, row, balls[ball]) > squared_radius:
            ball += 1
        if ball == count:
            balls[count], count = row, count + 1
            if count > most:
                break
    return balls[:count]


def ball_carving(sample: Array, count: int, rng: np.random.Generator) -> Partition:
    """Balls around random points, of about the least radius at which `count` of them hold the sample."""
    high = float(np.square(sample - sample[0]).sum(axis=1).max())
    low = high * 1e-24
    for _ in range(_RADIUS_STEPS):
        middle = low**0.5 * high**0.5
        low, high = (middle, high) if len(_carve(sample, middle, count)) > count else (low, middle)
    return Partition(sample[_carve(sample, high, count)], high**0.5)


def grouped(labels: Array) -> tuple[Array, Array]:
    """The order that sorts labels below 2¹⁵, and where each label that occurs starts in it, with the end."""
    counts = np.bincount(labels)
    return np.argsort(labels.astype(np.int16), kind="stable"), np.cumsum([0, *counts[counts > 0]])


# Each takes a sample in random order, and the most cells to make.
PARTITIONS: dict[str, Callable[[Array, int, np.random.Generator], Partition]] = {
    "k-means": k_means,
    "ball-carving": ball_carving,
}
