"""Every GPU target, through the public calls. It needs a card, and says so if there is none.

Points start and results end in main memory, for distkern and its peers alike, except in the column "on the card".
"""

import tempfile
from functools import partial

import dask.config
import numpy as np
import zarr

import distkern as dk
from benchmarks.harness import Table, dataset, jittered, options, peer, relative_error, timed
from benchmarks.quadrature import NARROW, factor_model
from distkern.devices import current_device
from distkern.kernels.base import median_distance
from distkern.sums.directions import make_directions

DIRECTIONS = 320


def normal(rows, dimension, seed=0):
    return np.random.default_rng(seed).standard_normal((rows, dimension), np.float32)


def susy_shaped(rows):
    """Synthetic points with the shape and concentration of the SUSY set."""
    return factor_model(rows, 0.49).astype(np.float32)


def on_cpu(call):
    with dask.config.set({"distkern.device": "cpu"}):
        return call()


def keops_gaussian(keops, x, y, weights, scale):
    exponent = keops.LazyTensor(y[:, None] / scale).sqdist(keops.LazyTensor(x[None] / scale)) / -2
    return (exponent.exp() @ weights[:, None])[:, 0]


def exact(rows, _):
    keops, xp = peer("pykeops.numpy"), current_device().xp
    table = Table("exact Gaussian", "d", "pairs/s", "on the card", "error", "PyKeOps / ours (target: 3 in float32)")
    for dtype, dimension in [*((np.float32, d) for d in (3, 16, 32, 64, 128, 784)), (np.float64, 16)]:
        count, scale = rows(400_000 if dimension <= 128 else 100_000), (2 * dimension) ** 0.5
        x, y, weights = (
            normal(count, dimension).astype(dtype),
            normal(count, dimension, 1).astype(dtype),
            np.ones(count, dtype),
        )
        call = partial(dk.kernel_sum, kernel=dk.Gaussian(scale))
        ours, result = timed(partial(call, x, y, weights))
        resident, _ = timed(partial(call, *map(xp.asarray, (x, y, weights))))
        error = relative_error(result.values[:100], on_cpu(partial(call, x, y[:100].astype(np.float64))).values)
        theirs = keops and timed(partial(keops_gaussian, keops, x, y, weights, scale))[0]
        table.row(dtype.__name__, dimension, count**2 / ours, count**2 / resident, error, theirs and theirs / ours)


def torch_gaussian(library, x, y, scale):
    import torch

    fastsum = library.Fastsum(x.shape[1], kernel="Gauss", slicing_mode="orthogonal", device="cuda")
    directions = make_directions(DIRECTIONS, x.shape[1], "distance", np.random.default_rng(0))

    def run():
        arrays = (x, y, np.ones(len(x)), directions)
        *points, xis = (torch.tensor(array, dtype=torch.float32, device="cuda") for array in arrays)
        return fastsum(*points, scale, xis).cpu().numpy()

    return run


def sliced(rows, data):
    library, base, rng = peer("simple_torch_NFFT"), dataset(data, "letter"), np.random.default_rng(0)
    base = 2 * normal(20_000, 16) if base is None else base
    table = Table("sliced, N = M", "seconds", "error", "simple_torch_NFFT / ours (target: 5)", "its error")
    for count in map(rows, (20_000, 200_000, 1_000_000)):
        x, y = jittered(base, count, rng), jittered(base, count, rng)
        kernel = dk.Gaussian(median_distance(x[:1000]))
        expected = on_cpu(partial(dk.kernel_sum, x, y[:1000], kernel=kernel)).values
        ours, result = timed(partial(dk.kernel_sum, x, y, kernel=kernel, method=dk.Sliced(DIRECTIONS, "distance")))
        cells = [count, ours, relative_error(result.values[:1000], expected)]
        if library:
            theirs, values = timed(torch_gaussian(library, x, y, kernel.scale))
            cells += [theirs / ours, relative_error(values[:1000], expected)]
        table.row(*cells)


def distortion(rows, _):
    points, scattered = susy_shaped(rows(500_000)), normal(rows(500_000), 18)
    table = Table(f"S·ω, {len(points)} x 18", "seconds (target: 0.5 on an H100)")
    table.row("independent columns", timed(lambda: dk.distortion(scattered, kernel=NARROW))[0])
    table.row("SUSY-shaped", timed(lambda: dk.distortion(points, kernel=NARROW))[0])
    with tempfile.TemporaryDirectory() as folder:
        store = zarr.create_array(folder, data=points, chunks=(50_000, 18))
        table.row("SUSY-shaped, from Zarr", timed(lambda: dk.distortion(store, kernel=NARROW))[0])


def flow(rows, _):
    xp, count = current_device().xp, rows(50_000)
    particles, target = xp.asarray(normal(count, 3072)), xp.asarray(normal(count, 3072, 1) / 2)
    run = partial(dk.mmd_flow, particles, target, kernel=dk.Riesz(), method=dk.Sliced(1000, "iid"))
    # The difference leaves out what a flow does only once.
    few, many = (timed(partial(run, steps=steps), repeats=2)[0] for steps in (1, 6))
    Table("energy flow, on the card", "seconds a step (target: 0.1 on an H100)").row(
        f"{count} x 3072", (many - few) / 5
    )


def quadrature(rows, _):
    points = susy_shaped(rows(500_000))
    table = Table("quadrature and spectrum", "seconds (target: 60 in all on an H100)")

    def stage(name, call):
        seconds, result = timed(call, repeats=1, warm=False)
        table.row(name, seconds)
        return result

    found = stage(f"sparsify {len(points)} x 18, κ = 0.3", lambda: dk.sparsify(points, kernel=NARROW, mass=0.3))
    size = min(7000, len(found.indices) * 7 // 20)
    merged = stage(f"merge {len(found.indices)} points to {size}", lambda: found.merge(size))
    spectrum = dk.KernelSpectrum(min(300, size), kernel=NARROW, landmarks=merged, extraction="quadrature", rtol=None)
    stage(f"{spectrum.n_components} eigenpairs", lambda: spectrum.fit(points))
    stage("all four eigenvalues", lambda: spectrum.geometric_eigenvalues(points))


PARTS = {part.__name__: part for part in (exact, sliced, distortion, flow, quadrature)}


def main():
    settings = options(__doc__, part="all")
    if current_device().name != "cuda":
        print("There is no GPU here, so nothing was measured.")
        return
    for name, part in PARTS.items():
        if settings.part in ("all", name):
            part(lambda rows: rows // 20 if settings.quick else rows, settings.data)


if __name__ == "__main__":
    main()
