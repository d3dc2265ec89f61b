"""Generalized kernel thinning (Dwivedi and Mackey, arXiv:2110.01593).

KT-SPLIT halves the points, then both halves, and so on for m rounds, which leaves 2^m candidates. KT-SWAP takes the
one nearest to the input in MMD, or the evenly spaced subset if that is nearer, and offers each of its places to every
point in turn.
"""

from dataclasses import dataclass, replace

import numpy as np

from distkern.arrays import Array
from distkern.coresets.compress import Thinning, rounds_between, shares_of
from distkern.coresets.grams import gram_of
from distkern.coresets.halving import evenly_spaced
from distkern.coresets.source import Sample
from distkern.coresets.swapping import herd, swap
from distkern.engine import map_items
from distkern.randomness import stream

# Rounds run as one task for each halving until there are this many branches, or one is this quick. A task then
# finishes each branch.
_BRANCHES, _BRANCH_SECONDS = 16, 0.02

# A node of the split, numbered as in a heap, and its points. A heavily weighted point is there several times.
Branch = tuple[int, Array]


@dataclass(frozen=True, eq=False)
class _Split:
    thinning: Thinning
    sample: Sample
    embedding: Array
    size: int

    @property
    def rounds(self) -> int:
        return rounds_between(len(self.sample), self.size)

    def _rounded(self, number: int, members: Array, shares: Array) -> Array:
        rng = stream(self.thinning.seed, "split", number)
        # Round j of m has the threshold's logarithm at ln(2 n m / (δ 2^j)), and its inputs have n / 2^j points.
        delta = self.thinning.delta / self.rounds
        return replace(self.thinning, passes=0).rounded(self.sample.points[members], shares, rng, delta)

    def trunk(self, members: Array) -> Branch:
        """The points as size · 2^m equal slots. Unless they are that already, this takes the first round."""
        if self.sample.masses is None and len(members) == self.size << self.rounds:
            return 1, members
        return 1, np.repeat(members, self._rounded(0, members, shares_of(self.sample, self.size << self.rounds - 1)))

    def halves(self, branch: Branch) -> list[Branch]:
        """Without swaps there is no choosing between candidates, so only one half, at random, is followed."""
        number, members = branch
        kept = self._rounded(number, members, np.full(len(members), 0.5)) > 0
        return [(2 * number, members[kept]), (2 * number + 1, members[~kept])][: 2 if self.thinning.passes else 1]

    def score(self, members: Array) -> float:
        """MMD², less a constant."""
        points, ones = self.sample.points[members], np.ones((len(members), 1))
        return float(
            self.thinning.kernel.sums(points, points, ones).mean() / self.size - 2 * self.embedding[members].mean()
        )

    def best(self, branch: Branch) -> tuple[float, Array]:
        if len(branch[1]) == self.size:
            return self.score(branch[1]), branch[1]
        return min(map(self.best, self.halves(branch)), key=lambda scored: scored[0])

    def refined(self, candidates: list[tuple[float, Array]]) -> Array:
        if self.thinning.passes:
            standard = np.repeat(np.arange(len(self.sample)), evenly_spaced(shares_of(self.sample, self.size)))
            candidates = [*candidates, (self.score(standard), standard)]
        start = np.unique(min(candidates, key=lambda scored: scored[0])[1])
        gram = gram_of(self.thinning.kernel, self.sample.points)
        return swap(gram, *herd(gram, self.embedding, self.size, start), self.thinning.passes)


def split_and_swap(thinning: Thinning, sample: Sample, embedding: Array, size: int) -> Array:
    """The places in the sample of `size` points that stand for it, given its mean embedding at each of its points."""
    if len(sample) == size:
        return np.arange(size)
    split = _Split(thinning, sample, embedding, size)
    branches = map_items(split.trunk, [np.arange(len(sample))], "split")
    pair = (thinning.split or thinning.kernel).seconds(sample.points.shape[1])
    while len(branches) < _BRANCHES and size < (rows := len(branches[0][1])) and pair * rows**2 > _BRANCH_SECONDS:
        branches = [half for halves in map_items(split.halves, branches, "split") for half in halves]
    return map_items(split.refined, [map_items(split.best, branches, "split")], "swap")[0]
