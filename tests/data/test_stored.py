from pathlib import Path

import numpy as np
import pytest
import zarr

import distkern as dk
from tests import oracle

KERNEL = dk.Gaussian(1)
LAYOUTS = {"v3": {}, "v2": {"zarr_format": 2}, "sharded": {"shards": (12,)}}


def test_a_wrong_path_is_named_and_not_created(tmp_path):
    with pytest.raises(FileNotFoundError, match="typo"):
        dk.kernel_sum(tmp_path / "typo.zarr", kernel=KERNEL)
    assert not list(tmp_path.iterdir())


def test_a_group_lists_its_arrays(tmp_path):
    zarr.create_group(tmp_path).create_array("cloud", data=np.ones(3))
    with pytest.raises(ValueError, match="cloud"):
        dk.kernel_sum(tmp_path, kernel=KERNEL)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dtype", [np.float32, np.int16])
def test_an_absent_chunk_is_an_error_unless_it_is_declared_to_be_fill(layout, dtype, store):
    points = np.repeat([5, 0, 5], 4).astype(dtype)
    path = store(points, chunks=(4,), **LAYOUTS[layout])
    with pytest.raises(OSError, match=r'rows 4 to 7.*missing_chunks="fill"'):
        dk.kernel_sum(path, kernel=KERNEL)
    np.testing.assert_allclose(
        dk.kernel_sum(path, kernel=KERNEL, missing_chunks="fill"), oracle.sums(KERNEL, points), rtol=1e-5
    )


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_stored_chunk_of_zeros_is_data(layout, store):
    points = np.repeat([5.0, 0, 5], 4)
    path = store(points, chunks=(4,), config={"write_empty_chunks": True}, **LAYOUTS[layout])
    np.testing.assert_allclose(dk.kernel_sum(path, kernel=KERNEL), oracle.sums(KERNEL, points))


@pytest.mark.parametrize("damage", [Path.unlink, lambda path: path.write_bytes(b"\1" + path.read_bytes()[1:])])
def test_damage_to_an_output_is_never_read_as_numbers(damage, tmp_path):
    out = tmp_path / "sums.zarr"
    dk.kernel_sum(np.full(12, 5), kernel=KERNEL, out=out)
    damage(out / "c" / "0")
    with pytest.raises(OSError, match=r"chunk \(0,\)"):
        dk.kernel_sum(out, kernel=KERNEL, missing_chunks="fill")


@pytest.mark.parametrize("method", ["exact", dk.Sliced(16)])
def test_a_bad_stored_row_is_found_before_an_old_result_is_replaced(method, store, rng):
    points = rng.normal(size=(900, 2))
    old = store(np.arange(3.0), "old")
    points[801, 1] = np.nan
    with pytest.raises(ValueError, match="row 801, column 1"):
        dk.kernel_sum(points[:9], store(points, chunks=(100, 2)), kernel=KERNEL, method=method, out=old, overwrite=True)
    np.testing.assert_array_equal(zarr.open_array(old, mode="r"), np.arange(3.0))
