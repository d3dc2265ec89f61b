import pickle

import dask.config
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.decomposition import KernelPCA
from sklearn.utils.estimator_checks import check_estimator

import distkern as dk
from distkern.checks import ConvergenceWarning
from distkern.devices.cpu import near_sums
from distkern.quadrature import eigenpairs
from distkern.spectral import operator, probes
from distkern.spectral.landmarks import NAMES
from tests import oracle


@pytest.fixture
def points(rng):
    return rng.normal(size=(600, 3)) * [1, 0.8, 0.6]


@pytest.fixture
def as_if_large(monkeypatch):
    """Gives small inputs the sampled probes and the float32 passes of large ones."""
    monkeypatch.setattr(probes, "ALL_ROWS", 100)
    monkeypatch.setattr(probes, "LEAST_PROBES", 200)
    monkeypatch.setattr(operator, "_FEWEST_SINGLE_ROWS", 100)


def check(spectrum, points, weights=None, rtol=None):
    """Holds a fitted estimator to the dense operator, and returns the true eigenvalues and residuals."""
    weights = np.full(len(points), 1 / len(points)) if weights is None else weights / weights.sum()
    matrix = oracle.matrix(spectrum.kernel_, points, points)
    if spectrum.center:
        means = matrix @ weights
        matrix += weights @ means - means - means[:, None]
    values, found = spectrum.transform(points), spectrum.eigenvalues_
    exact = np.linalg.eigvalsh(np.sqrt(np.outer(weights, weights)) * matrix)[::-1][: len(found)]
    residuals = np.sqrt(weights @ (matrix @ (weights[:, None] * values) - found * values) ** 2) / found
    np.testing.assert_allclose(values.T @ (weights[:, None] * values), spectrum.gram_, atol=2e-5)
    np.testing.assert_allclose(spectrum.gram_.diagonal(), 1, atol=1e-9)
    assert np.all((spectrum.eigenvalue_bounds_[:, 0] <= exact) & (exact <= spectrum.eigenvalue_bounds_[:, 1]))
    assert np.all(values[weights > 0].max(axis=0) >= -0.9999 * values[weights > 0].min(axis=0))
    if spectrum.n_probes_ >= np.count_nonzero(weights):
        np.testing.assert_allclose(spectrum.residuals_, residuals, rtol=1e-2, atol=2e-5)
    if rtol is not None:
        assert residuals.max() <= rtol
        np.testing.assert_allclose(found, exact, rtol=2 * rtol)
    return exact, residuals


@pytest.mark.parametrize("extraction", ["ritz", "quadrature"])
@pytest.mark.parametrize("landmarks", NAMES)
def test_every_choice_of_landmarks_is_honest_and_can_be_refined(points, landmarks, extraction):
    options = {"kernel": dk.Gaussian(0.8), "landmarks": landmarks, "extraction": extraction, "n_landmarks": 40}
    rough = dk.KernelSpectrum(6, rtol=None, **options).fit(points)
    exact, residuals = check(rough, points)
    assert (rough.n_passes_, len(rough.landmarks_) <= 40, residuals.max() > 1e-3) == (0, True, True)
    np.testing.assert_allclose(rough.eigenvalues_, exact, rtol=0.4)
    check(dk.KernelSpectrum(6, rtol=1e-5, **options).fit(points), points, rtol=1e-5)


@settings(max_examples=15)
@given(st.integers(0, 1000), st.sampled_from([0.15, 0.6, 3]), st.booleans(), st.sampled_from([None, 12]))
def test_weights_centring_and_bandwidths_meet_the_tolerance(seed, scale, center, count):
    rng = np.random.default_rng(seed)
    points, weights = rng.standard_t(4, size=(350, 2)), rng.exponential(size=350) * (rng.random(350) < 0.9)
    kernel = [dk.Gaussian, dk.Laplace, dk.Cauchy][seed % 3](scale)
    spectrum = dk.KernelSpectrum(7, kernel=kernel, center=center, n_landmarks=count, rtol=1e-3)
    check(spectrum.fit(points, sample_weight=weights), points, weights, 1e-3)
    four = spectrum.geometric_eigenvalues(points, weights)
    assert (np.diff(four) / four[:, 1:]).min() > -1e-9
    np.testing.assert_allclose(four, np.tile(spectrum.eigenvalues_, (4, 1)).T, rtol=1e-2)


@pytest.mark.parametrize("center", [False, True])
def test_probes_certify_a_wide_kernel_without_a_pass(rng, as_if_large, center, device):
    points = rng.standard_t(5, size=(1500, 3))
    spectrum = dk.KernelSpectrum(8, kernel=dk.Gaussian(2), center=center, n_landmarks=120).fit(points)
    exact, residuals = check(spectrum, points, rtol=1e-2)
    assert np.abs(spectrum.eigenvalues_ - exact).max() < (exact - spectrum.eigenvalue_bounds_[:, 0]).max() / 2
    assert (spectrum.n_passes_, spectrum.n_probes_ < 750) == (0, True)
    np.testing.assert_allclose(spectrum.residuals_, residuals, rtol=0.4)


def test_a_narrow_kernel_is_refined_in_float32(rng, as_if_large, device):
    points = (rng.normal(size=(1200, 3)) + 1000).astype(np.float32)
    spectrum = dk.KernelSpectrum(24, kernel=dk.Gaussian(0.2)).fit(points)
    check(spectrum, points, rtol=1e-2)
    assert spectrum.n_passes_ > 1


@pytest.mark.parametrize("scale", [0.3, 1.5])
def test_a_cluster_without_landmarks_is_found(points, scale):
    points[:40] = 50 + points[:40] / 100
    spectrum = dk.KernelSpectrum(5, kernel=dk.Gaussian(scale), landmarks=points[40:]).fit(points)
    assert np.abs(check(spectrum, points, rtol=1e-2)[0] - 40 / 600).min() < 1e-3


def test_centring_gives_kernel_pca(points, rng):
    spectrum = dk.KernelSpectrum(5, kernel=dk.Gaussian(1), center=True, n_landmarks=20, rtol=1e-8).fit(points)
    peer, queries = KernelPCA(5, kernel="rbf", gamma=0.5, eigen_solver="dense").fit(points), rng.normal(size=(50, 3))
    scores, expected = spectrum.transform(queries) * np.sqrt(spectrum.eigenvalues_), peer.transform(queries)
    np.testing.assert_allclose(len(points) * spectrum.eigenvalues_, peer.eigenvalues_, rtol=1e-10)
    np.testing.assert_allclose(scores * np.sign((scores * expected).sum(axis=0)), expected, atol=1e-6)


def test_duplicates_and_low_rank_give_zeros_past_the_rank(points):
    repeated = np.repeat(points[:3], 200, axis=0)
    spectrum = dk.KernelSpectrum(5, kernel=dk.Gaussian(1)).fit(repeated)
    exact = np.linalg.eigvalsh(oracle.matrix(dk.Gaussian(1), points[:3], points[:3]))[::-1] / 3
    np.testing.assert_allclose(spectrum.eigenvalues_, [*exact, 0, 0], atol=1e-13)
    np.testing.assert_allclose(spectrum.geometric_eigenvalues(repeated).T, [[*exact, 0, 0]] * 4, atol=1e-13)
    assert not spectrum.transform(points)[:, 3:].any()
    assert not dk.KernelSpectrum(kernel=dk.Gaussian(1), center=True).fit_transform(np.ones((9, 2))).any()


def test_a_diagonal_kernel_matrix_gives_equal_eigenvalues_and_a_warning():
    with pytest.warns(UserWarning, match="bandwidth"):
        spectrum = dk.KernelSpectrum(4, kernel=dk.Gaussian(1)).fit([[0], [1000], [2000], [3000]])
    np.testing.assert_allclose(4 * spectrum.eigenvalues_, 1)


def test_a_missed_tolerance_is_never_silent(points):
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        dk.KernelSpectrum(5, kernel=dk.Gaussian(0.2), n_landmarks=5, max_iter=1).fit(points)
    with pytest.warns(ConvergenceWarning, match="rounding"):
        dk.KernelSpectrum(30, kernel=dk.Gaussian(40)).fit(points)


def test_many_landmarks_are_compressed_to_their_leading_directions(points, small_budget, monkeypatch):
    monkeypatch.setattr(eigenpairs, "_DENSE_NODES", 100)
    quadrature = dk.sparsify(points, kernel=dk.Gaussian(0.5), mass=0.9)
    assert len(quadrature) > 200
    for rtol in (None, 1e-4):
        spectrum = dk.KernelSpectrum(4, kernel=quadrature.kernel, landmarks=quadrature, rtol=rtol).fit(points)
        check(spectrum, points, rtol=rtol or 0.1)


def test_stores_workers_and_scratch_change_no_bit(rng, store, cluster, tmp_path):
    points, scratch = rng.normal(size=(1400, 3)), tmp_path / "scratch"
    scratch.mkdir()
    path, spectrum = store(points, chunks=(350, 3)), dk.KernelSpectrum(10, kernel=dk.Gaussian(0.5), n_landmarks=60)
    with dask.config.set({"distkern.memory": "700kB", "distkern.scratch": str(scratch)}):
        remote = spectrum.fit(path).transform(path, out=tmp_path / "values.zarr")[:]
        assert spectrum.n_passes_ > 1
        with dask.config.set(scheduler="sync"):
            np.testing.assert_array_equal(spectrum.fit_transform(path), remote)
    assert not list(scratch.rglob("zarr.json"))
    check(spectrum, points, rtol=1e-2)


@pytest.mark.parametrize("landmarks", ["auto", "result", "array"])
def test_a_saved_estimator_keeps_its_values_and_column_names(points, tmp_path, landmarks):
    frame, kernel = pd.DataFrame(points, columns=["a", "b", "c"]), dk.Gaussian(0.7)
    landmarks = {"auto": "auto", "result": dk.thin(points, 20, kernel=kernel), "array": points[:20]}[landmarks]
    spectrum = dk.KernelSpectrum(3, kernel=kernel, landmarks=landmarks, center=True).fit(frame)
    spectrum.save(tmp_path / "s.zarr")
    for copy in (dk.load(tmp_path / "s.zarr"), pickle.loads(pickle.dumps(spectrum))):
        np.testing.assert_array_equal(copy.transform(frame[["c", "a", "b"]]), spectrum.transform(points))
        np.testing.assert_array_equal(copy.geometric_eigenvalues(frame), spectrum.geometric_eigenvalues(points))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"kernel": dk.ThinPlate()}, "not positive definite"),
        ({"n_components": 0}, "n_components"),
        ({"landmarks": "kmeans"}, "landmarks must be one of"),
        ({"landmarks": np.ones((4, 2))}, "same number of columns"),
        ({"landmarks": np.ones((4, 3)), "rtol": None}, "only 1 of the 2"),
        ({"extraction": "exact"}, "extraction"),
        ({"rtol": 0}, "rtol"),
        ({"n_landmarks": 1}, "at least n_components"),
    ],
)
def test_bad_options_are_named(points, options, message):
    with pytest.raises(ValueError, match=message):
        dk.KernelSpectrum(**options).fit(points)


def test_scikit_learn_accepts_it():
    check_estimator(dk.KernelSpectrum(), on_skip=None)


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 1e-4), (np.float64, 1e-10)])
@pytest.mark.parametrize("columns", [33, 170])
def test_near_sums_leave_out_just_the_small_pairs(rng, dtype, tolerance, columns):
    sources, targets = rng.normal(size=(701, 3)).astype(dtype), rng.normal(size=(530, 3)).astype(dtype)
    kernel, weights = dk.Gaussian([0.2, 0.3, 0.25]), rng.normal(size=(701, columns))
    matrix, found = (
        oracle.matrix(kernel, targets, sources),
        near_sums.near_sums(kernel, sources, targets, weights, tolerance, 1e-3),
    )
    np.testing.assert_allclose(found, (matrix * (matrix > 1e-3)) @ weights, atol=10 * tolerance)
