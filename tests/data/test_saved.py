from dataclasses import dataclass
from typing import Any

import numpy as np
import pytest
import zarr

import distkern as dk
from distkern.data import Saveable


@dataclass
class Holder(Saveable, kind="test.holder"):
    value: Any


@pytest.mark.parametrize(
    "value",
    [
        None,
        np.inf,
        "=1+1",
        (1, 2.5, True),
        {"array": 1, "a/b": np.zeros((3, 2), np.int32)},
        np.empty((0, 4)),
        np.array([0j, 1j]),
        dk.Matern([1, 2], 2.5).squared(),
        dk.SlicedLaplace(1).resolved(3),
        Holder(3),
    ],
    ids=repr,
)
def test_values_come_back(value, tmp_path):
    Holder(value).save(tmp_path)
    np.testing.assert_equal(dk.load(tmp_path).value, value)


def test_a_stored_sum_is_saved_whole(tmp_path):
    result = dk.kernel_sum([0, 1, 2], kernel=dk.Gaussian(1), out=tmp_path / "out")
    result.save(tmp_path / "saved")
    np.testing.assert_array_equal(dk.load(tmp_path / "saved"), result)
    with pytest.raises(ValueError, match="overlaps"):
        result.save(tmp_path / "out", overwrite=True)


def test_a_result_never_replaces_points(store):
    path = store(np.ones(3))
    with pytest.raises(FileExistsError, match="holds points"):
        Holder(1).save(path, overwrite=True)
    np.testing.assert_array_equal(zarr.open_array(path, mode="r"), np.ones(3))


def test_code_is_never_stored(tmp_path):
    kernel = dk.Radial(np.cos)
    Holder(kernel).save(tmp_path)
    with pytest.raises(ValueError, match="kernel="):
        dk.load(tmp_path)
    assert dk.load(tmp_path, kernel=kernel).value is kernel


def test_a_lost_chunk_or_a_newer_format_is_refused(tmp_path):
    Holder(np.arange(5)).save(tmp_path)
    (tmp_path / "value" / "c" / "0").unlink()
    with pytest.raises(OSError, match="0 of its 1 chunks"):
        dk.load(tmp_path)
    group = zarr.open_group(tmp_path, mode="r+")
    group.attrs["distkern"] = {**group.attrs["distkern"], "format": 99}
    with pytest.raises(ValueError, match="Upgrade distkern"):
        dk.load(tmp_path)
