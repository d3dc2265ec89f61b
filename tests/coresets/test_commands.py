import io
import runpy
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from click.testing import CliRunner

import distkern as dk
from distkern.cli import main
from distkern.demo import coresets as demo


def thin(*arguments):
    return CliRunner().invoke(main, ["thin", *map(str, arguments)])


def test_it_prints_the_rows_under_their_own_names(rng, tmp_path):
    frame = pd.DataFrame(rng.normal(size=(300, 2)), columns=["height", "weight"])
    frame.to_csv(tmp_path / "people.csv", index=False)
    result = thin(tmp_path / "people.csv", 10, "--weighted", "--scale", 2)
    printed = pd.read_csv(io.StringIO(result.stdout))
    expected = dk.thin(frame, 10, kernel=dk.Gaussian(2), weighted=True)
    assert list(printed) == ["coreset_index", "coreset_weight", "height", "weight"]
    np.testing.assert_allclose(printed, np.column_stack([expected.indices, expected.weights, expected.points]))
    assert f"MMD {expected.mmd:.3g} against {expected.random_mmd:.3g}" in result.stderr


def test_it_saves_and_plots_and_replaces_nothing_unasked(rng, store, tmp_path):
    X, out, plot = rng.normal(size=(300, 2)), tmp_path / "coreset.zarr", tmp_path / "coreset.png"
    arguments = [store(X), 9, "--kernel", "laplace", "--method", "kt", "--variant", "kt+", "--seed", 3]
    assert thin(*arguments, "-o", out, "--plot", plot).exit_code == 0
    expected = dk.thin(X, 9, kernel=dk.Laplace(), method="kt", variant="kt+", random_state=3)
    np.testing.assert_array_equal(dk.load(out).indices, expected.indices)
    assert plot.read_bytes().startswith(b"\x89PNG")
    for taken in ["-o", out], ["--plot", plot]:
        assert "already exists" in thin(*arguments, *taken).stderr
    assert thin(*arguments, "-o", out, "--overwrite", "--no-mmd").stderr == "9 of 300 rows by kt\n"
    assert dk.load(out).accuracy is None


def test_a_bad_size_is_one_clear_line(store):
    result = thin(store(np.arange(1, 6)), 6)
    assert (result.exit_code, "size must be from 1 to 5; got 6" in result.stderr) == (1, True)


def test_the_workflow_beats_standard_thinning(monkeypatch, capsys, tmp_path):
    monkeypatch.setattr(sys, "argv", ["", "--steps", "8000", "--size", "64", "--out", str(tmp_path / "draws.zarr")])
    runpy.run_path(str(Path(__file__).parents[2] / "workflows" / "compress_chain.py"), run_name="__main__")
    ours, standard = (float(line.split()[-1]) for line in capsys.readouterr().out.splitlines()[1:])
    assert ours < standard / 3
    assert len(dk.load(tmp_path / "draws.zarr")) == 64


def test_the_demo_step_beats_random_rows(rng, store, tmp_path):
    lines = list(demo.run(store(rng.integers(17, size=(900, 16)).astype(np.float32)), tmp_path))
    coreset = dk.load(tmp_path / "coreset.zarr")
    assert f"MMD {coreset.mmd:.4f}" in lines[1]
    assert coreset.mmd < coreset.random_mmd / 2
