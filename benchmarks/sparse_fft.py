"""Samples and errors of the sparse FFT against the published table, and the speed of evaluation."""

import time

import numpy as np

from benchmarks.harness import Table, options, relative_error, timed
from distkern.fourier import FullGrid, TrigonometricPolynomial, sparse_fft
from distkern.fourier.bspline import PUBLISHED, bspline, bspline_error

RANKS = np.arange(1, 11)


def peak(x):
    return 1 / (0.25 + np.sin(np.pi * (x - 0.07 * RANKS)) ** 2 @ (2.0 / RANKS**2))


def ripple(x):
    return np.cos(1 + np.sin(2 * np.pi * x + RANKS) @ (4.0 / RANKS**2))


def product(x):
    return np.prod(1 + 0.9 / RANKS * np.exp(np.cos(2 * np.pi * (x + 0.1 * RANKS))) / np.e, axis=1)


def chain(x):
    return np.log(4 + np.sin(2 * np.pi * (x[:, :-1] + 2 * x[:, 1:])) @ (1.2 / RANKS[:-1]))


# The search was tuned on the B-spline function and the first two of these, and never on the last two.
OTHERS = (peak, ripple, product, chain)


def clocked(*arguments, **keywords):
    start = time.process_time()
    return sparse_fft(*arguments, **keywords), time.process_time() - start


def on_bspline(seeds, **keywords):
    """The most samples, terms and error, and the median CPU time. Every seed but 0 also permutes the coordinates."""
    runs = []
    for seed in range(seeds):
        order = np.random.default_rng(seed).permutation(10) if seed else np.arange(10)
        p, seconds = clocked(lambda x, order=order: bspline(x[:, order]), 10, random_state=seed, **keywords)
        runs.append((p.samples, len(p), bspline_error(p.frequencies[:, order], p.coefficients), seconds))
    samples, terms, errors, seconds = zip(*runs, strict=True)
    return max(samples), max(terms), max(errors), float(np.median(seconds))


def published(rows, seeds):
    table = Table("method", "published samples", "published error", "samples", "terms", "error", "CPU s", "times fewer")
    for threshold, samples, _, error in rows:
        found = on_bspline(1, method="incremental", threshold=threshold)
        table.row(f"incremental, threshold {threshold:g}", samples, error, *found, samples / found[0])
    for method in ("auto", "peel"):
        for _, samples, _, error in rows[1:]:
            found = on_bspline(seeds, method=method, rtol=error)
            table.row(f"{method}, rtol {error:g}", samples, error, *found, samples / found[0])


def other_functions(rows):
    """The incremental method at each threshold, then the others asked for the error that it reached."""
    table = Table("function", "method", "samples", "terms", "error", "estimated", "times fewer")
    x = np.random.default_rng(1).random((50_000, 10))
    for f in OTHERS:
        for threshold, *_ in rows:
            base = sparse_fft(f, 10, method="incremental", threshold=threshold)
            error = relative_error(base(x), f(x))
            table.row(
                f.__name__, f"incremental, threshold {threshold:g}", base.samples, len(base), error, base.error, ""
            )
            for method in ("auto", "peel"):
                p = sparse_fft(f, 10, rtol=error, method=method)
                table.row(
                    "", p.method, p.samples, len(p), relative_error(p(x), f(x)), p.error, base.samples / p.samples
                )


def fixed_errors(rows):
    """The default on other functions, asked for the errors of the published table."""
    table = Table("function", "rtol", "samples", "terms", "error", "estimated", "published samples over these")
    x = np.random.default_rng(1).random((50_000, 10))
    for f in OTHERS:
        for _, samples, _, error in rows:
            p = sparse_fft(f, 10, terms=2**18, rtol=error)
            table.row(f.__name__, error, p.samples, len(p), relative_error(p(x), f(x)), p.error, samples / p.samples)


def random_frequencies(seeds):
    table = Table("1000 random frequencies", "methods", "samples", "recovered", "error", "CPU s")
    for seed in range(seeds):
        rng = np.random.default_rng(100 + seed)
        hidden = TrigonometricPolynomial(rng.integers(-32, 33, (1000, 10)), np.exp(2j * np.pi * rng.random(1000)))
        p, seconds = clocked(hidden, 10, 32)
        recovered = set(map(tuple, p.frequencies.tolist())) & set(map(tuple, hidden.frequencies.tolist()))
        table.row(f"seed {seed}", p.method, p.samples, len(recovered), p.error, seconds)


def evaluation(rows):
    table = Table("dim", "terms", "points", "p(x), s", "NumPy from 2000 points, s", "times faster", "error")
    rng = np.random.default_rng(0)
    boxes = [FullGrid(dim, top).members() for dim, top in ((1, 1000), (2, 32), (3, 12))]
    for p in [
        sparse_fft(bspline, 10, terms=2000),
        *(TrigonometricPolynomial(k, rng.normal(size=len(k))) for k in boxes),
    ]:
        x = rng.random((rows, p.dim))
        seconds, values = timed(lambda p=p, x=x: p(x), 2)
        plain, exact = timed(
            lambda p=p, x=x: np.exp(2j * np.pi * (x[:2000] @ p.frequencies.T)) @ p.coefficients, 1, False
        )
        plain *= rows / 2000
        table.row(p.dim, len(p), rows, seconds, plain, plain / seconds, relative_error(values[:2000], exact))


if __name__ == "__main__":
    given = options(__doc__, seeds=2, only="")
    seeds = 1 if given.quick else given.seeds
    parts = {
        "published": lambda: published(PUBLISHED[: 2 if given.quick else 4], seeds),
        "other": lambda: other_functions(PUBLISHED[:1] if given.quick else PUBLISHED[1:2]),
        "fixed": lambda: fixed_errors(PUBLISHED[1 : 2 if given.quick else 4]),
        "random": lambda: random_frequencies(seeds),
        "evaluation": lambda: evaluation(20_000 if given.quick else 500_000),
    }
    sparse_fft(bspline, 10, rtol=0.5)
    for name in given.only.split(",") if given.only else parts:
        parts[name]()
