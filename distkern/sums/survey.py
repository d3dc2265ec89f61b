"""One pass that an approximate sum makes first: where the bulk of the points lies, which lie far out, and the probes.

A grid over the range of all points would spend its cells on one outlier. So the few points outside the bulk, and the
few sources that outweigh the rest, are set aside and summed exactly.

Errors gather at rare targets, which a uniform sample misses. So probes are also drawn by rank of three scores: distance
from the centre, distance from the nearest of a few sources, and distance from the centre once every column has the same
spread. A target that is also a source meets its own weight, so very uneven weights are a fourth score. Each probe
stands for one over its chance of being drawn.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from distkern.arrays import Array, highest
from distkern.config import memory_budget
from distkern.engine import Phase, Work, fold, plan_rows, sample_indices
from distkern.sums.problem import Problem, UnreachableError
from distkern.sums.scan import LEADING, SCORE_BATCH, Rows, Scan, Scanned, distinct, heaviness, joined, start_scan
from distkern.sums.strata import chances

# So many sources, and so many targets, may be far. Each costs one exact pass over the other side, so a later number
# must shrink the bulk by this factor, and be no more than this share of the rows.
_FAR_COUNTS, _FAR_GAIN, _FAR_SHARE = (256, 1024, 4096), 3, 1 / 100
# A point is far if it lies this many times further from the centre than the furthest of the rest.
_FAR_RATIO = 1.5
# A source is heavy if it has 1 / LEADING of the squared weights, and this many times the mean share.
_HEAVY_RATIO = 32
# Probes from all over, and about how many there are with those drawn by rank.
_SPREAD_PROBES, PROBES = 128, 320
# So many of each score's highest are all probed. The first few keep their exact values, and the rest are evidence
# about those next in rank.
_CERTAIN_PROBES, _OUTLYING = 24, 8
# Levels go on until they see about so many rows, of which their probes are then the outer tenth.
_LAST_LEVEL_ROWS = 100
# The pilot's sample and the candidates for landmarks each take at most this share of the budget.
_SAMPLE_SHARE = 1 / 16
# A random unit vector's first coordinate exceeds this over √d with probability under 1e-11.
_PROJECTION_BOUND = 7


@dataclass(frozen=True, eq=False)
class Survey:
    """Lengths are in units of the kernel's scale, and rows are in the order of their numbers."""

    centre: Array
    radius: float  # of the ball that holds every point that is not far
    box: Array  # (2, d): the least and greatest coordinates of those points, in data units; up to 3 dimensions
    spacing: float  # a typical distance between two sources
    signed: bool  # whether a column of the weights has both signs
    far_sources: Rows
    far_targets: Rows
    probes: Rows  # targets that are not far
    multiplicities: Array  # how many targets each probe stands for
    sample: Rows  # sources that are not far, from all over
    pool: Array  # points that are not far, in the order in which they become landmarks

    @property
    def projected_width(self) -> float:
        """The length of line that holds the projections of the points that are not far, along a random direction."""
        return 2 * self.radius * min(1, _PROJECTION_BOUND / math.sqrt(len(self.centre)))


def _kept_row_bytes(problem: Problem) -> int:
    return problem.sources.row_bytes + 8 * problem.columns + 24


def most_drawn(problem: Problem) -> int:
    """How many rows the sample, or the pool, may have."""
    return max(64, int(_SAMPLE_SHARE * memory_budget() / _kept_row_bytes(problem)))


def _far_counts(problem: Problem) -> list[int]:
    most = min(_FAR_SHARE * max(len(problem.sources), len(problem.targets)), most_drawn(problem) / 2)
    return [count for count in _FAR_COUNTS if count <= max(most, _FAR_COUNTS[0])]


def _bulk_radius(problem: Problem, sources: Rows, targets: Rows) -> float:
    by_source, by_target = (np.sort(rows.radii)[::-1] for rows in (sources, targets))
    inner = [
        max(by_source[min(count, len(problem.sources) // 4)], by_target[count] if len(problem.targets) > count else 0)
        for count in _far_counts(problem)
    ]
    radii = np.concatenate([by_source, by_target])
    radius = radii[radii <= _FAR_RATIO * next(r for r in inner if r <= _FAR_GAIN * inner[-1])].max()
    if not math.isfinite(radius):
        raise UnreachableError('The points range too widely for an approximate sum. Use method="exact".')
    return float(radius)


def survey_work(problem: Problem, drawn: int = 0) -> Work:
    # Drawn rows are spread over the partial results, not repeated in each.
    kept = (_far_counts(problem)[-1] + 4 * PROBES + drawn // 3) * _kept_row_bytes(problem) + 12 * SCORE_BATCH
    return Work("survey", (2.5 * problem.dimension + 50) * 1e-9, 100 + 8 * problem.columns, kept)


def _probes(scan: Scan, targets: Scanned, spread: Array, count: int, radius: float) -> tuple[Rows, Array, Array]:
    """The probes, far targets among them; the chance that each had to be drawn; and which are the most outlying."""
    rows = (targets.notable + targets.drawn[targets.drawn.among(spread)]).distinct()
    far = rows.radii > radius
    drawn, by_rank, outlying = rows.among(spread) | far, far.astype(float), far.copy()
    for scores, places in scan.ranked(rows, 0):
        top = highest(np.where(far, -np.inf, scores), _CERTAIN_PROBES)
        drawn[distinct(places[:, :-1])] = drawn[top] = outlying[top[:_OUTLYING]] = True
        by_rank = np.maximum(by_rank, chances(scores, places))
        by_rank[top] = 1.0
    return rows[drawn], 1 - (1 - by_rank[drawn]) * (1 - len(spread) / count), outlying[drawn]


def _pool(scan: Scan, targets: Scanned, typical: list[Rows], radius: float, rng: np.random.Generator) -> Array:
    """Typical points in a random order, with an outlying target in every fourth place while those last."""
    places = np.concatenate([places.ravel() for _, places in scan.ranked(targets.notable, 1)])
    groups = [np.concatenate([rows.points[rows.radii <= radius] for rows in typical])]
    outlying = targets.notable[distinct(places)]
    groups.append(outlying.points[outlying.radii <= radius])
    turns = np.concatenate([rng.permutation(len(group)) * pace for group, pace in zip(groups, (1, 3), strict=True)])
    return np.asarray(np.concatenate(groups)[np.argsort(turns, kind="stable")])


def _drawn(problem: Problem, rows: int, size: int, purpose: str) -> Array:
    return sample_indices(rows, size, problem.rng(purpose)) if size else np.arange(0)


def survey(problem: Problem, sample_size: int = 0, pool_size: int = 0) -> Survey:
    """With a `sample_size`, for a pilot, the most outlying targets are set aside too, since they are probed anyway."""
    scan, typical = start_scan(problem, _far_counts(problem)[-1] + _CERTAIN_PROBES)
    source_count, count = len(problem.sources), len(problem.targets)
    spread = _drawn(problem, count, _SPREAD_PROBES, "probes")
    sampled = _drawn(problem, source_count, sample_size, "sample")
    # Landmarks at all of either side would be exact, so a small side gives all that it has.
    share = pool_size if problem.symmetric or min(source_count, count) < pool_size else pool_size // 2
    pooled = [
        _drawn(problem, source_count, share, "pool"),
        _drawn(problem, count, share * (not problem.symmetric), "pool"),
    ]
    work = survey_work(problem, sample_size + pool_size)
    levels = 1 + max(0, int(math.log(count / _LAST_LEVEL_ROWS, 4)))
    salts = tuple(map(int, problem.rng("strata").integers(2**62, size=2 if pool_size else 1)))
    of_sources = replace(scan, wanted=distinct(np.r_[sampled, pooled[0]]))
    wanted = distinct(np.r_[spread, of_sources.wanted if problem.symmetric else pooled[1]])
    scan = replace(
        scan, salts=salts, levels=levels, wanted=wanted, by_weight=problem.symmetric and problem.weights is not None
    )
    inputs = [problem.sources, problem.weights]
    targets = fold(scan.step, inputs if problem.symmetric else [problem.targets, None], work, scan.merge)
    sources = targets if problem.symmetric else fold(of_sources.step, inputs, work, of_sources.merge)

    radius = _bulk_radius(problem, sources.notable, targets.notable)
    squares = heaviness(sources.notable.weights)
    uneven = squares > sources.squared_weight * _HEAVY_RATIO / source_count
    heavy = uneven & (squares > sources.squared_weight / LEADING)
    scan = replace(scan, by_weight=scan.by_weight and bool(uneven.any()))
    far_sources = sources.notable[(sources.notable.radii > radius) | heavy]
    probes, chance, outlying = _probes(scan, targets, spread, count, radius)
    aside = (probes.radii > radius) | (outlying & (sample_size > 0) & (count > 4 * PROBES))
    inside = [side.notable.points[side.notable.radii <= radius] for side in (sources, targets)]
    candidates = [side.drawn[side.drawn.among(at)] for side, at in zip((sources, targets), pooled, strict=True)]
    return Survey(
        scan.centre,
        radius or 1.0,
        joined(sources.box, targets.box, *inside),
        min(math.sqrt(2) * typical, 2 * radius) or radius or 1.0,
        bool(((sources.weight_range[0] < 0) & (sources.weight_range[1] > 0)).any()),
        far_sources,
        probes[aside],
        probes[~aside],
        1 / chance[~aside],
        sources.drawn[sources.drawn.among(sampled) & ~sources.drawn.among(far_sources.indices)],
        _pool(scan, targets, candidates, radius, problem.rng("order")) if pool_size else probes.points[:0],
    )


def plan_survey(problem: Problem, drawn: int = 0) -> list[Phase]:
    work = survey_work(problem, drawn)
    phases = [plan_rows([problem.sources, problem.weights], work)]
    return phases if problem.symmetric else [*phases, plan_rows([problem.targets], work)]
