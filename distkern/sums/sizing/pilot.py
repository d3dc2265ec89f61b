"""Predicts the error of a sketch of all the sources from its error on a sample of them.

A sample's error has a part that grows with the number of sources, and noise that grows with its root. Summing the
sample a second time with alternating signs leaves the noise alone, so each part can be scaled by its own law.
"""

import numpy as np

from distkern.arrays import Array
from distkern.sums.exact import Pairwise
from distkern.sums.problem import Problem
from distkern.sums.sketch import Sketch, batches
from distkern.sums.survey import Survey

# The sample is this share of the sources, within these limits.
_SHARE, _FEWEST, _MOST = 1 / 32, 2048, 2**15
# A sum is taken for noise, as with weights of random signs, if noise explains this share of its square.
_NOISY = 0.05
# What is left of a square after its noise is taken off is uncertain by about this share of the noise.
_UNCERTAINTY = 0.4
# A sum may fall this far short of its noise before arithmetic is tightened for it.
_MILD_CANCELLATION = 3.0
# Repeated rows and the bias of a grid do not average out, so no more than this is counted on.
_MOST_AVERAGING = 10.0


def sample_size(problem: Problem) -> int:
    return min(len(problem.sources), max(_FEWEST, min(int(_SHARE * len(problem.sources)), _MOST)))


class Pilot:
    """`exact` holds the sums over all sources at the probes, and then at the far targets."""

    def __init__(self, problem: Problem, survey: Survey, exact: Array, pairwise: Pairwise) -> None:
        self._points, self._gradient = survey.sample.points, problem.gradient
        # If every target is far, any point will do, since it stands for none.
        self._probes = survey.probes.points if len(survey.probes) else survey.centre[None]
        self._counts = survey.multiplicities if len(survey.probes) else np.zeros(1)
        self._share = len(self._points) / (len(problem.sources) - len(survey.far_sources))
        mixture = problem.rng("pilot").standard_normal(problem.columns) if problem.columns > 1 else np.ones(1)
        unit = np.abs(exact).max() or 1.0
        weights = survey.sample.weights @ (mixture * np.sqrt(len(mixture)) / np.linalg.norm(mixture))
        # Signs differ within each pair of neighbours, so a sorted store's trend cancels.
        signs = np.outer(problem.rng("signs").choice([-1, 1], len(weights)), [1, -1]).ravel()[: len(weights)]
        self._weights, self._unit = np.column_stack([weights, weights * signs]), unit * self._share
        self._exact = self._exactly(pairwise)
        squares = ((exact / unit) ** 2).sum(axis=1)
        self._size = float(survey.multiplicities @ squares[: len(survey.probes)] + squares[len(survey.probes) :].sum())
        self._noise = self._squares(self._exact)[1] * self._share

    def _exactly(self, pairwise: Pairwise) -> Array:
        """(2, probes, width): with the weights as they are, and with alternating signs."""
        if self._gradient:
            return np.array([pairwise(self._points, self._probes, self._weights[:, [i]]) for i in range(2)])
        return pairwise(self._points, self._probes, self._weights).T[..., None]

    def _squares(self, values: Array) -> Array:
        with np.errstate(over="ignore"):
            return np.asarray(((values / self._unit) ** 2).sum(axis=2) @ self._counts)

    @property
    def cancellation(self) -> float:
        """How much more precise than usual a sketch must be, because its terms cancel beyond what chance would do."""
        return max(1.0, float(np.sqrt(self._noise / self._size)) / _MILD_CANCELLATION) if self._size else 1.0

    @property
    def averaging(self) -> float:
        """By how much the sum exceeds what terms of random signs would give, up to a limit."""
        return float(np.sqrt(np.clip(self._size / self._noise, 1, _MOST_AVERAGING**2))) if self._noise else 1.0

    def error(self, sketch: Sketch) -> float:
        values = np.zeros_like(self._exact)
        for batch in batches(sketch, 2):
            tables = batch.sketch.finish(batch.of(self._points, self._weights))
            if self._gradient:
                for column in range(len(tables)):
                    batch.add_to(values[batch.first + column], tables[column : column + 1], self._probes, True)
            else:
                batch.add_to(values[..., 0].T, tables, self._probes, False)
        if sketch.near is not None:
            values += self._exactly(sketch.near.pairwise(self._gradient))
        whole, noise = self._squares(values - self._exact)
        if self._share < 1:
            steady = whole - (1 - self._share) * noise
            doubt = _UNCERTAINTY * (1 - self._share) * noise
            steady = steady - doubt**2 / steady if steady > doubt and self._noise < _NOISY * self._size else 0.0
            whole = max(steady, noise * self._share)
        if not whole < np.inf or not self._size:
            return np.inf if whole else 0.0
        return float(np.sqrt(whole / self._size))
