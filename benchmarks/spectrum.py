"""The top 50 eigenpairs against PyKeOps with scipy's eigsh, and against scikit-learn's Nystroem at equal time.

With --large FOLDER, runs workflows/large_spectrum.py there on 500,000 x 18 synthetic points instead.
"""

import runpy
import time
from pathlib import Path

import numpy as np
import zarr
from scipy import linalg
from scipy.sparse.linalg import LinearOperator, eigsh
from sklearn.kernel_approximation import Nystroem

import distkern as dk
from benchmarks.harness import Table, dataset, options, peer, timed
from benchmarks.quadrature import factor_model, standardised

PAIRS, RTOL = 50, 1e-2
# eigsh is counted on this many rows, and PyKeOps timed on this many targets. Both are scaled up.
SUBSET = 5000


def keops_seconds(keops, points, scale):
    """The number of products that eigsh needs, times the time of one."""
    scaled = points / np.float32(scale * 2**0.5)

    def product(targets, sources):
        matrix = (-keops.LazyTensor(targets[:, None]).sqdist(keops.LazyTensor(sources[None]))).exp()
        return lambda vector: matrix @ vector.astype(np.float32)[:, None]

    few, calls = scaled[:SUBSET], []
    small, full = product(few, few), product(few, scaled)
    eigsh(LinearOperator((len(few),) * 2, lambda v: calls.append(1) or small(v), dtype=np.float32), PAIRS, tol=RTOL)
    return len(calls) * timed(lambda: full(np.ones(len(points))), 1)[0] * len(points) / len(few)


def nystroem(points, scale, landmarks):
    """In float64, since float32 features limit the error to about 1e-4."""
    points, gram = points.astype(np.float64), 0
    features = Nystroem(gamma=0.5 / scale**2, n_components=landmarks, random_state=0).fit(points)
    for block in np.array_split(points, -(-len(points) // 5000)):
        block = features.transform(block)
        gram = gram + block.T @ block
    return linalg.eigvalsh(gram)[::-1][:PAIRS] / len(points)


def nystroem_in(seconds, points, scale):
    """The first run that takes at least so long, with landmarks aimed at that time."""
    landmarks = 300
    while True:
        start = time.perf_counter()
        values = nystroem(points, scale, landmarks)
        taken = time.perf_counter() - start
        if taken >= seconds or landmarks >= len(points):
            return taken, landmarks, values
        landmarks = min(len(points), int(landmarks * max(1.1, 1.05 * (seconds / taken) ** 0.5)))


def compare(arguments):
    rows, cover = 10_000 if arguments.quick else 100_000, dataset(arguments.data, "cover_286k")
    name, points = ("factor model", factor_model(rows, 0.5)) if cover is None else ("forest cover", cover)
    points = standardised(points[np.random.default_rng(0).permutation(len(points))[:rows]]).astype(np.float32)
    median, keops = dk.KernelSpectrum().fit(points[:2000]).kernel_.scale, peer("pykeops.numpy")
    dk.KernelSpectrum(PAIRS, kernel=dk.Gaussian(median / 8)).fit(points[:5000])
    columns = ["seconds", "passes", "residual", "error", "KeOps + eigsh s", "Nystroem s", "landmarks", "error"]
    table = Table(f"{name}, {rows} rows: scale / median", *columns)
    for share in map(float, arguments.scales.split(",")[: 1 if arguments.quick else None]):
        kernel = dk.Gaussian(share * median)
        seconds, found = timed(lambda: dk.KernelSpectrum(PAIRS, kernel=kernel).fit(points), 1, False)  # noqa: B023
        # An eigenvalue's error is about the square of its residual, once a pass over all pairs has refined it.
        exact = dk.KernelSpectrum(PAIRS, kernel=kernel, landmarks=found.landmarks_, rtol=arguments.reference_rtol)
        exact = exact.fit(points).eigenvalues_
        taken, landmarks, values = nystroem_in(seconds, points, kernel.scale)
        errors = [float(np.abs(each / exact - 1).max()) for each in (found.eigenvalues_, values)]
        theirs = keops and keops_seconds(keops, points, kernel.scale)
        ours = (seconds, found.n_passes_, float(found.residuals_.max()), errors[0])
        table.row(share, *ours, theirs, taken, landmarks, errors[1])


def large(folder):
    store = folder / "points.zarr"
    zarr.create_array(store, data=factor_model(500_000, 0.49).astype(np.float32), chunks=(20_000, 18))
    runpy.run_path(str(Path(__file__).parents[1] / "workflows" / "large_spectrum.py"))["main"](store, folder)


if __name__ == "__main__":
    parsed = options(__doc__, scales="1,0.5,0.25", reference_rtol=3e-4, large="")
    large(Path(parsed.large)) if parsed.large else compare(parsed)
