"""Scores every frequency that differs from a parent in one coordinate, against the bins of several lattices.

A frequency's vote is the mean of its bins, each turned back by its lattice's shift. A term that is really there adds
up in phase; whatever shares its bin on one lattice is elsewhere on the next. Voting over random lattices is due to
Kämmerer, Krahmer and Volkmer (doi 10.1007/s11075-021-01162-1), who take a median; here large bins are clipped instead.
"""

from collections.abc import Iterable, Sequence

import numpy as np

from distkern.arrays import Array
from distkern.compiling import jit_reordered
from distkern.fourier.index_sets import IndexSet
from distkern.fourier.lattices import Lattice

# Bins are clipped at this multiple of their root mean square, so that one large term cannot elect its neighbours.
_CLIP = 2.5
# Votes that are held at a time.
_BATCH = 2**18


def vote(
    lattices: Sequence[Lattice],
    residuals: Sequence[Array],
    families: Iterable[tuple[int, Array]],
    domain: IndexSet,
    count: int,
) -> tuple[Array, int]:
    """The `count` best candidates, which may repeat, and how many stood.

    A family is an axis and parents that are zero on it. Its candidates have any value there that the domain allows.
    """
    line = np.arange(-domain.max_frequency, domain.max_frequency + 1)
    clipped = [_clipped(residual) for residual in residuals]
    starts = np.cumsum([0, *(lattice.size + len(line) for lattice in lattices[:-1])])
    shifts = np.array([lattice.shift for lattice in lattices])
    rows: list[Array] = []
    scores, bar, stood = [np.zeros(0, np.float32)], 0.0, 0
    for axis, parents in families:
        # In the order of multiples of z_t, the bins of one parent's candidates lie side by side.
        ordered, offsets = [], np.empty((len(parents), len(lattices)), np.int64)
        for number, (lattice, bins) in enumerate(zip(lattices, clipped, strict=True)):
            size, step = lattice.size, int(lattice.generator[axis])
            ordered.append(bins[np.arange(line[0], size + line[-1] + 1) * step % size])
            offsets[:, number] = lattice.bins(parents) * pow(step, -1, size) % size + starts[number]
        sequence = _planes(np.concatenate(ordered))
        turns = _planes(np.exp(-2j * np.pi * np.outer(shifts[:, axis], line)))
        phases = np.exp(-2j * np.pi * (parents @ shifts[:, : parents.shape[1]].T)).astype(np.complex64)
        reach = np.maximum(domain.reach(parents), -1)
        stood += int(np.maximum(2 * reach + 1, 0).sum())
        batch = max(1, _BATCH // len(line))
        for first in range(0, len(parents), batch):
            part = slice(first, first + batch)
            votes = _votes(sequence, turns, offsets[part], phases[part], reach[part]).ravel()
            found = np.flatnonzero(votes > bar)
            found = found[largest(votes[found], count)]
            children = parents[first + found // len(line)]
            children[:, axis] = line[found % len(line)]
            rows, scores = [np.concatenate([*rows, children])], [np.concatenate([*scores, votes[found]])]
            best = largest(scores[0], count)
            rows, scores = [rows[0][best]], [scores[0][best]]
            bar = scores[0].min() if len(best) == count else 0.0
    return rows[0], stood


def largest(values: Array, count: int) -> Array:
    """The positions of up to `count` of the largest values, in no order."""
    return np.argpartition(-values, count)[:count] if count < len(values) else np.arange(len(values))


def _clipped(residual: Array) -> Array:
    """Also scaled: a lattice's weight is its size, and its bins shrink as the root of that."""
    sizes = np.abs(residual)
    typical = np.sqrt(np.mean(sizes**2)) or 1.0
    scaled: Array = residual * np.sqrt(len(residual)) / np.maximum(sizes / _CLIP, typical)
    return scaled


def _planes(values: Array) -> Array:
    return np.array([values.real, values.imag], np.float32)


@jit_reordered
def _votes(sequence: Array, turns: Array, offsets: Array, phases: Array, reach: Array) -> Array:
    width = turns.shape[2]
    votes = np.zeros((len(offsets), width), np.float32)
    real, imag = np.empty(width, np.float32), np.empty(width, np.float32)
    for parent in range(len(offsets)):
        low, count = width // 2 - reach[parent], 2 * reach[parent] + 1
        for i in range(count):
            real[i] = imag[i] = 0
        for lattice in range(offsets.shape[1]):
            start, phase = offsets[parent, lattice] + low, phases[parent, lattice]
            a, b = sequence[0, start:], sequence[1, start:]
            c, d = turns[0, lattice, low:], turns[1, lattice, low:]
            for i in range(count):
                re, im = a[i] * c[i] - b[i] * d[i], a[i] * d[i] + b[i] * c[i]
                real[i] += re * phase.real - im * phase.imag
                imag[i] += re * phase.imag + im * phase.real
        own = votes[parent, low:]
        for i in range(count):
            own[i] = real[i] * real[i] + imag[i] * imag[i]
    return votes
