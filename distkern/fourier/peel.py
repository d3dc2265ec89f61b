"""The search that needs no structure: dimension-incremental, as in `incremental`, but on small random lattices.

At each anchor a `Pursuit` picks the prefixes of length t out of the continuations of those of length t - 1. It peels
known terms off the bins, so a few samples for each term suffice, where one separating lattice needs their square.
"""

import math

import numpy as np

from distkern.arrays import Array
from distkern.fourier.frequencies import distinct, row_keys
from distkern.fourier.incremental import spread_anchors
from distkern.fourier.index_sets import IndexSet
from distkern.fourier.pursuit import ROUNDING, Proposer, Pursuit, Terms
from distkern.fourier.sampling import Sampler

# Samples for each term that is sought, and the fewest for each term of a fit.
_OVERSAMPLING, _CAPACITY = 4.3, 3
# The lattices that the first samples are spread over, and the share that each later lattice adds.
_LATTICES, _GROWTH = 6, 0.3
# Once the residual is this share of the energy, a limit on the terms holds, and sampling grows by at most this factor
# to see through it. Not before: many terms of one size show all together or not at all.
_EXPLAINED, _MOST_EXCESS = 0.1, 2.5
# The smallest terms at an anchor are dropped up to this share of the error. Many are false, and all breed candidates.
_DROPPED = 0.03
# The share of the squared error that the prefixes may cost, which leaves the rest to the last coordinate.
_SPENT = 0.5


def continuations(prefixes: Array) -> Proposer:
    """Proposes every way to add one coordinate to these prefixes."""
    family = (prefixes.shape[1], np.pad(prefixes, ((0, 0), (0, 1))))
    return lambda _: [family]


def _at_anchor(pursuit: Pursuit, prefixes: Array, seen: Array, allowed: float, lost: float, terms: int | None) -> None:
    """Samples until every term that matters at the squared error `allowed` must have shown.

    `lost` is the energy of the prefixes that the step before did not keep, which no candidate can explain.
    """
    candidates = int((2 * pursuit.domain.reach(prefixes) + 1).sum())
    most = min(terms or candidates, candidates)
    pursuit.draw(_CAPACITY * min(most, max(len(seen) * 2 // 3, len(prefixes) // 2)), _LATTICES)
    pursuit.fit(seen[: pursuit.samples // _CAPACITY])
    while True:
        pursuit.refine(continuations(prefixes), pursuit.samples // _CAPACITY)
        left, total = pursuit.unexplained, pursuit.total
        # A larger residual hides more, and so takes more samples to see the same terms through.
        excess, found = left / max(allowed, ROUNDING**2 * total) if left else 0, max(len(pursuit.terms), 8)
        if left - lost <= _EXPLAINED * total:
            sought = min(found * min(excess, _MOST_EXCESS), most)
        else:
            sought = min((found + len(pursuit.known)) * excess, candidates)
        short = _OVERSAMPLING * sought - pursuit.samples
        if short <= 0:
            return
        pursuit.draw(math.ceil(np.clip(short / pursuit.samples, _GROWTH / 3, _GROWTH) * pursuit.samples), 1)


def peel(
    sampler: Sampler,
    domain: IndexSet,
    known: Terms,
    allowed: float,
    terms: int | None,
    anchors: int,
    rng: np.random.Generator,
) -> Array:
    """All but the last coordinate of the frequencies that f - known needs for a squared error of `allowed`."""
    points = spread_anchors(anchors, domain.dim, rng)
    prefixes, lost = np.zeros((1, 0), np.int64), np.zeros(anchors)
    for length in range(1, domain.dim):
        seen, sizes = np.zeros((0, length), np.int64), np.zeros(0)
        # What one step loses, no later one regains.
        share = allowed * _SPENT * length / (domain.dim - 1)
        for number, anchor in enumerate(points):
            pursuit = Pursuit(sampler, domain, rng, anchor[length:], known)
            _at_anchor(pursuit, prefixes, seen, share, lost[number], terms)
            lost[number] = pursuit.unexplained
            found = pursuit.terms.without_tail(_DROPPED * max(share, pursuit.unexplained))
            rows = np.concatenate([seen, found.frequencies])
            _, first, inverse = np.unique(row_keys(rows), return_index=True, return_inverse=True)
            # Terms cancel exactly with probability zero, so two anchors that agree on a polynomial settle it.
            settled = 0 < len(seen) == len(first) and pursuit.unexplained <= ROUNDING * pursuit.total
            sizes = np.bincount(inverse, np.concatenate([sizes, np.abs(found.coefficients) ** 2])).astype(float)
            order = np.argsort(-sizes, kind="stable")
            seen, sizes = rows[first[order]], sizes[order]
            if settled:
                break
        prefixes = distinct(np.pad(seen, ((0, 1), (0, 0))))
    return prefixes
