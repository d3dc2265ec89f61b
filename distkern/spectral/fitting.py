"""From landmarks to eigenpairs that meet a tolerance, by the cheapest route that can show they do.

Project on the landmarks, and measure the residuals on probes. If they are too large, add landmarks while that is
cheaper than a pass over all pairs. Then refine by such passes.
"""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from distkern.arrays import Array
from distkern.config import memory_budget
from distkern.data import Saveable
from distkern.devices import SINGLE_TOLERANCE
from distkern.quadrature.nodes import product
from distkern.spectral import probes
from distkern.spectral.functions import Functions, signs
from distkern.spectral.landmarks import Landmarks, given_landmarks, more_pivots, named_landmarks, overlooked
from distkern.spectral.operator import Arithmetic, Operator
from distkern.spectral.refinement import Demand, refine
from distkern.spectral.samples import Sample
from distkern.spectral.subspace import NEGLIGIBLE, Basis, Subspace

# Landmarks to begin with: at least so many, and so many for each pair in the block.
_LEAST_LANDMARKS, _LANDMARKS_PER_PAIR = 256, 4
# A fold holds about six matrices of landmarks by landmarks.
_BYTES_PER_ENTRY = 48
# Residuals fall about as the square of the landmarks, which are grown for this margin; one doubling seldom gains more.
_GROWTH_MARGIN, _BEST_GAIN = 1.6, 6.0
# Rounding, and pairs left out, may take this share of the residual allowed; with no tolerance, of this one.
_ERROR_SHARE, _USUAL_RTOL = 0.01, 1e-2
# A trace of E below this share of K(x, x) means that the landmarks span all there is.
_EXHAUSTED = 100 * NEGLIGIBLE
# Probes are worth it up to this share of the rows.
_PROBE_SHARE = 0.5


@dataclass(frozen=True)
class Settings:
    count: int
    landmarks: Any
    n_landmarks: int | None
    extraction: str
    rtol: float | None
    max_iter: int
    seed: int

    @property
    def block(self) -> int:
        """The pairs wanted, and guards."""
        return self.count + (0 if self.rtol is None else max(8, self.count // 4))


@dataclass(frozen=True, eq=False)
class Spectrum(Saveable, kind="spectral.spectrum"):
    """The pairs that were found. Those past the operator's rank are zero."""

    functions: Functions
    eigenvalues: Array
    residuals: Array
    bounds: Array
    squared_norms: Array  # in the kernel's own space
    gram: Array  # in L²(ω)
    rescaled_eigenvalues: Array | None
    passes: int
    probed_rows: int

    def tidied(self, extremes: Array, count: int) -> "Spectrum":
        """Exactly `count` pairs, with fixed signs and relative residuals."""
        mixing = signs(extremes)[:, None] * np.eye(len(self.eigenvalues), count)
        return replace(
            self,
            functions=self.functions.mixed(mixing),
            eigenvalues=_padded(self.eigenvalues, count),
            residuals=_padded(self.residuals / self.eigenvalues, count),
            bounds=self.bounds[:count],
            squared_norms=_padded(self.squared_norms, count),
            gram=mixing.T @ self.gram @ mixing,
        )


def _padded(values: Array, size: int) -> Array:
    return np.pad(values, (0, size))[:size]


@dataclass(frozen=True, eq=False)
class _Trial:
    """The pairs of one subspace, probed."""

    subspace: Subspace
    ritz_values: Array
    eigenvalues: Array
    functions: Functions
    gram: Array
    probed: probes.Probed
    demand: Demand
    arithmetic: Arithmetic
    excess: float  # the largest residual, as a multiple of what is allowed
    certain: bool  # whether the probes suffice, and no eigenvalue can have been overlooked


def _try(operator: Operator, subspace: Subspace, settings: Settings, ritz: bool) -> _Trial:
    ritz_values, vectors = subspace.ritz(settings.block)
    eigenvalues = ritz_values
    if not ritz:
        kept = np.flatnonzero(subspace.gram.diagonal() > NEGLIGIBLE * operator.peak)[: settings.block]
        eigenvalues, vectors = subspace.gram.diagonal()[kept], np.eye(len(subspace.gram))[:, kept]
    functions = subspace.functions(operator, eigenvalues, vectors)
    gram = vectors.T @ subspace.gram @ vectors / np.sqrt(np.outer(eigenvalues, eigenvalues))
    pairs = (subspace, ritz_values, eigenvalues, functions, gram)
    demand = Demand(settings.count, settings.rtol or _USUAL_RTOL, subspace.largest(eigenvalues))
    exhausted = subspace.trace <= _EXHAUSTED * operator.peak
    if not len(eigenvalues):
        nothing = probes.Probed(np.zeros(0), np.zeros(0), np.zeros((3, 0)), Sample.of(subspace.draw, operator, 0))
        return _Trial(*pairs, nothing, demand, Arithmetic(), 0.0, exhausted)
    last = float(eigenvalues[: settings.count].min())
    arithmetic = Arithmetic.within(_ERROR_SHARE * demand.rtol * last, demand.largest, operator.rows)
    allowed = demand.allowed(functions, eigenvalues, operator.peak)

    def measure(size: int) -> tuple[probes.Probed, float]:
        probed = probes.probe(operator, functions, eigenvalues, Sample.of(subspace.draw, operator, size), arithmetic)
        return probed, float((probed.residuals / allowed).max()) / (1 if probed.sample.whole else probes.ESTIMATE_SHARE)

    probed, excess = measure(probes.ALL_ROWS if operator.rows <= probes.ALL_ROWS else probes.LEAST_PROBES)
    needed = 0.0 if probed.sample.whole or exhausted else probes.probes_needed(subspace.trace, demand.rtol * last)
    certain = probed.sample.whole or (ritz and needed <= min(probes.MOST_PROBES, _PROBE_SHARE * operator.rows))
    certain = certain and excess <= 1 and settings.rtol is not None
    if certain and not exhausted:
        certain = len(eigenvalues) >= settings.count and probes.nothing_overlooked(operator, subspace, last)
    if certain and needed > probes.LEAST_PROBES:
        probed, excess = measure(math.ceil(needed))
    return _Trial(*pairs, probed, demand, arithmetic, excess, certain and excess <= 1)


def _most_landmarks(settings: Settings) -> int:
    return max(2 * settings.block, math.isqrt(memory_budget() // _BYTES_PER_ENTRY))


def _growth(operator: Operator, trial: _Trial, settings: Settings) -> int:
    """How many landmarks to add: none, unless they are cheap beside a pass over all pairs or are likely to save one."""
    basis = trial.subspace.basis
    factor = 2.0 if trial.excess <= 1 else min(2.0, math.sqrt(_GROWTH_MARGIN * trial.excess))
    if factor * len(basis) > _most_landmarks(settings) or trial.subspace.trace <= _EXHAUSTED * operator.peak:
        return 0
    one_pass = operator.rows * operator.pair_seconds(trial.arithmetic.tolerance, settings.block)
    share = factor**2 * basis.work("", operator).seconds / one_pass
    return int((factor - 1) * len(basis)) if share <= 0.5 or (share <= 2 and trial.excess <= _BEST_GAIN) else 0


def _bounds(operator: Operator, trial: _Trial, lower: Array, energy: float | None) -> Array:
    """Enclosures of the true eigenvalues, in order, from Ritz values `lower` and, if known, Σλ² before centring."""
    lower = _padded(lower, max(len(lower), trial.demand.count))
    rounding, found = _EXHAUSTED * operator.peak, _padded(trial.ritz_values, len(lower))
    upper = found + trial.subspace.trace
    if energy is not None:
        single = trial.arithmetic.tolerance >= SINGLE_TOLERANCE or operator.measure.points.dtype == np.float32
        energy *= 1 + (SINGLE_TOLERANCE if single else 1e-10)
        rounding += 2 * trial.arithmetic.cutoff
        matrix = trial.subspace.gram + np.outer(trial.subspace.means, trial.subspace.means)
        upper = np.minimum(upper, found + math.sqrt(max(energy - np.square(matrix).sum(), 0)))
        sure = np.maximum(lower - rounding, 0)
        upper = np.minimum(upper, np.sqrt(np.maximum(sure**2 + energy - sure @ sure, 0)))
    return np.column_stack(
        [np.maximum(lower - rounding, 0), np.minimum.accumulate(np.maximum(upper, lower)) + rounding]
    )


def _first_basis(operator: Operator, landmarks: Landmarks, settings: Settings) -> tuple[Basis, Array | None]:
    """The basis and, for the quadrature's extraction, the rescaled eigenvalues cθ."""
    if settings.extraction == "ritz" and len(landmarks.points) <= _most_landmarks(settings):
        return Basis.spanning(operator.kernel, landmarks.points), None
    points, weights = landmarks.weighted(operator)
    count = settings.block * (2 if settings.extraction == "ritz" else 1)
    basis, values = Basis.of_quadrature(operator.kernel, points, weights, count)
    if settings.extraction == "ritz":
        return basis, None
    measure = operator.measure
    factor = weights @ measure.distortion_at(points) / (weights @ product(measure.squared, points, weights))
    return basis, factor / measure.weight * values


def _grown(operator: Operator, basis: Basis, settings: Settings, grow: bool) -> _Trial:
    """The basis, tried; with more landmarks if it has too few for the pairs or, with `grow`, while they pay."""
    ritz, draws = settings.extraction == "ritz", probes.ALL_ROWS if settings.rtol is None else probes.MOST_PROBES
    while True:
        trial = _try(operator, Subspace.scan(operator, basis, draws, settings.seed, evenly=not ritz), settings, ritz)
        short = len(trial.eigenvalues) < settings.count and trial.subspace.trace > _EXHAUSTED * operator.peak
        if short and settings.rtol is None and not isinstance(settings.landmarks, str):
            raise ValueError(
                f"The landmarks give only {len(trial.eigenvalues)} of the {settings.count} eigenpairs. "
                "Give more landmarks, or an rtol."
            )
        size, ritz = len(basis), True
        added = max(size, settings.block) if short else 0
        if grow and not short and not trial.certain:
            added = _growth(operator, trial, settings)
        if added:
            basis = basis.extended(more_pivots(operator, trial.subspace, added, settings.seed))
        if len(basis) <= size:
            return trial


def _as_they_are(operator: Operator, trial: _Trial) -> Spectrum:
    """The trial's pairs, guards included."""
    eigenvalues, probed, shifts = trial.eigenvalues, trial.probed, 0 * trial.eigenvalues
    if trial.certain and not probed.sample.whole:
        # A Nyström eigenvalue is low by about its residual, and <φ, Tφ> only by the square of that. The step between
        # them is not negative, and cannot exceed the residual. The probes give it, and the order is kept.
        shifts = np.minimum.accumulate(eigenvalues + np.clip(probed.shifts, 0, probed.residuals)) - eigenvalues
        shifts = np.minimum(shifts, trial.subspace.trace)
    residuals = np.sqrt(np.maximum(probed.residuals**2 - shifts**2, 0))
    bounds = _bounds(operator, trial, trial.ritz_values, None)
    rows = len(probed.sample.points)
    found = Spectrum(
        trial.functions, eigenvalues + shifts, residuals, bounds, 1 / eigenvalues, trial.gram, None, 0, rows
    )
    return found.tidied(probed.extremes, trial.demand.count)


def _refined(operator: Operator, trial: _Trial, settings: Settings) -> Spectrum:
    rtol = SINGLE_TOLERANCE if operator.rows > probes.ALL_ROWS else None
    objective, basis = operator.measure.objective(method="exact", rtol=rtol), trial.subspace.basis
    last = trial.eigenvalues[: settings.count].min()
    subspace = trial.subspace
    if not probes.nothing_overlooked(operator, subspace, last):
        missed = overlooked(operator, basis, objective.distortion, last, settings.block)
        subspace = Subspace.scan(operator, basis.extended(missed), 0, settings.seed) if len(missed) else subspace
    values, vectors = subspace.ritz(settings.block)
    trial = replace(trial, subspace=subspace, ritz_values=values)
    start = subspace.functions(operator, values, vectors)
    pairs = refine(operator, start, trial.demand, trial.arithmetic, settings.max_iter)
    bounds = _bounds(operator, trial, pairs.eigenvalues, objective.energy / operator.measure.weight**2)
    count = len(pairs.functions)
    fields = (pairs.residuals, bounds, pairs.squared_norms, np.eye(count), None, pairs.passes, operator.rows)
    return Spectrum(pairs.functions, pairs.eigenvalues[:count], *fields).tidied(pairs.extremes, settings.count)


def fit_spectrum(operator: Operator, settings: Settings) -> Spectrum:
    if isinstance(settings.landmarks, str):
        usual = max(_LEAST_LANDMARKS, _LANDMARKS_PER_PAIR * settings.block)
        size = settings.n_landmarks or min(usual, _most_landmarks(settings))
        name = "energy" if settings.landmarks == "auto" and settings.extraction != "ritz" else settings.landmarks
        landmarks = named_landmarks(name, operator, size, settings.seed)
        grow = name == "auto" and settings.n_landmarks is None and settings.rtol is not None
    else:
        landmarks, grow = given_landmarks(settings.landmarks, operator), False
    basis, rescaled = _first_basis(operator, landmarks, settings)
    trial = _grown(operator, basis, settings, grow)
    done = settings.rtol is None or trial.certain or not len(trial.eigenvalues)
    spectrum = _as_they_are(operator, trial) if done else _refined(operator, trial, settings)
    return replace(spectrum, rescaled_eigenvalues=None if rescaled is None else _padded(rescaled, settings.count))
