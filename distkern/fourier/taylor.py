"""Evaluation by a Taylor expansion about the nearest node x' of a rank-1 lattice (Volkmer, 2013).

    s_m(y) = Σ_{|ν| < m} (y - x')^ν / ν! · D^ν p(x')        |p - s_m| ≤ (2π ε)^m / m! · Σ |c_k| |k|₁^m

where ε is the largest coordinate of y - x'. Each derivative at all nodes is one FFT. M nodes leave gaps of
M^(-1/d), so this is of use in few dimensions only.
"""

import math
from dataclasses import dataclass
from itertools import combinations_with_replacement
from typing import Any

import numpy as np
from scipy.spatial import KDTree

from distkern.arrays import Array, to_host
from distkern.config import memory_budget
from distkern.fourier.lattices import Lattice

# The default lattice has this many nodes, or as many as fit in memory, and is the best of so many random ones.
_NODES, _TRIALS = 2**16, 16
# Bytes for each node besides its derivatives: coordinates and the search tree, for each dimension.
_NODE_BYTES = 24


@dataclass(frozen=True, eq=False)
class TaylorValues:
    """Values by the Taylor method, and a bound that the error of each of them meets. `np.asarray` gives the values."""

    values: Any
    bound: float

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(to_host(self.values), dtype=dtype, copy=copy)


@dataclass(frozen=True, eq=False)
class Expansion:
    nodes: Any  # a periodic search tree
    monomials: list[tuple[int, ...]]  # each ν as the list of its axes
    derivatives: Array  # D^ν p / ν! for each monomial and node
    order: int
    frequencies: Array
    coefficients: Array

    @classmethod
    def of(cls, frequencies: Array, coefficients: Array, order: int, lattice: Lattice | None) -> "Expansion":
        dim = frequencies.shape[1]
        count = math.comb(order - 1 + dim, dim)
        most = memory_budget() // (4 * (16 * count + _NODE_BYTES * dim))
        if most < (2**dim if lattice is None else lattice.size):
            raise MemoryError(
                f"Order {order} in {dim} dimensions has {count} derivatives, which distkern.memory can hold at {most} "
                "nodes only. Lower the order or the lattice's size, or call the polynomial for its exact values."
            )
        lattice = lattice or _even_lattice(dim, min(most, _NODES))
        monomials = [axes for degree in range(order) for axes in combinations_with_replacement(range(dim), degree)]
        derivatives = np.empty((count, lattice.size), complex)
        for row, axes in enumerate(monomials):
            factorials = math.prod(math.factorial(axes.count(axis)) for axis in set(axes))
            factors = np.prod(2j * np.pi * frequencies[:, axes], axis=1) / float(factorials)
            derivatives[row] = lattice.evaluate(frequencies, factors * coefficients)
        return cls(KDTree(lattice.nodes(), boxsize=1.0), monomials, derivatives, order, frequencies, coefficients)

    def _nearest(self, points: Array) -> tuple[Array, Array]:
        nearest = self.nodes.query(points, p=np.inf)[1]
        offsets = points - self.nodes.data[nearest]
        return nearest, offsets - np.rint(offsets)

    def distance(self, points: Array) -> float:
        """ε for these points."""
        return float(np.abs(self._nearest(points)[1]).max())

    def bound(self, distance: float) -> float:
        """The remainder, and an allowance for rounding, which outweighs it at high orders."""
        lengths, sizes = 2 * np.pi * np.abs(self.frequencies).sum(axis=1), np.abs(self.coefficients)
        series = np.cumprod(np.outer(1 / np.arange(1, self.order + 1), distance * lengths), axis=0)
        return float(sizes @ series[-1] + 1e-14 * sizes @ (1 + lengths + series.sum(axis=0)))

    def __call__(self, points: Array) -> Array:
        nearest, offsets = self._nearest(points)
        values = np.zeros(len(points), complex)
        for axes, derivative in zip(self.monomials, self.derivatives, strict=True):
            values += derivative[nearest] * offsets[:, axes].prod(axis=1)
        return values


def _even_lattice(dim: int, size: int) -> Lattice:
    """Of some random lattices, the one whose closest nodes are farthest apart."""

    def separation(lattice: Lattice) -> float:
        offsets = lattice.nodes(1) - lattice.shift
        return float(np.abs(offsets - np.rint(offsets)).max(axis=1).min())

    rng = np.random.default_rng(0)
    return max((Lattice.random(dim, size, rng) for _ in range(_TRIALS)), key=separation)
