"""The three ways to choose the rows."""

from dataclasses import replace
from functools import partial

import numpy as np

from distkern.arrays import Array
from distkern.coresets.compress import Compression, Thinning, most_rows
from distkern.coresets.evaluators import Evaluator
from distkern.coresets.grams import gram_of
from distkern.coresets.source import Sample, Source, concatenated
from distkern.coresets.splitting import split_and_swap
from distkern.coresets.swapping import anneal
from distkern.coresets.weighting import best_support, optimal_weights
from distkern.engine import check_before, map_items

# A pool has at least this many candidates. It grows while its embedding takes no noticeable time, up to so many for
# each place: in two dimensions, doubling it lowers the MMD by a fifth.
_SMALLEST_POOL, _FREE_SECONDS, _FREE_FACTOR = 1024, 0.01, 64
# One pass for each so many rows to a place makes the passes cost about as much as the embedding. More than a few gain
# nothing on Compress's pool, whose embedding has errors of its own.
_ROWS_PER_PASS, _FEW_PASSES, _MOST_PASSES = 8, 4, 64
# The exact embedding of a random pool gives the lower MMD, so it is worth this many core seconds, or this many times
# the cost of Compress.
_EXACT_SECONDS, _EXACT_FACTOR = 5.0, 2.0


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


def _choose(
    kernel: Evaluator, size: int, passes: int, seed: int, precise: Evaluator | None, pool: tuple[Array, Array]
) -> tuple[Array, Array | None]:
    points, embedding = pool
    rng = np.random.default_rng([seed, *b"anneal"])
    members = anneal(gram_of(kernel, points), embedding, size, passes, rng)
    return (members, None) if precise is None else best_support(precise, points, embedding, members, rng)


def from_pool(
    thinning: Thinning, source: Source, size: int, oversampling: int, passes: int | None, precise: Evaluator | None
) -> Sample:
    """Chooses among a pool of candidates. Given a `precise` kernel, it chooses for optimal weights, and sets them."""
    count = _pool_size(thinning, source, size, oversampling)
    compression = Compression.plan(thinning, source, size, oversampling)
    rows, dimension = source.points.shape
    seconds = rows * count * thinning.kernel.seconds(dimension)
    affordable = max(_EXACT_SECONDS, _EXACT_FACTOR * rows * compression.seconds(dimension))
    exact = not compression.counts or seconds <= affordable
    if exact:
        check_before(source.inputs, seconds)
    pool = source.draw(count, thinning.seed, "pool") if exact else _root_of(compression, source, size)
    embedding = (source if exact else Source.of(pool)).embedding(precise or thinning.kernel, pool.points)
    if passes is None:
        passes = min(max(_FEW_PASSES, rows // (_ROWS_PER_PASS * size)), _MOST_PASSES) if exact else _FEW_PASSES
    choose = partial(_choose, thinning.kernel, size, passes, thinning.seed, precise)
    ((members, weights),) = map_items(choose, [(pool.points, embedding)], "swap")
    order = np.argsort(members)
    chosen = pool.subset(members[order], None if weights is None else weights[order])
    return chosen if exact or precise is None else reweighted(precise, source, chosen)


def reweighted(kernel: Evaluator, source: Source, chosen: Sample) -> Sample:
    """The same rows with optimal weights."""
    weigh = partial(optimal_weights, kernel, chosen.points)
    return replace(chosen, masses=map_items(weigh, [source.embedding(kernel, chosen.points)], "weigh")[0])
