"""The three ways to choose the rows."""

from dataclasses import replace
from functools import partial

import numpy as np

from distkern.arrays import Array, highest
from distkern.coresets.accuracy import measure
from distkern.coresets.compress import Compression, Thinning, most_rows
from distkern.coresets.evaluators import Compiled, Evaluator
from distkern.coresets.grams import BLOCK, gram_of
from distkern.coresets.source import Sample, Source, Stride, concatenated
from distkern.coresets.splitting import split_and_swap
from distkern.coresets.swapping import anneal
from distkern.coresets.weighting import best_support, optimal_weights
from distkern.engine import check_before, map_items
from distkern.randomness import stream

# A pool has at least this many candidates. It grows while its embedding takes no noticeable time, up to so many for
# each place: in two dimensions, doubling it lowers the MMD by a fifth.
_SMALLEST_POOL, _FREE_SECONDS, _FREE_FACTOR = 1024, 0.01, 64
# The pool is picked from so many times its rows, by their distance to the nearest of so many among them.
_SURPLUS, _MARKS = 4, 256
# One pass for each so many rows to a place makes the passes cost about as much as the embedding.
_ROWS_PER_PASS, _FEW_PASSES, _MOST_PASSES = 8, 4, 64
# The exact embedding of a random pool gives the lower MMD, so it is worth this many core seconds, or this many times
# the cost of Compress.
_EXACT_SECONDS, _EXACT_FACTOR = 5.0, 4.0
# The squared MMD is at least this many times the squared error from using only some rows, which adds 2% to the MMD.
_ERROR_RATIO = 30


def _with_spares(sample: Sample, source: Source, size: int, seed: int) -> Sample:
    """A few very heavy rows can fill the root. Other rows then join it, without mass, so that `size` are there."""
    if len(sample) >= min(2 * size, source.count) or sample.masses is None:
        return sample
    drawn = source.draw(2 * size, seed, "spares")
    new = np.flatnonzero(~np.isin(drawn.indices, sample.indices))
    joined = concatenated([sample, drawn.subset(new, np.zeros(len(new)))])
    order = np.argsort(joined.indices)
    return joined.subset(order, joined.shares[order])


def _root_of(compression: Compression, source: Source, size: int) -> Sample:
    check_before(source.inputs, compression.seconds(source.points.dimension) * len(source.points))
    return _with_spares(compression.run(source), source, size, compression.thinning.seed)


def _split(thinning: Thinning, rows: Sample, size: int) -> Sample:
    embedding = Source.of(rows).embedding(thinning.kernel, rows.points)
    return rows.subset(np.sort(split_and_swap(thinning, rows, embedding, size)))


def kernel_thinning(thinning: Thinning, source: Source, size: int) -> Sample:
    return _split(thinning, source.draw(source.count, thinning.seed, "all"), size)


def compress_plus_plus(thinning: Thinning, source: Source, size: int, oversampling: int) -> Sample:
    compression = Compression.plan(thinning, source, size, oversampling)
    # The two stages share the failure probability in proportion to their work.
    rounds = oversampling + 1
    last = thinning.delta * rounds / (rounds + 2**rounds * len(compression.counts))
    root = _root_of(replace(compression, thinning=replace(thinning, delta=thinning.delta - last)), source, size)
    return _split(replace(thinning, delta=last), root, size)


def _pool_size(thinning: Thinning, source: Source, size: int, oversampling: int) -> int:
    rows, dimension = source.points.shape
    free = min(int(_FREE_SECONDS / (rows * thinning.kernel.seconds(dimension))), _FREE_FACTOR * max(size, 16))
    return min(max(size << oversampling + 1, free, _SMALLEST_POOL), source.count, most_rows(source))


def _spread_pool(thinning: Thinning, source: Source, count: int) -> Sample:
    """Random rows, favouring those far from others. Matching the tails takes rows that are seldom drawn."""
    drawn, kernel = source.draw(_SURPLUS * count, thinning.seed, "pool"), thinning.kernel
    if len(drawn) <= count:
        return drawn
    rng = stream(thinning.seed, "spread")
    marks = drawn.points[rng.choice(len(drawn), _MARKS, replace=False)]
    halves = kernel.diagonal(marks)[:, None] / 2
    parts = np.array_split(drawn.points, len(drawn) // BLOCK)
    gaps = np.concatenate([(halves - kernel.matrix(marks, part)).min(axis=0) for part in parts])
    gaps = np.maximum(gaps + kernel.diagonal(drawn.points) / 2, 0)
    keys = rng.random(len(drawn)) / (gaps + (np.median(gaps) or gaps.mean() or 1) / _SURPLUS)
    return drawn.subset(np.sort(highest(-keys, count)))


def _choose(
    kernel: Evaluator, size: int, passes: int, seed: int, precise: Evaluator | None, pool: tuple[Array, Array]
) -> tuple[Array, Array | None]:
    points, embedding = pool
    rng = stream(seed, "anneal")
    members = anneal(gram_of(kernel, points), embedding, size, passes, rng)
    return (members, None) if precise is None else best_support(precise, points, embedding, members, rng)


def _harmless_stride(thinning: Thinning, source: Source, size: int, count: int) -> Stride:
    """Uses only as many random rows as make their sampling error vanish beside the MMD that a trial reaches.

    Under a bounded kernel, m rows have a mean squared error of at most K(0) / m, however the input is distributed.
    """
    kernel = thinning.kernel
    if not isinstance(kernel, Compiled) or not kernel.kernel.decays:
        return Stride()
    if source.weights is not None or source.count < 8 * _ERROR_RATIO * size:
        return Stride()
    trial = source.draw(count, thinning.seed, "trial")
    choose = partial(_choose, kernel, size, _FEW_PASSES, thinning.seed, None)
    ((members, _),) = map_items(choose, [(trial.points, Source.of(trial).embedding(kernel, trial.points))], "trial")
    reached = measure(Source.of(trial), Compiled(kernel.kernel), trial.subset(members), thinning.seed, None).mmd
    length = source.count * reached**2 / (_ERROR_RATIO * kernel.diagonal(trial.points[:1])[0])
    return Stride(max(1, min(int(length), source.most_leaf_rows // _SMALLEST_POOL)), thinning.seed)


def from_pool(
    thinning: Thinning, source: Source, size: int, oversampling: int, passes: int | None, precise: Evaluator | None
) -> Sample:
    """Chooses among a pool of candidates. Given a `precise` kernel, it chooses for optimal weights, and sets them."""
    (rows, dimension), whole = source.points.shape, source
    count = _pool_size(thinning, source, size, oversampling)
    seconds = rows * count * thinning.kernel.seconds(dimension)
    if seconds > _EXACT_SECONDS:
        source = replace(source, stride=_harmless_stride(thinning, source, size, count))
        seconds /= source.stride.length
    compression = Compression.plan(thinning, source, size, oversampling)
    affordable = max(_EXACT_SECONDS, _EXACT_FACTOR * rows * compression.seconds(dimension))
    drawn = not compression.counts or seconds <= affordable
    if drawn:
        check_before(source.inputs, seconds)
    pool = _spread_pool(thinning, source, count) if drawn else _root_of(compression, source, size)
    embedding = (source if drawn else Source.of(pool)).embedding(precise or thinning.kernel, pool.points)
    if passes is None:
        passes = min(max(_FEW_PASSES, rows // (source.stride.length * _ROWS_PER_PASS * size)), _MOST_PASSES)
    choose = partial(_choose, thinning.kernel, size, passes, thinning.seed, precise)
    ((members, weights),) = map_items(choose, [(pool.points, embedding)], "swap")
    order = np.argsort(members)
    chosen = pool.subset(members[order], None if weights is None else weights[order])
    exact = drawn and source.stride.length == 1
    return chosen if exact or precise is None else reweighted(precise, whole, chosen)


def reweighted(kernel: Evaluator, source: Source, chosen: Sample) -> Sample:
    """The same rows with optimal weights."""
    weigh = partial(optimal_weights, kernel, chosen.points)
    return replace(chosen, masses=map_items(weigh, [source.embedding(kernel, chosen.points)], "weigh")[0])
