import pytest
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
