"""One pass that an approximate sum makes first: where the bulk of the points lies, which lie far out, and the probes.

A grid over the range of all points would spend its cells on one outlier. So the few points outside the bulk, and the
few sources that outweigh the rest, are set aside and summed exactly.

Errors gather at rare targets, which a uniform sample misses. So probes are also drawn by rank of three scores: distance
from the centre, distance from the nearest of a few sources, and distance from the centre once every column has the same
spread. Each probe stands for one over its chance of being drawn.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from distkern.arrays import Array, module_of, to_host
from distkern.config import memory_budget
from distkern.data import Points
from distkern.devices import SINGLE_TOLERANCE, current_device
from distkern.devices.frames import bounds
from distkern.engine import Block, Phase, Work, fold, plan_rows, sample_indices, take
from distkern.kernels import Riesz
from distkern.sums.problem import Problem, UnreachableError, weighted
from distkern.sums.strata import chances, leaders

# So many sources, and so many targets, may be far. Each costs one exact pass over the other side, so a later number
# must shrink the bulk by this factor, and be no more than this share of the rows.
_FAR_COUNTS, _FAR_GAIN, _FAR_SHARE = (256, 1024, 4096), 3, 1 / 100
# A point is far if it lies this many times further from the centre than the furthest of the rest.
_FAR_RATIO = 1.5
# A source is heavy if it has this share of the squared weights, and this many times the mean share.
_HEAVY_SHARE, _HEAVY_RATIO = 1 / 256, 64
# Probes from all over, and for each score and level. PROBES is about their total.
_SPREAD_PROBES, _LEVEL_PROBES, PROBES = 128, 10, 320
# So many of each score's highest are all probed. The first few keep their exact values, and the rest are evidence
# about those next in rank.
_CERTAIN_PROBES, _OUTLYING = 24, 8
# Levels go on until they see about so many rows, of which their probes are then the outer tenth.
_LAST_LEVEL_ROWS = 100
# Outlying candidates for landmarks, for each score and level.
_LEVEL_LANDMARKS = 24
# The sources from which isolation is measured, and the most by which a quiet column is stretched.
_ANCHORS, _MOST_STRETCH = 32, 100
# The centre comes from this many runs of this many rows, which touch few chunks of a large store.
_CENTRE_RUNS = 16
# The pilot's sample and the candidates for landmarks each take at most this share of the budget.
_SAMPLE_SHARE = 1 / 16
# Entries scored at a time on a CPU, which stay in its cache.
_SCORE_BATCH = 2**16
# Scores are not told apart beyond so many typical distances, which keeps them within float32.
_REMOTE = 1e12
# Bounds for each column serve the Fourier sum alone.
_BOXED_DIMENSIONS = 3


@dataclass(frozen=True, eq=False)
class Rows:
    """Some rows with their row numbers, weights, distances from the centre in units of the scale, and other scores."""

    indices: Array
    points: Array
    weights: Array
    radii: Array
    oddness: Array

    def __len__(self) -> int:
        return len(self.indices)

    def __getitem__(self, which: Array) -> "Rows":
        return Rows(*(to_host(array[module_of(array).asarray(which)]) for array in vars(self).values()))

    def __add__(self, other: "Rows") -> "Rows":
        return Rows(*(np.concatenate(pair) for pair in zip(vars(self).values(), vars(other).values(), strict=True)))

    def among(self, indices: Array) -> Array:
        return np.isin(self.indices, indices)

    def distinct(self) -> "Rows":
        return self[np.unique(self.indices, return_index=True)[1]]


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


@dataclass(frozen=True, eq=False)
class _Scanned:
    notable: Rows  # those that lead some score
    drawn: Rows  # those asked for by number
    box: Array  # of the rows that are not notable
    weight_range: Array
    squared_weight: float


@dataclass(frozen=True, eq=False)
class _Scan:
    """A fold over one side's rows."""

    centre: Array
    factors: Array  # bring the typical distance from the centre to 1, well inside the range of float32
    unit: float  # that distance, in units of the scale
    stretch: Array
    anchors: Array
    most_far: int
    salts: tuple[int, ...] = ()  # for the probes and for the landmarks; none if these rows are not targets
    levels: int = 0
    wanted: Array | None = None

    def _scores(self, points: Array) -> tuple[Array, Array]:
        """The radii, and for targets the other two scores (2, n)."""
        device = current_device()
        xp, dtype = device.xp, points.dtype
        squares, oddness = np.empty(len(points)), np.zeros((2, len(points)), np.float32)
        step = min(len(points), max(256, _SCORE_BATCH // (points.shape[1] + 8))) if xp is np else len(points)
        # NumPy is slow to broadcast short rows.
        copies = (step if xp is np and points.shape[1] < 64 else 1, 1)
        constants = [xp.tile(xp.asarray(array, dtype), copies) for array in (self.centre, self.factors, self.stretch)]
        for rows in (slice(start, start + step) for start in range(0, len(points), step)):
            centre, factors, stretch = (array[: len(squares[rows])] for array in constants)
            with np.errstate(over="ignore"):
                scaled = xp.asarray(points[rows]) - centre
                scaled *= factors
                squares[rows] = to_host(xp.einsum("ij,ij->i", scaled, scaled))
            if self.salts:
                scaled = xp.clip(scaled, -_REMOTE, _REMOTE) if squares[rows].max() > _REMOTE else scaled
                scaled = scaled.astype(np.float32, copy=False)
                oddness[0, rows] = -to_host(device.matrix(Riesz(2), self.anchors, scaled, SINGLE_TOLERANCE).max(axis=0))
                scaled *= stretch
                oddness[1, rows] = to_host(xp.einsum("ij,ij->i", scaled, scaled))
        return np.sqrt(squares) * self.unit, oddness.T

    def ranked(self, rows: Rows, stream: int) -> list[tuple[Array, Array]]:
        """Each score, and its leaders."""
        size, salt = (_LEVEL_PROBES + 1, _LEVEL_LANDMARKS)[stream], self.salts[stream]
        scores = rows.radii, *(np.array(score, np.float64) for score in rows.oddness.T)
        return [(score, leaders(score, rows.indices, salt, self.levels, size)) for score in scores]

    def _sifted(self, rows: Rows, drawn: Rows, box: Array, weight_range: Array, squared_weight: float) -> _Scanned:
        kept = [_highest(rows.radii, self.most_far + _CERTAIN_PROBES)]
        if (weight_range[0] < weight_range[1]).any():
            kept.append(_highest(_heaviness(rows.weights), round(1 / _HEAVY_SHARE)))
        kept += [places.ravel() for stream in range(len(self.salts)) for _, places in self.ranked(rows, stream)]
        for scores in rows.oddness.T if self.salts else ():
            kept.append(leaders(scores.astype(np.float64), rows.indices, 0, 1, _FAR_COUNTS[0]).ravel())
        at = np.setdiff1d(np.concatenate(kept), -1)
        if len(self.centre) <= _BOXED_DIMENSIONS and len(at) < len(rows):
            rest = to_host(rows.points).copy()
            rest[at] = self.centre
            box = _joined(box, np.array(bounds(rest)))
        return _Scanned(rows[at], drawn, box, weight_range, squared_weight)

    def step(self, block: Block) -> _Scanned:
        points, weights = weighted(block)
        weights = to_host(weights)
        rows = Rows(np.arange(block.start, block.stop), points, weights, *self._scores(points))
        drawn = rows[block.locate(np.asarray(self.wanted))[1]]
        box = np.array([self.centre, self.centre])
        return self._sifted(rows, drawn, box, np.array(bounds(weights)), float(_heaviness(weights).sum()))

    def merge(self, left: _Scanned, right: _Scanned) -> _Scanned:
        return self._sifted(
            left.notable + right.notable,
            left.drawn + right.drawn,
            _joined(left.box, right.box),
            _joined(left.weight_range, right.weight_range),
            left.squared_weight + right.squared_weight,
        )


def _joined(*ranges: Array) -> Array:
    together = np.concatenate(ranges)
    return np.array([together.min(axis=0), together.max(axis=0)])


def _heaviness(weights: Array) -> Array:
    with np.errstate(over="ignore"):
        return np.asarray(np.einsum("ij,ij->i", weights, weights, dtype=np.float64))


def _highest(scores: Array, count: int) -> Array:
    """Positions from the highest score down; ties go to the earlier row, so that chunking does not matter."""
    rank = max(0, len(scores) - count)
    high = np.flatnonzero(scores >= np.partition(scores, rank)[rank])
    return high[np.argsort(-scores[high], kind="stable")[:count]]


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
    kept = (_far_counts(problem)[-1] + 4 * PROBES + drawn // 3) * _kept_row_bytes(problem) + 12 * _SCORE_BATCH
    return Work("survey", (1.5 * problem.dimension + 30) * 1e-9, 100 + 8 * problem.columns, kept)


def _central_rows(points: Points, rng: np.random.Generator) -> Array:
    starts = sample_indices(len(points), _CENTRE_RUNS, rng)
    return take(points, np.unique(np.add.outer(starts, np.arange(_CENTRE_RUNS)) % len(points)))


def _start(problem: Problem) -> tuple[_Scan, float]:
    """The scan for rows that are not targets, and the median distance from its centre."""
    central = _central_rows(problem.sources, problem.rng("centre"))
    centre = np.sort(central, axis=0)[len(central) // 2].astype(np.float64)
    scaled = (central - centre) * problem.inverse_lengths
    typical = float(np.median(np.hypot.reduce(np.abs(scaled), axis=1)))
    unit = typical or float(np.abs(scaled).max()) or 1.0
    spreads = np.median(np.abs(scaled), axis=0) / unit
    stretch = _MOST_STRETCH / np.maximum(spreads * (_MOST_STRETCH / (spreads.max() or 1.0)), 1)
    anchors = scaled[sample_indices(len(central), _ANCHORS, problem.rng("anchors"))] / unit
    anchors = np.clip(anchors, -_REMOTE, _REMOTE).astype(np.float32)
    return _Scan(centre, problem.inverse_lengths / unit, unit, stretch, anchors, _far_counts(problem)[-1]), typical


def _probes(scan: _Scan, targets: _Scanned, spread: Array, count: int, radius: float) -> tuple[Rows, Array, Array]:
    """The probes, far targets among them; the chance that each had to be drawn; and which are the most outlying."""
    rows = (targets.notable + targets.drawn[targets.drawn.among(spread)]).distinct()
    far = rows.radii > radius
    drawn, by_rank, outlying = rows.among(spread) | far, far.astype(float), far.copy()
    for scores, places in scan.ranked(rows, 0):
        top = _highest(np.where(far, -np.inf, scores), _CERTAIN_PROBES)
        drawn[np.setdiff1d(places[:, :-1], -1)] = drawn[top] = outlying[top[:_OUTLYING]] = True
        by_rank = np.maximum(by_rank, chances(scores, places))
        by_rank[top] = 1.0
    return rows[drawn], 1 - (1 - by_rank[drawn]) * (1 - len(spread) / count), outlying[drawn]


def _pool(scan: _Scan, targets: _Scanned, typical: list[Rows], radius: float, rng: np.random.Generator) -> Array:
    """Typical points in a random order, with an outlying target in every fourth place while those last."""
    places = np.concatenate([places.ravel() for _, places in scan.ranked(targets.notable, 1)])
    groups = [np.concatenate([rows.points[rows.radii <= radius] for rows in typical])]
    outlying = targets.notable[np.setdiff1d(places, -1)]
    groups.append(outlying.points[outlying.radii <= radius])
    turns = np.concatenate([rng.permutation(len(group)) * pace for group, pace in zip(groups, (1, 3), strict=True)])
    return np.asarray(np.concatenate(groups)[np.argsort(turns, kind="stable")])


def survey(problem: Problem, sample_size: int = 0, pool_size: int = 0) -> Survey:
    """With a `sample_size`, for a pilot, the most outlying targets are set aside too, since they are probed anyway."""
    scan, typical = _start(problem)
    source_count, count = len(problem.sources), len(problem.targets)
    spread = sample_indices(count, _SPREAD_PROBES, problem.rng("probes"))
    sampled = sample_indices(source_count, sample_size, problem.rng("sample")) if sample_size else spread[:0]
    # Landmarks at all of either side would be exact, so a small side gives all that it has.
    shares = min(source_count, pool_size), 0 if problem.symmetric else min(count, pool_size)
    pooled = [
        sample_indices(rows, share, problem.rng("pool")) if share else spread[:0]
        for rows, share in zip(
            (source_count, count), shares if min(shares) < pool_size else (pool_size // 2,) * 2, strict=True
        )
    ]
    work = survey_work(problem, sample_size + pool_size)
    levels = 1 + max(0, int(math.log(count / _LAST_LEVEL_ROWS, 4)))
    salts = tuple(map(int, problem.rng("strata").integers(2**62, size=2 if pool_size else 1)))
    of_sources = replace(scan, wanted=np.union1d(sampled, pooled[0]))
    wanted = np.union1d(spread, np.asarray(of_sources.wanted) if problem.symmetric else pooled[1])
    scan = replace(scan, salts=salts, levels=levels, wanted=wanted)
    inputs = [problem.sources, problem.weights]
    targets = fold(scan.step, inputs if problem.symmetric else [problem.targets, None], work, scan.merge)
    sources = targets if problem.symmetric else fold(of_sources.step, inputs, work, of_sources.merge)

    radius = _bulk_radius(problem, sources.notable, targets.notable)
    heaviness = _heaviness(sources.notable.weights)
    heavy = heaviness > sources.squared_weight * max(_HEAVY_SHARE, _HEAVY_RATIO / source_count)
    far_sources = sources.notable[(sources.notable.radii > radius) | heavy]
    probes, chance, outlying = _probes(scan, targets, spread, count, radius)
    aside = (probes.radii > radius) | (outlying & (sample_size > 0) & (count > 4 * PROBES))
    inside = [side.notable.points[side.notable.radii <= radius] for side in (sources, targets)]
    candidates = [side.drawn[side.drawn.among(at)] for side, at in zip((sources, targets), pooled, strict=True)]
    return Survey(
        scan.centre,
        radius or 1.0,
        _joined(sources.box, targets.box, *inside),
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
