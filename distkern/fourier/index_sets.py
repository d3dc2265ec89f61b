"""Sets of frequencies k in Z^d that are far too large to list, given by a test on prefixes.

    full grid          max |k_t| ≤ N
    hyperbolic cross   Π max(1, |k_t|) ≤ N
    l1 ball            Σ |k_t| ≤ N

None depends on the order or the signs of the coordinates, and a prefix padded with zeros stays inside. So one number
describes every way to continue a prefix: how far the next coordinate may reach.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cache
from math import comb
from typing import Any

import numpy as np

from distkern.arrays import Array
from distkern.checks import check_choice, check_count
from distkern.fourier.frequencies import LARGEST_INTEGER, as_frequencies

# `members` refuses to list more entries than this, which take 800 MB.
_MOST_LISTED = 10**8


@dataclass(frozen=True)
class IndexSet(ABC):
    """The frequencies of `dim` coordinates, each at most `max_frequency` in size, that pass a test."""

    dim: int
    max_frequency: int

    def __post_init__(self) -> None:
        object.__setattr__(self, "dim", check_count("dim", self.dim, most=LARGEST_INTEGER))
        object.__setattr__(
            self, "max_frequency", check_count("max_frequency", self.max_frequency, most=LARGEST_INTEGER)
        )

    @property
    @abstractmethod
    def size(self) -> int:
        """The exact number of members, which often exceeds 64 bits."""

    @abstractmethod
    def reach(self, prefixes: Array) -> Array:
        """For each row, the largest size that one more coordinate may have; negative if the row is outside."""

    def contains(self, prefixes: Any) -> Array:
        """Whether each row, of up to `dim` integers, begins a member."""
        rows = as_frequencies(prefixes)
        if rows.shape[1] > self.dim:
            raise ValueError(f"frequencies has {rows.shape[1]} columns, but this set has dim={self.dim}.")
        return self.reach(rows) >= 0

    def members(self) -> Array:
        """All members of a small set, (size, dim), in lexicographic order."""
        if self.size * self.dim > _MOST_LISTED:
            raise MemoryError(f"{self} has {self.size} members, too many to list. Test rows with contains().")
        rows = np.zeros((1, 0), np.int64)
        for _ in range(self.dim):
            reach = self.reach(rows)
            widths = 2 * reach + 1
            last = np.arange(widths.sum()) - np.repeat(np.cumsum(widths) - reach - 1, widths)
            rows = np.column_stack([np.repeat(rows, widths, axis=0), last])
        return rows


class FullGrid(IndexSet):
    """max |k_t| ≤ N."""

    @property
    def size(self) -> int:
        return int((2 * self.max_frequency + 1) ** self.dim)

    def reach(self, prefixes: Array) -> Array:
        return np.where((np.abs(prefixes) <= self.max_frequency).all(axis=1), self.max_frequency, -1)


class HyperbolicCross(IndexSet):
    """Π max(1, |k_t|) ≤ N.

    Examples
    --------
    >>> HyperbolicCross(10, 64).size
    696036321
    """

    @property
    def size(self) -> int:
        # Coordinates are -1, 0 or 1, but for at most log2 N larger ones.
        most = min(self.dim, self.max_frequency.bit_length())
        return sum(
            comb(self.dim, large) * 3 ** (self.dim - large) * 2**large * _products(large, self.max_frequency)
            for large in range(most + 1)
        )

    def reach(self, prefixes: Array) -> Array:
        # Dividing in turn cannot overflow, as the product could.
        left = np.full(len(prefixes), self.max_frequency)
        for column in np.abs(prefixes).T:
            left //= np.maximum(column, 1)
        return np.where(left > 0, left, -1)


@cache
def _products(factors: int, bound: int) -> int:
    """How many tuples of so many integers from 2 up have a product of at most `bound`."""
    if factors == 0:
        return 1
    total, first = 0, 2
    while first <= bound:
        last = bound // (bound // first)
        total += (last - first + 1) * _products(factors - 1, bound // first)
        first = last + 1
    return total


class L1Ball(IndexSet):
    """Σ |k_t| ≤ N."""

    @property
    def size(self) -> int:
        return sum(2**used * comb(self.dim, used) * comb(self.max_frequency, used) for used in range(self.dim + 1))

    def reach(self, prefixes: Array) -> Array:
        left: Array = self.max_frequency - np.abs(prefixes).sum(axis=1)
        return left


INDEX_SETS: dict[str, type[IndexSet]] = {"grid": FullGrid, "cross": HyperbolicCross, "l1": L1Ball}


def index_set(name: str, dim: int, max_frequency: int) -> IndexSet:
    check_choice("domain", name, INDEX_SETS)
    return INDEX_SETS[name](dim, max_frequency)
