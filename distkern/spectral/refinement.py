"""A block Davidson iteration in L²(ω): add the residuals to the subspace, at one pass over all pairs a step.

Each function is kept as its values, its image under T, and coefficients c with φ = Σ a K(·, z) + Tc - offset. The
residual Tφ - λφ has coefficients φ - λc. So the functions that are returned, and that extend to new points, are the
very ones whose residuals were measured.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from scipy import linalg

from distkern.arrays import Array, to_host
from distkern.data import Points, as_points, open_output
from distkern.engine import Block, Work, map_rows, take
from distkern.spectral.functions import Functions, extremes, merge_extremes
from distkern.spectral.operator import Arithmetic, Operator

# The subspace keeps this many blocks of Ritz vectors.
_KEPT_BLOCKS = 2
# Directions whose squared length falls below this, in units of rounding, depend on the others.
_DEPENDENT = 1e3
_EPSILON = float(np.finfo(np.float64).eps)


@dataclass(frozen=True)
class Demand:
    """`count` pairs to a relative residual. Further pairs in the block guard against one that belongs among them."""

    count: int
    rtol: float
    largest: float  # about the largest eigenvalue before centring

    def allowed(self, functions: Functions, eigenvalues: Array, peak: float) -> Array:
        """The residual that each pair may have, which is never less than rounding in its own sum causes."""
        noise = _EPSILON * self.largest * (1e3 + 4 * peak * np.linalg.norm(functions.coefficients, axis=0))
        last = eigenvalues[: self.count][-1]
        return np.asarray(np.maximum(np.maximum(self.rtol * eigenvalues, last - eigenvalues), noise))


@dataclass(frozen=True, eq=False)
class Refined:
    functions: Functions
    eigenvalues: Array  # of the whole block
    residuals: Array  # |Tφ - λφ|
    squared_norms: Array  # in the kernel's own space
    extremes: Array
    passes: int


def _ritz(products: Array, dtype: Any, size: int) -> tuple[Array, Array]:
    """Ritz values, and the orthonormal combinations to keep, from a spanning set's products with itself and its images.

    The set starts with the last step's block. Keeping that as well makes the steps conjugate, as in LOBPCG.
    """
    overlap, action = np.hsplit(products, 2)
    lengths, axes = linalg.eigh(overlap, driver="evd")
    kept = lengths > _DEPENDENT * np.finfo(dtype).eps
    whitening = axes[:, kept] / np.sqrt(lengths[kept])
    values, vectors = linalg.eigh(whitening.T @ (action + action.T) @ whitening / 2, driver="evd")
    leading, rest = np.hsplit(whitening @ vectors[:, ::-1], [_KEPT_BLOCKS * size])
    previous = np.linalg.qr(rest.T @ overlap[:, :size]).Q
    return values[::-1][:size], np.hstack([leading, rest @ previous])


def _weighted(weights_of: Any, count: int, block: Block) -> Array:
    return np.asarray(weights_of(block)[:, None] * to_host(block.arrays[2])[:, :count])


def refine(operator: Operator, start: Functions, demand: Demand, arithmetic: Arithmetic, most_passes: int) -> Refined:
    size, count = len(start), min(demand.count, len(start))
    # Refuses now, if at all, a model too large for memory.
    final = open_output(None, (operator.rows, count), "coefficients", [], dtype=arithmetic.dtype)
    head, values = start, [start.values(operator.measure.points, arithmetic)]
    image, means = operator.apply(values[0], arithmetic)
    images, sources = [image], list[Points]()
    for passes in range(1, most_passes + 1):
        eigenvalues, mixing = _ritz(operator.inner(values, images), arithmetic.dtype, size)
        values, images = [operator.combine(values, mixing)], [operator.combine(images, mixing)]
        if sources:  # The first functions have no such part.
            sources = [operator.combine(sources, mixing[-sum(source.dimension for source in sources) :])]
        head, means = head.mixed(mixing), means @ mixing
        residuals = np.sqrt(operator.moments(values[0], images[0], eigenvalues)[2])
        block = head.mixed(np.eye(len(head), len(eigenvalues)))
        allowed = demand.allowed(block, eigenvalues, operator.peak)
        if (residuals <= allowed).all() or passes == most_passes:
            break
        # Guards go on for longer than they must, since they speed up the last pairs wanted.
        active = np.flatnonzero(residuals > np.where(np.arange(len(allowed)) < count, allowed, allowed / 4))
        chosen = np.eye(len(head))[:, active] / residuals[active]
        step = np.concatenate([chosen, -eigenvalues[active] * chosen])
        values.append(operator.combine([images[0], values[0]], step))
        sources.append(operator.combine([values[0], *sources], step if sources else chosen))
        added = head.mixed(step[len(head) :])
        head = replace(
            head,
            coefficients=np.hstack([head.coefficients, added.coefficients]),
            offsets=np.append(head.offsets, added.offsets + means @ chosen),
        )
        image, new_means = operator.apply(values[-1], arithmetic)
        images, means = [*images, image], np.append(means, new_means)

    functions, squared_norms = head.mixed(np.eye(len(head), count)), np.zeros(count)
    if sources:
        work = Work("collect coefficients", 4e-9 * len(head), 24 * len(head))
        map_rows(
            partial(_weighted, operator.weights_of, count), [None, operator.measure.weights, *sources], work, final
        )
        points, coefficients = take(operator.measure.points, np.arange(operator.rows)), final.complete()
        functions = replace(
            functions, points=points, point_coefficients=coefficients, point_tolerance=arithmetic.tolerance
        )
        # The coefficients of a centred function add up to 0, so its offset drops out.
        squared_norms = operator.inner(sources, values)[:, len(head) :].diagonal()[:count]
    at_landmarks = functions.write(as_points(start.landmarks), open_output(None, (len(start.landmarks), count), "", []))
    squared_norms = squared_norms + (functions.coefficients * (at_landmarks + functions.offsets)).sum(axis=0)
    found = operator.fold(extremes, values, Work("signs", 4e-9 * len(head), 24 * len(head)), merge=merge_extremes)
    return Refined(functions, eigenvalues, residuals[:count], squared_norms, found[:, :count], passes)
