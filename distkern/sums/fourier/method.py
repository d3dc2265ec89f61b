"""The Fourier sum: Σ_n w_n K(y - x_n) ≈ Σ_k c_k exp(i k·y) Σ_n w_n exp(-i k·x_n), by two non-uniform FFTs.

This is Potts and Steidl's fast summation, on FINUFFT (Barnett, Magland and af Klinteberg). Modes cannot follow a cusp
or a pole, so such a kernel may be smoothed within a small radius, inside which the difference is summed pair by pair.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy

from distkern.arrays import Array
from distkern.checks import check_count
from distkern.config import memory_budget
from distkern.devices import DOUBLE_TOLERANCE
from distkern.sums import near
from distkern.sums.approximate import Approximate, unbounded_terms
from distkern.sums.exact import pair_seconds, value_at_zero
from distkern.sums.fourier.modes import Grid, Modes, grid_seconds, point_seconds
from distkern.sums.fourier.transforms import Transform
from distkern.sums.problem import Problem, UnreachableError
from distkern.sums.sizing.ladder import Cost, Ladder, Setting
from distkern.sums.sketch import most_sketch_bytes
from distkern.sums.survey import PROBES, Survey

_HIGHEST_DIMENSION = 3
# The share of the error that is left to the transforms and to the fading of the kernel.
_TRANSFORM_SHARE = 1 / 30
# FINUFFT's grid is twice the modes along each axis up to this many cells. A larger one costs more than a wider window.
_LARGEST_DOUBLED = 2**19
# With less oversampling, FINUFFT gets no further than this.
_NARROW_TOLERANCE = 1e-8
# The radii of a near field, in cells, each with the degree of the polynomial that does best within it.
_DEGREES = {2: 2, 3: 3, 4: 4, 5: 5, 6: 6, 8: 7, 10: 9, 13: 11}
# What a size that the caller gave aims at, and its near field.
_SIZED_PRECISION, _SIZED_RADIUS = 1e-7, 6


class ModeLadder(Ladder):
    """Over the cells across the points' widest extent."""

    name = "fourier"
    gpu_share = 0.01

    @cached_property
    def extents(self) -> Array:
        return np.asarray(np.ptp(self.survey.box, axis=0) * self.problem.inverse_lengths)

    @property
    def widest(self) -> float:
        return float(self.extents.max()) or 1.0

    @property
    def tolerance(self) -> float:
        return max(self.precision * _TRANSFORM_SHARE / (10 if self.problem.gradient else 1), 1e-15)

    @cached_property
    def cutoff(self) -> float:
        """Beyond this the kernel is negligible, even over the many pairs that lie there."""
        if not self.problem.kernel.decays:
            return math.inf
        r = 1.05 ** np.arange(-40.0, 200)
        mass = self.problem.kernel.profile(r * r) * np.maximum(r, 1) ** self.problem.dimension
        return float(r[mass < self.tolerance].min(initial=np.inf)) if mass[-1] < self.tolerance else math.inf

    def layout(self, step: float, radius: float = 0.0) -> tuple[Grid, Transform]:
        grid = Grid.over(self.extents, step, max(self.cutoff, radius), self.tolerance)
        doubled = math.prod(grid.cells) * 2 ** len(grid.cells)
        narrow = doubled > min(_LARGEST_DOUBLED, memory_budget() / 64) and self.tolerance >= _NARROW_TOLERANCE
        # FINUFFT refuses a tolerance below what the rounding of the positions allows.
        tolerance = max(self.tolerance, 1e-15 * max(grid.cells))
        return grid, Transform(tuple(count - 1 for count in grid.cells), tolerance, 1.25 if narrow else 2.0)

    def fits(self, step: float) -> bool:
        transform = self.layout(step)[1]
        if 16 * math.prod(transform.modes) > most_sketch_bytes():
            return False
        return 16 * math.prod(transform.grid) <= memory_budget() / 4

    def resolutions(self, coarsest: float) -> list[int]:
        """From this step down to the finest that fits the budget, each with about twice the modes of the last."""
        growth, found = max(2 ** (1 / len(self.extents)), 1.3), []
        cells = max(4.0, self.widest / coarsest)
        while cells < 2**40 and self.fits(self.widest / math.ceil(cells)):
            found.append(math.ceil(cells))
            cells *= growth
        return found

    @property
    def sizes(self) -> list[int]:
        kernel, coarsest = self.problem.kernel, self.survey.spacing / 2
        if kernel.decays:
            # A step that loses much more of the profile's spectrum than the error allowed is not worth a trial.
            spectrum = np.abs(scipy.fft.dct(kernel.profile(np.linspace(1e-9, 64, 1025) ** 2), 1))
            needed = np.flatnonzero(spectrum > self.precision * self.averaging * spectrum[0]).max(initial=0)
            coarsest = min(coarsest, 64 / np.clip(needed, 64, 256) if kernel.roughness == math.inf else 1.0)
        return self.resolutions(coarsest)

    @property
    def rate(self) -> float:
        return min(self.problem.kernel.roughness + len(self.extents) + 1, 12)

    @property
    def accelerates(self) -> bool:
        return True

    @property
    def sure(self) -> bool:
        return self.problem.kernel.roughness == math.inf

    def _cost(self, step: float, radius: float) -> Cost:
        transform, problem = self.layout(step, radius)[1], self.problem
        setup = 1e-3 + 2e-8 * math.prod(transform.modes)
        source, target = (point_seconds(transform, width) for width in (problem.columns, problem.width))
        return Cost(setup, (2 + problem.width / problem.columns) * grid_seconds(transform), source, target)

    def cost(self, size: int) -> Cost:
        return self._cost(self.widest / size, 0.0)

    def modes(self, step: float, radius: float = 0.0, degree: int = 0, seconds: float = 0.0) -> Modes:
        kernel, (grid, transform) = self.problem.kernel, self.layout(step, radius)
        centre = self.survey.box.mean(axis=0)
        with np.errstate(all="ignore"):
            inner = near.NearKernel.within(kernel, radius, degree) if radius else None
            at_zero = value_at_zero(kernel) if inner is None else inner.stand_in(0.0)
        return Modes(
            transform,
            centre,
            2 * np.pi * self.problem.inverse_lengths / (step * np.array(grid.cells)),
            grid.coefficients(kernel, inner, self.tolerance),
            float(at_zero),
            None if inner is None else near.NearField(inner, centre, near.block_budget(), seconds),
        )

    def build(self, size: int) -> Modes:
        return self.modes(self.widest / size)


class NearLadder(ModeLadder):
    """Over the near field's radius in cells, each on the grid that balances its two costs."""

    name = "fourier with a near field"
    gpu_share = 0.0

    @property
    def sizes(self) -> list[int]:
        return list(_DEGREES) if self._steps else []

    @property
    def rate(self) -> float:
        return 7.0

    @property
    def sure(self) -> bool:
        return True

    @cached_property
    def _steps(self) -> list[float]:
        return [self.widest / cells for cells in self.resolutions(math.inf)]

    @cached_property
    def _distances(self) -> Array:
        """Sorted, between some targets and some sources."""
        typical = self.survey.probes.points[np.argsort(-self.survey.multiplicities)]
        sources = self.survey.sample.points if len(self.survey.sample) else typical[64:128]
        if not len(sources) or not len(typical):
            return np.zeros(64)
        sides = typical[:64], sources[:: -(-len(sources) // 512)]
        return np.sort(
            scipy.spatial.distance.cdist(
                *((side - self.survey.centre) * self.problem.inverse_lengths for side in sides)
            ),
            axis=None,
        )

    def _share_within(self, radius: float) -> float:
        """Of all pairs. Where the sample has too few, it falls like the volume."""
        distances = self._distances
        known = max(distances[min(32, len(distances) - 1)], radius)
        share = np.searchsorted(distances, known, "right") / len(distances)
        return float(share * (radius / known) ** len(self.extents))

    def radius(self, step: float, cells: int) -> float:
        """A kernel that ends at its scale has an edge there, which must be inside."""
        return max(step * cells, 1.0 if self.cutoff < 1.1 and self.problem.kernel.profile(np.ones(1))[0] == 0 else 0.0)

    def _cost_with(self, step: float, cells: int) -> Cost:
        problem, dimension, radius = self.problem, len(self.extents), self.radius(step, cells)
        sources, targets = len(problem.sources), len(problem.targets)
        rows = min(sources, near.block_rows(near.block_budget(), dimension, problem.columns))
        # The pairs tried are those within the radius widened by half a group and half a leaf.
        shares = self._share_within(radius), near.GROUP / min(targets, 2**17), near.LEAF / rows
        tried = min(1.0, sum(share ** (1 / dimension) for share in shares) ** dimension)
        pair = pair_seconds(problem.kernel, dimension, DOUBLE_TOLERANCE, problem.width) + 2e-11 * _DEGREES[cells]
        grouping = sources / rows * (1e-4 + 5e-9 * dimension * rows / near.LEAF) / near.GROUP
        sorting = 6e-8 * dimension
        own = Cost(
            0.0,
            0.0,
            PROBES * pair,
            sorting * (1 + max(sources / targets, sources / 2**17)) + grouping + tried * sources * pair,
        )
        return self._cost(step, radius) + own

    @cached_property
    def _best(self) -> dict[int, tuple[float, Cost]]:
        return {}

    def _balanced(self, cells: int) -> tuple[float, Cost]:
        def seconds(option: tuple[float, Cost]) -> float:
            cost, problem = option[1], self.problem
            per_point = cost.source * len(problem.sources) + cost.target * len(problem.targets)
            return cost.setup + 2 * cost.column * problem.columns + per_point

        if cells not in self._best:
            self._best[cells] = min(((step, self._cost_with(step, cells)) for step in self._steps), key=seconds)
        return self._best[cells]

    def cost(self, size: int) -> Cost:
        return self._balanced(size)[1]

    def corrected(self, step: float, cells: int) -> Modes:
        return self.modes(step, self.radius(step, cells), _DEGREES[cells], self._cost_with(step, cells).target)

    def build(self, size: int) -> Modes:
        return self.corrected(self._balanced(size)[0], size)


@dataclass(frozen=True)
class Fourier(Approximate):
    """Sums by non-uniform FFTs, in up to three dimensions.

    Parameters
    ----------
    modes
        The resolution: how many cells span the points along their widest column. The period adds a margin to that.
        By default, as many as `rtol` needs.
    near_field
        Whether close pairs are corrected one by one. By default they are for a kernel that is not smooth, unless `rtol`
        is cheaper to reach without.
    """

    modes: int | None = None
    near_field: bool | None = None

    name = "fourier"

    def __post_init__(self) -> None:
        if self.modes is not None:
            check_count("modes", self.modes)

    @property
    def sized(self) -> bool:
        return self.modes is not None

    def check(self, problem: Problem) -> None:
        if problem.dimension > _HIGHEST_DIMENSION:
            raise UnreachableError(
                f"The Fourier sum takes at most {_HIGHEST_DIMENSION} columns, since its modes grow exponentially with "
                f'them; got {problem.dimension}. Use method="auto", "sliced", "landmarks" or "exact".'
            )

    def ladders(self, setting: Setting) -> list[Ladder]:
        plain = not self.near_field and not unbounded_terms(setting.problem)
        kinds = [ModeLadder] * plain + [NearLadder] * (self.near_field is not False)
        return [kind(setting) for kind in kinds]

    def sketch(self, problem: Problem, found: Survey) -> Modes:
        ladder = NearLadder(Setting(problem, found, min(problem.rtol or 1, _SIZED_PRECISION)))
        step = ladder.widest / (self.modes or 1)
        if not ladder.fits(step):
            raise MemoryError(
                f"modes={self.modes} makes a grid of {ladder.layout(step)[0].cells}, too large for distkern.memory. "
                "Raise that, or use fewer modes."
            )
        if self.near_field or (self.near_field is None and problem.kernel.roughness < math.inf):
            return ladder.corrected(step, _SIZED_RADIUS)
        return ladder.modes(step)
