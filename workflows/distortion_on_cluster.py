"""Densities and S·ω for every row of a Zarr store, on two worker processes.

python workflows/distortion_on_cluster.py POINTS.zarr RESULTS_FOLDER
"""

import sys
from pathlib import Path

from distributed import Client

import distkern as dk


def main(points, folder):
    kernel = dk.Gaussian("median")
    print(dk.plan(points, kernel=kernel, rtol=1e-3, out=folder / "distortion.zarr"))
    result = dk.distortion(points, kernel=kernel, rtol=1e-3, out=folder / "distortion.zarr")
    print(f"S·ω by {result.method}, with a relative error of {result.error:.1e}")
    scores = dk.KernelDensity().fit(points).score_samples(points, out=folder / "log_density.zarr")
    print(f"log densities of the first rows: {scores[:3]}")


if __name__ == "__main__":
    with Client(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0"):
        main(sys.argv[1], Path(sys.argv[2]))
