"""Intermediate results with a row for each point: in memory if they fit the budget, else in a scratch store."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from distkern.config import memory_budget
from distkern.data import Output, Points, as_points, open_output
from distkern.data.staging import scratch_folder

# Several such results are alive at once.
_MEMORY_SHARE = 1 / 2


def new_vectors(rows: int, columns: int, fill: Callable[[Output], Any], dtype: Any = np.float64) -> Points:
    """What `fill` writes to an output of this shape. It returns the values, once the output is complete."""
    if rows * columns * np.dtype(dtype).itemsize <= _MEMORY_SHARE * memory_budget():
        return as_points(fill(open_output(None, (rows, columns), "vectors", [], dtype=dtype)), "vectors")
    folder = scratch_folder()
    fill(open_output(folder.name, (rows, columns), "vectors", [], overwrite=True, dtype=dtype))
    return replace(as_points(folder.name, "vectors"), keep_alive=folder)  # type: ignore[call-arg]
