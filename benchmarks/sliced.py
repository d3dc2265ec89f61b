"""The sliced sum against one FINUFFT pair for each direction, and against simple_torch_NFFT, on the same directions."""

import finufft
import numpy as np
from scipy.special import gammaln

import distkern as dk
from benchmarks.harness import Table, dataset, jittered, options, peer, relative_error, timed
from distkern.kernels.base import median_distance
from distkern.sums.directions import make_directions

DIRECTIONS = 320


def finufft_slicing(sources, targets, weights, scale, directions, modes=128):
    """Slicing of the Gaussian as it is usually written, in single precision, with its plans reused."""
    dimension, centre = sources.shape[1], sources.mean(axis=0)
    sources, targets = sources - centre, targets - centre
    period = 2 * float(max(np.linalg.norm(points, axis=1).max() for points in (sources, targets))) + 6 * scale
    v = np.maximum(2 * np.pi * scale * np.abs(np.arange(-modes // 2, modes // 2)) / period, 1e-30)
    log_transform = (dimension - 1) * np.log(v) - v**2 / 2 - (dimension / 2 - 1) * np.log(2) - gammaln(dimension / 2)
    coefficients = (np.pi * scale * np.exp(log_transform) / period).astype(np.float32)
    forward, backward = (
        finufft.Plan(kind, (modes,), eps=1e-4, dtype="complex64", nthreads=1, spread_sort=0) for kind in (1, 2)
    )
    strengths, total = weights.astype(np.complex64), np.zeros(len(targets))
    for group in np.array_split((directions * (2 * np.pi / period)).astype(np.float32), 20):
        for at_sources, at_targets in zip(group @ sources.T, group @ targets.T, strict=True):
            forward.setpts(at_sources)
            backward.setpts(at_targets)
            total += backward.execute(forward.execute(strengths) * coefficients).real
    return total / len(directions)


def torch_slicing(library, sources, targets, weights, scale, directions):
    import torch

    fastsum = library.Fastsum(
        sources.shape[1], kernel="Gauss", slicing_mode="orthogonal", device="cpu", batch_size_P=32
    )
    x, y, w, xis = (torch.tensor(array, dtype=torch.float32) for array in (sources, targets, weights, directions))
    return lambda: fastsum(x, y, w, scale, xis).numpy()


def compare(table, library, base, rows):
    rng = np.random.default_rng(0)
    sources, targets, weights = jittered(base, rows, rng), jittered(base, rows, rng), np.ones(rows, np.float32)
    scale = median_distance(sources[:1000])
    kernel, method = dk.Gaussian(scale), dk.Sliced(DIRECTIONS, "distance")
    exact = dk.kernel_sum(sources, targets[:1000], kernel=kernel).values
    # The stream that the call below draws its own rotation from.
    directions = make_directions(DIRECTIONS, base.shape[1], "distance", np.random.default_rng([0, *b"directions"]))
    ours, result = timed(lambda: dk.kernel_sum(sources, targets, weights, kernel=kernel, method=method))
    cells = [rows, ours, relative_error(result.values[:1000], exact)]
    peers = [lambda: finufft_slicing(sources, targets, weights, scale, directions)]
    peers += [torch_slicing(library, sources, targets, weights, scale, directions)] if library else []
    for run in peers:
        seconds, values = timed(run, repeats=3 if rows < 1e5 else 1)
        cells += [seconds / ours, relative_error(values[:1000], exact)]
    table.row(*cells)


def main():
    settings = options(__doc__)
    library, base = peer("simple_torch_NFFT"), dataset(settings.data, "letter")
    if base is None:
        print("(no letter.npz; using Gaussian points)")
        base = np.random.default_rng(0).normal(0, 2, (20_000, 16))
    table = Table("N = M", "seconds", "error", "FINUFFT / ours", "its error", "simple_torch_NFFT / ours", "its error")
    for rows in (20_000,) if settings.quick else (20_000, 200_000, 1_000_000):
        compare(table, library, base, rows)


if __name__ == "__main__":
    main()
