"""The sparse FFT of a function of ten variables, and a regression on the store."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from distkern.data import as_points
from distkern.engine import take
from distkern.fourier import sparse_fft
from distkern.fourier.bspline import bspline, bspline_error
from distkern.fourier.estimators import SparseFourierRegressor

_PIXEL, _TESTED = 5, 5000


def run(store: str, folder: Path) -> Iterator[str]:
    p = sparse_fft(bspline, 10, rtol=0.02, batch=1000)
    p.save(folder / "polynomial.zarr", overwrite=True)
    yield (
        f"{len(p)} Fourier terms of a function of 10 variables from {p.samples} samples: "
        f"error {p.error:.2g} as estimated, {bspline_error(p.frequencies, p.coefficients):.2g} exactly"
    )
    patches = as_points(store)
    rows = take(patches, np.arange(4 * _TESTED))
    X, y = np.delete(rows, _PIXEL, axis=1), rows[:, _PIXEL]
    model = SparseFourierRegressor(60, basis="cosine", max_degree=4).fit(X[_TESTED:], y[_TESTED:])
    model.save(folder / "model.zarr", overwrite=True)
    others = [pixel for pixel in range(patches.dimension) if pixel != _PIXEL]
    values = model.predict(patches.reordered(others), out=folder / "pixel.zarr", overwrite=True)
    leading = sorted(others[axis] for axis in np.argsort(-model.feature_importances_)[:4])
    error = np.sqrt(np.mean((values[:_TESTED] - y[:_TESTED]) ** 2))
    yield (
        f"pixel {_PIXEL} from the others by {len(model.terms_)} terms, mostly from pixels {leading}: "
        f"RMSE {error:.2f} on unseen patches, against {y.std():.2f} for the mean"
    )
