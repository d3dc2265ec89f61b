"""Checks of the arguments that recur in every layer, and the warning for a result that falls short."""

import math
from collections.abc import Collection
from numbers import Integral
from typing import Any

from distkern.arrays import Array


class ConvergenceWarning(UserWarning):
    """A result did not reach its tolerance. It says how far it got."""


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
