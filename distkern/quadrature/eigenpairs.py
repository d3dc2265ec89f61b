"""The leading eigenpairs (θ, u) of V^½ K V^½ for a quadrature with weights V = diag(v)."""

import numpy as np
from scipy import linalg
from scipy.sparse.linalg import LinearOperator, eigsh

from distkern.arrays import Array, highest
from distkern.engine.threads import single_threaded_blas
from distkern.kernels import Kernel
from distkern.quadrature.nodes import gram, product

# Past this many nodes, Lanczos steps on kernel sums beat a dense decomposition, and need no stored matrix.
_DENSE_NODES = 2048
_LANCZOS_TOLERANCE = 1e-10


def quadrature_eigenpairs(kernel: Kernel, points: Array, weights: Array, count: int) -> tuple[Array, Array]:
    """Up to `count` eigenvalues, largest first, and unit eigenvectors as columns."""
    size, roots = len(points), np.sqrt(weights)
    count = min(count, size)
    if not count:
        return np.zeros(0), np.zeros((size, 0))
    with single_threaded_blas():
        if size <= max(_DENSE_NODES, 4 * count):
            values, vectors = linalg.eigh(roots[:, None] * gram(kernel, points) * roots, driver="evd", overwrite_a=True)
        else:
            operator = LinearOperator((size, size), lambda u: roots * product(kernel, points, roots * u), dtype=float)
            start = np.random.default_rng(0).normal(size=size)
            values, vectors = eigsh(operator, count, which="LA", v0=start, tol=_LANCZOS_TOLERANCE)
    order = highest(values, count)
    return np.maximum(values[order], 0), vectors[:, order]
