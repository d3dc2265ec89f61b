import numpy as np
import pytest

import distkern as dk
from tests import oracle

pytestmark = pytest.mark.usefixtures("device")


def dense_gradient(kernel, sources, targets, weights):
    """By a central difference of the oracle's profile."""
    r, dimension = oracle.distances(kernel, targets, sources), sources.shape[1]
    above, below = (oracle.profile(kernel, r * (1 + step), dimension) for step in (1e-5, -1e-5))
    slopes = np.divide(above - below, 2e-5 * r * r, out=np.zeros_like(r), where=r > 0) * weights
    return np.einsum("mn,mnd->md", slopes, targets[:, None] - sources) / np.square(getattr(kernel, "scale", 1.0))


@pytest.mark.parametrize(("dtype", "bound"), [(np.float32, 1e-4), (np.float64, 1e-6)])
def test_every_kernel_has_a_gradient_that_is_finite_where_points_meet(kernel, dtype, bound, rng):
    points, weights = rng.normal(size=(70, 3)).astype(dtype), rng.normal(size=70)
    points[5] = points[6]
    result = dk.kernel_gradient(points, None, weights, kernel=kernel)
    assert (result.method, result.error) == ("exact", 0)
    assert oracle.relative_error(result.values, dense_gradient(kernel, *[points.astype(float)] * 2, weights)) < bound


@pytest.mark.parametrize(
    "method",
    ["sliced", "fourier", "landmarks", "features", dk.Sliced(24, grid_rtol=1e-9), dk.Landmarks(32, 24)],
    ids=str,
)
def test_every_method_has_a_gradient(method, rng):
    kernel, (sources, targets) = dk.Gaussian([1.5, 30]), rng.normal(size=(2, 500, 2)) * [1, 20]
    sources[3], targets[4], weights = 1e4, [0, 200], rng.random(500)
    result = dk.kernel_gradient(sources, targets, weights, kernel=kernel, method=method, rtol=3e-3)
    error = oracle.relative_error(result.values, dense_gradient(kernel, sources, targets, weights))
    assert error < 3e-3
    assert error / 2 - 1e-6 < result.error < 2 * error + 1e-6


@pytest.mark.parametrize(
    ("kernel", "method", "dimension", "rtol"),
    [
        (dk.Riesz(), "sliced", 30, 5e-2),
        (dk.Riesz(), "landmarks", 30, 5e-2),
        (dk.ThinPlate(), "landmarks", 3, 1e-2),
        (dk.Riesz(-1), "fourier", 2, 1e-5),
        (dk.Laplace(1), "fourier", 1, 1e-5),
        (dk.Epanechnikov(0.5), "fourier", 2, 1e-5),
    ],
    ids=str,
)
def test_rough_kernels_meet_rtol_with_repeated_points(kernel, method, dimension, rtol, rng):
    points = rng.normal(size=(400, dimension))
    points[:10] = points[10:20]
    values = dk.kernel_gradient(points, kernel=kernel, method=method, rtol=rtol).values
    assert oracle.relative_error(values, dense_gradient(kernel, points, points, 1.0)) < rtol


def test_a_gradient_streams_into_a_store(tmp_path):
    result = dk.kernel_gradient([0, 0, 1], kernel=dk.Riesz(), out=tmp_path / "out.zarr")
    np.testing.assert_array_equal(result.values[:], [[1], [1], [-2]])


def test_several_weight_columns_are_refused():
    with pytest.raises(ValueError, match=r"\(3, 2\).*\(3,\)"):
        dk.kernel_gradient([0, 1, 2], None, np.ones((3, 2)), kernel=dk.Riesz())
