"""The kernel matrix of a point set as a SciPy linear operator."""

from dataclasses import replace
from typing import Any, Unpack

import numpy as np
from scipy.sparse.linalg import LinearOperator

from distkern.arrays import Array, module_of, on_gpu, to_host
from distkern.data import PointsLike, Reading, as_points, as_weights, open_output
from distkern.devices import SINGLE_TOLERANCE
from distkern.engine import take
from distkern.kernels import Kernel
from distkern.randomness import RandomState
from distkern.sums.api import as_method, solve
from distkern.sums.approximate import Approximate
from distkern.sums.problem import Method, Problem
from distkern.sums.sketching import estimate

# Products with so many vectors of random signs measure the Frobenius norms of the matrix and of its error.
_TEST_VECTORS = 4


class KernelOperator(LinearOperator):  # type: ignore[misc]
    """K(points, points), for `scipy.sparse.linalg`'s `eigsh`, `cg` and the like. The matrix is never formed.

    The points are opened, and the method is chosen, sized and set up, once. Every product then applies the same
    symmetric matrix, as iterative solvers need.

    Parameters
    ----------
    points, kernel, method, random_state, **reading
        As for `kernel_sum`.
    rtol
        The relative error allowed in the product with a vector of random signs, which is about the relative error
        of the matrix in the Frobenius norm.

    Attributes
    ----------
    kernel
        With a median scale replaced by its value.
    method, details, error
        The method chosen, its size, and that error as measured; 0 for exact products.

    Examples
    --------
    >>> import distkern as dk
    >>> (dk.KernelOperator([0, 1, 2], kernel=dk.Gaussian(1)) @ [1, 1, 1]).round(4)
    array([1.7419, 2.2131, 1.7419])
    """

    def __init__(
        self,
        points: PointsLike,
        *,
        kernel: Kernel,
        method: str | Method = "auto",
        rtol: float | None = None,
        random_state: RandomState = 0,
        **reading: Unpack[Reading],
    ) -> None:
        method = as_method(method)
        problem = Problem.open(as_points(points, **reading), None, None, kernel, rtol, random_state)
        count = len(problem.sources)
        super().__init__(np.float64, (count, count))
        found = None
        if isinstance(method, Approximate) and (rtol is not None or method.patient):
            signs = 2 * problem.rng("operator").integers(2, size=(count, _TEST_VECTORS), dtype=np.int8) - 1
            found = method.attempt(replace(problem, weights=as_weights(signs, problem.sources)))
        self.kernel = problem.kernel
        self.method, self.details = ("exact", {}) if found is None else (found.method, found.details)
        self.error = 0.0 if found is None else found.error
        # Exact products keep one arithmetic throughout: that of the points' type, unless rtol is tighter.
        self._problem = replace(problem, rtol=0 if rtol is not None and rtol < SINGLE_TOLERANCE else None)
        self._sketch = None if found is None else found.sketch
        if found is not None:
            # A point that is summed exactly as a target must be so as a source, or the matrix is not symmetric.
            far = (found.survey.far_sources + found.survey.far_targets).distinct()
            self._survey = replace(
                found.survey, far_sources=far, far_targets=far, probes=far[np.arange(0)], multiplicities=np.ones(0)
            )

    def dot(self, x: Any) -> Any:
        """The product `operator @ x`, which is CuPy for CuPy."""
        return module_of(x).asarray(super().dot(to_host(x))) if on_gpu(x) else super().dot(x)

    def _matmat(self, vectors: Any) -> Array:
        if np.iscomplexobj(vectors):
            return np.asarray(self._matmat(vectors.real) + 1j * self._matmat(vectors.imag))
        weights = as_points(vectors, "vector")
        problem = replace(self._problem, weights=weights)
        if self._sketch is None:
            return to_host(solve(problem, "exact").values)
        far = self._survey.far_sources
        survey = replace(self._survey, far_sources=replace(far, weights=take(weights, far.indices)))
        output = open_output(None, problem.shape, "sum", [])
        estimate(problem, survey, self._sketch).write(problem, output)
        return to_host(output.complete())

    def _adjoint(self) -> "KernelOperator":
        return self

    _transpose = _adjoint
