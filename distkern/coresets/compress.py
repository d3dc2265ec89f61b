"""Compress (Shetty, Dwivedi and Mackey, "Distribution Compression in Near-linear Time", arXiv:2111.07941).

The rows are cut in four, again and again. Each node joins what its children kept and halves that, so a node over the
share p of the rows keeps 2^g √p · size points, and the root is left with 2^(g+1) · size. No row is dropped unseen: a
leaf of any length is rounded to its count by the same walk that halves.
"""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from distkern.arrays import Array
from distkern.config import memory_budget
from distkern.coresets.evaluators import Evaluator
from distkern.coresets.grams import gram_of
from distkern.coresets.halving import round_shares
from distkern.coresets.source import Sample, Source, Stride, block_sample, concatenated
from distkern.coresets.tree import ARITY, Node, Tree
from distkern.engine import Block, Work

# A node keeps at least this many points, since a smaller halving is all overhead.
_FEWEST = 192
# The root takes at most this share of the budget. The nodes that wait for their siblings take about as much again.
_ROOT_SHARE = 1 / 2
# A budget is never taken to be too small for this many rows.
_ALWAYS = 2048
# Kernel values for each pair of points in a halving with swaps, in units of a tiled pair, and the set-up of a halving.
_HALVING_PAIRS, _HALVING_SECONDS = 2.5, 1.5e-4


@dataclass(frozen=True)
class Thinning:
    """How points are halved."""

    kernel: Evaluator
    split: Evaluator | None  # what the walk uses, if not `kernel`
    halver: str
    passes: int
    delta: float
    seed: int

    def rounded(self, points: Array, shares: Array, rng: np.random.Generator, delta: float) -> Array:
        gram = gram_of(self.kernel if self.passes or self.split is None else self.split, points)
        split = gram_of(self.split, points) if self.passes and self.split is not None else None
        return round_shares(gram, shares, rng, self.halver, self.passes, delta, split)

    def reduced(self, sample: Sample, count: int, rng: np.random.Generator, delta: float) -> Sample:
        """At most `count` of the rows, with the same total mass."""
        rounds = rounds_between(len(sample), count)
        while len(sample) > count:
            slots = count << (rounds_between(len(sample), count) - 1)
            counts = self.rounded(sample.points, shares_of(sample, slots), rng, delta / rounds)
            kept = np.flatnonzero(counts)
            sample = sample.subset(kept, None if sample.masses is None else counts[kept] * sample.masses.sum() / slots)
        return sample


def rounds_between(rows: int, count: int) -> int:
    """How many halvings take so many rows to at most `count`."""
    return max(0, -(-rows // count) - 1).bit_length()


def shares_of(sample: Sample, slots: int) -> Array:
    """How many of so many equal slots each row is due."""
    return np.full(len(sample), slots / len(sample)) if sample.masses is None else sample.shares * slots


def most_rows(source: Source) -> int:
    """How many rows one task may halve or swap among."""
    return max(_ALWAYS, int(_ROOT_SHARE * memory_budget()) // source.held_bytes)


@dataclass(frozen=True)
class Compression:
    """The tree for one input. `counts` has the points that a node keeps, for each level below the root."""

    thinning: Thinning
    rows: int
    total: float
    stride: Stride
    counts: tuple[int, ...]
    quick_levels: int  # the lowest levels, whose nodes keep so many that the greedy halver needs no swaps

    @classmethod
    def plan(cls, thinning: Thinning, source: Source, size: int, oversampling: int) -> Self:
        # Every count is one number times a power of two, so that above the leaves each round is an exact halving.
        doublings = math.ceil(math.log2(_FEWEST / size))
        base, rows = math.floor(size * 2.0**doublings), -(-len(source.points) // source.stride.length)
        wanted = oversampling - 1 - doublings
        most = (most_rows(source) // (ARITY * base)).bit_length() - 1
        counts = [base << max(0, min(wanted, most))]
        while rows > 2 * counts[0] * ARITY ** len(counts):
            counts.insert(0, base << max(0, min(wanted - len(counts), most)))
        whole = rows <= max(ARITY * counts[-1], 2 * size)
        quick = max(0, len(counts) - wanted - 2)
        return cls(thinning, len(source.points), source.total, source.stride, () if whole else tuple(counts), quick)

    def seconds(self, dimension: int) -> float:
        """The rough cost for each row."""
        thinning, seconds, rows = self.thinning, 0.0, self.rows / self.stride.length / ARITY ** len(self.counts)
        pair = max(thinning.kernel.seconds(dimension), (thinning.split or thinning.kernel).seconds(dimension))
        for level, count in enumerate(self.counts):
            if rows > count:
                pairs = rows**2 * (_HALVING_PAIRS if self._swaps(level) else 1)
                seconds += (_HALVING_SECONDS + pair * pairs) * ARITY ** (len(self.counts) - level)
            rows = ARITY * min(rows, count)
        return seconds / self.rows

    def _swaps(self, level: int) -> bool:
        return self.thinning.halver != "greedy" or level >= self.quick_levels

    def _leaf(self, node: Node, block: Block) -> Sample:
        return self._join(node, [block_sample(node, block, self.total, self.stride)])

    def _join(self, node: Node, children: list[Sample]) -> Sample:
        sample, thinning = concatenated(children), self.thinning
        if node.level == len(self.counts) or len(sample) <= self.counts[node.level]:
            return sample
        if not self._swaps(node.level):
            thinning = replace(thinning, passes=0)
        delta = thinning.delta * (node.stop - node.start) / self.rows / len(self.counts)
        return thinning.reduced(sample, self.counts[node.level], node.rng(thinning.seed, "compress"), delta)

    def run(self, source: Source) -> Sample:
        """The root's points."""
        state_bytes = ARITY * max(self.counts, default=self.rows // ARITY) * (source.points.row_bytes + 16)
        work = Work("compress", self.seconds(source.points.dimension), 32, state_bytes)
        return Tree(self.rows, ARITY ** len(self.counts), self._leaf, self._join).fold(source.inputs, work)
