import json

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import distkern as dk
from distkern.cli import main
from tests import oracle

POINTS = np.array([[0.5, 1], [2, 3.25], [1, 1]])
SUMS = oracle.sums(dk.Gaussian(1), POINTS, POINTS)


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.csv").write_text("name;x;y\nA;0,5;1\nB;2;3,25\nC;1;1\n")

    def invoke(line, status=0):
        result = CliRunner().invoke(main, line.split(), catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result.stderr if status in (1, 2) else result.stdout

    return invoke


@pytest.mark.parametrize(("name", "read"), [("csv", pd.read_csv), ("parquet", pd.read_parquet), ("npy", np.load)])
def test_a_command_reads_a_file_and_writes_one(name, read, run, tmp_path):
    run(f"sum a.csv --scale 1 --out sums.{name}")
    np.testing.assert_allclose(np.ravel(read(f"sums.{name}")), SUMS, rtol=1e-12)
    assert "already exists" in run(f"sum a.csv --out sums.{name}", 1)
    run(f"sum a.csv --scale 1 --weights sums.{name} --out again.{name} --overwrite")
    np.testing.assert_allclose(np.ravel(read(f"again.{name}")), oracle.sums(dk.Gaussian(1), POINTS, POINTS, SUMS))
    assert {path.name for path in tmp_path.iterdir()} == {"a.csv", f"sums.{name}", f"again.{name}"}


def test_an_input_is_never_the_output(run, tmp_path):
    assert "also an input" in run("sum *.csv --out a.csv --overwrite", 1)
    assert "no file at" in run("sum b.csv --out c.csv", 1)
    assert [path.name for path in tmp_path.iterdir()] == ["a.csv"]


def test_columns_are_chosen_in_files_and_stores_but_not_in_weights(run, tmp_path):
    (tmp_path / "w.csv").write_text("w\n1\n1\n1\n")
    run("ingest a.csv a.zarr")
    for points in ("a.csv", "a.zarr"):
        printed = run(f"sum {points} --columns y --scale 1 --weights w.csv").split()
        np.testing.assert_allclose(np.array(printed, float), oracle.sums(dk.Gaussian(1), POINTS[:, 1:], POINTS[:, 1:]))
    assert "lacks the columns ['z']" in run("sum a.csv --columns z", 1)


def test_info_says_whether_a_store_or_result_is_whole(run, store, tmp_path):
    run("ingest a.csv a.zarr --standardize --columns y,x")
    found = json.loads(run("info a.zarr --json --verify"))
    assert (found["complete"], found["shape"], found["columns"]) == (True, [3, 2], ["y", "x"])
    assert 'columns: ["x", "y"]' in run("info a.csv")
    chunk = tmp_path / "a.zarr/c/0/0"
    chunk.write_bytes(chunk.read_bytes()[::-1])
    assert "damaged: Cannot read chunk (0, 0)" in run("info a.zarr --verify", 3)
    chunk.unlink()
    assert "damaged: 0 of 1 chunks" in run("info a.zarr", 3)
    dk.kernel_sum(POINTS, kernel=dk.Gaussian(1)).save("saved.zarr")
    assert {"kind: sums.result", "method: exact", "status: complete"} <= set(
        run("info saved.zarr --verify").split("\n")
    )
    assert "status: unknown: 1 of 2" in run(f"info {store([0.0, 1], chunks=(1,))}")
    assert "no Zarr store" in run("info typo", 1)


@pytest.mark.parametrize("command", ["sum a.csv", "thin a.csv 2"])
def test_a_name_that_promises_another_format_makes_no_folder(command, run, tmp_path):
    assert "named like a file" in run(f"{command} -o result.json", 1)
    assert [path.name for path in tmp_path.iterdir()] == ["a.csv"]
