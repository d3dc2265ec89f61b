"""Solves [K P; Pᵀ 0] [a; c] = [s; μ] at a set of landmarks, leaving out those that the others already determine.

P holds the polynomials that a conditionally definite kernel needs: none, a constant, or affine ones. On the vectors
that are orthogonal to P the kernel is definite, so there a pivoted Cholesky factorisation serves.
"""

from dataclasses import dataclass

import numpy as np
from scipy import linalg
from scipy.linalg import blas, lapack

from distkern.arrays import Array
from distkern.devices import CPU, DOUBLE_TOLERANCE
from distkern.kernels import Kernel


@dataclass(frozen=True, eq=False)
class Interpolation:
    """The first landmarks are anchors, as many as there are polynomials. The rest are in pivot order."""

    kept: Array  # positions among the landmarks given
    at_anchors: Array  # (t, t): the polynomials there
    lagrange: Array  # (m - t, t): the anchors' cardinal polynomials at the rest
    columns: Array  # (m, t): the kernel against the anchors
    factor: Array
    sign: float

    @classmethod
    def at(cls, kernel: Kernel, points: Array, polynomials: Array, threshold: float) -> "Interpolation":
        """`polynomials` (m, t) has full rank. Pivots under `threshold` times the first are dropped."""
        terms = polynomials.shape[1]
        order = linalg.qr(polynomials.T, mode="r", pivoting=True)[1] if terms else np.arange(len(points))
        anchors, rest = points[order[:terms]], points[order[terms:]]
        at_anchors = polynomials[order[:terms]]
        lagrange = np.linalg.solve(at_anchors.T, polynomials[order[terms:]].T).T
        columns = CPU.matrix(kernel, points[order], anchors, DOUBLE_TOLERANCE) if terms else polynomials
        if not len(rest):
            return cls(order, at_anchors, lagrange, columns, np.empty((0, 0)), 1.0)
        matrix = CPU.matrix(kernel, rest, rest, DOUBLE_TOLERANCE).T
        rounding = 1e-15 * max(matrix.max(), -matrix.min())
        if terms:
            cross = columns[terms:] - lagrange @ columns[:terms] / 2
            matrix = blas.dsyr2k(-1.0, lagrange, cross, 1.0, matrix, lower=1, overwrite_c=1)
        sign = -1.0 if matrix.trace() < 0 else 1.0
        matrix *= sign
        least = max(threshold * matrix.diagonal().max(), 10 * rounding)
        if matrix.diagonal().max() <= least:
            pivots, factor = np.arange(0), np.empty((0, 0))
        else:
            factor, pivots, rank, _ = lapack.dpstrf(matrix, least, lower=1, overwrite_a=1)
            pivots, factor = pivots[:rank] - 1, np.asfortranarray(factor[:rank, :rank])
        kept = np.concatenate([np.arange(terms), terms + pivots])
        return cls(order[kept], at_anchors, lagrange[pivots], columns[kept], factor, sign)

    def solve(self, values: Array, moments: Array) -> tuple[Array, Array]:
        """a (m, k) and c (t, k), for the values s (m, k) and the moments μ (t, k)."""
        terms = len(moments)
        on_anchors = np.linalg.solve(self.at_anchors.T, moments)
        left = values - self.columns @ on_anchors
        on_rest = left[terms:] - self.lagrange @ left[:terms]
        if len(on_rest):
            on_rest = self.sign * linalg.cho_solve((self.factor, True), on_rest, check_finite=False)
        weights = np.concatenate([on_anchors - self.lagrange.T @ on_rest, on_rest])
        return weights, np.linalg.solve(self.at_anchors, values[:terms] - self.columns.T @ weights)
