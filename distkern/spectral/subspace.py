"""Rayleigh-Ritz in the span of landmarks.

With features F(x), the values of functions that are orthonormal in the kernel's own space, K = FF' + E and E is
positive semidefinite. One pass gives G = F'diag(ω)F. Its eigenvalues m are Nyström's, and m_i ≤ λ_i ≤ m_i + |E|.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy import linalg
from scipy.linalg import lapack

from distkern.arrays import Array, to_host
from distkern.devices import DOUBLE_TOLERANCE, SINGLE_TOLERANCE, current_device
from distkern.engine import Block, Draw, Work, fold
from distkern.kernels import Kernel
from distkern.quadrature.eigenpairs import quadrature_eigenpairs
from distkern.quadrature.nodes import gram
from distkern.spectral.functions import Functions
from distkern.spectral.operator import PRODUCT_SECONDS, Operator
from distkern.sums.exact import value_at_zero

# Pivots and eigenvalues below this share of K(x, x) are rounding.
NEGLIGIBLE = 1e-13
# Features are summed this many at a time, each over only the landmarks that it uses.
_PANEL = 256
# For float32 points, functions are summed in float32 if their terms cancel by less than this factor.
_MOST_CANCELLATION = 30.0


@dataclass(frozen=True, eq=False)
class Basis:
    """Orthonormal functions K(·, landmarks) @ coefficients. `directions` are those that a quadrature gave, if any."""

    kernel: Kernel
    landmarks: Array
    coefficients: Array
    directions: "Basis | None" = None

    def __len__(self) -> int:
        return int(self.coefficients.shape[1])

    @classmethod
    def spanning(cls, kernel: Kernel, points: Array, directions: "Basis | None" = None) -> "Basis":
        """A basis for the kernel at these points, and for the directions, without what depends on the rest."""
        matrix = gram(kernel, points)
        if directions is not None:
            cross = to_host(directions.features(points))
            matrix = np.block([[value_at_zero(kernel) * np.eye(len(directions)), cross.T], [cross, matrix]])
            matrix[: len(directions), len(directions) :] *= np.sqrt(value_at_zero(kernel))
            matrix[len(directions) :, : len(directions)] *= np.sqrt(value_at_zero(kernel))
        factor, order, rank, _ = lapack.dpstrf(matrix, tol=NEGLIGIBLE * value_at_zero(kernel))
        inverse, kept = lapack.dtrtri(np.triu(factor[:rank, :rank]))[0], order[:rank] - 1
        if directions is None:
            return cls(kernel, points[kept], np.ascontiguousarray(inverse))
        spanning = linalg.block_diag(np.sqrt(value_at_zero(kernel)) * directions.coefficients, np.eye(len(points)))
        return cls(kernel, np.concatenate([directions.landmarks, points]), spanning[:, kept] @ inverse, directions)

    @classmethod
    def of_quadrature(cls, kernel: Kernel, points: Array, weights: Array, count: int) -> tuple["Basis", Array]:
        """The canonical extensions √θ ψ of a quadrature's leading eigenvectors, and its eigenvalues θ."""
        values, vectors = quadrature_eigenpairs(kernel, points, weights, count)
        kept = values > NEGLIGIBLE * values[0]
        basis = cls(kernel, points, np.sqrt(weights)[:, None] * vectors[:, kept] / np.sqrt(values[kept]))
        return cls(kernel, points, basis.coefficients, basis), values[kept]

    def extended(self, points: Array) -> "Basis":
        own = self.landmarks[0 if self.directions is None else len(self.directions.landmarks) :]
        return Basis.spanning(self.kernel, np.concatenate([own, points]), self.directions) if len(points) else self

    def features(self, points: Array) -> Any:
        """F, on the device."""
        device, panels = current_device(), []
        for first in range(0, len(self), _PANEL if self.directions is None else len(self)):
            last = first + _PANEL if self.directions is None else None
            landmarks, coefficients = self.landmarks[:last], self.coefficients[:last, first:last]
            panels.append(device.sums(self.kernel, landmarks, points, coefficients, DOUBLE_TOLERANCE))
        return device.xp.concatenate(panels, axis=1)

    def unexplained(self, features: Any) -> Array:
        """E(x, x)."""
        return np.maximum(
            value_at_zero(self.kernel) - to_host(current_device().xp.einsum("ij,ij->i", features, features)), 0
        )

    def work(self, name: str, operator: Operator) -> Work:
        seconds = (
            len(self.landmarks) * operator.pair_seconds(DOUBLE_TOLERANCE, len(self))
            + PRODUCT_SECONDS * len(self) ** 2 / 2
        )
        return Work(name, seconds, 24 * len(self), self.coefficients.nbytes)


def _scan(
    basis: Basis, weights_of: Any, floor: float, size: int, seed: tuple[int, ...], block: Block
) -> tuple[Array, Array, float, Draw]:
    weights, features = weights_of(block), basis.features(block.arrays[0])
    unexplained, roots = basis.unexplained(features), current_device().xp.asarray(np.sqrt(weights))
    priorities = weights * (unexplained + floor)
    draw = Draw.of(size, block, weights, priorities, seed)
    features *= roots[:, None]
    return to_host(features.T @ features), to_host(roots @ features), float(weights @ unexplained), draw


@dataclass(frozen=True, eq=False)
class Subspace:
    """What one pass shows of a basis: G, centred if the operator is, the features' means, and the trace of E.

    `draw` has rows in proportion to ω E(x, x), which is where residuals can be large and where landmarks are missing.
    """

    basis: Basis
    gram: Array
    means: Array
    trace: float
    draw: Draw

    @classmethod
    def scan(cls, operator: Operator, basis: Basis, size: int, seed: int, evenly: bool = False) -> "Subspace":
        """`evenly` draws by ω as well, for functions other than the Ritz ones, whose residuals can be anywhere."""
        floor = operator.peak * (1.0 if evenly else NEGLIGIBLE)
        step = partial(_scan, basis, operator.weights_of, floor, size, (seed, 3, len(basis)))
        matrix, means, trace, draw = fold(step, operator.inputs, basis.work("project on landmarks", operator))
        means = means if operator.centred else np.zeros(len(basis))
        return cls(basis, matrix - np.outer(means, means), means, trace, draw)

    def ritz(self, count: int) -> tuple[Array, Array]:
        """The largest eigenvalues of G that are not rounding, and their vectors."""
        size = len(self.basis)
        values, vectors = linalg.eigh(self.gram, subset_by_index=(max(0, size - count), size - 1))
        if len(values) < min(count, size):  # LAPACK can lose equal eigenvalues at the edge of a subset.
            values, vectors = linalg.eigh(self.gram, driver="evd")
        kept = np.flatnonzero(values > NEGLIGIBLE * value_at_zero(self.basis.kernel))[::-1][:count]
        return values[kept], vectors[:, kept]

    def functions(self, operator: Operator, values: Array, vectors: Array) -> Functions:
        """The functions F·vector, of unit norm in L²(ω), given their squared norms."""
        basis, mixing = self.basis, vectors / np.sqrt(values)
        coefficients, tolerance = basis.coefficients @ mixing, DOUBLE_TOLERANCE
        if operator.measure.points.dtype == np.float32 and len(values):
            sizes = np.abs(coefficients)
            sums = to_host(
                current_device().sums(basis.kernel, basis.landmarks, basis.landmarks, sizes, SINGLE_TOLERANCE)
            )
            # The norm in L²(ω) of the sum of the terms' sizes is at most this.
            if np.sqrt(self.largest(values) * (sizes * sums).sum(axis=0)).max() < _MOST_CANCELLATION:
                tolerance = SINGLE_TOLERANCE
        return Functions(basis.kernel, basis.landmarks, coefficients, self.means @ mixing, tolerance)

    def largest(self, values: Array) -> float:
        """About the largest eigenvalue before centring, which sets the size of rounding errors."""
        return float(values.max(initial=0) + self.means @ self.means)
