"""Residuals from exact sums at a sample of rows, in time linear in N.

The residual of a Ritz pair is r = Eφ, and r(x)² ≤ E(x, x) |r|. So among rows drawn in proportion to ω E(x, x), none
can carry more than trace(E) / |r| times its share of |r|². That many rows, times a margin, cannot miss a residual.
"""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy import linalg

from distkern.arrays import Array, to_host
from distkern.engine import Block, Work, fold
from distkern.quadrature.nodes import gram
from distkern.spectral.functions import Functions, extremes, merge_extremes
from distkern.spectral.operator import Arithmetic, Operator
from distkern.spectral.samples import Sample
from distkern.spectral.subspace import Subspace

# A residual of twice the tolerance passes with a chance below 1e-4, wherever it is concentrated.
_MARGIN = 16
# An estimate must be below this share of the tolerance.
ESTIMATE_SHARE = 0.75
# Up to this many rows, all are probed. Beyond, at least so many are.
ALL_ROWS, LEAST_PROBES = 4096, 2048
MOST_PROBES = 32_768
# Rows from which the norm of E is estimated.
_NORM_ROWS = 512


def probes_needed(trace: float, residual: float) -> float:
    """The rows that show whether a residual's norm is below this."""
    return max(LEAST_PROBES, _MARGIN * trace / residual) if residual > 0 else math.inf


@dataclass(frozen=True, eq=False)
class Probed:
    residuals: Array  # |Tφ - λφ|
    shifts: Array  # <φ, Tφ - λφ>
    extremes: Array
    sample: Sample


def _probe(
    functions: Functions, weights_of: Any, arithmetic: Arithmetic, probes: Array, block: Block
) -> tuple[Array, Array]:
    weights, values = weights_of(block), functions.landmark_part(block.arrays[0])
    images = arithmetic.sums(functions.kernel, block.arrays[0], probes, weights[:, None] * values)
    return images, extremes(weights, values, block.start)


def _merge(left: tuple[Array, Array], right: tuple[Array, Array]) -> tuple[Array, Array]:
    return left[0] + right[0], merge_extremes(left[1], right[1])


def probe(
    operator: Operator, functions: Functions, eigenvalues: Array, sample: Sample, arithmetic: Arithmetic
) -> Probed:
    base, size = functions.work("probe residuals"), len(sample.points)
    seconds = base.seconds + size * operator.pair_seconds(arithmetic.tolerance, len(functions))
    work = Work(base.name, seconds, base.row_bytes, base.fixed_bytes + 8 * size * len(functions))
    step = partial(_probe, functions, operator.weights_of, arithmetic, sample.points)
    images, found = fold(step, operator.inputs, work, _merge)
    values = functions.landmark_part(sample.points)
    residuals = images - eigenvalues * (values + functions.offsets)
    if operator.centred:
        residuals -= sample.weights @ residuals / max(1.0, sample.weights.sum())
    return Probed(np.sqrt(sample.weights @ residuals**2), sample.weights @ (values * residuals), found, sample)


def nothing_overlooked(operator: Operator, subspace: Subspace, eigenvalue: float) -> bool:
    """Whether |E| is so far below this eigenvalue that no larger one can lie outside the subspace."""
    if subspace.trace <= eigenvalue / 2:
        return True
    # A direction of E with this eigenvalue must get enough of the rows to show.
    if _NORM_ROWS * eigenvalue < _MARGIN * subspace.trace:
        return False
    sample = Sample.of(subspace.draw, operator, _NORM_ROWS)
    features, roots = to_host(subspace.basis.features(sample.points)), np.sqrt(sample.weights)
    matrix = roots[:, None] * (gram(operator.kernel, sample.points) - features @ features.T) * roots
    return bool(linalg.eigvalsh(matrix)[-1] <= eigenvalue / 2)
