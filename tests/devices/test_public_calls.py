"""Each public call gives on the GPU what it gives on the CPU, from NumPy and from CuPy input."""

from functools import cache

import dask.config
import numpy as np
import pytest

import distkern as dk
from distkern.arrays import on_gpu, to_host
from distkern.devices import current_device
from tests import oracle

pytestmark = pytest.mark.parametrize("device", ["emulated", "cuda"], indirect=True)

KERNEL = dk.Gaussian(2.0)
X, Y = np.random.default_rng(0).normal(size=(2, 300, 3)).astype(np.float32)
X[7], Y[9] = 25, -20
W = np.random.default_rng(1).random(300)


def summed(method, function="kernel_sum", kernel=KERNEL):
    return lambda x, y, w: getattr(dk, function)(x, y, w, kernel=kernel, method=method, rtol=1e-2).values


def density(method):
    return lambda x, y, w: dk.KernelDensity(bandwidth=2.0, method=method).fit(x, sample_weight=w).score_samples(y)


def flow(kernel, method="auto"):
    return lambda x, y, w: dk.mmd_flow(x, y, kernel=kernel, steps=2, method=method).points


def spectrum(x, y, w):
    return dk.KernelSpectrum(3, kernel=KERNEL, rtol=1e-4).fit(x).transform(y)


def polynomial(x, y, w):
    return dk.TrigonometricPolynomial(np.array([[1, 0, -2], [3, 5, 0]]), np.array([1, 2j]))(x % 1)


# These give rows of the input, or one for each, and so CuPy for CuPy.
ROW_CALLS = {
    **{f"sum-{method}": summed(method) for method in ("exact", "auto", "sliced", "fourier", "landmarks")},
    "sum-features": summed(dk.Features(64)),
    "sum-fourier-cusp": summed("fourier", kernel=dk.Laplace(2.0)),
    "sum-finufft-slices": summed(dk.Sliced(8, grid_rtol=1e-9)),
    **{
        f"gradient-{method}": summed(method, "kernel_gradient")
        for method in ("exact", "sliced", "fourier", "landmarks")
    },
    "gradient-features": summed(dk.Features(64), "kernel_gradient"),
    "distortion": lambda x, y, w: dk.distortion(x, kernel=KERNEL, weights=w).values,
    **{f"density-{method}": density(method) for method in ("auto", "exact", "sliced", "index")},
    "density-leave-one-out": lambda x, y, w: dk.KernelDensity().fit(x).loo_score_samples(),
    "flow": flow(KERNEL),
    "flow-energy": flow(dk.Riesz(), dk.Sliced(8)),
    "spectrum": spectrum,
    "polynomial": polynomial,
    "operator": lambda x, y, w: dk.KernelOperator(x, kernel=KERNEL) @ w,
    "quadrature-weights": lambda x, y, w: dk.sparsify(x, kernel=KERNEL, mass=0.3).merge(3).rescaled().weights,
    "quadrature-points": lambda x, y, w: dk.sparsify(x, kernel=KERNEL, mass=0.3).merge(3).points,
}
CALLS = ROW_CALLS | {
    "mmd": lambda x, y, w: dk.mmd(x, y, kernel=KERNEL, x_weights=w).squared,
    "mmd-approximate": lambda x, y, w: dk.mmd(x, y + 1, kernel=dk.Riesz(), rtol=1e-2).squared,
    "mmd-test": lambda x, y, w: dk.mmd_test(x, y, kernel=KERNEL, permutations=19).pvalue,
    "mmd-test-landmarks": lambda x, y, w: (
        dk.mmd_test(x, y, kernel=KERNEL, permutations=19, method="landmarks", landmarks=16).pvalue
    ),
    "thin": lambda x, y, w: dk.thin(x, 16, kernel=KERNEL).mmd,
    "thin-weighted": lambda x, y, w: dk.thin(x, 16, kernel=KERNEL, weights=w, weighted=True).mmd,
    "sparsify": lambda x, y, w: dk.sparsify(x, kernel=KERNEL, weights=w / W.sum(), mass=0.8).merge(10).discrepancy,
}


@cache
def on_cpu(name):
    with dask.config.set({"distkern.device": "cpu"}):
        return CALLS[name](X, Y, W)


@pytest.mark.parametrize("name", CALLS)
@pytest.mark.parametrize("resident", [False, True], ids=["numpy", "cupy"])
def test_the_gpu_agrees_with_the_cpu(device, name, resident):
    place = current_device().xp.asarray if resident else np.asarray
    values = CALLS[name](place(X), place(Y), place(W))
    assert oracle.relative_error(to_host(values), on_cpu(name)) < 2e-2
    if name in ROW_CALLS:
        assert on_gpu(values) == resident


@pytest.mark.usefixtures("small_budget")
def test_from_store_to_store_in_many_blocks(device, store, tmp_path, rng):
    sources, targets = rng.normal(size=(2, 4000, 3)).astype(np.float32)
    values = dk.kernel_sum(
        store(sources, chunks=(500, 3)), targets[:50], kernel=KERNEL, out=tmp_path / "out.zarr"
    ).values
    np.testing.assert_allclose(values[:], oracle.sums(KERNEL, sources, targets[:50]), rtol=1e-4)


@pytest.mark.parametrize("name", ["sum-exact", "sum-sliced", "density-auto", "flow-energy"])
def test_cupy_input_on_the_cpu(device, name):
    arrays = [current_device().xp.asarray(array) for array in (X, Y, W)]
    with dask.config.set({"distkern.device": "cpu"}):
        assert oracle.relative_error(to_host(CALLS[name](*arrays)), on_cpu(name)) < 1e-5
