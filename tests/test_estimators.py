import dask.config
import numpy as np
import pytest
import zarr
from scipy.spatial.distance import pdist
from sklearn.base import clone

import distkern as dk


@pytest.mark.parametrize(
    "name", ["KernelDensity", "KernelSpectrum", "SparseFourierRegressor", "SparseFourierClassifier"]
)
def test_no_estimator_prints_its_credentials(name):
    estimator = clone(getattr(dk, name)(storage_options={"secret": "made-up"}))
    assert "made-up" not in repr(estimator)
    assert estimator.storage_options == {"secret": "made-up"}


@pytest.mark.parametrize("unit", [1e-200, 1e200])
def test_weights_whose_squares_leave_float64_are_refused(unit, rng):
    with pytest.raises(ValueError, match="Rescale"):
        dk.KernelSpectrum(kernel=dk.Gaussian(1)).fit(rng.normal(size=(30, 2)), sample_weight=[unit] * 30)


@pytest.mark.parametrize(
    ("name", "method"),
    [("KernelDensity", "score_samples"), ("KernelSpectrum", "transform"), ("SparseFourierRegressor", "predict")],
)
def test_no_output_replaces_the_store_of_the_fit(name, method, store, rng):
    X = rng.normal(size=(60, 2))
    path = store(X)
    estimator = getattr(dk, name)().fit(path, X[:, 0])
    with pytest.raises(ValueError, match="overlaps the input"):
        getattr(estimator, method)(X[:5], out=path, overwrite=True)
    with pytest.raises(ValueError, match="overlaps the input"):
        estimator.save(path, overwrite=True)
    np.testing.assert_array_equal(zarr.open_array(path, mode="r"), X)


@pytest.mark.parametrize("make", [dk.KernelSpectrum, lambda kernel: dk.KernelDensity(1.0, kernel)])
def test_the_median_rule_takes_sample_weights_as_repeated_rows(make, rng):
    X, counts = rng.normal(size=(40, 2)), rng.integers(4, size=40)
    weighted = make(kernel=dk.Gaussian("median")).fit(X, sample_weight=counts)
    repeated = make(kernel=dk.Gaussian("median")).fit(X.repeat(counts, axis=0))
    assert weighted.kernel_.scale == pytest.approx(repeated.kernel_.scale)


def test_omitted_rows_have_no_part_in_the_median(rng):
    X = rng.normal(size=(40, 2))
    omitting = dk.KernelDensity(1.0, dk.Gaussian("median"), nan_policy="omit").fit([*X, *[[np.nan, 0]] * 60])
    assert omitting.kernel_.scale == pytest.approx(np.median(pdist(X)))


def test_a_density_is_refused_by_the_time_of_the_method_that_would_run(rng):
    X = rng.normal(size=(300_000, 1))
    with dask.config.set({"distkern.time-limit": "1s"}):
        assert np.isfinite(dk.KernelDensity().fit(X).score_samples(X)).all()
        with pytest.raises(ValueError, match="time-limit"):
            dk.KernelDensity(method="exact").fit(X).loo_score_samples()
