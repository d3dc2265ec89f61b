"""Steers the sparse FFT: grow the terms, measure the error at fresh points, and peel if growth has stalled.

Grow proposes the frequencies that differ from a known one in one coordinate, or are the sum of two. That finds the
terms of a smooth function from a dozen samples each, but never a term with no such relative. Every new lattice first
measures the error of the terms so far, being independent of them, and then joins the fit.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain

import numpy as np
import scipy.fft

from distkern.arrays import Array
from distkern.fourier.frequencies import distinct
from distkern.fourier.index_sets import IndexSet
from distkern.fourier.lattices import Lattice, spectrum_of
from distkern.fourier.peel import continuations, peel
from distkern.fourier.pursuit import ROUNDING, Proposer, Pursuit, Terms, energy
from distkern.fourier.sampling import OutOfSamplesError, Sampler

# Samples for each term: fitting then adds about 4% to the error of the best coefficients.
_OVERSAMPLING = 12
# The fewest samples for each term at any time, and for each prefix that a peel hands over.
_CAPACITY, _PREFIX_SAMPLES = 3, 6
# The first samples and their lattices.
_FIRST_SAMPLES, _FIRST_LATTICES = 400, 6
# Each later lattice adds this share, or near the goal as little as that, which also confirms an error.
_GROWTH, _LEAST_GROWTH = 0.25, 0.07
# With this many samples for each term, a further one would stand out from any tail that decays. If none does, and
# there were this many samples at least, the candidates are exhausted. Many axes of equal effect hide each other, so
# there must also be this many for each axis, which is less than any peel takes.
_ABUNDANT, _FEWEST_TO_STALL, _FEWEST_PER_AXIS = 36, 2500, 250
# A bin that is so many times the smallest term, and the typical bin, holds a term that no candidate matches.
_SPIKE = 6
# Truncation alone leaves no bin above two of the smallest terms plus this many typical bins.
_NOISE_PEAK = 4
# The first peel after growth only aims to cut the error by this factor, since growth may then go on. A peel has
# failed if it leaves more than this share.
_PEEL_GAIN, _LEAST_GAIN = 0.1, 0.9
# Terms that together are this share of `rtol` are left out. Often they are the rounding errors of f.
_NEGLIGIBLE = 1e-3
# Among so many first axes, any two are tried together, at a cost that grows with the square of this.
_PAIRED_AXES = 32
# Two terms' frequencies are added if the product of their ranks is at most this multiple of the number of terms.
_SUMS = 4
# The fit's own residual must be within this share of `rtol` before fresh points are asked.
_AIM = 0.92
# Standard errors that must fit within `rtol`. A peaked residual makes both the mean and its error too low.
_DEVIATIONS = 4
# Fresh points that confirm an error, at least.
CHECK_SAMPLES = 1000
# Lines along each axis that measure the floor, and how many times finer they are than `max_frequency` needs.
_LINES, _FINER = 3, 3


@dataclass(frozen=True)
class Measure:
    """What some terms leave of f at the nodes of fresh lattices, which are uniform and pairwise independent."""

    square: float  # the mean square of the residual
    uncertainty: float  # its standard error
    total: float  # the mean square of f
    spike: bool  # whether the residual holds a term far larger than the smallest that was kept
    missed: bool  # whether it holds one that is larger at all, beyond doubt

    @classmethod
    def of(cls, terms: Terms, fresh: list[tuple[Array, Lattice]]) -> "Measure":
        residuals = [terms.removed_from(*pair) for pair in fresh]
        squares = np.abs(np.concatenate([scipy.fft.ifft(bins, norm="forward") for bins in residuals])) ** 2
        square, smallest = float(squares.mean()), np.abs(terms.coefficients[-1:]).sum()
        levels = [(abs(bins).max(), math.sqrt(energy(bins) / len(bins))) for bins in residuals]
        spike = all(top > _SPIKE * max(smallest, typical) for top, typical in levels)
        missed = all(top > 2 * smallest + _NOISE_PEAK * typical for top, typical in levels)
        # The coefficients give the norm far more precisely than the samples of a peaked function do.
        total = energy(terms.coefficients) + square
        return cls(square, float(squares.std()) / math.sqrt(len(squares)), total, spike, missed)

    @property
    def error(self) -> float:
        return math.sqrt(self.square / self.total) if self.total else 0.0

    def within(self, rtol: float) -> bool:
        return self.square + _DEVIATIONS * self.uncertainty <= rtol**2 * self.total


def neighbours(frequencies: Array) -> Iterator[tuple[int, Array]]:
    """Proposes the known frequencies and the smallest ones with any one coordinate replaced, and sums of known ones."""
    count, dim = frequencies.shape
    units = np.eye(min(dim, _PAIRED_AXES), dim, dtype=np.int64)
    known = np.concatenate([frequencies, units, -units, np.zeros((1, dim), np.int64)])
    for axis in range(dim):
        yield axis, distinct(known * (np.arange(dim) != axis))
    # A function of a few waves has terms at the sums of their frequencies, about as large as the terms' product.
    ranks = range(min(count, math.isqrt(_SUMS * count)))
    pairs = [frequencies[rank] + frequencies[rank : _SUMS * count // (rank + 1)] for rank in ranks]
    if pairs:
        yield 0, distinct(np.concatenate(pairs) * (np.arange(dim) > 0))


def _with_neighbours(propose: Proposer) -> Proposer:
    return lambda known: chain(propose(known), neighbours(known))


class Search:
    """One run, which ends at `terms` terms or at the relative error `rtol`, whichever comes first."""

    def __init__(
        self, sampler: Sampler, domain: IndexSet, terms: int | None, rtol: float | None, rng: np.random.Generator
    ) -> None:
        self.sampler, self.domain, self.terms, self.rng = sampler, domain, terms, rng
        self.rtol = max(rtol or 0, ROUNDING)
        self.pursuit = Pursuit(sampler, domain, rng)
        self.result = self.pursuit.terms
        self.measure = Measure.of(self.result, self.pursuit.draw(_FIRST_SAMPLES, _FIRST_LATTICES))
        self.methods: list[str] = []
        self.obstacle = ""  # why the search ended short of its goal

    def extend(self, propose: Proposer) -> bool:
        """Samples and fits until the goal is met, and says so, or until the candidates have stalled."""
        pursuit, spikes = self.pursuit, 0
        while True:
            pursuit.refine(propose, pursuit.samples // _CAPACITY)
            found, samples = len(pursuit.terms), pursuit.samples
            full = self.terms is not None and found >= self.terms and samples >= _OVERSAMPLING * self.terms
            close = pursuit.unexplained <= (_AIM * self.rtol) ** 2 * pursuit.total
            if close or full:
                pursuit.polish()
                fresh = pursuit.draw(max(int(_LEAST_GROWTH * samples), CHECK_SAMPLES), 2)
            else:
                # The error falls about as fast as the samples grow.
                short = math.sqrt(pursuit.unexplained / pursuit.total) / (_AIM * self.rtol) - 1
                fresh = pursuit.draw(int(np.clip(short, _LEAST_GROWTH, _GROWTH) * samples), 1)
            needed = pursuit.terms.without_tail((_NEGLIGIBLE * self.rtol) ** 2 * pursuit.total)
            self.result = needed.tidied(self.sampler.real, self.terms)
            self.measure = Measure.of(self.result, fresh)
            if close and self.measure.within(self.rtol):
                return True
            spikes = spikes + 1 if (self.measure.missed if full else self.measure.spike) else 0
            if full and not spikes:
                return True
            if spikes > 2 or samples >= max(_ABUNDANT * found, _FEWEST_TO_STALL, _FEWEST_PER_AXIS * pursuit.dim):
                return False

    def floor(self) -> float:
        """The squared error that is noise or lies beyond `max_frequency`, from the residual along fine lines."""
        dim, top = self.domain.dim, self.domain.max_frequency
        size = _FINER * (2 * top + 1)
        lines = [Lattice(axis, size, self.rng.random(dim)) for axis in np.eye(dim, dtype=int) for _ in range(_LINES)]
        spectra = [spectrum_of(values) for values in self.sampler(lines)]
        powers = np.abs([self.result.removed_from(*pair) for pair in zip(spectra, lines, strict=True)]) ** 2
        beyond = powers[:, top + 1 : -top].sum(axis=1).reshape(dim, _LINES).mean(axis=1)
        # Noise shows along every axis alike, and must count once.
        return float(beyond.min() / (1 - 1 / _FINER) + (beyond - beyond.min()).sum())

    def run(self, grow: bool, anchors: int) -> None:
        """Grows if asked, and peels for as long as that helps, unless `anchors` is zero."""
        try:
            self._run(grow, anchors)
        except OutOfSamplesError:
            if not len(self.result):
                raise
            self.obstacle = f"It reached max_samples={self.sampler.limit}. Raise that."

    def _run(self, grow: bool, anchors: int) -> None:
        if grow:
            self.methods.append("grow")
            if self.extend(neighbours):
                return
        self.obstacle = 'No neighbour of a known frequency is left. Use method="auto".'
        while anchors:
            before, floor = self.measure.square, self.floor()
            if self.methods and floor > max(0.5 * before, self.rtol**2 * self.measure.total):
                self.obstacle = "The rest is noise, or lies beyond max_frequency. Is f smooth and periodic?"
                return
            aim = _PEEL_GAIN**2 * before if self.methods == ["grow"] else 0
            allowed = max(self.rtol**2 * self.measure.total, floor, aim)
            self.methods.append("peel")
            prefixes = peel(self.sampler, self.domain, self.result, allowed, self.terms, anchors, self.rng)
            longer, needed = continuations(prefixes), _PREFIX_SAMPLES * len(prefixes)
            if self.pursuit.samples < needed:
                self.pursuit.draw(max(needed - self.pursuit.samples, needed // 2), _FIRST_LATTICES)
            if self.extend(_with_neighbours(longer) if grow else longer):
                self.obstacle = ""
                return
            if self.measure.square > _LEAST_GAIN**2 * before:
                self.obstacle = "No further term was found. Is f periodic, with its frequencies in the domain?"
                return
