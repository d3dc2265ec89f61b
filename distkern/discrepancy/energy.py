"""The gradient of the energy distance by slicing, in time linear in particles plus targets.

On a line, with F the difference of the two distribution functions, the energy distance is 2∫F² and the witness has the
slope -2F. Only ranks matter, so counts on a grid replace a sort. They add over blocks of rows, and the cells widen away
from the centre, so that an outlier costs no resolution. After Hertrich (2024), and Hagemann et al. (2024).
"""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from distkern.arrays import Array, to_host
from distkern.data import MemoryPoints, Points, as_points
from distkern.devices import current_device
from distkern.discrepancy.pool import pool
from distkern.engine import Work, collect_rows, fold
from distkern.engine.threads import single_threaded_blas
from distkern.kernels import Riesz
from distkern.sums.directions import Design, make_directions
from distkern.sums.problem import Problem
from distkern.sums.survey import survey

# Cells on all lines together, within these limits for one line. The grid is shifted at random for each step.
_ALL_CELLS, _FEWEST_CELLS, _MOST_CELLS = 2**18, 512, 2**14
# Above this dimension the directions are drawn once and scrambled for each step, since orthogonalising costs d P².
_HIGHEST_REDRAWN = 100
# Projections that a GPU handles at a time.
_GPU_ENTRIES = 2**26


@dataclass(frozen=True, eq=False)
class _Lines:
    """A point lies in cell asinh(ξ·(x - centre) / spread) / width + middle of the line ξ. Methods run on the device."""

    directions: Array
    centre: Array
    spread: float
    width: float
    middle: float
    cells: int

    def locate(self, points: Array) -> Array:
        """The cell of each point on each line, (lines, points) in float32."""
        xp = current_device().xp
        centred = xp.subtract(xp.asarray(points), xp.asarray(self.centre, points.dtype))
        if centred.dtype != np.float32:
            centred = (centred / self.spread).astype(np.float32)
        unit = 1 / self.spread if points.dtype == np.float32 else 1.0
        places = (xp.asarray(self.directions) * unit) @ centred.T
        xp.arcsinh(places, out=places)
        places *= 1 / self.width
        places += self.middle
        return xp.clip(places, 0, self.cells - 1, out=places)  # type: ignore[no-any-return]

    def _flat(self, places: Array) -> Array:
        xp = current_device().xp
        flat: Array = xp.asarray(places).astype(np.intp, order="C")
        flat += self.cells * xp.arange(len(places))[:, None]
        return flat

    def count(self, places: Array, weights: Array | None = None) -> Array:
        xp = current_device().xp
        each = None if weights is None else xp.tile(xp.asarray(weights[:, 0], np.float64), len(places))
        counts: Array = xp.bincount(self._flat(places).ravel(), each, len(places) * self.cells)
        return counts.reshape(-1, self.cells)

    def accumulate(self, masses: Array) -> tuple[Array, float]:
        """The witness's slope in each cell, and the energy distance, from the difference of the samples' masses."""
        xp = current_device().xp
        factor = -float(Riesz().sliced(len(self.centre), 1.0)(np.ones(1))[0]) / len(masses)
        masses = xp.asarray(masses)
        below = xp.cumsum(masses, axis=1)
        # Each cell's upper edge stands for the stretch between the middles of the cells beside it.
        lengths = xp.asarray(self.spread * np.diff(np.sinh((np.arange(self.cells) + 0.5 - self.middle) * self.width)))
        distance = 2 * factor * float((xp.square(below[:, :-1]).sum(axis=0) * lengths).sum())
        return (factor * (masses - 2 * below)).astype(np.float32), distance

    def pull(self, slopes: Array, places: Array) -> Array:
        """The gradient at each point."""
        xp = current_device().xp
        gradients: Array = xp.asarray(slopes).ravel().take(self._flat(places)).T @ xp.asarray(self.directions)
        return gradients


class SlicedEnergy:
    """Gives the witness's gradient at the particles, and the energy distance, along fresh directions each time.

    With a GPU and a target in memory, everything stays on the GPU from one step to the next.
    """

    def __init__(
        self,
        particles: Points,
        target: Points,
        weights: Points | None,
        total: float,
        count: int,
        design: Design,
        rng: np.random.Generator,
    ) -> None:
        both, device = pool(particles, target), current_device()
        found = survey(Problem(Riesz(), both, both))
        spread = found.spacing / math.sqrt(2 * both.dimension)
        # Particles may overshoot; beyond the grid their gradients stay right, and only the distance falls short.
        reach = math.asinh(4 * found.far_sources.radii.max(initial=found.radius) / spread)
        self._rng, self._design, self._total = rng, design, total
        directions = self._draw(count, both.dimension)
        cells = int(np.clip(min(_ALL_CELLS // len(directions), 16 * len(both)), _FEWEST_CELLS, _MOST_CELLS))
        self.on_device = device.xp is not np and all(
            p is None or isinstance(p, MemoryPoints) for p in (target, weights)
        )
        self._inputs = [target, weights]
        self._resident: list[Any] = [p and device.xp.asarray(p.read(0, len(p))) for p in self._inputs if self.on_device]
        directions = device.xp.asarray(directions) if self.on_device else directions
        self._lines = _Lines(directions, found.centre, spread, 2 * reach / cells, cells / 2, cells)

    def _draw(self, count: int, dimension: int) -> Array:
        with single_threaded_blas():
            return make_directions(count, dimension, self._design, self._rng).astype(np.float32)

    def _fresh_lines(self) -> _Lines:
        lines, rng = self._lines, self._rng
        count, dimension = lines.directions.shape
        if dimension <= _HIGHEST_REDRAWN:
            directions = self._draw(count, dimension)
        else:
            xp = current_device().xp if self.on_device else np
            signs = xp.asarray(rng.choice(np.array([-1, 1], np.float32), dimension))
            directions = lines.directions.take(xp.asarray(rng.permutation(dimension)), axis=1) * signs
        return replace(lines, directions=directions, middle=lines.middle + rng.random())

    def __call__(self, particles: Array) -> tuple[Array, float]:
        lines = self._fresh_lines()
        return self._all_on_device(lines, particles) if self.on_device else self._in_tasks(lines, particles)

    def _all_on_device(self, lines: _Lines, particles: Array) -> tuple[Array, float]:
        xp, size = current_device().xp, max(1, _GPU_ENTRIES // len(lines.directions))
        target, weights = self._resident
        places = [lines.locate(particles[i : i + size]) for i in range(0, len(particles), size)]
        masses: Any = sum(map(lines.count, places)) / len(particles)
        for i in range(0, len(target), size):
            counts = lines.count(lines.locate(target[i : i + size]), None if weights is None else weights[i : i + size])
            masses -= counts / self._total
        slopes, distance = lines.accumulate(masses)
        return xp.concatenate([lines.pull(slopes, part) for part in places]), distance

    def _in_tasks(self, lines: _Lines, particles: Array) -> tuple[Array, float]:
        count, dimension = lines.directions.shape
        seconds, carried = count * (4e-9 + 1.5e-11 * dimension), count * (8 * lines.cells + 4 * dimension)
        work = Work("energy slices", seconds, 20 * count, carried)
        moving = as_points(particles, "particles")
        located = collect_rows(lambda block: lines.locate(block.arrays[0]).T, [moving], work, (count,), np.float32)
        places = as_points(located, "places")
        own = fold(lambda block: to_host(lines.count(block.arrays[0].T)), [places], replace(work, seconds=3e-9 * count))
        other = fold(lambda b: to_host(lines.count(lines.locate(b.arrays[0]), b.arrays[1])), self._inputs, work)
        slopes, distance = lines.accumulate(own / len(particles) - other / self._total)
        table = to_host(slopes)
        pulls = collect_rows(lambda b: lines.pull(table, b.arrays[0].T), [places], work, (dimension,), particles.dtype)
        return pulls, distance
