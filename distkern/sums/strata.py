"""Samples rows by the rank of a score, in one pass: all of the top few, a quarter of the next, a sixteenth, and so on.

Level ℓ sees one row in 4^ℓ, chosen by a hash of its number, and keeps its highest scores. The leaders of a union are
among those of its parts, so blocks merge in any grouping to the same sample.
"""

import numpy as np

from distkern.arrays import Array
from distkern.compiling import jit
from distkern.randomness import mixed, spaced


@jit
def depths(indices: Array, salt: int, levels: int) -> Array:
    """The last level that sees each row."""
    found = np.zeros(len(indices), np.int8)
    for row in range(len(indices)):
        bits = mixed(spaced(indices[row] + salt))
        # The exponent of the bits as a float counts their leading zeros.
        exponent = np.float64(np.int64(bits >> np.uint64(11))).view(np.int64) >> 52
        found[row] = min(int(1075 - exponent) >> 1, levels - 1)
    return found


@jit
def leaders(scores: Array, seen_until: Array, levels: int, size: int) -> Array:
    """The positions (levels, size) of each level's highest scores, best first, or -1. Ties go to the earlier row."""
    places = np.full((levels, size), -1)
    best = np.full((levels, size), -np.inf)
    for row in range(len(scores)):
        score, level = scores[row], min(int(seen_until[row]), levels - 1)
        # A level sees all that the next one does, so its bar is at least as high.
        while level >= 0 and score > best[level, size - 1]:
            at = size - 1
            while at and best[level, at - 1] < score:
                best[level, at], places[level, at] = best[level, at - 1], places[level, at - 1]
                at -= 1
            best[level, at], places[level, at] = score, row
            level -= 1
    return places


def chances(scores: Array, places: Array) -> Array:
    """For each row, its chance to lead some level, given the other rows. A level's last place only sets its bar."""
    rows, found = np.arange(len(scores)), np.zeros(len(scores))
    for level in reversed(range(len(places))):
        bar = places[level, -1]
        found[(bar < 0) | (scores > scores[bar]) | ((scores == scores[bar]) & (rows < bar))] = 4.0**-level
    return found
