"""The sliced sum: Σ_n w_n F(|x_n - y|) ≈ (1/P) Σ_p Σ_n w_n f(ξ_p·(x_n - y)), in time linear in sources plus targets.

After J. Hertrich's slicing of radial kernels, with quasi-Monte Carlo directions (arXiv 2410.01316).
"""

import math
from dataclasses import dataclass

import numpy as np

from distkern.config import memory_budget
from distkern.data import Output
from distkern.engine import Phase
from distkern.sums.directions import DESIGNS, Design, default_design, make_directions
from distkern.sums.lines import NUFFT_TOLERANCE, choose_line
from distkern.sums.problem import Method, Problem, Report
from distkern.sums.sketching import Estimate, estimate, plan_sketch
from distkern.sums.slices import NufftSlices, Slices, SplineSlices, slicing_work
from distkern.sums.survey import Survey, plan_survey, survey

DEFAULT_RTOL = 1e-3
# The probes' estimate must be this far under `rtol`, since it is itself a sample.
_MARGIN = 0.7
_FIRST_DIRECTIONS, _MOST_DIRECTIONS = 64, 2**15
_MOST_CELLS = 2**16
# The grids of all directions take at most this share of the budget, since several copies meet in a merge.
_SKETCH_SHARE = 1 / 10


@dataclass(frozen=True)
class Sliced(Method):
    """Averages one-dimensional sums over directions.

    Parameters
    ----------
    directions
        How many. By default, as many as `rtol` needs.
    design
        How they are spread: "iid", "orthogonal", "sobol", "distance", "spherical" (3 or 4 dimensions) or
        "equal-angles" (2 dimensions). "auto" takes the best for the dimension.
    grid_rtol
        The error allowed to the one-dimensional sums. By default it is well under that of the directions.
        Below 1e-8 they are done by FINUFFT, and otherwise on a spline grid.
    """

    directions: int | None = None
    design: Design = "auto"
    grid_rtol: float | None = None

    name = "sliced"

    def __post_init__(self) -> None:
        if self.directions is not None and not (isinstance(self.directions, int | np.integer) and self.directions > 0):
            raise ValueError(f"directions must be a positive whole number; got {self.directions!r}.")
        if self.design not in DESIGNS:
            raise ValueError(f"design must be one of {', '.join(DESIGNS)}; got {self.design!r}.")
        if self.grid_rtol is not None and not 0 < self.grid_rtol < 1:
            raise ValueError(f"grid_rtol must lie between 0 and 1; got {self.grid_rtol!r}.")

    def _grid_tolerance(self, problem: Problem) -> float:
        if self.grid_rtol is not None:
            return self.grid_rtol
        if self.directions is None:
            return max(_rtol(problem) / 20, 1e-14)
        return 1e-6 if problem.dimension <= 4 else 5e-5

    def _most_cells(self, problem: Problem, count: int) -> int:
        nufft = self._grid_tolerance(problem) < NUFFT_TOLERANCE
        cell_bytes = slicing_work(count, 0, problem.columns, 1, nufft).fixed_bytes
        cells = int(_SKETCH_SHARE * memory_budget() / cell_bytes)
        if cells < 64:
            raise MemoryError(
                f"{count} directions for {problem.columns} weight columns need distkern.memory of at least "
                f'{64 * cell_bytes / _SKETCH_SHARE / 1e6:.0f} MB. Raise it, or use fewer, or method="exact".'
            )
        return min(1 << (cells.bit_length() - 1), _MOST_CELLS)

    def _slices(self, problem: Problem, found: Survey, count: int) -> Slices:
        kernel, dimension, tolerance = problem.kernel, problem.dimension, self._grid_tolerance(problem)
        directions = make_directions(count, dimension, self.design, problem.rng("directions"))
        with np.errstate(all="ignore"):
            line = choose_line(
                kernel, dimension, found, tolerance, len(directions), self._most_cells(problem, len(directions))
            )
            at_zero = float(kernel.profile(np.zeros(1))[0])
        inverse = 1 / np.broadcast_to(kernel.lengths, dimension)
        return (SplineSlices if line.order else NufftSlices)(
            directions, found.centre, inverse, line, tolerance, at_zero
        )

    def estimate(self, problem: Problem) -> Estimate:
        """Sketches the sources, with more directions until `rtol` is met if their number was left open."""
        found = survey(problem)
        count, goal = self.directions or _FIRST_DIRECTIONS, _MARGIN * _rtol(problem)
        while True:
            result = estimate(problem, found, self._slices(problem, found, count))
            if self.directions is not None or result.error <= goal:
                return result
            # Good designs converge at least like 1/P in a few dimensions, and nearer to 1/√P in many.
            needed = count * (result.error / goal) ** (0.5 if problem.dimension <= 4 else 1.3) if goal else math.inf
            if needed > _MOST_DIRECTIONS or problem.dimension == 1:
                raise ValueError(
                    f"Slicing cannot reach rtol={_rtol(problem):g} here: its error is {result.error:.2g} with {count} "
                    'directions. Use method="exact", or a larger rtol.'
                )
            count = 2 ** math.ceil(math.log2(needed))

    def phases(self, problem: Problem, writes: bool) -> list[Phase]:
        count = 1 if problem.dimension == 1 else self.directions or 512
        nufft = self._grid_tolerance(problem) < NUFFT_TOLERANCE
        work = slicing_work(count, problem.dimension, problem.columns, self._most_cells(problem, count), nufft)
        return [*plan_survey(problem), *plan_sketch(problem, work)]

    def run(self, problem: Problem, output: Output) -> Report:
        result = self.estimate(problem)
        result.write(problem, output)
        slices = result.sketch
        assert isinstance(slices, Slices)
        details = {
            "directions": len(slices.directions),
            "design": default_design(problem.dimension) if self.design == "auto" else self.design,
            "grid": {0: "finufft", 2: "linear", 4: "cubic"}[slices.line.order],
            "cells": slices.line.cells,
        }
        return Report(self.name, result.error, details)


def _rtol(problem: Problem) -> float:
    return DEFAULT_RTOL if problem.rtol is None else problem.rtol
