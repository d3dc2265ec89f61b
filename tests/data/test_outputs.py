import dask.config
import numpy as np
import pytest
import zarr

import distkern as dk
from tests import oracle

KERNEL = dk.Gaussian(1)


@pytest.mark.usefixtures("small_budget")
@pytest.mark.parametrize("columns", [(), (1,), (3,)])
def test_out_is_a_plain_read_only_array_with_the_same_bits(columns, tmp_path, rng):
    arguments = rng.normal(size=(300, 2)), rng.normal(size=(4000, 2)), rng.normal(size=(300, *columns))
    result = dk.kernel_sum(*arguments, kernel=KERNEL, out=tmp_path / "out")
    stored = zarr.open_array(tmp_path / "out", mode="r")
    assert result.values.read_only
    assert stored.attrs["distkern"]["complete"]
    assert stored.shape == (4000, *columns)
    np.testing.assert_array_equal(stored, dk.kernel_sum(*arguments, kernel=KERNEL).values)


@pytest.mark.usefixtures("small_budget")
@pytest.mark.parametrize("layout", [{"chunks": (100,)}, {"chunks": (30,), "shards": (900,)}])
def test_writes_follow_the_chunks_of_a_given_array(layout, tmp_path, rng):
    sources, targets = rng.normal(size=50), rng.normal(size=9001)
    out = zarr.create_array(tmp_path, shape=(9001,), dtype="f8", **layout)
    dk.kernel_sum(sources, targets, kernel=KERNEL, out=out)
    np.testing.assert_allclose(out, oracle.sums(KERNEL, sources, targets))


def test_nothing_is_overwritten_unasked(store, tmp_path):
    points, old = store(np.arange(1.0, 4)), store(np.ones(2), "old")
    with pytest.raises(FileExistsError, match="overwrite=True"):
        dk.kernel_sum(points, kernel=KERNEL, out=old)
    assert dk.kernel_sum(points, kernel=KERNEL, out=old, overwrite=True).values.shape == (3,)
    for out in (points, tmp_path, f"{points}/inside"):
        with pytest.raises(ValueError, match="overlaps the input"):
            dk.kernel_sum(points, kernel=KERNEL, out=out, overwrite=True)
    with pytest.raises(FileExistsError, match="not Zarr data"):
        dk.kernel_sum([1], kernel=KERNEL, out=tmp_path, overwrite=True)
    np.testing.assert_array_equal(zarr.open_array(points, mode="r"), [1, 2, 3])


def test_a_failed_job_leaves_an_output_that_says_so(tmp_path):
    with pytest.raises(FloatingPointError):
        dk.kernel_sum([0], [1, 9], kernel=dk.Radial(lambda r: np.sqrt(5 - r)), out=tmp_path)
    assert not zarr.open_array(tmp_path, mode="r").attrs["distkern"]["complete"]
    with pytest.raises(ValueError, match="incomplete"):
        dk.kernel_sum(tmp_path, kernel=KERNEL)


def test_a_result_too_large_for_memory_names_out(tmp_path):
    huge = zarr.create_array(tmp_path, shape=(10**13, 1), chunks=(10**6, 1), dtype="f4")
    with pytest.raises(MemoryError, match="out="):
        dk.kernel_sum([0], huge, kernel=KERNEL)
    with dask.config.set({"distkern.result-limit": "1kB"}), pytest.raises(MemoryError, match="out="):
        dk.kernel_sum(np.arange(200), kernel=KERNEL)
