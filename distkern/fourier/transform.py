"""The sparse FFT: the large Fourier coefficients of a function of many variables, from few of its values."""

import warnings
from typing import Any, Literal

import numpy as np

from distkern.checks import ConvergenceWarning, check_choice, check_count
from distkern.fourier.frequencies import LARGEST_INTEGER
from distkern.fourier.incremental import incremental_fft, spread_anchors
from distkern.fourier.index_sets import IndexSet, index_set
from distkern.fourier.polynomial import TrigonometricPolynomial
from distkern.fourier.pursuit import ROUNDING, Pursuit, Terms
from distkern.fourier.sampling import Function, OutOfSamplesError, Sampler
from distkern.fourier.search import CHECK_SAMPLES, Measure, Search
from distkern.randomness import RandomState, as_seed

METHODS = ("auto", "grow", "peel", "incremental", "deterministic")
_DEFAULT_RTOL = 1e-3
# The fit runs in the caller's process, and takes some 10 kB for each term.
_DEFAULT_TERMS, _MOST_TERMS = 2**16, 2**19
# Every vote scans each axis in full.
_HIGHEST_FREQUENCY = 2**18
# The incremental method's threshold, as a share of `rtol`, and the factor on it for each further attempt.
_THRESHOLD_SHARE, _TIGHTER = 0.1, 0.3


def sparse_fft(
    f: Function,
    dim: int,
    max_frequency: int = 64,
    terms: int | None = None,
    rtol: float | None = None,
    *,
    method: Literal["auto", "grow", "peel", "incremental", "deterministic"] = "auto",
    domain: Literal["grid", "cross", "l1"] = "grid",
    threshold: float | None = None,
    anchors: int | None = None,
    anchor: Any = None,
    max_samples: int = 10**8,
    batch: int | None = None,
    random_state: RandomState = 0,
) -> TrigonometricPolynomial:
    """Finds a sparse trigonometric polynomial close to a periodic function.

    Parameters
    ----------
    f
        Maps points (n, dim) of [0, 1)^dim to n real or complex values. It runs in Dask tasks, several at once.
    dim, max_frequency, domain
        Where frequencies are sought: the full grid, hyperbolic cross or l1 ball of this size.
    terms, rtol
        It stops at so many terms (k and -k count as two) or at this relative L2 error, whichever comes first. With
        neither, `rtol` is 1e-3. If it can reach neither, or `rtol` alone would take over 65,536 terms, it warns, and
        returns what it has with its error.
    method
        "grow" extends known frequencies one coordinate at a time; "peel" needs no such structure; "auto" grows, and
        peels if that stalls. "incremental" is the algorithm of Potts and Volkmer, and "deterministic" its form with one
        fixed `anchor`, which is sure only if the coefficients of f(x + anchor) lie in one quadrant.
    threshold
        For those last two: keep coefficients above this share of the largest. By default it follows from `rtol`.
    anchors
        How many random anchors each coordinate is searched from: by default 5 to peel, and 10 for "incremental".
    anchor
        For "deterministic": a number or a point, by default 0.
    max_samples
        f is never evaluated at more points.
    batch
        Points for each call of f. By default a request is cut into 16 tasks; lower it to fill a large cluster.

    Returns
    -------
    The polynomial, largest terms first, with its `samples` and its relative `error` at fresh random points.

    Examples
    --------
    >>> import numpy as np
    >>> p = sparse_fft(lambda x: 3 + np.cos(2 * np.pi * (5 * x[:, 0] - 7 * x[:, 2])), dim=3)
    >>> sorted(p.frequencies.tolist()), p.coefficients.real.round(6).tolist()
    ([[-5, 0, 7], [0, 0, 0], [5, 0, -7]], [3.0, 0.5, 0.5])
    """
    if not callable(f):
        raise TypeError(f"f must be a function of points; got a {type(f).__name__}. SparseFourierRegressor fits data.")
    check_choice("method", method, METHODS)
    for name, value, methods in (
        ("threshold", threshold, ("incremental", "deterministic")),
        ("anchors", anchors, ("auto", "peel", "incremental")),
        ("anchor", anchor, ("deterministic",)),
    ):
        if value is not None and method not in methods:
            raise ValueError(f"{name} does not apply to method={method!r}, only to {list(methods)}.")
    for name, value in (("rtol", rtol), ("threshold", threshold)):
        if value is not None and not ROUNDING <= value < 1:
            raise ValueError(f"{name} must be at least {ROUNDING} and below 1; got {value!r}.")
    region = index_set(domain, dim, check_count("max_frequency", max_frequency, most=_HIGHEST_FREQUENCY))
    terms = None if terms is None else check_count("terms", terms, most=_MOST_TERMS)
    anchors = None if anchors is None else check_count("anchors", anchors, most=LARGEST_INTEGER)
    batch = None if batch is None else check_count("batch", batch, most=LARGEST_INTEGER)
    if terms is None and rtol is None and threshold is None:
        rtol = _DEFAULT_RTOL
    sampler = Sampler(f, batch, check_count("max_samples", max_samples, most=2**62))
    rng = np.random.default_rng(as_seed(random_state))

    if method in ("incremental", "deterministic"):
        points = spread_anchors(anchors or 10, dim, rng) if method == "incremental" else _as_anchor(anchor, dim)
        found, measure, obstacle = _by_thresholds(sampler, region, terms, rtol, threshold, points, rng)
        ran = str(method)
    else:
        search = Search(sampler, region, terms or _DEFAULT_TERMS, rtol, rng)
        search.run(grow=method != "peel", anchors=0 if method == "grow" else anchors or 5)
        found, measure, obstacle, ran = search.result, search.measure, search.obstacle, "+".join(search.methods)
        if rtol and not (terms or obstacle or measure.within(rtol)):
            obstacle = f"That is the default limit on terms. Raise rtol, or pass terms, up to {_MOST_TERMS}."
    if obstacle:
        message = f"sparse_fft stopped at {len(found)} terms and a relative error of {measure.error:.2g}. {obstacle}"
        warnings.warn(message, ConvergenceWarning, stacklevel=2)
    coefficients = found.coefficients * sampler.unit
    return TrigonometricPolynomial(found.frequencies, coefficients, sampler.count, measure.error, ran)


def _as_anchor(anchor: Any, dim: int) -> Any:
    point = np.asarray(0.0 if anchor is None else anchor, float)
    if point.shape not in ((), (dim,)) or not np.isfinite(point).all():
        raise ValueError(f"anchor must be one finite number or {dim} of them; got {anchor!r}.")
    return np.broadcast_to(point, (1, dim))


def _by_thresholds(
    sampler: Sampler,
    domain: IndexSet,
    terms: int | None,
    rtol: float | None,
    threshold: float | None,
    anchors: Any,
    rng: np.random.Generator,
) -> tuple[Terms, Measure, str]:
    """Runs the incremental FFT, and again with lower thresholds while that brings `rtol` nearer."""
    level = threshold or max(_THRESHOLD_SHARE * (rtol or 0), ROUNDING)
    best: tuple[Terms, Measure] | None = None
    while True:
        try:
            found = Terms(*incremental_fft(sampler, domain, level, terms, anchors))
            fresh = Pursuit(sampler, domain, rng).draw(max(CHECK_SAMPLES, 4 * len(found)), 2)
        except OutOfSamplesError as error:
            if best is None:
                raise
            return *best, str(error)
        full = len(found) == terms
        found = found.tidied(sampler.real, terms)
        measure = Measure.of(found, fresh)
        missed = 'Terms were missed or lie outside the domain. Try method="auto", which needs no luck with anchors.'
        if full or rtol is None:
            return found, measure, missed if measure.spike else ""
        if measure.within(rtol):
            return found, measure, ""
        if threshold or (best is not None and measure.error > 0.9 * best[1].error):
            return found, measure, f"Lower threshold to reach rtol={rtol}." if threshold else missed
        best, level = (found, measure), level * _TIGHTER
