import dask.array as da
import dask.config
import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr

import distkern as dk
from tests import oracle

KERNEL = dk.Laplace(1)
FORMS = {
    "lists": lambda x, store: x.tolist(),
    "fortran": lambda x, store: np.asfortranarray(x),
    "big-endian": lambda x, store: x.astype(">f8"),
    "frame": lambda x, store: pd.DataFrame(x),
    "nullable": lambda x, store: pd.DataFrame(x).astype("Float64"),
    "xarray": lambda x, store: xr.DataArray(x),
    "dask": lambda x, store: da.from_array(x, chunks=(7, 2)),
    "lazy xarray": lambda x, store: xr.DataArray(da.from_array(x, chunks=9)),
    "zarr path": lambda x, store: store(x, chunks=(7, 2)),
    "zarr array": lambda x, store: zarr.open_array(store(x), mode="r"),
    "zarr v2": lambda x, store: store(x, chunks=(7, 3), zarr_format=2),
    "zarr sharded": lambda x, store: store(x, chunks=(5, 3), shards=(20, 3)),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_points_gives_the_same(form, store, rng):
    points = rng.normal(size=(50, 3))
    np.testing.assert_allclose(dk.kernel_sum(FORMS[form](points, store), kernel=KERNEL), oracle.sums(KERNEL, points))


def test_a_large_dask_array_is_staged_and_cleared_away(tmp_path, rng):
    points = rng.normal(size=(700_000, 4))
    with dask.config.set({"distkern.memory": "20MB", "distkern.scratch": str(tmp_path)}):
        values = dk.kernel_sum(da.from_array(points, chunks=30_001), points[:2], kernel=KERNEL).values
    np.testing.assert_allclose(values, oracle.sums(KERNEL, points, points[:2]))
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]


@pytest.mark.parametrize("derive", [lambda array: array, lambda array: 2 * array[1:]])
def test_the_store_behind_a_dask_array_is_guarded(derive, store):
    path = store(np.repeat([5.0, 0, 5], 4), chunks=(4,))
    points = derive(da.from_zarr(path))
    with pytest.raises(OSError, match='missing_chunks="fill"'):
        dk.kernel_sum(points, kernel=KERNEL)
    with pytest.raises(ValueError, match="overlaps the input"):
        dk.kernel_sum(points, kernel=KERNEL, missing_chunks="fill", out=path, overwrite=True)
    values = dk.kernel_sum(points, kernel=KERNEL, missing_chunks="fill")
    np.testing.assert_allclose(values, oracle.sums(KERNEL, points.compute()))


def test_the_weights_of_an_archive_are_never_its_points(tmp_path):
    np.savez(tmp_path / "both.npz", X=np.eye(3), weights=[1, 2, 3])
    np.savez(tmp_path / "unnamed.npz", X=np.eye(3), w=[1, 2, 3])
    values = dk.kernel_sum(tmp_path / "both.npz", None, tmp_path / "both.npz", kernel=KERNEL)
    np.testing.assert_allclose(values, oracle.sums(KERNEL, np.eye(3), None, [1, 2, 3]))
    with pytest.raises(ValueError, match="named weights"):
        dk.kernel_sum(np.eye(3), None, tmp_path / "unnamed.npz", kernel=KERNEL)


def test_columns_are_matched_by_name(rng):
    frame = pd.DataFrame(rng.normal(size=(20, 3)), columns=list("abc"))
    np.testing.assert_allclose(dk.kernel_sum(frame, frame[list("cab")], kernel=KERNEL), oracle.sums(KERNEL, frame))
    with pytest.raises(ValueError, match=r"lacks the columns \['b'\]"):
        dk.kernel_sum(frame, frame.rename(columns={"b": "x"}), kernel=KERNEL)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([[0, 1], [2, np.nan]],), "sources has a NaN at row 1, column 1"),
        (([0], [1, np.inf]), "targets has an infinity at row 1, column 0"),
        (([0, 1], None, [np.nan, 1]), "weights has a NaN at row 0"),
        ((np.ma.masked_equal([1, 9], 9),), "NaN at row 1"),
        ((pd.DataFrame({"a": [1, 2], "b": pd.array([1, None], "Int64")}),), r"row 1, column 1 \('b'\)"),
        ((pd.DataFrame({"a": [1], "city": ["Bern"]}),), "Column 'city'"),
        ((np.empty((0, 3)),), "sources has no rows"),
        ((np.zeros((2, 2, 2)),), r"shape \(2, 2, 2\)"),
        (([[1, 2], [3]],), "rows of one length"),
        (([1j],), "real numbers"),
        (([[0.5, 2**60], [0.5, 2**60 + 1]],), "float64 cannot hold at row 1, column 1"),
        ((pd.DataFrame({"t": [2**60, 2**60 + 1], "x": [1e30, 0]}),), "float64 cannot hold at row 1, column 0"),
        (([2**60, 2**60 + 1],), "float64 cannot hold at row 1"),
        ((np.zeros((4, 2)), np.zeros((5, 3))), r"\(5, 3\).*\(4, 2\)"),
        ((np.zeros((4, 2)), None, np.ones(3)), r"\(3,\).*\(4, 2\)"),
    ],
)
def test_bad_input_is_named(arguments, message):
    with pytest.raises((ValueError, TypeError), match=message):
        dk.kernel_sum(*arguments, kernel=KERNEL)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "fast"}, "method must be"),
        ({"rtol": -1}, "rtol"),
        ({"kernel": "gaussian"}, "kernel object"),
        ({"rtoll": 1}, "rtoll"),
    ],
)
def test_a_bad_option_is_named(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        dk.kernel_sum([0, 1], **{"kernel": KERNEL, **options})
