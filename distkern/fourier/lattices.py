"""Rank-1 lattices: the nodes x_j = (j z / M + u) mod 1, for j = 0 … M-1.

Along them a trigonometric polynomial has one dimension, and frequency k falls into the bin k·z mod M. So one FFT
evaluates it (Li and Hickernell, 2003), and one reconstructs it if no two frequencies share a bin (Kämmerer, Kunis and
Potts, 2012). The search for such a lattice, component by component, is Kämmerer's.
"""

from dataclasses import dataclass
from math import isqrt
from typing import Any

import numpy as np
import scipy.fft

from distkern.arrays import Array
from distkern.checks import check_count
from distkern.compiling import jit
from distkern.fourier.frequencies import LARGEST_INTEGER, as_frequencies, distinct
from distkern.randomness import RandomState, as_seed

# Random generators tried for each component, and failed searches before a size is given up.
_TRIALS, _ATTEMPTS = 100, 5


@dataclass(frozen=True, eq=False)
class Lattice:
    """The rank-1 lattice with generator z, size M and shift u. A zero in z holds that coordinate at its shift.

    Examples
    --------
    >>> frequencies = [[0, 0], [1, 2], [-3, 1]]
    >>> lattice = Lattice.reconstructing(frequencies)
    >>> values = lattice.evaluate(frequencies, [1, 2, 3])
    >>> lattice.reconstruct(frequencies, values).real.round(12)
    array([1., 2., 3.])
    """

    generator: Any
    size: int
    shift: Any = 0.0

    def __post_init__(self) -> None:
        size, generator = check_count("size", self.size, most=LARGEST_INTEGER), np.asarray(self.generator)
        if generator.ndim != 1 or generator.dtype.kind not in "iu":
            raise ValueError(f"generator must be a list of integers, one for each coordinate; got {self.generator!r}.")
        if np.shape(self.shift) not in ((), generator.shape) or not np.isfinite(self.shift).all():
            raise ValueError(f"shift must be one finite number or {len(generator)}; got {self.shift!r}.")
        object.__setattr__(self, "size", size)
        object.__setattr__(self, "generator", generator.astype(np.int64) % size)
        object.__setattr__(self, "shift", np.broadcast_to(np.mod(self.shift, 1.0), generator.shape) % 1.0)

    @property
    def dim(self) -> int:
        return len(self.generator)

    def nodes(self, start: int = 0, stop: int | None = None) -> Array:
        """Nodes start to stop, in [0, 1)^dim."""
        return _nodes(self.generator, self.size, self.shift, start, self.size if stop is None else stop)

    def bins(self, frequencies: Array) -> Array:
        """k·z mod M for rows of int64, which may be prefixes."""
        return _bins(np.ascontiguousarray(frequencies), self.generator, self.size)

    def phases(self, frequencies: Array) -> Array:
        """exp(2πi k·u), by which the shift turns each coefficient."""
        turns: Array = np.exp(2j * np.pi * (frequencies @ self.shift[: frequencies.shape[1]]))
        return turns

    def aliased(self, frequencies: Array, coefficients: Array) -> Array:
        """The spectrum of a polynomial along the lattice: each bin holds the sum of the terms that fall into it."""
        spectrum = np.zeros(self.size, complex)
        np.add.at(spectrum, self.bins(frequencies), coefficients * self.phases(frequencies))
        return spectrum

    def _checked(self, frequencies: Any) -> Array:
        rows = as_frequencies(frequencies)
        if rows.shape[1] != self.dim:
            raise ValueError(f"frequencies has shape {rows.shape}, but the lattice has {self.dim} coordinates.")
        return rows

    def separates(self, frequencies: Any) -> bool:
        """Whether each frequency has a bin of its own."""
        rows = self._checked(frequencies)
        return len(np.unique(self.bins(rows))) == len(rows)

    def evaluate(self, frequencies: Any, coefficients: Any) -> Array:
        """Σ c_k exp(2πi k·x) at all nodes, by one FFT."""
        rows, given = self._checked(frequencies), np.asarray(coefficients)
        if given.shape != (len(rows),):
            raise ValueError(f"coefficients has shape {given.shape}, but there are {len(rows)} frequencies.")
        values: Array = scipy.fft.ifft(self.aliased(rows, given), norm="forward")
        return values

    def reconstruct(self, frequencies: Any, values: Any) -> Array:
        """The coefficients of these frequencies from the values at all nodes, by one FFT."""
        rows = self._checked(frequencies)
        if np.shape(values) != (self.size,):
            raise ValueError(f"values has shape {np.shape(values)}, but the lattice has {self.size} nodes.")
        if not self.separates(rows):
            raise ValueError("Some frequencies share a bin of this lattice. Use Lattice.reconstructing(frequencies).")
        coefficients: Array = spectrum_of(np.asarray(values))[self.bins(rows)] / self.phases(rows)
        return coefficients

    @classmethod
    def random(cls, dim: int, size: int, rng: np.random.Generator) -> "Lattice":
        """A randomly shifted lattice of prime size with a random generator. Each of its nodes is uniform."""
        prime = next_prime(size)
        return cls(rng.integers(1, prime, dim), prime, rng.random(dim))

    @classmethod
    def reconstructing(cls, frequencies: Any, *, random_state: RandomState = 0) -> "Lattice":
        """A small lattice of prime size that separates the frequencies, found component by component.

        It starts from a size at which a solution exists, and halves that for as long as random trials find one.
        """
        rng, rows = np.random.default_rng(as_seed(random_state)), as_frequencies(frequencies)
        if not rows.size or len(distinct(rows)) < len(rows):
            raise ValueError("frequencies must be at least one row, with no row repeated.")
        rows = rng.permutation(rows)
        prefixes = [distinct(rows[:, : axis + 1]) for axis in range(rows.shape[1])]
        span = np.ptp(rows, axis=0) + 1
        # Each pair of frequencies excludes at most one value of a component, and a dense set has few differences.
        pairs = min(float(len(rows)) ** 2, 2 * np.prod(2.0 * np.minimum(span, len(rows) ** 2)))
        size, best = int(min(max(pairs, span.max()), LARGEST_INTEGER)), None
        while size >= len(rows) and (best is None or next_prime(size) < best.size):
            prime = next_prime(size)
            found = (_components(prefixes, prime, rng) for _ in range(_ATTEMPTS))
            generator = next((z for z in found if z is not None), None)
            if generator is None:
                break
            best, size = cls(generator, prime), prime // 2
        if best is None:
            raise ValueError(f"No lattice of under 2^31 nodes was found for these {len(rows)} frequencies. Use fewer.")
        return best


def spectrum_of(values: Array) -> Array:
    """The bins of a lattice from the values at its nodes."""
    spectrum: Array = scipy.fft.fft(values, norm="forward")
    return spectrum


def next_prime(least: int) -> int:
    number = max(2, least)
    while not (number % np.arange(2, isqrt(number) + 1)).all():
        number += 1
    return number


def _components(prefixes: list[Array], size: int, rng: np.random.Generator) -> Array | None:
    generator = np.zeros(len(prefixes), np.int64)
    for axis, rows in enumerate(prefixes):
        trials = rng.integers(size, size=_TRIALS) if axis else np.ones(1, np.int64)
        found = first_separating(_bins(rows, generator, size), rows[:, -1], trials, np.full(len(trials), size))
        if found < 0:
            return None
        generator[axis] = trials[found]
    return generator


def first_separating(offsets: Array, last: Array, components: Array, sizes: Array) -> int:
    """The first trial i at which all (offsets + last · components[i]) mod sizes[i] differ, or -1.

    A trial ends at its first clash, which comes soonest if the rows are shuffled.
    """
    return _first_separating(*(np.ascontiguousarray(a, np.int64) for a in (offsets, last, components, sizes)))


@jit
def _first_separating(offsets: Array, last: Array, components: Array, sizes: Array) -> int:
    # A hash table of bins, since a flag for each bin would grow with the square of the rows.
    slots = 4
    while slots < 4 * len(offsets):
        slots *= 2
    held, stamps = np.zeros(slots, np.int64), np.zeros(slots, np.int64)
    for trial in range(len(sizes)):
        clash = False
        for row in range(len(offsets)):
            value = (offsets[row] + last[row] * components[trial]) % sizes[trial]
            slot = (value * 2654435761 >> 15) & (slots - 1)
            while stamps[slot] == trial + 1 and held[slot] != value:
                slot = (slot + 1) & (slots - 1)
            clash = stamps[slot] == trial + 1
            if clash:
                break
            held[slot], stamps[slot] = value, trial + 1
        if not clash:
            return trial
    return -1


@jit
def _bins(frequencies: Array, generator: Array, size: int) -> Array:
    bins = np.empty(len(frequencies), np.int64)
    for row in range(len(frequencies)):
        total = 0
        for axis in range(frequencies.shape[1]):
            total += frequencies[row, axis] * generator[axis]
            if abs(total) >= 2**62:
                total %= size
        bins[row] = total % size
    return bins


@jit
def _nodes(generator: Array, size: int, shift: Array, start: int, stop: int) -> Array:
    nodes, steps = np.empty((stop - start, len(generator))), np.empty(len(generator), np.int64)
    for axis in range(len(generator)):
        steps[axis] = start * generator[axis] % size
    for row in range(stop - start):
        for axis in range(len(generator)):
            value = steps[axis] / size + shift[axis]
            nodes[row, axis] = value - 1.0 if value >= 1.0 else value
            step = steps[axis] + generator[axis]
            steps[axis] = step - size if step >= size else step
    return nodes
