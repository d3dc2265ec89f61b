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
