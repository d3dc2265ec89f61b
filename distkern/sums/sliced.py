"""The sliced sum: Σ_n w_n F(|x_n - y|) ≈ (1/P) Σ_p Σ_n w_n f(ξ_p·(x_n - y)), in time linear in sources plus targets.

After J. Hertrich's slicing of radial kernels, with quasi-Monte Carlo directions (arXiv 2410.01316).
"""

from dataclasses import dataclass

import numpy as np

from distkern.checks import check_choice, check_count
from distkern.kernels import Epanechnikov, Radial, Riesz
from distkern.sums.approximate import Approximate, unbounded_terms
from distkern.sums.directions import DESIGNS, Design, default_design, design_seconds, make_directions
from distkern.sums.exact import value_at_zero
from distkern.sums.lines import NUFFT_TOLERANCE, choose_line
from distkern.sums.problem import Problem, UnreachableError
from distkern.sums.sizing.ladder import Cost, Ladder, Setting, rungs
from distkern.sums.sketch import most_sketch_bytes
from distkern.sums.slices import NufftSlices, Slices, SplineSlices, slicing_work, slope_seconds
from distkern.sums.survey import Survey

_MOST_DIRECTIONS, _MOST_CELLS = 2**15, 2**16
# Grids may have this many cells even if the directions then need several passes.
_ROOMY_CELLS = 1024
# The grid's share of the error allowed. A derivative loses a digit more.
_GRID_SHARE, _GRADIENT_SHARE, _COARSEST = 1 / 4, 1 / 10, 2e-3
# In many dimensions a cusp's slices scatter so widely that an error of this size in each is lost among them.
_BELOW_SLICING = 5e-3
# A design is optimised once on each machine, so a call is charged this share of that.
_DESIGN_SHARE = 0.05


def check_sliceable(problem: Problem) -> None:
    """Refuses the kernels for which that does not depend on the points."""
    if isinstance(getattr(problem.kernel, "base", problem.kernel), Riesz | Epanechnikov):
        problem.kernel.sliced(problem.dimension, 1.0)


def make_slices(
    problem: Problem, found: Survey, count: int, design: Design, tolerance: float, most_cells: int = _MOST_CELLS
) -> Slices:
    kernel, dimension = problem.kernel, problem.dimension
    directions = make_directions(count, dimension, design, problem.rng("directions"))
    tolerance = max(tolerance * (_GRADIENT_SHARE if problem.gradient else 1), 1e-14)
    cell_bytes = 48 if tolerance < NUFFT_TOLERANCE else 8
    room = most_sketch_bytes() // cell_bytes
    cells = max(64, min(max(room // len(directions), min(_ROOMY_CELLS, room // 8)), most_cells))
    with np.errstate(all="ignore"):
        most = 1 << (cells.bit_length() - 1)
        line = choose_line(kernel, dimension, found, tolerance, len(directions), most, problem.gradient)
    design = default_design(dimension) if design == "auto" else design
    return (SplineSlices if line.order else NufftSlices)(
        directions,
        len(directions),
        design,
        found.centre,
        problem.inverse_lengths,
        line,
        tolerance,
        value_at_zero(kernel),
    )


class SlicedLadder(Ladder):
    """Over the number of directions. One dimension has one, so there the size refines the grid."""

    name = "sliced"
    gpu_share = 0.2

    def __init__(self, setting: Setting, design: Design = "auto", grid_rtol: float | None = None) -> None:
        super().__init__(setting)
        self.design, self.grid_rtol = design, grid_rtol
        self.cells: int | None = None  # what the grids are expected to have, once one has been built

    @property
    def sizes(self) -> list[int]:
        dimension = self.problem.dimension
        if dimension == 1:
            return [1, 4, 16, 64, 256]
        design = default_design(dimension) if self.design == "auto" else self.design
        # Whole orthogonal blocks are much better than parts of one.
        first = dimension * -(-32 // dimension) if design == "orthogonal" else 8 if dimension == 2 else 40
        return rungs(first, _MOST_DIRECTIONS)

    @property
    def rate(self) -> float:
        dimension, smooth = self.problem.dimension, self.problem.kernel.roughness > 2
        return (1.0, 8.0 if smooth else 2.5, 4.0 if smooth else 1.5)[min(dimension, 3) - 1] if dimension <= 4 else 1.0

    @property
    def accelerates(self) -> bool:
        return self.problem.dimension <= 4

    def _tolerance(self, size: int) -> float:
        dimension, tolerance = self.problem.dimension, self.precision * self.averaging * _GRID_SHARE
        if dimension > 4 and self.problem.kernel.roughness < 2:
            tolerance = max(tolerance, _BELOW_SLICING / size**0.5)
        return self.grid_rtol or min(tolerance, _COARSEST) / (size if dimension == 1 else 1)

    def cost(self, size: int) -> Cost:
        problem, nufft = self.problem, self._tolerance(size) < NUFFT_TOLERANCE
        count, cells = 1 if problem.dimension == 1 else size, self.cells or 128
        # Large grids fall out of the caches.
        source = (
            slicing_work(count, problem.dimension, problem.columns, cells, nufft).seconds * (1 + cells / 4096) ** 0.5
        )
        source += 2e-9 * problem.dimension
        fitted = isinstance(getattr(problem.kernel, "base", problem.kernel), Radial)
        setup = 2e-3 + 3e-6 * cells + 0.05 * fitted + 4e-11 * count * problem.dimension * min(count, problem.dimension)
        setup += _DESIGN_SHARE * design_seconds(count, problem.dimension, self.design)
        target = slope_seconds(count, problem.dimension) if problem.gradient else source
        return Cost(setup, count * (3e-8 * cells + 2e-5 * nufft), source, target)

    def build(self, size: int) -> Slices:
        # The first trial's cost was only a guess, so it may not have a fine grid.
        first = self.cells is None and self.problem.dimension > 1 and self.grid_rtol is None
        most = _ROOMY_CELLS if first else _MOST_CELLS
        slices = make_slices(self.problem, self.survey, size, self.design, self._tolerance(size), most)
        self.cells = slices.line.cells * (4 if first and slices.line.cells == most else 1)
        return slices


@dataclass(frozen=True)
class Sliced(Approximate):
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
        if self.directions is not None:
            check_count("directions", self.directions)
        check_choice("design", self.design, DESIGNS)
        if self.grid_rtol is not None and not 0 < self.grid_rtol < 1:
            raise ValueError(f"grid_rtol must lie between 0 and 1; got {self.grid_rtol!r}.")

    @property
    def sized(self) -> bool:
        return self.directions is not None

    def check(self, problem: Problem) -> None:
        check_sliceable(problem)
        make_directions(1, problem.dimension, self.design, np.random.default_rng(0))
        if not self.sized and unbounded_terms(problem):
            raise UnreachableError(
                f"Slicing cannot be verified for {problem.kernel} here, since a few close pairs may outweigh the rest. "
                'Use method="auto" or method="exact".'
            )

    def ladders(self, setting: Setting) -> list[Ladder]:
        return [SlicedLadder(setting, self.design, self.grid_rtol)]

    def sketch(self, problem: Problem, found: Survey) -> Slices:
        tolerance = self.grid_rtol or (1e-6 if problem.dimension <= 4 else 5e-5)
        return make_slices(problem, found, self.directions or 1, self.design, tolerance)
