import numpy as np
import pytest
import zarr

import distkern as dk
from tests import oracle
from workflows import distortion_on_cluster


@pytest.mark.usefixtures("cluster")
def test_the_workflow_writes_both_results(store, tmp_path, rng):
    points = rng.normal(size=(500, 3))
    distortion_on_cluster.main(store(points), tmp_path)
    kernel = dk.Gaussian(np.median(oracle.distances(None, points, points)[np.triu_indices(500, 1)]))
    expected = (oracle.matrix(kernel, points, points) ** 2).mean(axis=1)
    assert oracle.relative_error(zarr.open_array(tmp_path / "distortion.zarr", mode="r"), expected) < 1e-3
    assert np.isfinite(zarr.open_array(tmp_path / "log_density.zarr", mode="r")[:]).all()
