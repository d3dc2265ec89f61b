import io
import re

import numpy as np
import pandas as pd
import pytest
import zarr
from click.testing import CliRunner

import distkern as dk
from distkern.cli import main
from distkern.demo import fourier as demo
from workflows import classify_table, regression_table, sparse_fft_table


def run(line, code=0):
    result = CliRunner().invoke(main, line.split())
    assert result.exit_code == code, result.output or result.exception
    return result


@pytest.fixture
def table(rng, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    x, town = rng.random(400), rng.choice(["a, b", "007", "Zürich"], 400)
    frame = pd.DataFrame({"x": x, "town": town, "gap": np.where(x < 0.2, np.nan, rng.random(400))})
    frame["price"] = 3 * x + (town == "007")
    frame["kind"] = np.where(town == "007", "01", np.where(x < 0.5, "=1+1", "1"))
    frame.to_csv("t.csv", index=False)
    return frame


def test_regression_on_a_file_with_text_and_blanks(table):
    table.assign(price=table.price.mask(table.index < 3)).to_parquet("t.parquet")
    result = run("fit t.parquet --target price --ignore kind -o m.zarr")
    assert "Left out 3 rows" in result.stderr
    assert "Read as categories: 'town'" in result.stdout
    run("predict m.zarr t.csv -o p.csv")
    np.testing.assert_allclose(pd.read_csv("p.csv").prediction, table.price, atol=0.02)
    table[table.town == "007"].to_csv("codes.csv", index=False)
    printed = np.loadtxt(io.StringIO(run("predict m.zarr codes.csv").stdout))
    np.testing.assert_allclose(printed, table.price[table.town == "007"], atol=0.02)


def test_labels_stay_text(table):
    run("fit t.csv --target kind --columns x,town -o m.zarr")
    assert dk.load("m.zarr").feature_names_in_.tolist() == ["x", "town"]
    run("predict m.zarr t.csv -o p.parquet --probabilities")
    found = pd.read_parquet("p.parquet")
    assert list(found) == ["prediction", "p_01", "p_1", "p_=1+1"]
    assert np.mean(found.prediction == table.kind) > 0.95
    assert set(run("predict m.zarr t.csv").stdout.split()) == {'"prediction"', '"01"', '"1"', '"\'=1+1"'}


def test_a_store_holds_its_target_in_a_column(table, store):
    path = store(np.column_stack([table.x > 0.5, table.x, table.gap]))
    run(f"fit {path} --target 0 --task classification -o m.zarr")
    run(f"predict m.zarr {path} --columns 1,2 -o p.zarr")
    assert np.mean(zarr.open_array("p.zarr")[:] == (table.x > 0.5)) > 0.97
    run(f"fit {path} --target 1 -o r.zarr")
    assert dk.load("r.zarr").predict([[1, 0.5]]) == pytest.approx([0.75], abs=0.1)


def test_mistakes_are_named_and_nothing_is_lost(table):
    assert "lacks the columns ['cost']" in run("fit t.csv --target cost -o m.zarr", 1).stderr
    assert "holds text" in run("fit t.csv --target kind --task regression -o m.zarr", 1).stderr
    run("fit t.csv --target price -o t.csv --overwrite", 1)
    run("fit t.csv --target price --terms 5 -o m.zarr")
    assert "already exists" in run("fit t.csv --target x -o m.zarr", 1).stderr
    assert "overlaps" in run("predict m.zarr t.csv -o m.zarr --overwrite", 1).stderr
    assert "x" in dk.load("m.zarr").feature_names_in_
    assert len(pd.read_csv("t.csv")) == 400


def test_workflows(capsys):
    sparse_fft_table.main(1)
    errors = [float(line.split()[-1]) for line in capsys.readouterr().out.splitlines()[1:]]
    assert max(errors[1:]) <= errors[0]
    regression_table.main(2000, 60)
    one_pass, sweeps = map(float, re.findall(r"error (\S+)", capsys.readouterr().out))
    assert sweeps < min(one_pass, 0.4)
    classify_table.main(*classify_table.example())
    assert float(re.search(r"sparse Fourier +\S+ +(\S+)", capsys.readouterr().out)[1]) > 0.9


def test_the_demo_step(rng, store, tmp_path):
    patches = np.round(rng.random((20_000, 16)) * 4 + rng.random((20_000, 1)) * 12).astype(np.float32)
    first, second = demo.run(store(patches), tmp_path)
    assert float(re.search(r"(\S+) exactly", first)[1]) <= 0.02
    assert float(re.search(r"RMSE (\S+)", second)[1]) < 1.5
