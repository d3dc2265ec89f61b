"""An order of the rows that follows from their values, so that random choices do not depend on how rows are stored."""

import numpy as np

from distkern.arrays import Array, to_host
from distkern.compiling import jit
from distkern.config import memory_budget
from distkern.discrepancy.pool import Stacked
from distkern.engine import Block, Work, collect_rows
from distkern.randomness import mixed, spaced

# Keys, their order and what is derived from it take about this much for each row.
_ORDER_BYTES = 32
_FEISTEL_ROUNDS = 8


@jit
def _hash_rows(words: Array) -> Array:
    keys = np.zeros(len(words), np.uint64)
    for row in range(len(words)):
        for column in range(words.shape[1]):
            keys[row] += mixed(words[row, column] + spaced(column + 1))
    return keys


def _keys(block: Block) -> Array:
    # Adding 0 turns -0 into 0.
    return _hash_rows(np.add(to_host(block.arrays[0]), 0.0, dtype=np.float64).view(np.uint64))


def order_by_value(points: Stacked) -> Array | None:
    """The row numbers sorted by a hash of the row, or None if so many do not fit the memory budget."""
    if _ORDER_BYTES * len(points) > memory_budget():
        return None
    work = Work("hash rows", 2e-9 * points.dimension, row_bytes=8)
    return np.argsort(collect_rows(_keys, [points], work, dtype=np.uint64))


def draw(points: Stacked, order: Array | None, size: int, rng: np.random.Generator) -> Array:
    """A uniform sample of distinct rows. It knows nothing of which sample a row is from, as a test's level needs."""
    places = rng.choice(len(points), min(size, len(points)), replace=False)
    return points.take(places if order is None else order[places])


@jit
def shuffled(places: Array, count: int, keys: Array) -> Array:
    """Where a pseudo-random permutation of range(count) sends these places: a Feistel network with cycle walking."""
    half = np.uint64(1)
    while 1 << (2 * np.int64(half)) < count:
        half += np.uint64(1)
    mask = (np.uint64(1) << half) - np.uint64(1)
    moved = np.empty(len(places), np.int64)
    for i in range(len(places)):
        value = np.uint64(places[i])
        while True:
            left, right = value >> half, value & mask
            for key in keys:
                left, right = right, left ^ (mixed(right + key) & mask)
            value = (left << half) | right
            if np.int64(value) < count:
                break
        moved[i] = value
    return moved


def shuffle_keys(rng: np.random.Generator) -> Array:
    return rng.integers(2**64, size=_FEISTEL_ROUNDS, dtype=np.uint64)
