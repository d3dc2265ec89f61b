"""Single rows of a kernel matrix, for compiled loops that learn only from one row which row they need next."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from distkern.arrays import Array
from distkern.compiling import jit
from distkern.devices.base import DOUBLE_TOLERANCE
from distkern.devices.cpu.device import CpuDevice, Pairs
from distkern.devices.cpu.profiles import apply_profile, called_back
from distkern.devices.cpu.tiles import aligned_zeros, fill_row_distances
from distkern.devices.cpu.vectors import PANEL_BYTES, REGISTER_BYTES, Memory, Value, Variable, emitted, loop
from distkern.devices.frames import DOUBLE, choose_frame
from distkern.kernels import Kernel

# Rows are padded to a multiple of this, which is whole panels in either precision.
PADDING = PANEL_BYTES // 4
# Running minima that `least` keeps; two registers hide the latency of a comparison.
_MINIMA = REGISTER_BYTES // 4


class Rows(NamedTuple):
    """A stored matrix; else points and the address of a profile; else the address of a function that fills a row."""

    matrix: Array
    panels: Array
    points: Array
    stretch: Array
    address: int
    constants: Array


def stored_rows(matrix: Array) -> Rows:
    """The rows of a writable, contiguous float32 or float64 matrix."""
    nothing = np.empty(0, matrix.dtype)
    return Rows(matrix, nothing, nothing.reshape(0, 0), nothing, 0, nothing)


@contextmanager
def kernel_rows(kernel: Kernel, points: Array, tolerance: float = DOUBLE_TOLERANCE) -> Iterator[Rows]:
    """The rows of K(points, points), each computed when it is asked for."""
    points = CpuDevice().place(points)
    frame = choose_frame(kernel, points, points, tolerance)
    block = Pairs.prepare(kernel, "profile", frame, points, points)
    profile = block.profile
    yield Rows(
        np.empty((0, 0), frame.dtype), block.panels, block.rows, frame.stretch, profile.address, profile.constants
    )
    profile.check()


@contextmanager
def called_rows(row: Callable[[int], Array], count: int) -> Iterator[Rows]:
    """Rows of this length from a Python function of the row number."""

    def fill(out: Any, index: int) -> None:
        np.ctypeslib.as_array(out, (count,))[:] = row(index)

    called = called_back(fill, DOUBLE)
    yield stored_rows(np.empty((0, 0)))._replace(address=called.address)
    called.check()


@jit
def new_row(rows: Rows, length: int) -> Array:
    """Room for a row of this length, padded."""
    return aligned_zeros(length + -length % PADDING, rows.constants)


@jit
def fill_row(rows: Rows, index: int, out: Array) -> None:
    """Writes a row to the start of `out`, which `new_row` made."""
    if len(rows.matrix):
        stored = rows.matrix[index]
        for column in range(len(stored)):
            out[column] = stored[column]
    elif len(rows.points):
        point = rows.points[index]
        count = len(rows.panels) // len(point)
        fill_row_distances(out, count, rows.panels, point, len(point), rows.stretch, len(rows.stretch))
        apply_profile(rows.address, out, count, rows.constants)
    else:
        apply_profile(rows.address, out, index, rows.constants)


@emitted
def _lane_minima(found: Memory, base: Memory, costs: Memory, row: Memory, count: Value) -> None:
    """For each lane, the least score and where its vector starts."""
    lowest, where = Variable(found.zeros(_MINIMA) + np.inf), Variable(found.zeros(_MINIMA))
    with loop(count, _MINIMA) as first:
        score = base.load(first, _MINIMA) + (costs.load(first, _MINIMA) - row.load(first, _MINIMA).to_float(64))
        lower = score.compare("<", lowest.value)
        lowest.value = lowest.value.unless(lower, score)
        where.value = where.value.unless(lower, first.to_float(64))
    found.store(0, lowest.value)
    found.store(_MINIMA, where.value)


@jit
def least(base: Array, costs: Array, row: Array) -> int:
    """The first place where base + (costs - row) is least. Lengths are a multiple of `PADDING`."""
    found = np.empty(2 * _MINIMA)
    _lane_minima(found, base, costs, row, len(base))
    best = 0
    for lane in range(1, _MINIMA):
        if (found[lane], found[_MINIMA + lane]) < (found[best], found[_MINIMA + best]):
            best = lane
    return int(found[_MINIMA + best]) + best
