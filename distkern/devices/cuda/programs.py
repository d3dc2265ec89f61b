"""Writes the CUDA source of one variant of a loop, with a kernel's formula in it, and launches it."""

from dataclasses import dataclass
from functools import cache
from importlib import resources
from typing import Any

import numpy as np

from distkern.arrays import Array, module_of
from distkern.kernels.formula import Formula

THREADS = 128
# float32 roots and quotients to two units of rounding take a third of the instructions. float64 stays exact.
OPTIONS = ("--std=c++17", "--prec-div=false", "--prec-sqrt=false")
# Thread blocks that fill the largest cards several times over. It is fixed, so the bits do not depend on the card.
_BLOCKS = 4096
# Spans of sources have outputs of their own, with at most this many entries in all.
_PARTIAL_ENTRIES = 2**23

_EXPRESSIONS = {
    "input": "q",
    "constant": "constants[{0}]",
    "lookup": "constants[v{0} >= 0 ? (int)v{0} : 0]",
    "add": "v{0} + v{1}",
    "subtract": "v{0} - v{1}",
    "multiply": "v{0} * v{1}",
    "divide": "v{0} / v{1}",
    "negative": "-v{0}",
    "absolute": "fabs(v{0})",
    "maximum": "maximum(v{0}, v{1})",
    "minimum": "minimum(v{0}, v{1})",
    "sqrt": "sqrt(v{0})",
    "exp": "exponential(v{0})",
    "log": "log(v{0})",
    "floor": "floor(v{0})",
    "less": "v{0} < v{1}",
    "less_equal": "v{0} <= v{1}",
    "where": "v{0} ? v{1} : v{2}",
}


def profile_source(steps: tuple[tuple[Any, ...], ...]) -> str:
    """A formula's steps as a device function."""
    lines = [
        f"  const auto v{i} = {_EXPRESSIONS[name].format(*operands)};" for i, (name, *operands) in enumerate(steps)
    ]
    head = "__device__ __forceinline__ T profile(T q, const T* __restrict__ constants) {"
    return "\n".join([head, *lines, f"  return v{len(steps) - 1};", "}\n"])


@dataclass(frozen=True)
class Program:
    """The function `run` of one source file, for one type, one set of macros and one formula."""

    file: str
    dtype: np.dtype[Any]
    macros: tuple[tuple[str, int], ...]
    steps: tuple[tuple[Any, ...], ...] = (("input",),)

    @property
    def source(self) -> str:
        macros = [("T", "float" if self.dtype == np.float32 else "double"), ("THREADS", THREADS), *self.macros]
        common, loops = (
            resources.files(__package__).joinpath(name).read_text("ascii") for name in ("common.cuh", self.file)
        )
        return "".join(
            [*(f"#define {name} {value}\n" for name, value in macros), common, profile_source(self.steps), loops]
        )

    def launch(self, grid: tuple[int, ...], *arguments: Array | np.generic | int) -> None:
        """Arrays must be contiguous, the first argument must be one, and a Python integer is passed as an `int`."""
        typed = tuple(np.int32(argument) if isinstance(argument, int) else argument for argument in arguments)
        _compiled(module_of(arguments[0]), self)(grid, (THREADS,), typed)


@cache
def _compiled(xp: Any, program: Program) -> Any:
    return xp.RawKernel(program.source, "run", options=OPTIONS)


def constants_of(xp: Any, formula: Formula, dtype: np.dtype[Any]) -> Array:
    """The formula's constants on the device, with one more so that there is always an address."""
    with np.errstate(over="ignore"):
        constants: Array = xp.asarray(np.append(formula.constants, 0.0).astype(dtype))
    return constants


def cut_sources(tiles: int, blocks: int, entries: int) -> tuple[int, int]:
    """How many spans to cut the source tiles into, and their length, if each has so many blocks and output entries."""
    spans = max(1, min(-(-_BLOCKS // blocks), tiles // 16, _PARTIAL_ENTRIES // entries))
    span = -(-tiles // spans)
    return -(-tiles // span), span


def padded_rows(rows: Array, multiple: int, fill: float | None = None) -> Array:
    """The rows, lengthened to a multiple with `fill`, or else with copies of the last, where any kernel is finite."""
    padded: Array = module_of(rows).empty((-(-len(rows) // multiple) * multiple, *rows.shape[1:]), rows.dtype)
    padded[: len(rows)] = rows
    if len(padded) > len(rows):
        padded[len(rows) :] = rows[-1] if fill is None else fill
    return padded


def in_tiles(rows: Array, size: int, fill: float | None = None) -> Array:
    """Rows (n, d) or (n,) as (tiles, d, size), padded."""
    padded = padded_rows(rows, size, fill)
    tiles: Array = module_of(rows).ascontiguousarray(padded.reshape(len(padded) // size, size, -1).transpose(0, 2, 1))
    return tiles


def in_groups(weights: Array) -> tuple[Array, int]:
    """The weights padded with zero columns to whole groups, and the columns in a group."""
    columns = 1 if weights.shape[1] == 1 else 4
    return padded_rows(weights.T, columns, 0).T, columns
