"""The Fourier, landmark and feature sums at sizes that the caller gives."""

import numpy as np
import pytest

import distkern as dk
from distkern.sums import UnreachableError
from distkern.sums.fourier.transforms import Transform, gather_modes, spread_modes
from tests import oracle


def run(method, kernel, sources, targets=None, weights=None, **options):
    result = dk.kernel_sum(sources, targets, weights, kernel=kernel, method=method, **options)
    return result, oracle.relative_error(result.values, oracle.sums(kernel, sources, targets, weights))


@pytest.mark.usefixtures("device")
def test_the_fourier_sum_takes_every_kernel(kernel, rng):
    points = rng.normal(size=(330, 2))
    points[5] = points[6]
    result, error = run(dk.Fourier(40), kernel, points, None, rng.normal(size=330))
    assert result.method == "fourier"
    assert error < 1e-5


@pytest.mark.parametrize("seed", range(3))
def test_a_pole_whose_errors_probes_cannot_judge_gets_a_near_field(seed):
    points, weights = np.random.default_rng(seed).normal(size=(2, 20_000))
    result = dk.kernel_sum(points, None, weights, kernel=dk.Riesz(-0.25), method="fourier", rtol=0.1)
    assert "near_radius" in result.details


@pytest.mark.parametrize(
    ("kernel", "dimension"),
    [(dk.Riesz(-3), 1), (dk.Laplace(0.3), 1), (dk.Logarithmic(), 2), (dk.Riesz(-3), 2), (dk.Riesz(-1), 3)],
    ids=str,
)
def test_the_near_field_corrects_poles_and_cusps(kernel, dimension, rng):
    sources, targets = rng.random((2, 700, dimension))
    targets[:3] = sources[:3] + np.array([[0], [1e-3], [1e-5]])
    weights = rng.normal(size=(700, 2))
    corrected, plain = (run(dk.Fourier(16, near), kernel, sources, targets, weights)[1] for near in (True, False))
    assert corrected < min(1e-4, plain / 100)


@pytest.mark.usefixtures("small_budget")
def test_the_near_field_reads_its_sources_in_blocks(store, rng):
    sources, weights = rng.normal(size=(5000, 1)), rng.normal(size=5000)
    sources[77] = 1e6
    stored = store(sources, chunks=(700, 1)), sources[:300], store(weights, "weights")
    values = dk.kernel_sum(*stored, kernel=dk.Riesz(-1), method=dk.Fourier(200)).values
    np.testing.assert_allclose(values, oracle.sums(dk.Riesz(-1), sources, sources[:300], weights), rtol=1e-3, atol=1e-2)


@pytest.mark.parametrize(("modes", "oversampling"), [((21,), 2.0), ((9, 13), 1.25), ((5, 7, 9), 2.0)])
def test_the_grid_for_other_devices_gives_finufft_s_modes(modes, oversampling, rng):
    transform, angles = Transform(modes, 1e-7, oversampling), rng.uniform(-3, 3, (len(modes), 50))
    weights = rng.normal(size=(50, 2))
    expected = transform.to_modes(angles, weights)
    assert oracle.relative_error(spread_modes(transform, np, angles, weights), expected) < 2e-6
    values = transform.to_points(angles, iter(expected))
    assert oracle.relative_error(gather_modes(transform, np, angles, iter(expected)), values) < 2e-6


@pytest.mark.usefixtures("device")
def test_landmarks_take_every_bounded_kernel(kernel, rng):
    sources, targets = rng.normal(size=(2, 400, 2)) / 2
    if kernel.roughness <= 0:
        with pytest.raises(UnreachableError, match=r"infinite where points meet.*auto"):
            run(dk.Landmarks(100), kernel, sources)
        return
    result, error = run(dk.Landmarks(100), kernel, sources, targets, rng.random(400))
    assert error < 1e-2
    assert error / 3 - 1e-9 < result.error < 3 * error + 1e-9


@pytest.mark.parametrize("kernel", [dk.Laplace(1), dk.Riesz(), dk.Riesz(3), dk.ThinPlate()], ids=str)
def test_landmarks_at_every_point_are_exact_despite_repeats_and_a_constant_column(kernel, rng):
    points = np.column_stack([rng.normal(size=(90, 2)), np.full(90, 7.0)]).repeat(2, axis=0)
    result, error = run(dk.Landmarks(500), kernel, points, None, rng.normal(size=(180, 2)))
    assert result.details["landmarks"] <= 90
    assert error < 1e-8


@pytest.mark.usefixtures("device")
@pytest.mark.parametrize("kernel", [dk.Gaussian("median"), dk.Laplace("median"), dk.Riesz()], ids=str)
def test_slicing_the_residual_cuts_the_error_threefold(kernel, rng):
    sources, targets = rng.normal(size=(2000, 120)), rng.normal(size=(200, 120))
    methods = dk.Sliced(64), dk.Landmarks(256, directions=64)
    exact = dk.kernel_sum(sources, targets, kernel=kernel).values
    plain, residual = (
        oracle.relative_error(dk.kernel_sum(sources, targets, kernel=kernel, method=method), exact)
        for method in methods
    )
    assert residual < plain / 3


@pytest.mark.usefixtures("device")
@pytest.mark.parametrize("design", ["iid", "orthogonal", "sobol"])
def test_features_converge_for_every_positive_definite_kernel(kernel, design, rng):
    sources, targets = rng.normal(size=(2, 100, 3)) / 2
    if isinstance(kernel, dk.Radial):
        kernel = dk.Radial(kernel.function, positive_definite=True)
    if not kernel.positive_definite:
        with pytest.raises(UnreachableError, match=r"positive definite.*sliced"):
            run(dk.Features(64, design), kernel, sources)
        return
    result, error = run(dk.Features(4096, design), kernel, sources, targets)
    assert error < (4e-3 if design == "sobol" else 4e-2)
    assert result.error == pytest.approx(error, rel=0.01)


def test_features_take_a_squared_kernel(rng):
    points, kernel = rng.normal(size=(100, 3)), dk.Matern(2, 1.5)
    expected = (oracle.matrix(kernel, points, points) ** 2).mean(axis=1)
    assert oracle.relative_error(dk.distortion(points, kernel=kernel, method=dk.Features(4096)), expected) < 1e-2


@pytest.mark.parametrize(
    "method", [dk.Fourier(24), dk.Landmarks(200), dk.Landmarks(64, 32), dk.Features(4096)], ids=str
)
def test_offsets_scales_and_far_points(method, rng):
    scale = np.array([1e-3, 50.0])
    sources, targets = 1e6 + rng.normal(size=(2, 500, 2)) * scale
    sources[17], targets[33] = 1e9, -1e20
    assert run(method, dk.Gaussian(2 * scale), sources, targets, rng.random((500, 3)))[1] < 3e-3


@pytest.mark.parametrize(
    "method", ["sliced", "fourier", "landmarks", "features", dk.Fourier(8), dk.Landmarks(8, 8)], ids=str
)
@pytest.mark.parametrize(
    ("sources", "targets"), [([5.0], None), ([2.0, 2.0, 2.0], None), ([[0, 0], [1, 1]], None), ([0, 1, 2], [7.0])]
)
def test_tiny_and_degenerate_input(method, sources, targets):
    assert run(method, dk.Gaussian(3), sources, targets)[1] < 1e-3


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: dk.Landmarks(0), "count"),
        (lambda: dk.Landmarks(8, -1), "directions"),
        (lambda: dk.Features(2.5), "count"),
        (lambda: dk.Features(design="distance"), "iid, orthogonal, sobol"),
        (lambda: dk.Fourier(0), "modes"),
        (lambda: dk.kernel_sum(np.eye(4), kernel=dk.Gaussian(1), method="fourier"), "at most 3 columns"),
    ],
)
def test_bad_sizes_are_named(make, message):
    with pytest.raises(ValueError, match=message):
        make()


@pytest.mark.parametrize("method", [dk.Fourier(10_000), dk.Landmarks(10_000)], ids=str)
def test_a_size_past_the_budget_is_refused(method, rng):
    with pytest.raises(MemoryError, match=r"distkern\.memory"):
        dk.kernel_sum(rng.normal(size=(10_000, 3)), kernel=dk.Gaussian(1), method=method)


@pytest.mark.parametrize(
    ("kernel", "method"),
    [(dk.Epanechnikov(1), "sliced"), (dk.Epanechnikov(1), "landmarks"), (dk.Riesz(), "features")],
    ids=str,
)
def test_an_unsuitable_kernel_is_refused_before_the_store_is_read(kernel, method, store):
    with pytest.raises(ValueError, match='"exact"'):
        dk.kernel_sum(store(np.full((50, 4), np.nan)), kernel=kernel, method=method)
