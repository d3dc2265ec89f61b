"""Densities from an approximate sum that the caller named. Its error is additive, so small values mean nothing."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from distkern.arrays import Array, to_host
from distkern.data import Points
from distkern.density.exact import Queries
from distkern.density.sample import Moments, Sample
from distkern.density.views import window
from distkern.engine import Block
from distkern.kernels import Kernel
from distkern.sums.problem import Problem
from distkern.sums.sketching import Estimate

# An estimate is kept if it is this many times the worst error at any probe.
_TRUST = 4.0


def box_gaps(points: Array, low: Array, high: Array, kernel: Kernel) -> Array:
    """The squared distance from each point to a box, in units of the kernel's scale."""
    with np.errstate(over="ignore"):
        gaps = np.maximum(np.maximum(low - points, points - high), 0) / kernel.lengths
        return np.asarray(np.einsum("ij,ij->i", gaps, gaps))


@dataclass(frozen=True, eq=False)
class Sketched:
    estimate: Estimate
    moments: Moments
    first: int = 0

    @classmethod
    def of(cls, method: Any, sample: Sample, kernel: Kernel, targets: Points, rtol: float, seed: int) -> "Sketched":
        return cls(
            method.estimate(Problem(kernel, sample.points, targets, sample.weights, 1.0, rtol, seed)), sample.moments
        )

    def logs(self, sample: Sample, queries: Queries) -> Array:
        """The log sums, with NaN for those too small to trust."""
        own_weights = (
            queries.own and sample.weights and window(sample.weights, queries.first, queries.first + len(queries))
        )
        work = replace(self.estimate.sketch.work(1), name="evaluate density")
        return queries.mapped(replace(self, first=queries.first)._block, work, own_weights)

    def _block(self, block: Block) -> Array:
        points, own, own_weights = block.arrays
        kernel, moments = self.estimate.kernel, self.moments
        sums = self.estimate.at(Block(self.first + block.start, self.first + block.stop, (points, own_weights)))[:, 0]
        rounding = self.estimate.tolerance * np.abs(self.estimate.probe_values).max(initial=1.0)
        noise = np.abs(self.estimate.probe_errors).max(initial=rounding)
        if own is not None:
            sums = sums - kernel.profile(np.zeros(1)) * (1.0 if own_weights is None else own_weights[:, 0])
        trusted = sums > _TRUST * noise
        if kernel.decays:  # An estimate above this bound is an artefact, such as a slice that meets a distant target.
            trusted &= sums <= moments.total * kernel.profile(
                box_gaps(to_host(points), moments.low, moments.high, kernel)
            )
        return np.log(sums, out=np.full(len(sums), np.nan), where=trusted)
