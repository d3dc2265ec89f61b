"""A drift test: two draws of the same rows, then with one column of the second shifted."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from distkern.data import as_points
from distkern.discrepancy import mmd, mmd_test
from distkern.engine import take
from distkern.kernels import Gaussian, Riesz


def run(store: str, folder: Path) -> Iterator[str]:
    points = as_points(store)
    old, new = np.split(take(points, np.random.default_rng(0).permutation(len(points))[:3000]), 2)
    drifted = new + 2 * np.eye(points.dimension, dtype=new.dtype)[0]
    same, shifted = (mmd_test(old, rows, kernel=Gaussian("median")).pvalue for rows in (new, drifted))
    yield f"drift test, 1500 rows a side: p = {same:.3f} for the same rows, {shifted:.3f} with one column shifted by 2"
    exact, quick = (mmd(store, drifted, kernel=Riesz(), rtol=rtol) for rtol in (None, 0.05))
    yield (
        f"energy distance from the whole store: {exact.squared:.4f}; with rtol=0.05 it reports an error of "
        f"{quick.error:.1e}, and is off by {abs(quick.squared / exact.squared - 1):.1e}"
    )
