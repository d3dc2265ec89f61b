"""`kernel_sum` and `plan`."""

from typing import Unpack

from distkern.data import Destination, Output, PointsLike, Reading, open_output
from distkern.data.saved import encode_kernel
from distkern.kernels import Kernel
from distkern.sums.exact import Exact
from distkern.sums.problem import Method, Problem, RandomState
from distkern.sums.results import Plan, SumResult
from distkern.sums.sliced import Sliced

METHODS: dict[str, Method] = {"auto": Exact(), "exact": Exact(), "sliced": Sliced()}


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
        "auto", "exact", "sliced", or a sized method such as `Sliced(directions=320)`, which runs as given.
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
    options = reading.get("storage_options")
    return solve(
        problem,
        method,
        open_output(out, problem.shape, "sum", problem.inputs, overwrite=overwrite, storage_options=options),
    )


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
    **reading: Unpack[Reading],
) -> Plan:
    """What `kernel_sum` would do with these arguments: its method, tasks, reading, memory and rough time.

    Nothing is written. Print the result for a table.

    Examples
    --------
    >>> import distkern as dk
    >>> dk.plan([0, 1, 2], kernel=dk.Gaussian(1)).tasks
    1
    """
    method = as_method(method)
    problem = Problem.open(sources, targets, weights, kernel, rtol, random_state, **reading)
    return Plan(method.name, tuple(method.phases(problem, writes=out is not None)))
