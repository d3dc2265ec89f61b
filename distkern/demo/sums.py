"""The main job: S·ω from one Zarr store into another."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from distkern.kernels import Gaussian
from distkern.quadrature.distortion import distortion
from distkern.sums import Sliced


def run(store: str, folder: Path) -> Iterator[str]:
    kernel = Gaussian("median")
    exact = np.asarray(distortion(store, kernel=kernel, out=folder / "distortion.zarr"))
    yield f"exact S·ω: {len(exact) ** 2:.1e} pairs, values from {exact.min():.4f} to {exact.max():.4f}"
    sliced = distortion(store, kernel=kernel, method=Sliced(320), out=folder / "sliced.zarr")
    error = np.linalg.norm(np.asarray(sliced) - exact) / np.linalg.norm(exact)
    yield f"sliced, 320 directions: reports an error of {sliced.error:.1e}; over all rows it is {error:.1e}"
