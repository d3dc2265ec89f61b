import gc
import gzip
import tracemalloc

import dask.config
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import zarr
from hypothesis import given
from hypothesis import strategies as st

import distkern as dk
from distkern.data import as_points, as_targets, read_table, write_table

NUMBERS = [[1.5, -2.0], [1234.25, 0.1], [3.0, 7e-5]]
SAVED = {
    "clean": "x,y\n1.5,-2\n1234.25,0.1\n3,7e-5\n",
    "decimal commas": "x;y\n1,5;-2\n1234,25;0,1\n3;7e-5\n",
    "thousands": "x;y\n1,5;\u22122\n1.234,25;0,1\n3;0,00007\n",
    "quoted commas": '"x","y"\n"1,5","-2"\n"1\u00a0234,25","0,1"\n"3","7e-5"\n',
    "tabs": "x\ty\n1.5\t-2\n1,234.25\t0.1\n3\t7e-5",
    "Windows": "\ufeffx,y\r\n1.5,-2\r\n1234.25,0.1\r\n3,7e-5\r\n",
    "a lone CR among CRLF": 'x,y\r\n"1.5",-2\r1234.25,0.1\r\n3,7e-5\r\n',
    "mixed line ends": "x,y\r\n1.5,-2\n1234.25,0.1\r\n3,7e-5\n",
    "empty rows": "\nx , y\n\n1.5, -2\n,\n  \n1234.25, 0.1\n3, 7e-5\n,\n\n",
    "title": "Trial 4\n\nx,y\n1.5,-2\n1234.25,0.1\n3,7e-5\n",
    "padded title": "Trial 4;;\n;;\nx;y;\n1,5;-2;\n1234,25;0,1;\n3;7e-5;\n",
    "title with a delimiter": "Saved on Monday; final\nYear,2024\nx,y\n1.5,-2\n1234.25,0.1\n3,7e-5\n",
    "a dash for no unit": "x,y\n(m),-\n1.5,-2\n1234.25,0.1\n3,7e-5\n",
    "units": "x,y\n(m),(s)\n1.5,-2\n1234.25,0.1\n3,7e-5\n",
    "index and text": ",x,note,y\n0,1.5,\"a\nb\",-2\n1,1234.25,'c,0.1\n2,3,#d',7e-5\n",
    "savetxt": "# x y\n1.5 -2\n1234.25 0.1\n3 7e-5\n",
    "no header": "1.5,-2\n1234.25,0.1\n3,7e-5\n",
    "no header, decimal commas": "1,5;-2,0\n1234,25;0,1\n3,0;0,00007\n",
    "no header, title": "Trial 4\n1.5,-2\n1234.25,0.1\n3,7e-5\n",
}


@pytest.fixture
def file(tmp_path):
    def write(text, name="table.csv"):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return str(tmp_path / name)

    return write


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out.zarr"


def details(array):
    return array.attrs["distkern"]


@pytest.mark.parametrize("form", SAVED)
def test_a_file_as_people_save_it_gives_the_clean_numbers(form, file):
    points = as_points(file(SAVED[form]))
    assert (points.dtype, points.columns) == (np.float64, None if "no header" in form else ("x", "y"))
    assert points.read(0, 3).tolist() == NUMBERS
    assert len(points) == 3


@pytest.mark.parametrize(
    ("text", "option", "expected"),
    [
        ("x;y\n1.234;2\n", {"decimal": ","}, [[1234, 2]]),
        ('x,y\n"1,234",2\n', {"decimal": "."}, [[1234, 2]]),
        ("x\n1,5\n2,5\n", {"decimal": ","}, [[1.5], [2.5]]),
        ("100 200\n300 400\n", {"decimal": "."}, [[100, 200], [300, 400]]),
        ("0,1\n0.5,1.5\n2.5,3.5\n", {"header": 1}, [[0.5, 1.5], [2.5, 3.5]]),
        ("0,1,2\n7,3,9\n4,4,1\n", {"header": 1}, [[7, 3, 9], [4, 4, 1]]),
        ("2019,2020,2021\n7,3,9\n", {"header": 0}, [[2019, 2020, 2021], [7, 3, 9]]),
        ("Depths\n5 m down\n1\n2\n3\n", {"header": 2}, [[1], [2], [3]]),
        ("who,Ada\nname,x\na,1\nb,2\n", {"header": 2}, [[1], [2]]),
        ("é,x\nà,1\n".encode("latin-1"), {"encoding": "latin-1"}, [[1]]),
    ],
)
def test_an_ambiguous_file_is_refused_with_the_option_that_settles_it(text, option, expected, file, out):
    with pytest.raises(ValueError, match=f"{next(iter(option))}="):
        dk.ingest(file(text), out)
    assert not out.exists()
    assert dk.ingest(file(text), out, **option)[:].tolist() == expected


@pytest.mark.parametrize(
    ("ending", "message"),
    [
        ("about 5,2,a\n", "'about 5' at row 3000, column 'x', which is not a number"),
        ("1,inf,a\n", "'inf' at row 3000, column 'y'"),
        ("1700000000000000001,2,a\n", "row 3000, column 'x', which float64 cannot hold"),
        ("1,2,a,4\n", "Row 3000 .* more cells than the header"),
        ('1,2,"a\n1,2,b\n', "quote that is not closed"),
        ("1,,a\n", "blank at row 3000, column 'y'"),
    ],
)
def test_a_bad_row_beyond_the_sample_is_named(ending, message, file, out):
    with pytest.raises(ValueError, match=message):
        dk.ingest(file("x,y,note\n" + "1,2,a\n" * 3000 + ending + "1,2,a\n"), out, blanks="raise")
    assert not out.exists()


@pytest.mark.parametrize("name", ["table.csv", "table.csv.gz"])
@pytest.mark.parametrize(
    ("odd", "read"),
    [("", []), (",", []), ("7,", [[7, np.nan]]), ("7", [[7, np.nan]]), ('"1,234.5",n/a', [[1234.5, np.nan]])],
)
def test_an_odd_row_among_plain_numbers_loses_and_repeats_nothing(odd, read, name, file, out, monkeypatch):
    monkeypatch.setattr("distkern.data.files.plain._BLOCK_BYTES", 4096)
    rows = np.arange(12_000).reshape(-1, 2) / 4
    lines = [f"{x},{y}" for x, y in rows]
    text = "\n".join(["x,y", *lines[:4000], odd, *lines[4000:]]).encode()
    array = dk.ingest(file(gzip.compress(text) if name.endswith("gz") else text, name), out)
    np.testing.assert_array_equal(array[:], [*rows[:4000], *read, *rows[4000:]])


@pytest.mark.parametrize("cell", ["1_0", "inf", "1700000000000000001", "0x10"])
def test_a_bad_cell_among_plain_numbers_is_named(cell, file, out, monkeypatch):
    monkeypatch.setattr("distkern.data.files.plain._BLOCK_BYTES", 4096)
    with pytest.raises(ValueError, match=f"'{cell}' at row 3000, column 'y'"):
        dk.ingest(file("x,y\n" + "1,2\n" * 3000 + f"1,{cell}\n"), out)


@pytest.mark.parametrize("note", ["b", "", '"b,c"', '"b,7\n8,c"', "it's"])
def test_a_text_column_beside_plain_numbers_adds_no_rows(note, file, out, monkeypatch):
    monkeypatch.setattr("distkern.data.files.plain._BLOCK_BYTES", 4096)
    lines = [f"{row},{note if row == 4000 else 'a'},{row / 4}\n" for row in range(6000)]
    array = dk.ingest(file("x,note,y\n" + "".join(lines)), out, ["y", "x"])
    np.testing.assert_array_equal(array[:], np.outer(np.arange(6000), [0.25, 1]))


@pytest.mark.parametrize("read", [as_points, read_table])
def test_a_row_of_totals_is_no_point(read, file):
    rows = "site,x,y\na,1.5,2\nb,2.5,3\nc,1,4\n"
    with pytest.raises(ValueError, match="'Total:', sums the rows above"):
        read(file(rows + "Total:,5,9\n"))
    for last in ("d,5,9", "Total,6,1"):
        assert len(read(file(rows + last))) == 4


def test_dashes_below_the_names_are_not_guessed_at(file, out):
    path = file("x,y\n-,-\n1,2\n3,4\n5,6\n")
    with pytest.raises(ValueError, match="units or a row of blanks"):
        dk.ingest(path, out)
    np.testing.assert_array_equal(dk.ingest(path, out, header=1)[:2], [[np.nan, np.nan], [1, 2]])


def test_a_numeric_header_below_an_empty_line_is_no_data(file, out):
    assert dk.ingest(file("\n0,1\n5,6\n"), out, header=1)[:].tolist() == [[5, 6]]


@pytest.mark.usefixtures("small_budget")
def test_a_store_is_replaced_only_by_a_finished_one(file, out, monkeypatch):
    monkeypatch.setattr("distkern.data.files.delimited.BATCH_CELLS", 4096)
    dk.ingest(file("x\n7\n"), out)
    with pytest.raises(FileExistsError):
        dk.ingest(file("x\n8\n"), out)
    with pytest.raises(ValueError, match="row 20000"):
        dk.ingest(file("x\n" + "1\n" * 20_000 + "end\n"), out, overwrite=True)
    assert zarr.open(out, mode="r")[:].tolist() == [[7]]
    assert {path.name for path in out.parent.iterdir()} == {"out.zarr", "table.csv"}


def test_a_single_column_tells_blanks_from_empty_rows(file, out):
    array = dk.ingest(file('Depths\n""\nx\n1\n\n""\n2\n3\n'), out)
    np.testing.assert_array_equal(array[:, 0], [1, np.nan, 2, 3])


@given(values=st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=1, max_size=9))
def test_numbers_survive_csv_to_the_last_bit(values, tmp_path_factory):
    path = tmp_path_factory.mktemp("round") / "a.csv"
    write_table(path, {"x": values})
    assert as_points(path).read(0, len(values))[:, 0].tolist() == values


def test_every_format_gives_the_same_rows(tmp_path, out, rng, monkeypatch):
    for module in ("arrays", "parquet", "delimited"):
        monkeypatch.setattr(f"distkern.data.files.{module}.BATCH_CELLS", 900)
    values = rng.normal(size=(5000, 3)).astype(np.float32)
    frame = pd.DataFrame(values, columns=["a", "b", "c"], index=np.arange(5000)[::-1] ** 2)
    np.save(tmp_path / "rows.npy", values.astype(">f4"))
    np.save(tmp_path / "columns.npy", np.asfortranarray(values))
    np.save(tmp_path / "records.npy", frame.to_records(index=False))
    np.savez_compressed(tmp_path / "two.npz", y=np.arange(3), X=np.asfortranarray(values))
    frame.assign(note="text").to_parquet(tmp_path / "frame.parquet", row_group_size=700)
    pq.write_table(pa.table({"vector": pa.array(list(values))}), tmp_path / "vectors.parquet")
    (tmp_path / "FRAME [1].CSV.gz").write_bytes(gzip.compress(frame.astype(float).to_csv().encode()))
    for path in list(tmp_path.iterdir()):
        with dask.config.set({"distkern.memory": "100kB"}):
            array = dk.ingest(path, out, overwrite=True)
        np.testing.assert_array_equal(array[:], values, path.name)
        assert array.dtype == (np.float64 if "CSV" in path.name else np.float32)
        assert array.nchunks > 5
        assert array.chunks[1] == 3


def test_damaged_and_unsafe_files_are_refused(tmp_path, out):
    np.save(tmp_path / "objects.npy", np.array([{}], object))
    with pytest.raises(TypeError, match="Python objects"):
        dk.ingest(tmp_path / "objects.npy", out)
    np.save(tmp_path / "a.npy", np.ones((500, 2)))
    np.savez(tmp_path / "a.npz", np.ones((500, 2)))
    pd.DataFrame({"x": np.arange(500)}).to_parquet(tmp_path / "a.parquet")
    for path in tmp_path.glob("a.*"):
        path.write_bytes(path.read_bytes()[:-200])
        with pytest.raises(ValueError, match=path.name):
            dk.ingest(path, out)


def test_a_pattern_is_read_in_natural_order_with_columns_matched_by_name(file, tmp_path, out):
    file("Y;note;x\n6;a;5\n", "part-10.csv")
    file("x,y\n1,2\n", "part-1.csv")
    file("y,x\n4,3\n", "part-2.csv")
    array = dk.ingest(tmp_path / "part-*.csv", out, ["y", "x"])
    assert (array[:].tolist(), details(array)["columns"]) == ([[2, 1], [4, 3], [6, 5]], ["y", "x"])
    assert as_targets(file("x,z,y\n7,,8\n"), as_points(out)).read(0, 1).tolist() == [[8, 7]]
    file("x,z\n1,2\n", "part-11.csv")
    with pytest.raises(ValueError, match=r"part-11.csv lacks the columns \['y'\]"):
        dk.ingest(tmp_path / "part-*.csv", out, overwrite=True)
    assert zarr.open(out, mode="r").shape == (3, 2)


@pytest.mark.parametrize(("blanks", "filler"), [("keep", np.nan), ("mean", 3), (-1, -1)])
def test_blanks_keep_their_rows(blanks, filler, file, out):
    array = dk.ingest(file("x,y\n1,2\n3,n/a\n5,4\n7\n"), out, blanks=blanks)
    np.testing.assert_array_equal(array[:], [[1, 2], [3, filler], [5, 4], [7, filler]])
    assert details(array)["blanks"] == [0, 2]


@pytest.mark.usefixtures("small_budget")
def test_standardising_is_exact_at_a_large_offset_and_carries_over_to_queries(tmp_path, out, rng, monkeypatch):
    monkeypatch.setattr("distkern.data.files.parquet.BATCH_CELLS", 9000)
    frame = pd.DataFrame({"t": 1.7e9 + np.arange(20_000), "x": rng.normal(size=20_000), "same": 0.1})
    frame.to_parquet(tmp_path / "a.parquet")
    frame[["same", "x", "t"]][:5].to_csv(tmp_path / "q.csv", index=False)
    array = dk.ingest(tmp_path / "a.parquet", out, standardize=True)
    np.testing.assert_allclose(array[:, :2], ((frame - frame.mean()) / frame.std(ddof=0))[["t", "x"]], atol=1e-10)
    assert not array[:, 2].any()
    with pytest.raises(ValueError, match="different units"):
        as_targets(tmp_path / "q.csv", as_points(out))
    queries = dk.ingest(tmp_path / "q.csv", tmp_path / "q.zarr", standardize=out)
    np.testing.assert_array_equal(as_targets(queries, as_points(out)).read(0, 5), array[:5])


def test_a_file_beyond_the_budget_passes_through_a_store_that_is_removed(tmp_path, rng, monkeypatch):
    monkeypatch.setattr("distkern.data.files.arrays.BATCH_CELLS", 10_000)
    values, scratch = rng.normal(size=(400_000, 4)), tmp_path / "scratch"
    np.save(tmp_path / "a.npy", values)
    with dask.config.set({"distkern.memory": "1MB", "distkern.scratch": str(scratch)}):
        tracemalloc.start()
        points = as_points(tmp_path / "a.npy")
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < values.nbytes / 3
    np.testing.assert_array_equal(points.read(0, len(points)), values)
    del points
    gc.collect()
    with dask.config.set({"distkern.memory": "1MB", "distkern.scratch": str(scratch)}):
        dk.kernel_sum(tmp_path / "a.npy", values[:1], kernel=dk.Gaussian(1))
    assert not list(scratch.iterdir())


@pytest.mark.parametrize("name", ["a.csv", "a.tsv.gz", "a.parquet"])
def test_text_stays_text(name, tmp_path):
    labels = ["=1+1", "@me", "007", "-1", 'a,"b"', "NA"]
    write_table(tmp_path / name, {"=label": labels, "code": ["007", "1", "2", "3", "4", "5"], "x": [np.nan, *range(5)]})
    table = read_table(tmp_path / name).to_pydict()
    assert (table["=label"], table["code"][0], table["x"]) == (labels, "007", [None, 0, 1, 2, 3, 4])
    assert read_table(tmp_path / name, text=["x"])["x"][2].as_py() == "1"
    if name == "a.csv":
        assert (tmp_path / name).read_text().startswith('"\'=label","code","x"\n"\'=1+1","007",nan\n"\'@me"')
