"""Thinning against goodpoints, the rates of each variant, and a store larger than memory.

python -m benchmarks.coresets [--quick] [--data DIR] [--part peer|rates|store] [--largest 9] [--rows 100000000]
"""

import math
import tempfile
import time
from functools import partial

import numpy as np
import zarr

import distkern as dk
from benchmarks.harness import Table, dataset, options, peer, timed, usage
from distkern.coresets.accuracy import measure
from distkern.coresets.evaluators import Compiled
from distkern.coresets.source import Sample, Source
from distkern.data import as_points
from distkern.engine.local_cluster import local_cluster

REAL_SETS = ("mcmc_lotka_volterra", "letter", "shuttle", "cover_286k", "cifar10_resnet18")
CALLS = {"auto": {}, "compress++": {"method": "compress++"}, "weighted": {"weighted": True}}


def rms(values):
    return float(np.sqrt(np.mean(np.square(values), axis=0)))


def mmd_of(X, kernel, indices):
    """Of a peer's rows, which may repeat, measured as `Coreset.mmd` is."""
    rows, counts = np.unique(indices, return_counts=True)
    return measure(Source.open(as_points(X), None), Compiled(kernel), Sample(rows, X[rows], 1.0 * counts), 0, None).mmd


def peer_cases(args):
    """Both sides get the same power of 4 of rows, since goodpoints drops the rest."""
    for power in range(args.smallest, 8 if args.quick else args.largest + 1):
        for dimension in (2, 10) if args.quick else map(int, args.dimensions.split(",")):
            points = np.random.default_rng(0).normal(size=(4**power, dimension))
            yield f"normal 4^{power} x {dimension}", points, dk.Gaussian(math.sqrt(2 * dimension))
    for name in REAL_SETS:
        if (points := dataset(args.data, name)) is not None:
            power = (len(points).bit_length() - 1) // 2
            points = points[np.linspace(0, len(points) - 1, 4**power).astype(int)].astype(np.float64)
            yield f"{name} 4^{power} x {points.shape[1]}", points, dk.thin(points, 1, kernel=dk.Gaussian()).kernel


def against_goodpoints(args):
    compress = peer("goodpoints.compress")
    columns = [f"{name} {what}" for name in CALLS for what in ("s", "speed-up", "MMD")]
    table = Table("points", "seeds", "goodpoints s", "goodpoints MMD", *columns)
    for name, X, kernel in peer_cases(args):
        size, seeds = math.isqrt(len(X)), range(2 if args.quick else max(1, args.seeds * 4**7 // len(X)))
        theirs, cells = None, [None, None]
        if compress:
            width = np.array([2 * kernel.scale**2])
            runs = [
                timed(partial(compress.compresspp_kt, X, b"gaussian", k_params=width, g=4, seed=seed), 1, False)
                for seed in seeds
            ]
            theirs = min(seconds for seconds, _ in runs)
            cells = [theirs, rms([mmd_of(X, kernel, rows) for _, rows in runs])]
        for call in CALLS.values():
            dk.thin(X[:5000], 16, kernel=kernel, **call)
            runs = [
                timed(partial(dk.thin, X, size, kernel=kernel, random_state=seed, **call), 1, False) for seed in seeds
            ]
            ours = min(seconds for seconds, _ in runs)
            cells += [ours, theirs and theirs / ours, rms([coreset.mmd for _, coreset in runs])]
        table.row(name, len(seeds), *cells)


def integrands(X):
    """One function in the kernel's space, two moments, and one that is only continuous."""
    return np.stack([np.exp(-((X - 1) ** 2).sum(1) / 8), X[:, 0], X[:, 0] ** 2, np.exp(-abs(X - 0.5).mean(1))], 1)


def rates(args):
    """The exponent of n in each error, for √n of n normal points in the plane. Random rows have -1/4."""
    gaussian, sizes = dk.Gaussian(2.0), [4**power for power in range(3, 7)]
    calls = [(gaussian, "random", None), (gaussian, "auto", {}), (gaussian, "compress++", {"method": "compress++"})]
    calls += [
        (gaussian, f"kt, {halver}", {"method": "kt", "halver": halver}) for halver in ("self-balancing", "gram-schmidt")
    ]
    for kernel in gaussian, dk.Matern(2.0, 2.5), dk.Cauchy(2.0, 0.5), dk.Laplace(2.0):
        for variant in (
            ("target", "power", "kt+") if isinstance(kernel, dk.Laplace) else ("target", "root", "power", "kt+")
        ):
            power = {"power": 0.75} if variant in ("power", "kt+") else {}
            calls.append((kernel, f"kt, {variant}", {"method": "kt", "variant": variant, **power}))
    table = Table(
        "kernel", "method", f"MMD at n = {sizes[-1]}", "MMD", "a Gaussian bump", "x", "x²", "exp(-‖x - u‖₁ / 2)"
    )
    for kernel, name, call in calls[:: 3 if args.quick else 1]:
        errors = np.zeros((len(sizes), 3 if args.quick else 5 * args.seeds, 5))
        for at, seed in np.ndindex(errors.shape[:2]):
            rng, size = np.random.default_rng([seed, at]), math.isqrt(sizes[at])
            X = rng.normal(size=(sizes[at], 2))
            if call is None:
                rows = rng.choice(len(X), size, replace=False)
            else:
                rows = dk.thin(X, size, kernel=kernel, random_state=seed, **call).indices
            errors[at, seed] = mmd_of(X, kernel, rows), *(integrands(X[rows]).mean(0) - integrands(X).mean(0))
        errors = np.sqrt(np.mean(errors**2, axis=1))
        slopes = np.polyfit(np.log(sizes), np.log(errors), 1)[0]
        table.row(type(kernel).__name__, name, float(errors[-1, 0]), *(f"{slope:.2f}" for slope in slopes))


def from_a_store(args):
    """Two workers of 1 GB thin a growing store of 8 float32 columns."""
    table = Table("rows", "size", "method", "wall s", "core s", "core µs a row", "peak MB a worker", "MMD", "at random")
    largest, size = (300_000, 200) if args.quick else (args.rows, args.size)
    chunk, kernel = 250_000, dk.Gaussian(4.0)
    with tempfile.TemporaryDirectory() as folder, local_cluster(2, "1GB") as client:
        store = zarr.create_array(f"{folder}/points.zarr", shape=(0, 8), chunks=(chunk, 8), dtype="f4")
        for rows in (largest // 100, largest // 10, largest):
            while store.shape[0] < rows:
                rng = np.random.default_rng(store.shape[0])
                store.append(rng.standard_normal((min(chunk, rows - store.shape[0]), 8), np.float32))
            for method in args.methods.split(","):
                before = sum(seconds for seconds, _ in client.run(usage).values()) + time.process_time()
                wall, coreset = timed(partial(dk.thin, store, size, kernel=kernel, method=method), 1, False)
                used = np.array(list(client.run(usage).values()))
                core = used[:, 0].sum() + time.process_time() - before
                quality = (coreset.mmd, coreset.random_mmd) if rows < args.measure_below else (None, None)
                table.row(rows, size, method, wall, core, 1e6 * core / rows, used[:, 1].max(), *quality)


if __name__ == "__main__":
    arguments = options(
        __doc__,
        part="all",
        smallest=7,
        largest=9,
        dimensions="2,10,50",
        seeds=4,
        rows=10**8,
        size=1000,
        methods="auto,compress++",
        measure_below=2 * 10**7,
    )
    for part, run in {"peer": against_goodpoints, "rates": rates, "store": from_a_store}.items():
        if arguments.part in ("all", part):
            run(arguments)
