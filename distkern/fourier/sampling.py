"""Calls the user's function on the nodes of lattices, in tasks, and checks and counts what it returns."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from distkern.arrays import Array, to_host
from distkern.engine import map_items
from distkern.fourier.lattices import Lattice

Function = Callable[[Array], Any]

# A request is cut into this many tasks, unless that leaves them too few points or too many coordinates.
_TASKS, _FEWEST_POINTS, _MOST_ENTRIES = 16, 32, 2**19


class OutOfSamplesError(ValueError):
    """The next request would exceed `max_samples`."""


def _values(function: Function, pieces: list[tuple[Lattice, int, int]]) -> Array:
    def nodes() -> Array:
        return np.concatenate([lattice.nodes(start, stop) for lattice, start, stop in pieces])

    count = sum(stop - start for _, start, stop in pieces)
    values = to_host(function(nodes()))
    # The function may have changed its argument, so messages take the nodes anew.
    if values.shape != (count,) or values.dtype.kind not in "biufc":
        raise ValueError(
            f"f returned {values.dtype} values of shape {values.shape} for {count} points, the first of which is "
            f"x = {nodes()[0].tolist()}. It must return one number for each row of its argument: shape ({count},)."
        )
    if not np.isfinite(values).all():
        row = np.isfinite(values).argmin()
        what = "NaN" if np.isnan(values[row]) else "an infinity"
        raise ValueError(f"f returned {what} at x = {nodes()[row].tolist()}. It must be finite on all of [0, 1)^dim.")
    return values.astype(complex if values.imag.any() else float) if values.dtype.kind == "c" else values.astype(float)


@dataclass
class Sampler:
    function: Function
    batch: int | None  # points for each call
    limit: int
    count: int = 0
    real: bool = True  # whether every value so far was
    unit: float = 0.0  # values are divided by this, so that their squares neither overflow nor vanish

    def __call__(self, lattices: Sequence[Lattice]) -> list[Array]:
        """The values at the nodes of each lattice, in multiples of `unit`."""
        sizes = [lattice.size for lattice in lattices]
        if self.count + sum(sizes) > self.limit:
            raise OutOfSamplesError(f"The search needs more than max_samples={self.limit}. Raise it, or ask for less.")
        batch = self.batch or min(max(-(-sum(sizes) // _TASKS), _FEWEST_POINTS), -(-_MOST_ENTRIES // lattices[0].dim))
        tasks: list[list[tuple[Lattice, int, int]]] = [[] for _ in range(0, sum(sizes), batch)]
        ends = np.cumsum(sizes).tolist()
        for lattice, end in zip(lattices, ends, strict=True):
            first = end - lattice.size
            for task in range(first // batch, -(-end // batch)):
                tasks[task].append((lattice, max(task * batch, first) - first, min((task + 1) * batch, end) - first))
        values = np.concatenate(map_items(partial(_values, self.function), tasks, "sample f"))
        self.count += len(values)
        self.real &= values.dtype.kind == "f"
        self.unit = self.unit or float(np.abs(values).max())
        return np.split(values / (self.unit or 1.0), ends[:-1])
