"""One pass that an approximate sum makes first: where the bulk of the points lies, which lie far out, and the probes.

A grid over the range of all points would spend its cells on one outlier. So the few points outside the bulk are set
aside and summed exactly, whether they are sources or targets.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np

from distkern.arrays import Array, module_of, to_host
from distkern.data import Points
from distkern.engine import Block, Phase, Work, fold, plan_rows, sample_indices, take
from distkern.sums.problem import Problem, weighted

# At most so many sources, and so many targets, are set aside. Each costs one exact pass over the other side.
_MOST_FAR = 256
# A point is far if it lies this many times further from the centre than the furthest of the rest.
_FAR_RATIO = 1.5
# Probes: targets from all over, and the outermost ones, whose errors are often the largest.
_SPREAD_PROBES, _OUTER_PROBES = 160, 32
# The centre comes from this many runs of this many rows, which touch few chunks of a large store.
_CENTRE_RUNS = 16


@dataclass(frozen=True, eq=False)
class Rows:
    """Some rows with their row numbers, weights, and distances from the centre in units of the kernel's scale."""

    indices: Array
    points: Array
    weights: Array
    radii: Array

    def __len__(self) -> int:
        return len(self.indices)

    def __getitem__(self, which: Array | slice) -> "Rows":
        return Rows(self.indices[which], self.points[which], self.weights[which], self.radii[which])

    def __add__(self, other: "Rows") -> "Rows":
        return Rows(*(np.concatenate(pair) for pair in zip(vars(self).values(), vars(other).values(), strict=True)))

    def outermost(self, count: int) -> "Rows":
        """From the outside in; ties go to the lower row number, so that chunking does not matter."""
        return self[np.lexsort((self.indices, -self.radii))[:count]]

    def in_order(self) -> "Rows":
        return self[np.argsort(self.indices)]


@dataclass(frozen=True, eq=False)
class Survey:
    """Lengths are in units of the kernel's scale, and rows are in the order of their numbers."""

    centre: Array
    radius: float  # of the ball that holds every point that is not far
    spacing: float  # a typical distance between two sources
    far_sources: Rows
    far_targets: Rows
    probes: Rows  # targets that are not far
    multiplicities: Array  # how many targets each probe stands for


def _radii(points: Array, centre: Array, inverse: Array) -> Array:
    xp = module_of(points)
    with np.errstate(over="ignore"):
        scaled = points - xp.asarray(centre)
        scaled *= xp.asarray(inverse)
        return np.sqrt(to_host(xp.einsum("ij,ij->i", scaled, scaled)))


def _scan_block(centre: Array, inverse: Array, wanted: Array, block: Block) -> tuple[Rows, Rows]:
    points, weights = weighted(block)
    radii = _radii(points, centre, inverse)

    def rows(at: Array) -> Rows:
        return Rows(block.start + at, to_host(points[at]), to_host(weights[at]), radii[at])

    rank = max(0, len(radii) - _MOST_FAR - 1)
    outer = np.flatnonzero(radii >= np.partition(radii, rank)[rank])
    return rows(outer[np.argsort(-radii[outer], kind="stable")[: _MOST_FAR + 1]]), rows(block.locate(wanted)[1])


def _merge_scans(left: tuple[Rows, Rows], right: tuple[Rows, Rows]) -> tuple[Rows, Rows]:
    return (left[0] + right[0]).outermost(_MOST_FAR + 1), left[1] + right[1]


def _work(problem: Problem) -> Work:
    kept = (_MOST_FAR + _SPREAD_PROBES) * 8 * (problem.dimension + problem.columns)
    return Work("survey", (2 * problem.dimension + 10) * 1e-9, row_bytes=32, fixed_bytes=kept)


def _central_rows(points: Points, rng: np.random.Generator) -> Array:
    starts = sample_indices(len(points), _CENTRE_RUNS, rng)
    return take(points, np.unique(np.add.outer(starts, np.arange(_CENTRE_RUNS)) % len(points)))


def survey(problem: Problem) -> Survey:
    inverse = 1 / np.broadcast_to(problem.kernel.lengths, problem.dimension)
    central = _central_rows(problem.sources, problem.rng("centre"))
    centre = np.median(central, axis=0).astype(np.float64)
    count = len(problem.targets)
    step = partial(_scan_block, centre, inverse, sample_indices(count, _SPREAD_PROBES, problem.rng("probes")))
    sources, spread = fold(step, [problem.sources, problem.weights], _work(problem), _merge_scans)
    targets = sources
    if not problem.symmetric:
        targets, spread = fold(step, [problem.targets, None], _work(problem), _merge_scans)

    inner_source = sources.radii[min(_MOST_FAR, len(problem.sources) // 4)]
    inner_target = targets.radii[_MOST_FAR] if count > _MOST_FAR else 0.0
    radii = np.concatenate([sources.radii, targets.radii])
    radius = float(radii[radii <= _FAR_RATIO * max(inner_source, inner_target)].max())
    far_targets = targets[targets.radii > radius]
    outer = targets[len(far_targets) : len(far_targets) + _OUTER_PROBES]
    spread = spread[(spread.radii <= radius) & ~np.isin(spread.indices, outer.indices)]
    probes = (outer + spread).in_order()
    share = (count - len(far_targets) - len(outer)) / max(1, len(spread))
    spacing = min(np.sqrt(2) * float(np.median(_radii(central, centre, inverse))), 2 * radius)
    return Survey(
        centre,
        radius or 1.0,
        spacing or radius or 1.0,
        sources[sources.radii > radius].in_order(),
        far_targets.in_order(),
        probes,
        np.where(np.isin(probes.indices, outer.indices), 1.0, share),
    )


def plan_survey(problem: Problem) -> list[Phase]:
    phases = [plan_rows([problem.sources, problem.weights], _work(problem))]
    return phases if problem.symmetric else [*phases, plan_rows([problem.targets], _work(problem))]
