"""MMD² = ∫ g d(μ - ν) between the input μ and a coreset ν, where g = ∫ K(·, x) d(μ - ν)(x) is their witness.

The exact value takes all pairs of rows. Past a few seconds of that, g is computed exactly at the coreset, at random
landmarks and at random probes, in one pass. Its interpolant h on the landmarks has a known integral, and only
∫ (g - h) dμ is left to the probes. The estimate is unbiased, and its noise shrinks with the MMD itself.
"""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import linalg

from distkern.arrays import Array, to_host
from distkern.coresets.evaluators import Evaluator
from distkern.coresets.grams import centred
from distkern.coresets.source import Sample, Source, block_masses
from distkern.data import Saveable
from distkern.engine import Block, Work, fold_pairs, map_items

_LANDMARKS, _PROBES = 2048, 2048
# Up to this many of the landmarks are the coreset's own points, near which the witness varies most.
_OWN_LANDMARKS = 1024
# The ridge of the interpolation, relative to the largest kernel value. Any ridge leaves the estimate unbiased.
_RIDGE = 1e-11
# The exact value is worth this many core seconds, or this many times the cost of the estimate.
_EXACT_SECONDS, _EXACT_FACTOR = 2.0, 2.0


@dataclass(frozen=True)
class Accuracy(Saveable, kind="coresets.accuracy"):
    """The MMD of a coreset, that of a random subset of its size, and the standard error of the first if estimated."""

    mmd: float
    random_mmd: float
    estimated: bool
    error: float


def _root(square: float) -> float:
    return math.sqrt(max(square, 0.0))


def _pair_terms(kernel: Evaluator, total: float, left: Block, right: Block) -> Array:
    """A pair of blocks' part of ∫∫ K dμ dμ and of ∫ K(x, x) dμ."""
    masses = block_masses(left, total)[:, 0]
    pairs = masses @ kernel.sums(right.arrays[0], left.arrays[0], block_masses(right, total))[:, 0]
    return np.array([pairs, masses @ kernel.diagonal(to_host(left.arrays[0]))] if left is right else [2 * pairs, 0.0])


def _random_mmd(source: Source, spread: float, size: int) -> float:
    """The root mean square over subsets, or with weights over independent draws, given ∫ K(x, x) dμ - ∫∫ K dμ dμ."""
    unseen = (source.count - size) / max(1, source.count - 1) if source.weights is None else 1.0
    return _root(spread * unseen / size)


def _exact(source: Source, kernel: Evaluator, coreset: Sample) -> Accuracy:
    work = Work("exact mmd", kernel.seconds(source.points.dimension), 64)
    pairs, diagonal = fold_pairs(partial(_pair_terms, kernel, source.total), source.inputs, work)
    own = Source.of(coreset).embedding(kernel, coreset.points)
    square = pairs + math.fsum(coreset.shares * (own - 2 * source.embedding(kernel, coreset.points)))
    return Accuracy(_root(square), _random_mmd(source, diagonal - pairs, len(coreset)), False, 0.0)


def _interpolated(kernel: Evaluator, landmarks: Array, targets: Array, values: Array) -> tuple[float, Array]:
    """∫ h d(μ - ν), and h at the targets up to a constant, for the interpolant h of the witness's values."""
    matrix = kernel.matrix(landmarks, landmarks)
    ridge = _RIDGE * np.abs(matrix).max() or 1.0
    matrix = centred(matrix)
    matrix[np.diag_indices_from(matrix)] += ridge
    coefficients = linalg.lu_solve(linalg.lu_factor(matrix.T, overwrite_a=True), values - values.mean())
    coefficients -= coefficients.mean()
    return float(coefficients @ values), kernel.sums(landmarks, targets, coefficients[:, None])[:, 0]


def _estimated(source: Source, kernel: Evaluator, coreset: Sample, seed: int) -> Accuracy:
    size, own = len(coreset), coreset.points[:: -(-len(coreset) // _OWN_LANDMARKS)]
    drawn, probes = source.draw(_LANDMARKS - len(own), seed, "landmarks"), source.draw(_PROBES, seed, "probes")
    targets = np.concatenate([coreset.points, probes.points, drawn.points])
    embedding = source.embedding(kernel, targets)
    witness = embedding - Source.of(coreset).embedding(kernel, targets)
    known = size + len(probes)
    values = np.concatenate([witness[: size : -(-size // _OWN_LANDMARKS)], witness[known:]])
    interpolate = partial(_interpolated, kernel, np.concatenate([own, drawn.points]), targets[:known])
    ((integral, interpolant),) = map_items(interpolate, [values], "estimate mmd")
    at_coreset, at_probes = np.split(witness[:known] - interpolant, [size])
    mean = math.fsum(probes.shares * at_probes)
    square = integral + mean - math.fsum(coreset.shares * at_coreset)
    noise = _root(math.fsum((probes.shares * (at_probes - mean)) ** 2))
    spread = math.fsum(probes.shares * (kernel.diagonal(probes.points) - embedding[size:known]))
    return Accuracy(
        _root(square), _random_mmd(source, spread, size), True, _root(max(square, 0) + noise) - _root(square)
    )


def measure(source: Source, kernel: Evaluator, coreset: Sample, seed: int, exact: bool | None) -> Accuracy:
    """`exact=None` leaves the choice to the cost."""
    rows, pair = len(source.points), kernel.seconds(source.points.dimension)
    if exact is None:
        exact = rows / 2 <= max(_EXACT_SECONDS / pair / rows, _EXACT_FACTOR * (len(coreset) + _LANDMARKS + _PROBES))
    return _exact(source, kernel, coreset) if exact else _estimated(source, kernel, coreset, seed)
