"""KernelDensity beside scikit-learn, SciPy, mlpack and KDEpy, and its worst error in the tails.

The slow peers answer a subset of the queries. Their time for each query leaves their fit out, except mlpack's and
KDEpy's, which cannot be separated; distkern's always includes its fit.
"""

import time

import numpy as np
from scipy import stats
from scipy.interpolate import RegularGridInterpolator
from scipy.spatial.distance import cdist
from scipy.special import logsumexp
from sklearn import neighbors

import distkern as dk
from benchmarks.harness import Table, dataset, jittered, options, peer, timed

SETS = ["letter", "shuttle", "cover_286k", "cifar10_resnet18", "mcmc_lotka_volterra"]
TABLES = ["california_housing", "bank_marketing"]
RTOL = 1e-3


def dense(points, queries, bandwidth):
    """The Gaussian log-density in float64, from differences."""
    lengths = np.broadcast_to(bandwidth, points.shape[1])
    centre = points[0].astype(np.float64)
    scaled, step = (points - centre) / lengths, max(1, 2**23 // len(points))
    parts = np.split((queries - centre) / lengths, range(step, len(queries), step))
    logs = np.concatenate([logsumexp(-0.5 * cdist(part, scaled, "sqeuclidean"), axis=1) for part in parts])
    return logs - np.log(len(points)) - np.log(np.sqrt(2 * np.pi) * lengths).sum()


def worst(scores, expected):
    with np.errstate(invalid="ignore"):
        return float(np.nan_to_num(np.abs(scores - expected), nan=np.inf, posinf=np.inf).max())


def real_sets(folder):
    yield from ((name, points) for name in SETS if (points := dataset(folder, name)) is not None)
    for name in TABLES:
        if folder and (folder / f"{name}.csv").exists() and (pandas := peer("pandas")):
            frame = pandas.read_csv(folder / f"{name}.csv", sep=None, engine="python")
            yield name, frame.select_dtypes("number").dropna().to_numpy()


def tails(arguments, rng):
    table = Table("data", "rows", "d", "lowest score", "worst error", "scikit-learn's worst error")
    count, checked = (12_000, 100) if arguments.quick else (20_000, 1000)
    for name, whole in [("normal", rng.normal(size=(30_000, 5))), *real_sets(arguments.data)]:
        whole = whole[:30_000] if arguments.quick else whole
        for points in [whole, whole[:, :2]][: 1 if arguments.quick else 2]:
            density = dk.KernelDensity(rtol=RTOL).fit(points)
            moves = rng.normal(size=(count, points.shape[1]))
            moves *= rng.uniform(0, 30, (count, 1)) / np.linalg.norm(moves, axis=1, keepdims=True)
            queries = points[rng.integers(len(points), size=count)] + moves * density.bandwidth_
            scores, expected = density.score_samples(queries), dense(points, queries[:checked], density.bandwidth_)
            theirs = neighbors.KernelDensity(rtol=RTOL).fit(points / density.bandwidth_)
            theirs = theirs.score_samples(queries[:40] / density.bandwidth_) - np.log(density.bandwidth_).sum()
            errors = worst(scores[:checked], expected), worst(theirs, expected[:40])
            table.row(name, *points.shape, float(expected.min()), *errors)


def tables(arguments, rng):
    rows, count, few = (50_000, 20_000, 40) if arguments.quick else (300_000, 100_000, 100)
    mlpack = peer("mlpack")
    cases = {f"normal, d = {d}": rng.normal(size=(rows + count, d)) for d in (3, 6, 10)}
    for name, columns in [("cover_286k", (3, 5, 10)), ("shuttle", (9,))]:
        if (points := dataset(arguments.data, name)) is not None:
            cases |= {f"{name}, d = {d}": jittered(points[:, :d], rows + count, rng) for d in columns}
    table = Table("data", "µs a query", "worst error", "x scikit-learn", "x SciPy", "x mlpack")
    for name, values in cases.items():
        # The peers take one bandwidth for all columns.
        points, queries = np.split(values.astype(np.float64) / values.std(axis=0), [rows])
        dk.KernelDensity().fit(points[:30_000]).score_samples(queries[:20_000] * 3)
        seconds, scores = timed(
            lambda x=points, y=queries: dk.KernelDensity(rtol=RTOL).fit(x).score_samples(y), repeats=1, warm=False
        )
        ours, bandwidth = seconds / count, rows ** (-1 / (points.shape[1] + 4))
        error = worst(scores[:few], dense(points, queries[:few], dk.KernelDensity().fit(points).bandwidth_))
        peers = [neighbors.KernelDensity(bandwidth=bandwidth, rtol=RTOL).fit(points).score_samples]
        peers.append(lambda y, fitted=stats.gaussian_kde(points.T): fitted(y.T))  # noqa: B008
        ratios = [timed(lambda f=score, y=queries: f(y[:few]), 1, warm=False)[0] / few / ours for score in peers]
        if mlpack:  # Its dual tree gains from more queries.
            start = time.perf_counter()
            mlpack.kde(reference=points.copy(), query=queries[: 15 * few].copy(), bandwidth=bandwidth, rel_error=RTOL)
            ratios.append((time.perf_counter() - start) / (15 * few) / ours)
        table.row(name, ours * 1e6, error, *ratios)


def by_kdepy(kdepy, points, queries):
    """Scott's rule, the FFT estimator on its default grid, and linear interpolation."""
    rows, dimension = points.shape
    grid, values = kdepy.FFTKDE(bw=float(points.std()) * rows ** (-1 / (dimension + 4))).fit(points).evaluate()
    if dimension == 1:
        return np.log(np.interp(queries[:, 0], grid.ravel(), values))
    axes = [np.unique(axis) for axis in grid.T]
    return np.log(RegularGridInterpolator(axes, values.reshape(len(axes[0]), -1), bounds_error=False)(queries))


def lines_and_planes(arguments, rng):
    rows, kdepy = 10**6 if arguments.quick else 10**7, peer("KDEpy")
    table = Table("d", "rows", "queries", "seconds", "worst error", "KDEpy's seconds", "its worst error")
    for dimension in (1, 2):
        points = rng.normal(size=(rows, dimension))
        for count in (rows // 100, rows):
            queries = rng.normal(size=(count, dimension))
            queries[:4] = np.linspace(3, 5.5, 4)[:, None] / np.sqrt(dimension)
            seconds, scores = timed(lambda x=points, y=queries: dk.KernelDensity(rtol=RTOL).fit(x).score_samples(y), 2)
            expected, theirs = dense(points, queries[:8], dk.KernelDensity().fit(points).bandwidth_), [None, None]
            if kdepy:
                their_seconds, found = timed(lambda x=points, y=queries: by_kdepy(kdepy, x, y), 2, warm=False)
                theirs = [their_seconds, worst(found[:8], expected)]
            table.row(dimension, rows, count, seconds, worst(scores[:8], expected), *theirs)


def other_kernels(arguments, rng):
    rows, count = (50_000, 20_000) if arguments.quick else (300_000, 100_000)
    table = Table("kernel", "bandwidth", "d", "µs a query", "x method='exact'", "worst error")
    cases = [("epanechnikov", "scott", 3), ("laplace", "scott", 1), ("matern", "scott", 2), ("gaussian", 2.5, 4)]
    for kernel, bandwidth, dimension in cases:
        points, queries = np.split(rng.normal(size=(rows + count, dimension)).astype(np.float32), [rows])
        density, exact = dk.KernelDensity(bandwidth, kernel), dk.KernelDensity(bandwidth, kernel, "exact").fit(points)
        seconds, scores = timed(lambda k=density, x=points, y=queries: k.fit(x).score_samples(y), 1)
        slow, expected = timed(lambda k=exact, y=queries: k.score_samples(y[:1000]), 1)
        finite = np.isfinite(expected)
        error = worst(scores[:1000][finite], expected[finite])
        table.row(kernel, bandwidth, dimension, seconds / count * 1e6, slow / 1000 / (seconds / count), error)


if __name__ == "__main__":
    PARTS = {"tails": tails, "tables": tables, "grids": lines_and_planes, "kernels": other_kernels}
    parsed = options(__doc__, parts=",".join(PARTS))
    for part in parsed.parts.split(","):
        PARTS[part](parsed, np.random.default_rng(0))
