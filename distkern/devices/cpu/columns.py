"""Columns of one kernel matrix on demand, for compiled loops that choose each from what the last one showed."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from distkern.arrays import Array
from distkern.compiling import jit
from distkern.devices.base import DOUBLE_TOLERANCE
from distkern.devices.cpu.device import Pairs
from distkern.devices.cpu.profiles import apply_profile
from distkern.devices.cpu.tiles import ROW_BLOCK, aligned_zeros, fill_distances
from distkern.devices.cpu.vectors import PANEL_BYTES
from distkern.devices.frames import choose_frame
from distkern.kernels import Kernel

_LANES = PANEL_BYTES // 8


class Columns(NamedTuple):
    """Points laid out for `fill_columns`, and two columns' worth of room for its results."""

    panels: Array
    rows: Array
    stretch: Array
    profile: int
    constants: Array
    first: Array
    second: Array


@contextmanager
def kernel_columns(kernel: Kernel, points: Array) -> Iterator[Columns]:
    """The columns of K(points, points) in float64, for one thread."""
    points = np.array(points, np.float64, order="C")
    frame = choose_frame(kernel, points, points, DOUBLE_TOLERANCE)
    pairs = Pairs.prepare(kernel, "profile", frame, points, points)
    first, second = (aligned_zeros(len(pairs.panels) // points.shape[1], pairs.rows) for _ in range(2))
    yield Columns(
        pairs.panels, pairs.rows, frame.stretch, pairs.profile.address, pairs.profile.constants, first, second
    )
    pairs.profile.check()


@jit
def fill_columns(columns: Columns, first: int, second: int) -> None:
    """Puts these columns in `columns.first` and `columns.second`, which are padded. A second below 0 is left out."""
    panels, rows, stretch, profile, constants, first_values, second_values = columns
    width, count = rows.shape[1], 1 if second < 0 else 2
    chosen, tile = np.empty((2, width)), aligned_zeros(ROW_BLOCK * _LANES, rows)
    for column in range(width):
        chosen[0, column], chosen[1, column] = rows[first, column], rows[second, column]
    for start in range(0, len(first_values), _LANES):
        fill_distances(tile, panels, start * width, chosen, 0, count, width, stretch, len(stretch))
        for lane in range(_LANES):
            first_values[np.uint64(start + lane)] = tile[lane]
        if count == 2:
            for lane in range(_LANES):
                second_values[np.uint64(start + lane)] = tile[_LANES + lane]
    apply_profile(profile, first_values, len(first_values), constants)
    if count == 2:
        apply_profile(profile, second_values, len(second_values), constants)
