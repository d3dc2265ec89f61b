"""One round of thinning: a walk picks some of the points, and passes of swaps improve the choice.

With shares of ½, the kernel halver and one pass, this is the symmetrised kernel thinning that Compress halves with
(Shetty, Dwivedi and Mackey, "Distribution Compression in Near-linear Time", arXiv:2111.07941).
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from distkern.arrays import Array
from distkern.coresets import walks
from distkern.coresets.grams import Gram, as_gram
from distkern.coresets.swapping import swap

HALVERS: dict[str, Callable[[Gram, Array, np.random.Generator, float], Array]] = {
    "kernel": partial(walks.pair_walk, rule=walks.KERNEL_HALVING),
    "self-balancing": partial(walks.pair_walk, rule=walks.SELF_BALANCING),
    "gram-schmidt": walks.gram_schmidt_walk,
    "greedy": partial(walks.pair_walk, rule=walks.GREEDY),
}


def evenly_spaced(shares: Array) -> Array:
    """Standard thinning: how often each point is met by equal steps through the shares, which end on the last."""
    return np.asarray(np.diff(np.floor(np.cumsum(shares) + 1e-6), prepend=0), np.int64)


def round_shares(
    gram: Gram,
    shares: Array,
    rng: np.random.Generator,
    halver: str,
    passes: int,
    delta: float,
    split: Gram | None = None,
) -> Array:
    """Whole numbers near the shares, with the same whole total. The walk uses `split`, if given, in place of `gram`."""
    whole = np.floor(shares + 1e-12)
    parts = np.maximum(shares - whole, 0)
    kept = HALVERS[halver](gram if split is None else split, parts, rng, delta)
    if passes and kept.any():
        starts = np.stack([kept, evenly_spaced(parts) > 0], 1)
        errors = starts - parts[:, None]
        gradients = gram.times(errors)
        best = np.einsum("ij,ij->j", errors, gradients).argmin()
        members = swap(gram, np.flatnonzero(starts[:, best]), gradients[:, best], passes)
        kept = np.zeros(len(shares), bool)
        kept[members] = True
    # Either half is as good. The coin makes the choice unbiased, so the errors of separate halvings add in quadrature.
    if (parts == 0.5).all() and rng.random() < 0.5:
        kept = ~kept
    return np.asarray(whole + kept, np.int64)


def halve(
    gram: Array | Gram,
    rng: np.random.Generator,
    *,
    halver: str = "greedy",
    passes: int = 2,
    count: int | None = None,
    delta: float = 0.5,
) -> Array:
    """A mask of `count` points, by default n // 2, whose mean feature is near that of all n.

    Parameters
    ----------
    gram
        The (n, n) inner products of the points' features. It is not modified; float32 is the fastest.
    halver
        A key of `HALVERS`.
    passes
        Passes of swaps after the walk.
    delta
        The failure probability in the kernel halver's threshold.

    Examples
    --------
    >>> x = np.array([0.0, 0.1, 5.0, 5.1])
    >>> kept = halve(np.exp(-((x[:, None] - x) ** 2)), np.random.default_rng(0))
    >>> x[kept].round()
    array([0., 5.])
    """
    gram = as_gram(gram)
    count = len(gram) // 2 if count is None else count
    if not 0 <= count <= len(gram):
        raise ValueError(f"count must be from 0 to {len(gram)}, the number of points; got {count}.")
    return round_shares(gram, np.full(len(gram), count / len(gram)), rng, halver, passes, delta) > 0
