"""Bandwidths in data units, and the kernel that they stretch.

Scott's rule is σ_j n^(-1/(d+4)), and Silverman's normal reference rule σ_j (n (d+2) / 4)^(-1/(d+4)). σ_j is the
standard deviation of column j. Weights are importances, so n is Kish's effective size (Σw)² / Σw².
"""

import math
import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np

from distkern.arrays import Array, to_host
from distkern.density.exact import Queries, in_memory, logs_by_kernel
from distkern.density.parts import Parts
from distkern.density.sample import Sample
from distkern.density.skipping import has_bounds
from distkern.devices import SINGLE_TOLERANCE
from distkern.engine import sample_indices, take
from distkern.kernels import KERNELS, Kernel, Radial, ScaledKernel
from distkern.sums.scales import resolve_kernel

Bandwidth: TypeAlias = float | Array

RULES = ("scott", "silverman", "loo")
DENSITY_KERNELS = {name: family for name, family in KERNELS.items() if family.decays}
# The default candidates, as multiples of Scott's rule. Real data mostly want less, and a compact kernel wants more.
_FACTORS = 2.0 ** (np.arange(-15, 10) / 3)
# The error allowed to each score of the search, which is far below the noise of their mean.
_SEARCH_RTOL = 1e-3
# A spread of at most this many units of rounding of the column's values is no spread.
_ROUNDING_UNITS = 4


def as_bandwidth(value: Any, dimension: int) -> Bandwidth:
    lengths = to_host(value)
    if lengths.dtype.kind not in "iuf" or lengths.ndim > 1 or not np.all((lengths > 0) & (lengths < np.inf)):
        raise ValueError(
            f"bandwidth must be a positive, finite number, one per column, or one of {', '.join(RULES)}; got {value!r}."
        )
    if lengths.ndim and len(lengths) != dimension:
        raise ValueError(f"bandwidth has {len(lengths)} entries, but X has {dimension} columns.")
    return lengths.astype(np.float64) if lengths.ndim else float(lengths)


def reference_rule(rule: str, sample: Sample) -> Array:
    moments, points = sample.moments, sample.points
    if moments.count < 2:
        raise ValueError("A bandwidth rule needs 2 rows or more, but X has 1 sample that counts. Give the bandwidth.")
    rounding = _ROUNDING_UNITS * np.spacing(np.maximum(abs(moments.low), abs(moments.high)))
    deviations = moments.deviations
    for faulty, fault in (
        (moments.high - moments.low <= rounding, "is constant"),
        (~((deviations > 0) & (deviations < np.inf)), "has a variance outside the range of float64"),
    ):
        for column in np.flatnonzero(faulty):
            name = f" ({points.columns[column]!r})" if points.columns else ""
            raise ValueError(
                f"X has no bandwidth by a rule: column {column}{name} {fault}. Drop it, or give the bandwidth."
            )
    count = moments.effective_count * ((points.dimension + 2) / 4 if rule == "silverman" else 1)
    return np.asarray(deviations * count ** (-1 / (points.dimension + 4)))


def base_kernel(kernel: str | Kernel, sample: Sample, by_rule: bool) -> Kernel:
    """The kernel that the bandwidth multiplies. A rule gives lengths itself, so it takes the median rule's place."""
    if isinstance(kernel, str):
        if kernel not in DENSITY_KERNELS:
            raise ValueError(f"kernel must be one of {', '.join(DENSITY_KERNELS)}, or a kernel object; got {kernel!r}.")
        kernel = DENSITY_KERNELS[kernel]()
        by_rule = True
    if by_rule and isinstance(kernel, ScaledKernel) and kernel.needs_sample:
        kernel = replace(kernel, scale=1.0)
    if isinstance(kernel, Kernel) and not isinstance(kernel, ScaledKernel | Radial):
        raise ValueError(f"{kernel} is no density kernel: it must be non-negative and have a scale, or be a Radial.")
    return resolve_kernel(kernel, sample.points, sample.weights)


def stretched(kernel: Kernel, bandwidth: Bandwidth) -> Kernel:
    if isinstance(kernel, ScaledKernel):
        return kernel.stretched(bandwidth)
    if np.any(bandwidth != 1):
        raise ValueError("A Radial kernel has no scale to multiply. Put the length in its function; pass bandwidth=1.")
    return kernel


def log_integral(kernel: Kernel, dimension: int) -> float:
    value = kernel.log_integral(dimension)
    if math.isinf(value):
        raise ValueError(
            f"{type(kernel).__name__} with these parameters cannot be normalised in {dimension} dimensions. "
            "Pass normalize=False (--no-normalize) to score the log of the mean kernel value, or use another kernel."
        )
    return value


def search(
    sample: Sample, kernel: Kernel, candidates: Sequence[Any] | None, size: int | None, rng: np.random.Generator
) -> tuple[Bandwidth, Array, Array]:
    """The candidate of highest leave-one-out likelihood, all of them as (count, d), and their mean log-likelihoods.

    The mean is over `size` rows, each scored against all the others, in one pass for all candidates.
    """
    rows, dimension = sample.points.shape
    if math.isinf(kernel.log_integral(dimension)):
        raise ValueError(f'bandwidth="loo" compares likelihoods, but {kernel} has no finite integral. Use "scott".')
    if candidates is None:
        options: list[Bandwidth] = list(np.outer(_FACTORS, reference_rule("scott", sample)))
    else:
        options = [as_bandwidth(candidate, dimension) for candidate in candidates]
    if not options or sample.moments.count < 2:
        raise ValueError('bandwidth="loo" needs a candidate, and more than 1 sample.')
    own, own_weights, shares = sample_indices(rows, size or rows, rng), 1.0, None
    if sample.weights is not None:
        # Rows drawn by weight count equally.
        own, shares = np.unique(sample.draw(len(own), rng), return_counts=True) if len(own) < rows else (own, None)
        own_weights = take(sample.weights, own)[:, 0]  # type: ignore[assignment]
        shares = own_weights if shares is None else shares  # type: ignore[assignment]
    kernels = [stretched(kernel, option) for option in options]
    queries = Queries(in_memory(take(sample.points, own)), in_memory(own[:, None].astype(np.float64)))
    if isinstance(kernel, ScaledKernel) and has_bounds(kernel):
        logs = Parts(sample, kernel, _SEARCH_RTOL).by_kernel(queries, [kernel.stretched(option) for option in options])
    else:
        logs = logs_by_kernel(sample, kernels, queries, SINGLE_TOLERANCE)
    logs = logs.T - np.log(sample.others(np.asarray(own_weights)))
    counted = slice(None) if shares is None else shares > 0
    scores = np.average(logs[:, counted], axis=1, weights=None if shares is None else shares[counted])
    scores -= [candidate.log_integral(dimension) for candidate in kernels]
    best = int(scores.argmax())
    if np.isinf(scores[best]):
        raise ValueError("Some row has no neighbour under any candidate bandwidth. Pass wider candidates.")
    if candidates is None and best in (0, len(options) - 1):
        warnings.warn(
            f"The best bandwidth is the {'widest' if best else 'narrowest'} one tried; repeated or rounded values pull "
            "it towards 0, and outliers push it up. Pass candidates to search further.",
            stacklevel=3,
        )
    return options[best], np.array([np.broadcast_to(option, dimension) for option in options]), scores
