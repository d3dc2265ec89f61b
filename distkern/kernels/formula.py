"""Records a NumPy expression as a short program, which each device compiles.

A kernel's profile is ordinary NumPy code. Called on a `Symbol`, it leaves a list of steps instead of numbers.
Constants go to a separate array, so kernels that differ only in a parameter share their machine code.
"""

from collections.abc import Callable
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from distkern.arrays import Array

# What a device must implement, by NumPy's names. Besides these there are "input", "constant i" (entry i of the
# constants), "lookup v" (the entry whose index is the value of step v) and "where c a b".
OPERATIONS = frozenset(
    {"add", "subtract", "multiply", "divide", "negative", "absolute", "maximum", "minimum"}
    | {"sqrt", "exp", "log", "floor", "less", "less_equal"}
)


@dataclass(frozen=True, eq=False)
class Formula:
    """A function of one variable. Each step is an operation and its operands' step numbers; the last is the result."""

    steps: tuple[tuple[Any, ...], ...]
    constants: Array


class Symbol(NDArrayOperatorsMixin):
    """The value of one step of the program being recorded."""

    def __init__(self, steps: list[tuple[Any, ...]], constants: list[float], step: tuple[Any, ...]) -> None:
        self._steps, self._constants = steps, constants
        if step not in steps:
            steps.append(step)
        self.index = steps.index(step)

    def _operand(self, value: Any) -> int:
        if isinstance(value, Symbol):
            return value.index
        if not isinstance(value, Real):
            raise TypeError(f"cannot record an operand of type {type(value).__name__}")
        self._constants.append(float(value))
        return Symbol(self._steps, self._constants, ("constant", len(self._constants) - 1)).index

    def _apply(self, operation: str, *operands: Any) -> "Symbol":
        if operation != "where" and any(_is_condition(operand) for operand in operands):
            raise TypeError("cannot record arithmetic on a comparison")
        return Symbol(self._steps, self._constants, (operation, *map(self._operand, operands)))

    def lookup(self, table: Array) -> "Symbol":
        """`table[self]`, for whole numbers within the table."""
        start = len(self._constants)
        self._constants.extend(table.tolist())
        return self._apply("lookup", self + start)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        name = ufunc.__name__
        if method != "__call__" or options:
            return NotImplemented
        if name in OPERATIONS:
            return self._apply(name, *inputs)
        if name in ("greater", "greater_equal"):
            return self._apply(name.replace("greater", "less"), *reversed(inputs))
        if name == "square":
            return self * self
        if name == "power" and isinstance(inputs[1], Real):
            return _power(self, float(inputs[1]))
        return NotImplemented

    def __array_function__(self, function: Any, types: Any, arguments: Any, options: Any) -> Any:
        if function is np.where and [_is_condition(argument) for argument in arguments] == [True, False, False]:
            return self._apply("where", *arguments)
        return NotImplemented

    def __bool__(self) -> bool:
        raise TypeError("cannot record a branch")


def _is_condition(value: Any) -> bool:
    return isinstance(value, Symbol) and value._steps[value.index][0] in ("less", "less_equal")


def _power(base: Any, exponent: float) -> Any:
    """Products and roots where they will do, since they cost a fraction of exp(log) and allow a negative base."""
    if exponent == 0:
        raise TypeError("cannot record a constant")
    if not exponent.is_integer() and (abs(exponent) > 16 or not (4 * exponent).is_integer()):
        return np.exp(exponent * np.log(base))
    if exponent < 0:
        return 1 / _power(base, -exponent)
    if exponent == 1:
        return base
    if exponent < 1:
        return _power(np.sqrt(base), 2 * exponent)
    return _power(base * base, exponent / 2) if exponent % 2 == 0 else base * _power(base, exponent - 1)


def record(function: Callable[[Any], Any]) -> Formula | None:
    """The program for `function`, or None if it uses more than `OPERATIONS`."""
    steps: list[tuple[Any, ...]] = []
    constants: list[float] = []
    try:
        result = function(Symbol(steps, constants, ("input",)))
    except (TypeError, AttributeError, ValueError):
        return None
    if not isinstance(result, Symbol) or _is_condition(result):
        return None
    return Formula(tuple(steps[: result.index + 1]), np.array(constants))
