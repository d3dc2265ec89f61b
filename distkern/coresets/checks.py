"""Turns the caller's kernel into an evaluator, and refuses what cannot work before the work starts."""

import numpy as np

from distkern.arrays import Array
from distkern.checks import check_count
from distkern.coresets.compress import most_rows
from distkern.coresets.evaluators import Called, Compiled, Evaluator, KernelFunction
from distkern.coresets.grams import centred
from distkern.coresets.source import Source
from distkern.coresets.weighting import most_weights
from distkern.data import Points
from distkern.discrepancy.geometry import check_kernel
from distkern.kernels import Kernel, Radial
from distkern.sums.scales import resolve_kernel

# A user's function may work in float32, so it is faulted only beyond this share of its largest value.
_ROUNDING = 1e-4
# float32 is used while its rounding, gathered over a coreset, is below this share of the spread of the features.
_SINGLE_SHARE = 0.01


def open_kernel(kernel: Kernel | KernelFunction, points: Points, rows: Array, name: str) -> Evaluator:
    """The kernel in float64. One that is the user's own is tried on a few rows."""
    if isinstance(kernel, Kernel):
        check_kernel(kernel)
        evaluator: Evaluator = Compiled(resolve_kernel(kernel, points))
        if not isinstance(kernel, Radial):
            return evaluator
    elif callable(kernel) and not isinstance(kernel, type):
        evaluator = Called(kernel)
    else:
        raise TypeError(
            f'{name} must be a kernel object, such as distkern.Gaussian("median"), or a function of two arrays of '
            f"points; got {kernel!r}."
        )
    evaluator.matrix(rows[:1], rows)  # Unequal lengths show up a function that pairs the rows off.
    matrix = evaluator.matrix(rows, rows)
    allowed = _ROUNDING * np.abs(matrix).max()
    if np.abs(matrix - matrix.T).max() > allowed:
        raise ValueError(f"{name} is not symmetric on these points: k(x, y) must equal k(y, x).")
    if (lowest := np.linalg.eigvalsh(centred(matrix))[0]) < -allowed * len(rows):
        raise ValueError(
            f"{name} is not positive definite: its matrix on {len(rows)} of the points has the eigenvalue "
            f"{lowest:.3g}. It must measure similarity; if it is a distance, negate it."
        )
    return evaluator


def single_suffices(kernel: Evaluator, rows: Array, size: int) -> bool:
    """Whether float32 can tell good coresets from better. It cannot under a kernel that is nearly constant."""
    matrix = kernel.matrix(rows, rows)
    spread = matrix.diagonal().mean() - matrix.mean()
    # Coresets come nearest to their target in few dimensions, so that is where rounding shows first.
    rounding = np.finfo(np.float32).eps * np.abs(matrix).max() * size ** (1.5 if rows.shape[1] <= 3 else 1.0)
    return bool(rounding < _SINGLE_SHARE * spread and 1e-20 < spread < 1e20)


def check_size(size: int, source: Source, method: str, weighted: bool) -> int:
    rows = "rows" if source.count == len(source.points) else "rows that have weight"
    try:
        size = check_count("size", size, 1, source.count)
    except ValueError as error:
        raise type(error)(f"{error} A coreset holds distinct rows, and X has {source.count} {rows}.") from None
    most, advice = most_rows(source), "or raise distkern.memory (--memory)."
    if weighted and size > most_weights():
        raise ValueError(f"Weights for {size} points do not fit in memory. Ask for at most {most_weights()}, {advice}")
    if source.count > most and not (size == source.count and source.points.in_memory):
        if method == "kt":
            raise ValueError(
                f'method="kt" holds all {source.count} rows at once, and takes time in their square, but only {most} '
                f'fit in memory. Use method="compress++" or "auto", {advice}'
            )
        if size > most // 2:
            raise ValueError(
                f"Candidates for {size} points do not fit in memory. Ask for at most {most // 2}, {advice}"
            )
    return size
