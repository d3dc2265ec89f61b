"""Fits a sparse polynomial to the bins of several random lattices: vote, add, solve, prune.

Each bin is one equation, "this bin is the sum of the terms that fall into it". Weighted by the lattices' sizes, their
least-squares solution is that of the samples. Votes are taken on the residual, so terms that are already known stop
hiding others. A term stays only if it stands out from the error that n samples leave in a coefficient, ‖residual‖/√n.
It has to stand out less where it has known neighbours, since few frequencies do and most of those are terms.
"""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np
import scipy.sparse
import scipy.sparse.linalg

from distkern.arrays import Array
from distkern.fourier.frequencies import beside, company_of, distinct, positions, unit_steps
from distkern.fourier.index_sets import IndexSet
from distkern.fourier.lattices import Lattice, next_prime, spectrum_of
from distkern.fourier.sampling import Sampler
from distkern.fourier.voting import largest, vote

# Gives the families of candidates (see `vote`), from the frequencies so far, largest term first.
Proposer = Callable[[Array], Iterable[tuple[int, Array]]]

# A relative error below this is rounding.
ROUNDING = 1e-12
# Only the latest, largest lattices vote, since each costs the same.
_VOTERS = 10
# Rounds of one refinement, which ends sooner once a round leaves more than this share of the residual's energy.
_ROUNDS, _LITTLE_GAIN = 40, 0.9
# A round tries new terms that number this share of the samples.
_TRIED = 1 / 16
_SMALLEST_LATTICE = 23
# About this many true terms for each false one that is kept.
_STRICTNESS = 4
# Each known term one step away lowers the significance that a term needs by so much, down to this. Frequencies with
# so many such neighbours are tried without a vote.
_EASE, _LEAST_SIGNIFICANCE, _LEAST_COMPANY = 2.0, 1.5, 2


def _eased(significance: float, company: Array) -> Array:
    return np.maximum(significance - _EASE * company, _LEAST_SIGNIFICANCE)


def energy(values: Array) -> float:
    return float(np.vdot(values, values).real)


@dataclass(frozen=True, eq=False)
class Terms:
    """Frequencies, or their prefixes, with coefficients; the largest first."""

    frequencies: Array
    coefficients: Array

    @classmethod
    def none(cls, dim: int) -> "Terms":
        return cls(np.zeros((0, dim), np.int64), np.zeros(0, complex))

    def __len__(self) -> int:
        return len(self.frequencies)

    def leading(self, count: int) -> "Terms":
        return Terms(self.frequencies[:count], self.coefficients[:count])

    def without_tail(self, square: float) -> "Terms":
        """Less the last terms whose squares add up to no more than this."""
        return self.leading(int(np.count_nonzero(np.cumsum(np.abs(self.coefficients[::-1]) ** 2) > square)))

    def tidied(self, real: bool, most: int | None) -> "Terms":
        """At most so many terms, the largest first. For a real function, only whole pairs of conjugates."""
        rows, values = self.frequencies, self.coefficients
        pairs = np.arange(len(self))
        if real:
            mirror = positions(-rows, rows)
            both = mirror >= 0
            rows, values = rows[both], ((values + values[mirror].conj()) / 2)[both]
            pairs = np.minimum(pairs, mirror)[both]
        order = np.lexsort((pairs, -np.abs(values)))
        if most is not None and most < len(order):
            order = order[:most][pairs[order[:most]] != pairs[order[most]]]
        return Terms(rows[order], values[order])

    def removed_from(self, spectrum: Array, lattice: Lattice) -> Array:
        residual: Array = spectrum - lattice.aliased(self.frequencies, self.coefficients)
        return residual


class Pursuit:
    """The fit of f - known, as a function of its first `dim` coordinates with the others held at an anchor."""

    def __init__(
        self,
        sampler: Sampler,
        domain: IndexSet,
        rng: np.random.Generator,
        anchor: Array | None = None,
        known: Terms | None = None,
    ) -> None:
        self.sampler, self.domain, self.rng = sampler, domain, rng
        self.anchor = np.zeros(0) if anchor is None else anchor
        self.dim, self.known = domain.dim - len(self.anchor), known or Terms.none(domain.dim)
        self.lattices: list[Lattice] = []
        self.spectra: list[Array] = []
        self.terms = Terms.none(self.dim)
        self.residuals: list[Array] = []

    @property
    def samples(self) -> int:
        return sum(lattice.size for lattice in self.lattices)

    def _mean_energy(self, spectra: list[Array]) -> float:
        return sum(len(bins) * energy(bins) for bins in spectra) / self.samples

    @property
    def total(self) -> float:
        """The mean square of the samples."""
        return self._mean_energy(self.spectra)

    @property
    def unexplained(self) -> float:
        """The mean square of the residual, allowing for the part that fitting the terms has absorbed."""
        return self._mean_energy(self.residuals) / (1 - len(self.terms) / self.samples)

    def draw(self, samples: int, lattices: int) -> list[tuple[Array, Lattice]]:
        """Samples fresh lattices, and returns each one's spectrum with it."""
        fresh: list[Lattice] = []
        size = max(samples // lattices, _SMALLEST_LATTICE)
        for _ in range(lattices):
            # Frequencies that differ by a multiple of a size would share their bins on all lattices of that size.
            while any(lattice.size == next_prime(size) for lattice in self.lattices + fresh):
                size = next_prime(size) + 1
            free = Lattice.random(self.dim, size, self.rng)
            generator = np.pad(free.generator, (0, len(self.anchor)))
            fresh.append(Lattice(generator, free.size, np.concatenate([free.shift, self.anchor])))
        for lattice, values in zip(fresh, self.sampler(fresh), strict=True):
            self.lattices.append(lattice)
            self.spectra.append(self.known.removed_from(spectrum_of(values), lattice))
            self.residuals.append(self.terms.removed_from(self.spectra[-1], lattice))
        return list(zip(self.spectra[-lattices:], fresh, strict=True))

    def fit(self, frequencies: Array, steps: int = 5) -> None:
        """Least squares by conjugate gradients, for the present terms and these further frequencies."""
        rows = distinct(np.concatenate([self.terms.frequencies, frequencies]))
        self._solve(Terms(rows, np.pad(self.terms.coefficients, (0, len(rows) - len(self.terms)))), steps)

    def _solve(self, start: Terms, steps: int) -> None:
        rows, sizes = start.frequencies, np.array([lattice.size for lattice in self.lattices])
        ends, weights = np.cumsum(sizes), np.sqrt(sizes / sizes.sum())
        bins = np.column_stack([lattice.bins(rows) for lattice in self.lattices]) + ends - sizes
        entries = np.column_stack([lattice.phases(rows) for lattice in self.lattices]) * weights
        pointers = np.arange(len(rows) + 1) * len(sizes)
        matrix = scipy.sparse.csc_array((entries.ravel(), bins.ravel(), pointers), shape=(ends[-1], len(rows)))
        adjoint, scale = matrix.T.conj(), np.repeat(weights, sizes)
        data, solution = scale * np.concatenate(self.spectra), start.coefficients
        if len(rows):
            normal = scipy.sparse.linalg.LinearOperator(
                (len(rows), len(rows)), lambda vector: adjoint @ (matrix @ vector), dtype=complex
            )
            solution = scipy.sparse.linalg.cg(normal, adjoint @ data, solution, rtol=1e-15, maxiter=steps)[0]
        order = np.argsort(-np.abs(solution), kind="stable")
        self.terms = Terms(rows[order], solution[order])
        self.residuals = np.split((data - matrix @ solution) / scale, ends[:-1])

    def keep(self, count: int, steps: int = 5) -> None:
        """Refits the largest terms alone."""
        self._solve(self.terms.leading(count), steps)

    @property
    def _uncertainty(self) -> float:
        """The variance of one coefficient."""
        return self.unexplained / (self.samples - len(self.terms))

    def prune(self, significance: float | Array, most: int) -> None:
        """Keeps the terms whose square is this multiple of its uncertainty."""
        rows, values = self.terms.frequencies, self.terms.coefficients
        bar = np.maximum(significance * self._uncertainty, ROUNDING**2 * self.total)
        kept = np.flatnonzero(np.abs(values) ** 2 > bar)[:most]
        self._solve(Terms(rows[kept], values[kept]), 5)

    def _surrounded(self, significance: float, count: int) -> Array:
        """Up to `count` frequencies next to several known ones, which show in the residual as much as that asks."""
        rows, units = self.terms.frequencies, unit_steps(self.dim)
        parents, steps, company = beside(rows, _LEAST_COMPANY)
        seen = np.zeros(len(parents), complex)
        for lattice, residual in zip(self.lattices, self.residuals, strict=True):
            bins = (lattice.bins(rows)[parents] + lattice.bins(units)[steps]) % lattice.size
            seen += lattice.size * residual[bins] / (lattice.phases(rows)[parents] * lattice.phases(units)[steps])
        margins = np.abs(seen / self.samples) ** 2 / self._uncertainty - _eased(significance, company)
        best = largest(margins, count)
        best = best[margins[best] > 0]
        found = rows[parents[best]] + units[steps[best]]
        inside: Array = found[self.domain.reach(found) >= 0]
        return inside

    def polish(self) -> None:
        """Solves to full precision, and drops the terms that only made up for a rough solution."""
        self.keep(len(self.terms), steps=50)
        self.prune(1, len(self.terms))

    def refine(self, propose: Proposer, most: int) -> None:
        """Finds up to `most` terms from the samples so far."""
        voters = largest(np.array([lattice.size for lattice in self.lattices]), _VOTERS)
        for _ in range(_ROUNDS):
            before = self.unexplained
            if before <= ROUNDING**2 * self.total:
                self.polish()
                break
            tried = math.ceil(_TRIED * self.samples)
            lattices, residuals = [self.lattices[i] for i in voters], [self.residuals[i] for i in voters]
            elected, stood = vote(lattices, residuals, propose(self.terms.frequencies), self.domain, tried)
            # Of m candidates that are only noise, m·exp(-significance) pass: a small share of the terms.
            significance = math.log(_STRICTNESS * stood / max(len(self.terms), tried / 8) + 8)
            sure = self.terms.frequencies
            self.fit(np.concatenate([elected, self._surrounded(significance, tried)]))
            self.prune(_eased(significance, company_of(self.terms.frequencies, sure)), most)
            if self.unexplained > _LITTLE_GAIN * before:
                break
