"""Densities from an approximate sum that the caller named. Its error is additive, so small values mean nothing."""

import numpy as np

from distkern.arrays import Array, to_host
from distkern.density.sample import Moments
from distkern.engine import Block
from distkern.sums.sketching import Estimate

# An estimate is kept if it is this many times the worst error at any probe.
_TRUST = 4.0


def trusted_logs(estimate: Estimate, moments: Moments, first: int, block: Block) -> Array:
    """A step of `Fast`, for a batch that starts at row `first` of the estimate's targets."""
    points, own, own_weights = block.arrays
    kernel = estimate.kernel
    sums = estimate.at(Block(first + block.start, first + block.stop, (points, own_weights)))[:, 0]
    rounding = estimate.tolerance * np.abs(estimate.probe_values).max(initial=1.0)
    if own is not None:
        sums = sums - kernel.profile(np.zeros(1)) * (1.0 if own_weights is None else own_weights[:, 0])
    trusted = sums > _TRUST * np.abs(estimate.probe_errors).max(initial=rounding)
    if kernel.decays:  # An estimate above this bound is an artefact, such as a slice that meets a distant target.
        points = to_host(points)
        with np.errstate(over="ignore"):
            gaps = np.maximum(np.maximum(moments.low - points, points - moments.high), 0) / kernel.lengths
            trusted &= sums <= moments.total * kernel.profile(np.einsum("ij,ij->i", gaps, gaps))
    return np.log(sums, out=np.full(len(sums), np.nan), where=trusted)
