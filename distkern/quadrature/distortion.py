"""The distortion term S·ω, where S is the kernel matrix squared entry by entry."""

from dataclasses import replace
from typing import Unpack

from distkern.data import Destination, PointsLike, Reading, as_points, open_output
from distkern.engine import resumable
from distkern.kernels import Kernel
from distkern.randomness import RandomState
from distkern.sums import SumResult
from distkern.sums.api import solve
from distkern.sums.problem import Method, Problem


@resumable
def distortion(
    X: PointsLike,
    *,
    kernel: Kernel,
    weights: PointsLike | None = None,
    method: str | Method = "auto",
    rtol: float | None = None,
    out: Destination | None = None,
    overwrite: bool = False,
    random_state: RandomState = 0,
    **reading: Unpack[Reading],
) -> SumResult:
    """Σ_n ω_n K(x_m, x_n)² for each row m of X. `weights` is ω, by default 1/N; the rest is as for `kernel_sum`.

    Examples
    --------
    >>> import distkern as dk
    >>> dk.distortion([0, 1], kernel=dk.Gaussian(1)).values.round(4)
    array([0.6839, 0.6839])
    """
    problem = Problem.open(as_points(X, "X", **reading), None, weights, kernel, rtol, random_state, **reading)
    problem = replace(
        problem, kernel=problem.kernel.squared(), factor=1 / len(problem.sources) if weights is None else 1.0
    )
    options = reading.get("storage_options")
    output = open_output(out, problem.shape, "distortion", problem.inputs, overwrite=overwrite, storage_options=options)
    return solve(problem, method, output)
