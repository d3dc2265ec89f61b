"""`thin`."""

from dataclasses import replace
from typing import Unpack

from distkern.checks import check_choice, check_count
from distkern.coresets.accuracy import Accuracy
from distkern.coresets.checks import check_size, open_kernel, single_suffices
from distkern.coresets.compress import Thinning
from distkern.coresets.evaluators import Compiled, KernelFunction
from distkern.coresets.halving import HALVERS
from distkern.coresets.methods import compress_plus_plus, from_pool, kernel_thinning, reweighted
from distkern.coresets.powers import split_evaluator
from distkern.coresets.result import Coreset, Origin
from distkern.coresets.source import Source
from distkern.data import PointsLike, Reading, as_points, as_weights
from distkern.engine import resumable
from distkern.kernels import Kernel
from distkern.randomness import RandomState, as_seed

METHODS = ("auto", "kt", "compress++")
# Rows that are drawn for the plot, and how many of them the kernel is tried on.
_BACKGROUND_ROWS, _TRIAL_ROWS = 1024, 32


def _choose_method(method: str, halver: str | None, delta: float, splits: bool) -> str:
    check_choice("method", method, METHODS)
    if halver is not None:
        check_choice("halver", halver, HALVERS)
    if not 0 < delta < 1:
        raise ValueError(f"delta is a failure probability, so it must be between 0 and 1; got {delta!r}.")
    # Whoever says how to split wants a method that splits, and Compress++ is the one that takes any input.
    return "compress++" if method == "auto" and (splits or halver is not None) else method


@resumable
def thin(
    X: PointsLike,
    size: int,
    *,
    kernel: Kernel | KernelFunction,
    method: str = "auto",
    weighted: bool = False,
    weights: PointsLike | None = None,
    variant: str | None = None,
    power: float | None = None,
    split_kernel: Kernel | KernelFunction | None = None,
    halver: str | None = None,
    oversampling: int | None = None,
    passes: int | None = None,
    delta: float = 0.5,
    random_state: RandomState = 0,
    **reading: Unpack[Reading],
) -> Coreset:
    """Picks `size` distinct rows whose distribution is near that of all rows, in maximum mean discrepancy (MMD).

    Parameters
    ----------
    X
        Points (n, d) or (n,), in memory or in a store of any size.
    size
        From 1 to n.
    kernel
        A positive definite kernel such as `Gaussian("median")`, the energy kernel `Riesz()`, or a function that maps
        float64 arrays (m, d) and (n, d) to their (m, n) kernel matrix.
    method
        "auto" gives the lowest MMD for its time. "kt" is generalized kernel thinning, in time n², and "compress++" is
        its near-linear form; these two carry the published guarantees. Giving `variant`, `power`,
        `split_kernel` or `halver` makes "auto" mean "compress++".
    weighted
        Whether the rows get optimal weights, which are not negative and add up to 1, in place of equal ones.
    weights
        (n,), not negative: how much each input row counts. A row of weight 0 is never picked.
    variant
        The kernel that splits: "target" (the default) is `kernel` itself, "root" its square root, "power" its α-power
        and "kt+" the sum of `kernel` and that power.
    power
        α, from 0.5 to 1. By default 0.5 or, if there is no such power, the one that halves the kernel's smoothness.
    split_kernel
        Your own kernel to split with, in place of a power. With `variant="kt+"`, `kernel` is added to it.
    halver
        The walk that splits: "kernel" (the default), "self-balancing", "gram-schmidt" or "greedy".
    oversampling
        g: the last stage chooses among 2^(g+1) · size rows. By default 4 for "compress++" and 3 for "auto".
    passes
        Passes of swaps. By default 1 as published, and for "auto" 4 to 64. With 0, "kt" and "compress++" return one
        of the split's candidates at random.
    delta
        The failure probability in the kernel halver's thresholds.
    random_state
        Seeds every random choice. The rows picked do not depend on the chunks or the number of workers.
    **reading
        `missing_chunks` and `storage_options`, for stores.

    Examples
    --------
    >>> import numpy as np
    >>> import distkern as dk
    >>> X = np.random.default_rng(0).normal(size=(5000, 2))
    >>> coreset = dk.thin(X, 50, kernel=dk.Gaussian("median"))
    >>> coreset.points.shape, coreset.mmd < coreset.random_mmd / 10
    ((50, 2), True)
    """
    method = _choose_method(method, halver, delta, (variant, power, split_kernel) != (None, None, None))
    if oversampling is None:
        oversampling = 3 if method == "auto" else 4
    oversampling = check_count("oversampling", oversampling, 0, 20)
    passes = None if passes is None else check_count("passes", passes, 0, 10_000)
    seed, points = as_seed(random_state), as_points(X, "X", **reading)
    source = Source.open(points, as_weights(weights, points, single=True, **reading))
    size = check_size(size, source, method, weighted)

    background = source.draw(_BACKGROUND_ROWS, seed, "background").points
    trial = background[:: -(-len(background) // _TRIAL_ROWS)]
    target = open_kernel(kernel, points, trial, "kernel")
    given = None if split_kernel is None else open_kernel(split_kernel, points, trial, "split_kernel")
    split = split_evaluator(target, variant, power, given, points.dimension)

    halver = halver or ("greedy" if method == "auto" else "kernel")
    thinning = Thinning(target, split, halver, 1 if passes is None or method == "auto" else passes, delta, seed)
    if single_suffices(target, trial, size):
        thinning = replace(thinning, kernel=target.in_single(), split=split and split.in_single())

    if size == source.count:
        chosen = source.draw(size, seed, "all")
        chosen = chosen if weighted else replace(chosen, masses=None)
    elif method == "auto":
        chosen = from_pool(thinning, source, size, oversampling, passes, target if weighted else None)
    else:
        if method == "kt":
            chosen = kernel_thinning(thinning, source, size)
        else:
            chosen = compress_plus_plus(thinning, source, size, oversampling)
        chosen = reweighted(target, source, chosen) if weighted else chosen

    return Coreset(
        indices=points.beside(chosen.indices),
        points=points.beside(chosen.points),
        weights=points.beside(chosen.shares),
        method=method,
        kernel=target.kernel if isinstance(target, Compiled) else None,
        input_rows=len(points),
        background=background,
        columns=points.columns,
        scaling=points.scaling,
        accuracy=Accuracy(0.0, 0.0, False, 0.0) if size == len(points) and weights is None else None,
        origin=Origin(source, target, seed),
    )
