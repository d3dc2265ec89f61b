"""Turns a kernel's formula into a C function that maps a tile of squared distances to values, in place.

The pair loops take that function's address, so they are compiled once, and a new kernel costs a fraction of a second.
"""

import ctypes
import hashlib
import threading
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from itertools import pairwise
from typing import Any

import numba
import numpy as np
from llvmlite import ir

from distkern.arrays import Array
from distkern.compiling import cached
from distkern.devices.cpu import elementary
from distkern.devices.cpu.vectors import Memory, Value, emitted, joined, loop
from distkern.kernels.base import Form, Kernel

_OPERATIONS: dict[str, Any] = {
    "add": Value.__add__,
    "subtract": Value.__sub__,
    "multiply": Value.__mul__,
    "divide": Value.__truediv__,
    "negative": Value.__neg__,
    "maximum": Value.at_least,
    "minimum": Value.at_most,
    "absolute": lambda x: x.call("fabs"),
    "sqrt": lambda x: x.call("sqrt"),
    "floor": lambda x: x.call("floor"),
    "exp": elementary.exp,
    "log": elementary.log,
    "less": lambda a, b: a.compare("<", b),
    "less_equal": lambda a, b: a.compare("<=", b),
    "where": lambda condition, a, b: b.unless(condition, a),
}


@emitted
def _apply(program: str, tile: Memory, count: Value, constants: Memory) -> None:
    """Constant 0 turns a squared distance into q; the formula's own follow it."""
    lanes = tile.panel_lanes
    steps = [(name, [int(operand) for operand in operands]) for name, *operands in map(str.split, program.split(";"))]
    factor = constants.load(0)
    fixed = {i: constants.load(at[0] + 1).broadcast(lanes) for i, (name, at) in enumerate(steps) if name == "constant"}
    for first, last in pairwise(_passes(steps)):
        with loop(count, lanes) as i:
            values = {**fixed, first: tile.load(i, lanes) * factor if first == 0 else tile.load(i, lanes)}
            for step, (name, operands) in enumerate(steps[first + 1 : last + 1], first + 1):
                if name == "lookup":
                    index = values[operands[0]].to_int(32) + 1
                    values[step] = joined([constants.load(index.lane(lane), 1) for lane in range(lanes)])
                elif name != "constant":
                    values[step] = _OPERATIONS[name](*(values[operand] for operand in operands))
            tile.store(i, values[last])


def _passes(steps: list[tuple[str, list[int]]]) -> list[int]:
    """The steps at which a pass over the tile starts or ends.

    A log and an exp in one pass make a chain longer than the CPU looks ahead, so a pass ends at a log if it can.
    """
    cuts = [0]
    for step, (name, _) in enumerate(steps):
        later = [(name, operands) for name, operands in steps[step + 1 :] if name != "constant"]
        alone = all(operand >= step or steps[operand][0] == "constant" for _, operands in later for operand in operands)
        if name == "log" and alone and any(name == "exp" for name, _ in later):
            cuts.append(step)
    return [*cuts, len(steps) - 1]


@emitted
def apply_profile(address: Value, tile: Memory, count: Value, constants: Memory) -> None:
    """Calls a `CompiledProfile` on the first `count` entries of a tile, a whole number of panel rows."""
    arguments = [tile.pointer, count.raw, constants.pointer]
    kind = ir.FunctionType(ir.VoidType(), [argument.type for argument in arguments])
    address.builder.call(address.builder.inttoptr(address.raw, kind.as_pointer()), arguments)


_compiling = threading.Lock()


@cache
def _compile(steps: tuple[tuple[Any, ...], ...], dtype: np.dtype[Any]) -> Any:
    program = ";".join(" ".join(map(str, step)) for step in steps)

    def profile(tile: Any, count: int, constants: Any) -> None:
        _apply(program, tile, count, constants)

    # Each program gets cache files of its own: processes that write different entries of one index can mix them up.
    profile.__qualname__ = profile.__name__ = f"profile_{dtype}_{hashlib.sha256(program.encode()).hexdigest()[:16]}"
    pointer = numba.types.CPointer(numba.from_dtype(dtype))
    return cached(partial(numba.cfunc, numba.void(pointer, numba.int64, pointer)), profile, error_model="numpy")


@dataclass(frozen=True, eq=False)
class CompiledProfile:
    """The two arguments by which a loop calls a profile, and the function behind the address, kept alive."""

    address: int
    constants: Array
    function: Any
    failures: list[BaseException]

    def check(self) -> None:
        """Raises what a user's function raised inside the loop."""
        if self.failures:
            raise self.failures[0]


def called_back(function: Callable[[Any, int], None], dtype: np.dtype[Any]) -> CompiledProfile:
    """A Python function of a pointer and a number, in the form of a profile. Once it has raised, it is not called."""
    failures: list[BaseException] = []
    pointer = ctypes.POINTER(np.ctypeslib.as_ctypes_type(dtype))

    def call_back(tile: Any, number: int, _: Any) -> None:
        try:
            if not failures:
                function(tile, number)
        except BaseException as error:  # An exception cannot cross compiled code.
            failures.append(error)

    wrapped = ctypes.CFUNCTYPE(None, pointer, ctypes.c_int64, pointer)(call_back)
    return CompiledProfile(ctypes.cast(wrapped, ctypes.c_void_p).value or 0, np.zeros(1, dtype), wrapped, failures)


def compile_profile(kernel: Kernel, form: Form, factor: float, dtype: np.dtype[Any]) -> CompiledProfile:
    """The function that replaces each entry r² of a tile by `form`(factor · r²)."""
    formula = kernel.formula(form)
    if formula is not None:
        with _compiling:
            function = _compile(formula.steps, dtype)
        with np.errstate(over="ignore"):
            return CompiledProfile(
                function.address, np.concatenate([[factor], formula.constants], dtype=dtype), function, []
            )

    def apply(tile: Any, count: int) -> None:
        values = np.ctypeslib.as_array(tile, (count,))
        with np.errstate(all="ignore"):
            values[:] = getattr(kernel, form)(values * factor)

    return called_back(apply, dtype)
