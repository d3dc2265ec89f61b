import numpy as np
import pytest

import distkern as dk
from tests import oracle

pytestmark = pytest.mark.usefixtures("device")


def run(kernel, sources, targets=None, weights=None, method=None, **options):
    result = dk.kernel_sum(sources, targets, weights, kernel=kernel, method=method or dk.Sliced(64), **options)
    return result, oracle.relative_error(result.values, oracle.sums(kernel, sources, targets, weights))


def test_every_kernel_converges_and_reports_its_error(kernel, rng):
    result, error = run(kernel, rng.normal(size=(400, 3)), rng.normal(size=(400, 3)), rng.random(400))
    assert result.method == "sliced"
    assert error < 5e-3
    assert error / 2 < result.error < 2 * error


@pytest.mark.parametrize(("dimension", "bound"), [(1, 1e-5), (2, 1e-5), (4, 1e-3), (16, 2e-2), (200, 5e-2)])
def test_dimensions_scales_and_weight_columns(dimension, bound, rng):
    scale = rng.uniform(1, 1000, dimension)
    points = 1e8 + rng.normal(size=(300, dimension)) * scale
    _, error = run(dk.Gaussian(scale * (2 * dimension) ** 0.5), points, None, rng.random((300, 3)))
    assert error < bound


def test_finufft_reaches_high_accuracy(rng):
    result, error = run(dk.Gaussian(1), rng.normal(size=(300, 2)), method=dk.Sliced(48, grid_rtol=1e-11))
    assert result.details["grid"] == "finufft"
    assert error < 1e-10


def test_the_sum_is_unbiased(rng):
    sources, targets, kernel = rng.normal(size=(300, 8)), rng.normal(size=(300, 8)), dk.Laplace(3)
    runs = [
        dk.kernel_sum(sources, targets, kernel=kernel, method=dk.Sliced(8, "iid"), random_state=seed)
        for seed in range(64)
    ]
    errors = [
        oracle.relative_error(values, oracle.sums(kernel, sources, targets))
        for values in (runs[0], np.mean(runs, axis=0))
    ]
    assert errors[1] < errors[0] / 4


@pytest.mark.parametrize("kernel", [dk.Gaussian(2), dk.Laplace(2), dk.Riesz()], ids=str)
@pytest.mark.parametrize("distance", [1e3, 1e30])
def test_a_far_outlier_spoils_nothing(kernel, distance, rng):
    sources, targets = rng.normal(size=(2, 500, 3))
    sources[17], targets[33] = distance, -distance
    result, _ = run(kernel, sources, targets)
    np.testing.assert_allclose(result.values, oracle.sums(kernel, sources, targets), rtol=2e-3)


def test_many_far_sources_wrap_around_the_grid(rng):
    sources = rng.normal(size=(4000, 6))
    sources[::8] *= 3000
    _, error = run(dk.Gaussian(3), sources, rng.normal(size=(300, 6)), method=dk.Sliced(256))
    assert error < 3e-3


@pytest.mark.parametrize("points", [[5.0], [2.0, 2.0, 2.0], [[0, 0], [1, 1]]])
def test_tiny_and_degenerate_input(points):
    assert run(dk.Gaussian(1), points)[1] < 1e-4


def test_a_kernel_that_cannot_be_sliced_names_exact(rng):
    with pytest.raises(ValueError, match='"exact"'):
        run(dk.Epanechnikov(1), rng.normal(size=(50, 4)))


@pytest.mark.parametrize("method", ["exact", dk.Sliced(64)])
def test_distortion_is_the_mean_squared_kernel(method, rng):
    points, kernel = rng.normal(size=(300, 2)), dk.Matern(1.5, 1.5)
    squared, weights = oracle.matrix(kernel, points, points) ** 2, rng.random(300)
    np.testing.assert_allclose(dk.distortion(points, kernel=kernel, method=method), squared.mean(axis=1), rtol=1e-4)
    np.testing.assert_allclose(
        dk.distortion(points, kernel=kernel, weights=weights, method=method), squared @ weights, rtol=1e-4
    )


def test_no_error_at_all_is_out_of_reach(rng):
    with pytest.raises(dk.UnreachableError, match='"exact"'):
        run(dk.Gaussian(1), rng.normal(size=(50, 4)), method="sliced", rtol=0)
