"""The density index against the exact sum, "auto", and the estimators that it descends from.

The baselines' evaluations are the least with which 99% of the queries are within rtol, found with the true answers in
hand. The index has to decide for itself when to stop. Every distance that it computes counts, to centres too.
"""

import re
import time

import numpy as np
from scipy import special

import distkern as dk
from benchmarks.harness import Table, dataset, options
from distkern.coresets.halving import halve
from distkern.data import as_points
from distkern.density.index import build_index
from distkern.devices import CPU

RTOL, COVERAGE = 1e-2, 0.99
KERNELS = {"1/(1+r²)": dk.Cauchy(1), "1/(1+r²)³": dk.Cauchy(1, 3), "exp(-r²)": dk.Gaussian(0.5**0.5)}


def synthetic(kind, dimension, rows, count, rng):
    """200 clusters of radius 1 and Zipf sizes, or one. Queries: a quarter typical, the rest from any cluster, and of
    those a third displaced by two radii."""
    clusters, spacing, radius = {"clustered": (200, 8, 1), "one blob": (1, 0, 2)}[kind]
    centres, shares = spacing * rng.normal(size=(clusters, dimension)), 1 / np.arange(1, clusters + 1)
    labels = rng.choice(clusters, rows + count, p=shares / shares.sum())
    labels[rows + count // 4 :] = rng.integers(clusters, size=count - count // 4)
    points = centres.astype(np.float32)[labels] + radius * rng.standard_normal((rows + count, dimension), np.float32)
    points[-count // 4 :] += 2 * rng.normal(size=points[-count // 4 :].shape)
    points /= dimension**0.5
    return points[:rows], rng.permutation(points[rows:])


def means(kernel, points, queries):
    return CPU.sums(kernel, points, queries, np.full((len(points), 1), 1 / len(points)))[:, 0]


def covered(estimates, truths):
    return float(np.mean(np.abs(estimates / truths - 1) <= RTOL))


def uniform_sampling(kernel, points, queries, truths, rng):
    points, total, done = rng.permutation(points), 0, 0
    for size in np.geomspace(64, len(points), 60).round().astype(int):
        total, done = total + (size - done) * means(kernel, points[done:size], queries), size
        if covered(total / size, truths) >= COVERAGE:
            break
    return done


def global_coreset(kernel, points, queries, truths, rng):
    """Phillips and Tai: halves the whole set, in blocks, for as long as that is accurate enough."""
    points = rng.permutation(points)
    while True:
        blocks = [points[i : i + 512] for i in range(0, len(points), 512)]
        half = np.concatenate([block[halve(CPU.matrix(kernel, block, block), rng, passes=1)] for block in blocks])
        if covered(means(kernel, half, queries), truths) < COVERAGE:
            return len(points)
        points = half


def lsh_sampling(kernel, points, queries, rng, tables=8):
    """Charikar and Siminelakis: a random point of the query's bucket, weighted by the chance that it is there.

    So many tables would not fit in memory, so their number comes from the estimator's variance on a part of the data,
    by the normal approximation, with the best of several Euclidean hash families.
    """
    rows, points, queries = len(points), points[: 2**15], queries[:100]
    values = CPU.matrix(kernel, queries, points, 1e-10)
    distances, best = np.maximum(-CPU.matrix(dk.Riesz(), queries, points, 1e-10), 1e-9), rows
    for width in (2, 6):
        ratio = width / distances
        chance = special.erf(ratio / 2**0.5) + (2 / np.pi) ** 0.5 / ratio * np.expm1(-(ratio**2) / 2)
        for hashes in (1, 2, 4, 8):
            terms, second = (values / chance**hashes) ** 2, 0
            for _ in range(tables):
                lines, offsets = rng.normal(size=(points.shape[1], hashes)) / width, rng.random(hashes)
                keys = [
                    np.floor(side @ lines + offsets) @ 1009.0 ** -(np.arange(hashes) ** 0.5)
                    for side in (queries, points)
                ]
                bucket = keys[0][:, None] == keys[1]
                second += bucket.sum(axis=1) * terms.sum(axis=1, where=bucket) / tables
            variances = np.maximum(second / values.sum(axis=1) ** 2 - 1, 1e-9)
            sizes = np.geomspace(64, rows, 60)
            enough = special.erf(RTOL * np.sqrt(sizes[:, None] / variances / 2)).mean(axis=1) >= COVERAGE
            best = min(best, sizes[enough].min(initial=rows))
    return round(best)


def cases(arguments, rng):
    rows, count = (2**15, 2000) if arguments.quick else (2**20, 20_000)
    for kind, dimension in [("clustered", 10), ("clustered", 50), ("one blob", 20)]:
        name = f"{kind}, d = {dimension}"
        if re.search(arguments.only, name) and (dimension == 10 or not arguments.quick):
            yield (
                name,
                *synthetic(
                    kind, dimension, rows if kind == "clustered" else rows // 4, count, np.random.default_rng(dimension)
                ),
            )
    if re.search(arguments.only, "Cover") and (cover := dataset(arguments.data, "cover_286k")) is not None:
        cover = rng.permutation((cover - cover.mean(axis=0)) / cover.std(axis=0)).astype(np.float32)
        yield "Cover, d = 10", cover[: 2**18], cover[-count:]


def microseconds(function, queries):
    """Processor time, for each query."""
    function(queries[:64])
    start = time.process_time()
    result = function(queries)
    return 1e6 * (time.process_time() - start) / len(queries), result


def speed(name, kernel_name, points, queries, rng):
    kernel, row = KERNELS[kernel_name], []
    exact = microseconds(lambda rows: dk.kernel_sum(points, rows, kernel=kernel), queries[:2000])
    for method in ("index", "auto"):
        estimator = dk.KernelDensity(1.0, kernel=kernel, method=method, rtol=RTOL, normalize=False)
        start = time.process_time()
        estimator.fit(points)
        fit = time.process_time() - start
        count = len(queries) if (method, name[:9]) == ("index", "clustered") else 5000
        each, scores = microseconds(estimator.score_samples, queries[:count])
        row += [fit, covered(np.exp(scores[:2000]) * len(points), exact[1].values), each] if not row else [each]
    return [*row, exact[0], exact[0] / row[2]]


def evaluations(name, kernel_name, points, queries, rng):
    kernel, queries, row = KERNELS[kernel_name], queries[:1000], []
    for partition in ("k-means", "ball-carving"):
        row.append(
            round(build_index(as_points(points), None, kernel, partition=partition).query(queries, RTOL)[1].mean())
        )
    truths = means(kernel, points, queries)
    row += [baseline(kernel, points, queries, truths, rng) for baseline in (uniform_sampling, global_coreset)]
    return [*row, lsh_sampling(kernel, points, queries, rng), row[2] / row[0]]


PARTS = {
    "speed": (speed, ["fit s", "within rtol", "index µs", "auto µs", "exact µs", "exact / index"]),
    "evaluations": (evaluations, ["k-means", "ball carving", "uniform", "global coreset", "LSH", "uniform / k-means"]),
}

if __name__ == "__main__":
    arguments = options(__doc__, parts="speed,evaluations", only="")
    rng = np.random.default_rng(0)
    for part in arguments.parts.split(","):
        measure, columns = PARTS[part]
        table = Table("data", "kernel", *columns)
        for name, points, queries in cases(arguments, rng):
            for kernel_name in KERNELS:
                table.row(name, kernel_name, *measure(name, kernel_name, points, queries, rng))
