"""The exact sum on awkward shapes and data, beside the bare loop that it wraps and a blocked SciPy expression.

Rows are sorted by the gap to the bare loop, the worst first.
"""

import numpy as np
from scipy.spatial.distance import cdist

import distkern as dk
from benchmarks.harness import Table, options, relative_error, timed
from distkern.devices import CPU
from distkern.kernels import KERNELS


def cases(rng, scale):
    """Name, kernel, sources, targets and the number of weight columns."""

    def cloud(rows, dimension, dtype=np.float32):
        return (rng.normal(size=(max(1, rows), dimension)) / dimension**0.5).astype(dtype)

    n, gaussian = int(12_000 * scale), dk.Gaussian(0.9)
    for dimension in (1, 7, 23, 131, 1001):
        rows = n if dimension < 100 else n // 4
        yield f"d = {dimension}", gaussian, cloud(rows, dimension), cloud(rows, dimension), 1
    for name, family in KERNELS.items():
        kernel = (family(0.9) if family.decays else family()).resolved(5)
        yield f"{name}, float64", kernel, cloud(n // 2, 5, float), cloud(n // 2, 5, float), 1
    yield "a scale for each column", dk.Gaussian(rng.uniform(0.5, 2, 11)), cloud(n, 11), cloud(n, 11), 1
    for columns in (3, 37, 500):
        yield f"{columns} weight columns", gaussian, cloud(n // 2, 9), cloud(n // 2, 9), columns
    for few in (1, 10, 100):
        yield f"{few} targets", gaussian, cloud(100 * n, 9), cloud(few, 9), 1
        yield f"{few} sources", gaussian, cloud(few, 9), cloud(100 * n, 9), 1
    yield "heavy tails", gaussian, *rng.standard_cauchy((2, n, 6)).astype(np.float32), 1
    yield "duplicates", dk.Laplace(0.9), *rng.integers(3, size=(2, n, 4)).astype(np.float32), 1
    for rows in (1000, 3000):
        yield f"{rows} points", gaussian, cloud(rows, 4), cloud(rows, 4), 1


def scipy_sum(kernel, sources, targets, weights):
    x, y = sources / np.asarray(kernel.lengths), targets / np.asarray(kernel.lengths)
    step = max(1, 2**18 // len(x))
    with np.errstate(all="ignore"):
        return np.concatenate(
            [kernel.profile(cdist(y[i : i + step], x, "sqeuclidean")) @ weights for i in range(0, len(y), step)]
        )


def measure(name, kernel, sources, targets, columns):
    weights = np.random.default_rng(0).random((len(sources), columns)).astype(sources.dtype)
    seconds, result = timed(lambda: dk.kernel_sum(sources, targets, weights, kernel=kernel))
    bare, _ = timed(lambda: CPU.sums(kernel, sources, targets, weights))
    some = targets[: max(10, len(targets) // 20)]
    theirs, values = timed(lambda: scipy_sum(kernel, sources, some, weights), repeats=1)
    assert relative_error(result.values[: len(some)], values) < 1e-5
    return name, seconds, seconds / bare, theirs * len(targets) / len(some) / seconds


def main():
    settings = options(__doc__)
    rows = [measure(*case) for case in cases(np.random.default_rng(1), 1 if settings.quick else 2)]
    table = Table("case", "seconds", "ours / bare loop", "SciPy / ours")
    for row in sorted(rows, key=lambda row: -row[2]):
        table.row(*row)


if __name__ == "__main__":
    main()
