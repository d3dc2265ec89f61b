"""Checks of the arguments that recur in the sums and in the applications."""

import math
from collections.abc import Collection
from numbers import Integral
from typing import Any, TypeAlias

import numpy as np

from distkern.arrays import Array
from distkern.data import Points
from distkern.engine import sample
from distkern.kernels import Kernel

RandomState: TypeAlias = int | np.random.Generator | np.random.RandomState | None

# The median of the distances within this many rows is within a few percent of that of all rows.
MEDIAN_ROWS = 1000


class NotWholeError(TypeError, ValueError):
    """A count is no whole number. Python raises a TypeError for that, and scikit-learn a ValueError."""


def check_count(name: str, value: Any, least: int = 1, most: float = math.inf) -> int:
    limits = f"at least {least}" if most == math.inf else f"from {least} to {most}"
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise NotWholeError(f"{name} must be a whole number, {limits}; got {value!r}.")
    if not least <= int(value) <= most:
        raise ValueError(f"{name} must be {limits}; got {value}.")
    return int(value)


def check_choice(name: str, value: Any, choices: Collection[str]) -> None:
    if value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(choices)}; got {value!r}.")


def check_rtol(rtol: float | None) -> None:
    if rtol is not None and not 0 <= rtol < 1:
        raise ValueError(f"rtol must be at least 0 and below 1, or None; got {rtol!r}.")


def refuse_rows(name: str, values: Array, start: int, bad: Array, rule: str) -> None:
    """Names the first bad entry of a column's block, which begins at row `start`."""
    if bad.any():
        row = int(bad.argmax())
        raise ValueError(f"{name} is {float(values[row]):g} at row {start + row}, but must {rule}.")


def refuse_negative(name: str, weights: Array, start: int = 0) -> None:
    refuse_rows(name, weights, start, weights < 0, "not be negative")


def as_seed(random_state: RandomState) -> int:
    """A whole number from which each random step seeds a generator of its own. None draws a fresh one."""
    if isinstance(random_state, int | np.integer):
        if random_state < 0:
            raise ValueError(f"random_state must not be negative; got {random_state}.")
        return int(random_state)
    return int(np.random.default_rng(random_state).integers(2**63))


def check_kernel_type(kernel: Kernel) -> None:
    if not isinstance(kernel, Kernel):
        raise TypeError(f'kernel must be a kernel object, such as distkern.Gaussian("median"); got {kernel!r}.')


def resolve_kernel(kernel: Kernel, points: Points) -> Kernel:
    """The kernel, checked against these points, with a median scale measured on them. No seed changes that scale."""
    check_kernel_type(kernel)
    rows = sample(points, MEDIAN_ROWS, np.random.default_rng(0)) if kernel.needs_sample else None
    return kernel.resolved(points.dimension, rows)
