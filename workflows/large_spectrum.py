"""Sparsify a large store, merge, extend the eigenvectors and check them, as in Gauthier and Suykens (2018).

python workflows/large_spectrum.py POINTS.zarr RESULTS_FOLDER [SCALE [MASS [NODES [PAIRS]]]]

The defaults are theirs, for 500,000 standardised points in 18 dimensions.
"""

import sys
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np

import distkern as dk


@contextmanager
def phase(name):
    wall, cpu = time.perf_counter(), time.process_time()
    yield
    print(f"[{name}: {time.perf_counter() - wall:.1f} s, {time.process_time() - cpu:.1f} s of CPU]", flush=True)


def main(points, folder, scale=0.2**0.5, mass=0.3, nodes=7000, pairs=300):
    kernel = dk.Gaussian(scale)
    with phase("S·ω"):
        term = dk.distortion(points, kernel=kernel, out=folder / "distortion.zarr")
    with phase("quadratic program"):
        full = dk.sparsify(points, kernel=kernel, mass=mass, distortion=term, tol=1e-9)
        print(f"{full}, in {full.details['iterations']} passes")
    with phase("merging"):
        merged = full.merge(int(nodes), strategy="weak")
        print(f"{len(merged)} nodes; the discrepancy rises by {merged.discrepancy / full.discrepancy - 1:.2%}")
        merged.save(folder / "quadrature.zarr")
    with phase("eigenvectors"):
        spectrum = dk.KernelSpectrum(int(pairs), kernel=kernel, landmarks=merged, extraction="quadrature", rtol=None)
        spectrum.fit(points).save(folder / "spectrum.zarr")
        print(f"orthogonality test: {spectrum.orthogonality_:.3g}")
    with phase("four eigenvalues"):
        four = spectrum.geometric_eigenvalues(points)
        print(f"the first: {four[0]}\nthe last: {four[-1]}")
        print(f"least (λ1/λ2)²: {np.min(four[:, 0] / four[:, 1]) ** 2:.4f}")
        print(f"least (λ3/λ4)²: {np.min(four[:, 2] / four[:, 3]) ** 2:.4f}")
        np.savetxt(folder / "eigenvalues.csv", four, delimiter=",")
    return four


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]), *map(float, sys.argv[3:]))
