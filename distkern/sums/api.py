"""`kernel_sum`, `kernel_gradient` and `plan`."""

from dataclasses import replace
from typing import Unpack

from distkern.data import Destination, Output, PointsLike, Reading, open_output
from distkern.data.saved import encode_kernel
from distkern.engine import resumable
from distkern.kernels import Kernel
from distkern.randomness import RandomState
from distkern.sums.auto import Auto
from distkern.sums.exact import Exact
from distkern.sums.features import Features
from distkern.sums.fourier import Fourier
from distkern.sums.landmarks import Landmarks
from distkern.sums.problem import Method, Problem
from distkern.sums.results import Plan, SumResult
from distkern.sums.sliced import Sliced

METHODS: dict[str, Method] = {
    method.name: method for method in (Auto(), Exact(), Sliced(), Fourier(), Landmarks(), Features())
}


def as_method(method: str | Method) -> Method:
    if isinstance(method, Method):
        return method
    if method not in METHODS:
        raise ValueError(
            f"method must be one of {', '.join(METHODS)}, or an object such as Sliced(320); got {method!r}."
        )
    return METHODS[method]


def solve(problem: Problem, method: str | Method = "auto", output: Output | None = None) -> SumResult:
    """Runs an opened problem, by default into memory. This is what the applications call."""
    output = output or open_output(None, problem.shape, "sum", problem.inputs)
    report = as_method(method).run(problem, output)
    values = output.complete(method=report.method, error=min(report.error, 1e308), kernel=encode_kernel(problem.kernel))
    return SumResult(values, report.error, report.method, report.details)


def _solve_into(
    problem: Problem, method: Method, out: Destination | None, overwrite: bool, reading: Reading
) -> SumResult:
    kind, options = "gradient" if problem.gradient else "sum", reading.get("storage_options")
    output = open_output(out, problem.shape, kind, problem.inputs, overwrite=overwrite, storage_options=options)
    return solve(problem, method, output)


@resumable
def kernel_sum(
    sources: PointsLike,
    targets: PointsLike | None = None,
    weights: PointsLike | None = None,
    *,
    kernel: Kernel,
    method: str | Method = "auto",
    rtol: float | None = None,
    out: Destination | None = None,
    overwrite: bool = False,
    random_state: RandomState = 0,
    **reading: Unpack[Reading],
) -> SumResult:
    """Σ_n weights[n] · K(target, sources[n]) for each target.

    Parameters
    ----------
    sources, targets
        Points (n, d) or (n,): a Zarr path, URL or array, a NumPy, CuPy or Dask array, a DataFrame, a DataArray or
        nested lists. `targets=None` means the sources.
    weights
        (N,) or (N, k), of any sign, in any of those forms. None means ones.
    kernel
        Such as `Gaussian(0.5)` or `Laplace("median")`.
    method
        "auto" is exact without `rtol`, and otherwise takes the fastest way there. "exact" evaluates every pair.
        "sliced", "fourier", "landmarks" and "features" are sized from `rtol`, and raise if they cannot reach it.
        A sized method, such as `Sliced(directions=320)`, runs as given and reports its error.
    rtol
        The relative L2 error allowed over all targets. A named approximate method takes 1e-3 by default.
    out
        A Zarr path, URL or empty array into which the result is streamed.
    overwrite
        Whether `out` may replace existing Zarr data.
    random_state
        Seeds the approximate methods.
    **reading
        `missing_chunks` and `storage_options`, for stores.

    Examples
    --------
    >>> import distkern as dk
    >>> dk.kernel_sum([0, 1, 2], kernel=dk.Gaussian(1)).values.round(4)
    array([1.7419, 2.2131, 1.7419])
    """
    method = as_method(method)
    problem = Problem.open(sources, targets, weights, kernel, rtol, random_state, **reading)
    return _solve_into(problem, method, out, overwrite, reading)


@resumable
def kernel_gradient(
    sources: PointsLike,
    targets: PointsLike | None = None,
    weights: PointsLike | None = None,
    *,
    kernel: Kernel,
    method: str | Method = "auto",
    rtol: float | None = None,
    out: Destination | None = None,
    overwrite: bool = False,
    random_state: RandomState = 0,
    **reading: Unpack[Reading],
) -> SumResult:
    """The gradient of each target's sum in that target, (M, d), with the sources held still.

    The arguments are those of `kernel_sum`, with one weight for each source. `rtol` and the reported error are those
    of the gradients. A source that coincides with the target adds nothing.

    Examples
    --------
    >>> import distkern as dk
    >>> dk.kernel_gradient([0, 0, 1], kernel=dk.Riesz()).values.ravel()
    array([ 1.,  1., -2.])
    """
    method = as_method(method)
    problem = Problem.open(sources, targets, weights, kernel, rtol, random_state, **reading)
    return _solve_into(replace(problem, gradient=True), method, out, overwrite, reading)


def plan(
    sources: PointsLike,
    targets: PointsLike | None = None,
    weights: PointsLike | None = None,
    *,
    kernel: Kernel,
    method: str | Method = "auto",
    rtol: float | None = None,
    out: Destination | None = None,
    overwrite: bool = False,
    random_state: RandomState = 0,
    gradient: bool = False,
    **reading: Unpack[Reading],
) -> Plan:
    """What `kernel_sum` would do with these arguments: its method and why, tasks, reading, memory and rough time.

    Nothing is written. An approximate method is sized on the data, of which a large store gives only a sample.
    `gradient=True` plans `kernel_gradient` instead. Print the result for a table.

    Examples
    --------
    >>> import distkern as dk
    >>> dk.plan([0, 1, 2], kernel=dk.Gaussian(1)).tasks
    1
    """
    method = as_method(method)
    problem = Problem.open(sources, targets, weights, kernel, rtol, random_state, **reading)
    return method.plan(replace(problem, gradient=gradient), writes=out is not None)
