from pathlib import Path

import numcodecs
import numpy as np
import pytest
import zarr

import distkern as dk
from distkern.data.direct import ChunkFiles, write_rows
from distkern.data.stores import array_options, open_node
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


@pytest.mark.parametrize(
    "layout",
    [{}, {"zarr_format": 2}, {"compressors": zarr.codecs.BloscCodec()}, {"compressors": zarr.codecs.Crc32cCodec()}],
    ids=["zstd", "v2", "blosc", "checksum"],
)
def test_the_direct_reader_gives_zarrs_rows_or_declines(layout, store, rng):
    values = rng.normal(size=(95, 3)).astype(np.float32)
    path = store(values, chunks=(10, 3), **layout)
    files = ChunkFiles.of(open_node(path))
    for start, stop in [(0, 95), (3, 4), (11, 19), (10, 20), (7, 43), (90, 95)]:
        np.testing.assert_array_equal(files.read(start, stop), values[start:stop])
    chunk = Path(path, files.array.metadata.encode_chunk_key((4, 0)))
    chunk.write_bytes(chunk.read_bytes()[:-9])
    assert files.read(35, 45) is None
    with pytest.raises(OSError, match="rows 40 to 49"):
        dk.kernel_sum(path, kernel=KERNEL)


@pytest.mark.parametrize(("start", "stop"), [(0, 25), (10, 20), (20, 25), (5, 15), (10, 14)])
def test_zarr_reads_what_is_written_directly(start, stop, tmp_path, rng):
    expected = rng.normal(size=(25, 2))
    array = zarr.create_array(tmp_path, shape=(25, 2), chunks=(10, 2), **array_options(np.float64))
    array[:] = expected
    expected[start:stop] = rng.normal(size=(stop - start, 2))
    write_rows(array, start, expected[start:stop])
    np.testing.assert_array_equal(zarr.open_array(tmp_path, mode="r"), expected)


@pytest.mark.parametrize("chunks", [(10, 4), (10, 2)])
@pytest.mark.parametrize(
    "layout", [{"compressors": zarr.codecs.BloscCodec()}, {"zarr_format": 2, "compressors": numcodecs.Blosc()}]
)
def test_a_blosc_chunk_that_is_cut_short_is_an_error(layout, chunks, store, rng):
    values = rng.normal(size=(30, 4))
    path = store(values, chunks=chunks, **layout)
    np.testing.assert_allclose(dk.kernel_sum(path, kernel=KERNEL), oracle.sums(KERNEL, values))
    chunk = Path(path, open_node(path).metadata.encode_chunk_key((1, 0)))
    chunk.write_bytes(chunk.read_bytes()[:-3])
    with pytest.raises(OSError, match=r"rows 10 to 19.* of its \d+ bytes"):
        dk.kernel_sum(path, kernel=KERNEL)
