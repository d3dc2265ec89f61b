"""The exact sum against PyKeOps, and S·ω for 500,000 x 18 points."""

import numpy as np

import distkern as dk
from benchmarks.harness import Table, options, peer, relative_error, timed

# Each kernel, and the same profile of the squared distance q for PyKeOps.
PROFILES = {
    "Gaussian": (dk.Gaussian(1), lambda q: (-0.5 * q).exp()),
    "Laplace": (dk.Laplace(1), lambda q: (-q.sqrt()).exp()),
    "Matérn 3/2": (dk.Matern(1, 1.5), lambda q: (1 + (3 * q).sqrt()) * (-(3 * q).sqrt()).exp()),
    "Matérn 5/2": (dk.Matern(1, 2.5), lambda q: (1 + (5 * q).sqrt() + 5 / 3 * q) * (-(5 * q).sqrt()).exp()),
    "Cauchy": (dk.Cauchy(1), lambda q: 1 / (1 + q)),
    "Cauchy, β = 0.7": (dk.Cauchy(1, 0.7), lambda q: (1 + q) ** -0.7),
    "energy": (dk.Riesz(), lambda q: -q.sqrt()),
    "thin plate": (dk.ThinPlate(), lambda q: 0.5 * q * q.log()),
    "logarithmic": (dk.Logarithmic(), lambda q: 0.5 * q.log()),
    "Epanechnikov": (dk.Epanechnikov(1), lambda q: (1 - q).relu()),
}


def keops_sum(keops, profile, sources, targets, weights):
    squared = ((keops.LazyTensor(targets[:, None]) - keops.LazyTensor(sources[None])) ** 2).sum(-1)
    return (profile(squared) * keops.LazyTensor(weights[None, :, None])).sum(1, backend="CPU")[:, 0]


def compare(table, keops, name, dtype, dimension):
    kernel, profile = PROFILES[name]
    rng = np.random.default_rng(0)
    rows = 20_000 if dimension <= 32 else 6_000
    sources, targets = (rng.normal(size=(2, rows, dimension)) / np.sqrt(2 * dimension)).astype(dtype)
    weights = rng.random(rows).astype(dtype)
    seconds, result = timed(lambda: dk.kernel_sum(sources, targets, weights, kernel=kernel))
    rate, theirs = rows**2 / seconds, None
    if keops:
        some = targets[: rows // 20]
        seconds, values = timed(lambda: keops_sum(keops, profile, sources, some, weights), repeats=2)
        assert relative_error(values, result.values[: len(some)]) < 1e-4
        theirs = rows * len(some) / seconds
    table.row(name, dtype.__name__, dimension, rate, theirs, theirs and rate / theirs)


def main():
    settings = options(__doc__, part="all")
    keops = peer("pykeops.numpy")
    table = Table("kernel", "type", "d", "pairs/s", "PyKeOps", "ratio")
    if settings.part in ("all", "gaussian"):
        for dtype, dimensions in ((np.float32, (3, 16, 32, 128, 784)), (np.float64, (3, 16, 128))):
            for dimension in dimensions[: 1 if settings.quick else None]:
                compare(table, keops, "Gaussian", dtype, dimension)
    if settings.part in ("all", "kernels") and not settings.quick:
        for name in list(PROFILES)[1:]:
            for dimension in (3, 16):
                compare(table, keops, name, np.float32, dimension)
    if settings.part in ("all", "distortion"):
        points = np.random.default_rng(0).normal(size=(50_000 if settings.quick else 500_000, 18)).astype(np.float32)
        seconds, _ = timed(lambda: dk.distortion(points, kernel=dk.Gaussian(5**-0.5)), repeats=1, warm=settings.quick)
        Table("S·ω", "threads", "seconds").row(f"{len(points)} x 18", settings.threads, seconds)


if __name__ == "__main__":
    main()
