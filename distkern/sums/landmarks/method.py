"""The landmark sum: K(Y, X) w ≈ K(Y, Z) K(Z, Z)⁻¹ K(Z, X) w, for m landmarks Z among the points.

This is the Nyström approximation. It is the sum, taken exactly at the landmarks and interpolated, so it is best for
smooth, wide kernels. What a cusp leaves over can be sliced.
"""

import contextlib
import math
from dataclasses import dataclass, replace

import numpy as np

from distkern.arrays import Array
from distkern.checks import check_count
from distkern.config import memory_budget
from distkern.devices import SINGLE_TOLERANCE
from distkern.kernels.slicing import NotSliceableError
from distkern.sums.approximate import Approximate, unbounded_terms
from distkern.sums.exact import Pairwise
from distkern.sums.landmarks.projections import Polynomials, Projection, SlicedResidual
from distkern.sums.lines import NUFFT_TOLERANCE
from distkern.sums.problem import Problem, UnreachableError
from distkern.sums.sizing.ladder import Cost, Ladder, Setting, rungs
from distkern.sums.sketch import Sketch
from distkern.sums.sliced import SlicedLadder, check_sliceable, make_slices
from distkern.sums.survey import Survey, most_drawn

# The landmarks' own matrix takes at most this share of the budget.
_MATRIX_SHARE = 0.3
_FEWEST, _MOST = 32, 4096
# Under a sliced residual: the number that a caller gets by default, and the most that `rtol` chooses.
_USUAL, _MOST_UNDER_SLICES = 256, 1024
# A grid's tolerance under a sliced residual, for a size that the caller gave.
_GRID_RTOL = 1e-4
# Splines carry a sliced residual, and cannot aim below this precision.
_FINEST = 50 * NUFFT_TOLERANCE


def _most_landmarks() -> int:
    return max(_FEWEST, math.isqrt(int(_MATRIX_SHARE * memory_budget()) // 8))


def _polynomials(problem: Problem, points: Array, centre: Array) -> Polynomials:
    """An independent basis, at these points, of those that make the kernel definite."""
    kernel = problem.kernel
    if kernel.positive_definite:
        return Polynomials(centre, np.ones(0))
    if kernel.decays or kernel.roughness < 2 or len(points) < 2 * (problem.dimension + 1):
        return Polynomials(centre, np.ones(1))
    mean = points.mean(axis=0, dtype=np.float64)
    _, spreads, axes = np.linalg.svd(points - mean, full_matrices=False)
    kept = spreads > 1e-9 * spreads[0]
    slopes = np.column_stack([0 * mean, axes[kept].T * (math.sqrt(len(points)) / spreads[kept])])
    return Polynomials(mean, np.eye(slopes.shape[1])[0], slopes)


def make_projection(problem: Problem, found: Survey, count: int, single: bool) -> Projection:
    points, tolerance = found.pool[:count], Pairwise.of(problem, single).tolerance
    return Projection(problem.kernel, points, _polynomials(problem, points, found.centre), tolerance).pruned()


class LandmarkLadder(Ladder):
    """Over the number of candidates, of which a smooth kernel keeps few."""

    rank: float = math.inf  # that number, once it has been seen
    exhausted = False  # whether float32 has been seen to keep few, so that only float64 can do better

    name = "landmarks"

    @property
    def sizes(self) -> list[int]:
        most = min(len(self.survey.pool), _most_landmarks())
        return [*rungs(_FEWEST, most - most // 8), most]

    @property
    def rate(self) -> float:
        return min(0.75 + 2 * self.problem.kernel.roughness / min(self.problem.dimension, 8), 3.0)

    @property
    def accelerates(self) -> bool:
        return self.problem.kernel.roughness > 2

    @property
    def single(self) -> bool:
        return not self.exhausted and self.precision >= SINGLE_TOLERANCE * (10 if self.problem.gradient else 1)

    def cost(self, size: int) -> Cost:
        pairwise, kept = Pairwise.of(self.problem, self.single), min(size, 1.2 * self.rank)
        setup = size**2 * (Pairwise.of(self.problem, False).seconds(self.problem) + 4e-9 + 1.4e-11 * kept)
        source = Pairwise(pairwise.kernel, pairwise.tolerance).seconds(self.problem) * kept
        reading = 2e-9 * (self.problem.dimension + 2)
        return Cost(setup, 1e-9 * kept**2, source + reading, pairwise.seconds(self.problem) * kept + reading)

    def build(self, size: int) -> Projection:
        projection = make_projection(self.problem, self.survey, size, self.single)
        few = 2 * len(projection.points) < size
        self.rank = len(projection.points) if few and projection.tolerance < SINGLE_TOLERANCE else math.inf
        self.exhausted |= few
        return projection


class ResidualLadder(Ladder):
    """Over the number of directions, with landmarks that take about as long again."""

    name = "landmarks with slices"
    gpu_share = SlicedLadder.gpu_share

    def __init__(self, setting: Setting) -> None:
        super().__init__(setting)
        self.landmarks = LandmarkLadder(setting)
        self.slices = SlicedLadder(replace(setting, precision=max(setting.precision, _FINEST)))
        self.built: dict[int, Projection] = {}

    @property
    def sizes(self) -> list[int]:
        return sorted({*rungs(80, self.slices.sizes[0] * 2 // 3), *(size for size in self.slices.sizes if size >= 64)})

    @property
    def rate(self) -> float:
        return 1.25

    def _count(self, size: int) -> int:
        rows = len(self.problem.sources) + len(self.problem.targets)
        # Beyond the last limit, factorising would take longer than summing.
        most = min(2 * size, _MOST_UNDER_SLICES, 2 * math.sqrt(rows))
        return max((count for count in self.landmarks.sizes if count <= most), default=self.landmarks.sizes[0])

    def cost(self, size: int) -> Cost:
        landmarks = self.landmarks.cost(self._count(size))
        return (replace(landmarks, setup=0.0) if self._count(size) in self.built else landmarks) + self.slices.cost(
            size
        )

    def build(self, size: int) -> SlicedResidual:
        count = self._count(size)
        if count not in self.built:
            self.built = {count: self.landmarks.build(count)}
        return SlicedResidual(self.built[count], self.slices.build(size))


@dataclass(frozen=True)
class Landmarks(Approximate):
    """Sums exactly at some of the points, and interpolates.

    Parameters
    ----------
    count
        How many landmarks. Those that add nothing to the others are dropped.
    directions
        Slices the residual along so many directions, which makes the sum unbiased. With neither number given, `rtol`
        chooses both; `directions=0` lets it choose the landmarks alone.
    """

    count: int | None = None
    directions: int | None = None

    name = "landmarks"

    def __post_init__(self) -> None:
        if self.count is not None:
            check_count("count", self.count)
        if self.directions is not None:
            check_count("directions", self.directions, least=0)

    @property
    def sized(self) -> bool:
        return bool(self.count or self.directions)

    def check(self, problem: Problem) -> None:
        if problem.kernel.roughness <= 0 or (unbounded_terms(problem) and not self.sized):
            raise UnreachableError(
                f"Landmarks cannot interpolate {'the gradient of ' * problem.gradient}{problem.kernel}, which is "
                'infinite where points meet. Use method="auto" or method="exact".'
            )
        if problem.kernel.decays and not problem.kernel.positive_definite and not self.sized:
            raise UnreachableError(
                f"Landmarks cannot be verified for {problem.kernel}: the few pairs beyond its edge may carry all of "
                'the error. Use method="auto" or method="exact".'
            )
        count = min(self.count or 0, len(problem.sources) + len(problem.targets) * (not problem.symmetric))
        if count > _most_landmarks():
            raise MemoryError(
                f"{count} landmarks need distkern.memory of at least {8 * count**2 / _MATRIX_SHARE / 1e6 + 1:.0f} MB. "
                f"Raise it, or use at most {_most_landmarks()}."
            )
        if self.directions:
            check_sliceable(problem)

    def pool_size(self, problem: Problem) -> int:
        return (self.count or _USUAL) if self.sized else min(_MOST, _most_landmarks(), most_drawn(problem))

    def ladders(self, setting: Setting) -> list[Ladder]:
        ladders: list[Ladder] = [LandmarkLadder(setting)]
        # In a few dimensions plain slicing converges too fast to gain from landmarks.
        if self.directions is None and setting.problem.dimension > 4:
            with contextlib.suppress(NotSliceableError):
                check_sliceable(setting.problem)
                ladders.append(ResidualLadder(setting))
        return ladders

    def sketch(self, problem: Problem, found: Survey) -> Sketch:
        single = (problem.tolerance if problem.rtol is None else problem.rtol) >= SINGLE_TOLERANCE
        projection = make_projection(problem, found, self.count or _USUAL, single)
        if not self.directions:
            return projection
        return SlicedResidual(projection, make_slices(problem, found, self.directions, "auto", _GRID_RTOL))
