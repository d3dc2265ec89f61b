"""The command, the plot, the workflow and the demo."""

import runpy
import sys

import matplotlib
import numpy as np
import pandas as pd
import pytest
import zarr
from click.testing import CliRunner
from matplotlib.figure import Figure

import distkern as dk
from distkern.cli import main
from distkern.demo import density as demo
from distkern.density import plot_density
from tests.density.reference import assert_within


def kde(*arguments):
    return CliRunner().invoke(main, ["kde", *map(str, arguments)])


def test_the_command_scores_a_store(store, tmp_path):
    points, weights, queries = store([0, 1, 3]), store([1, 2, 5], "weights"), store([1, 100], "queries")
    result = kde(points, queries, "--bandwidth", 1, "--weights", weights, "-o", tmp_path / "out.zarr")
    assert result.exit_code == 0, result.output
    assert_within(zarr.open_array(tmp_path / "out.zarr")[0], -1.8095593631, 1e-9)
    assert "already exists" in kde(points, "-o", tmp_path / "out.zarr").output
    assert "--no-normalize" in kde(points, "--kernel", "cauchy", "--beta", 0.5).output
    assert "does not apply" in kde(points, "--nu", 2).output
    assert "no QUERIES" in kde(points, queries, "--loo").output


def test_the_command_lists_the_lowest_rows_of_a_file(tmp_path):
    (tmp_path / "in.csv").write_text("x,y\n0,0\n,0\n1,0\n10,0\n")
    options = [tmp_path / "in.csv", "--bandwidth", 1, "--loo", "--nan-policy", "omit", "--columns", "x"]
    result = kde(*options, "--lowest", 1, "-o", tmp_path / "out.csv")
    assert result.exit_code == 0, result.output
    assert_within(pd.read_csv(tmp_path / "out.csv")[["row", "log_density"]], [[3, -42.1120108647]], 1e-9)
    assert kde(*options, "-o", tmp_path / "all.csv").exit_code == 0
    scores = pd.read_csv(tmp_path / "all.csv", skip_blank_lines=False)["log_density"]
    assert_within(scores, [-2.1120857138, np.nan, -2.1120857138, -42.1120108647], 1e-9)


def test_plots(rng):
    frame = pd.DataFrame(rng.normal(size=(200, 3)), columns=["$a", "$b^$", "c"])
    x, y = plot_density(dk.KernelDensity().fit(frame[["$a"]]), Figure().subplots()).lines[0].get_data()
    assert np.trapezoid(y, x) == pytest.approx(1, abs=1e-3)
    ax = plot_density(dk.KernelDensity().fit(frame.iloc[:, :2]), Figure().subplots(), resolution=20, log=True)
    ax.figure.draw_without_rendering()
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("$a", "$b^$")
    with pytest.raises(ValueError, match="1 or 2 columns"):
        plot_density(dk.KernelDensity().fit(frame))


def test_the_workflow_finds_the_planted_anomalies(tmp_path, monkeypatch, capsys, request):
    matplotlib.use("agg")
    monkeypatch.setattr(sys, "argv", ["", "--rows", "5000", "--plot", str(tmp_path / "plot.png")])
    runpy.run_path(str(request.config.rootpath / "workflows" / "find_anomalies.py"), run_name="__main__")
    planted, *found = capsys.readouterr().out.splitlines()
    assert len(set(planted.split()[2:]) & {line.split()[1][:-1] for line in found}) >= 8
    assert (tmp_path / "plot.png").stat().st_size > 1000


def test_the_demo_measures_its_error(store, tmp_path, rng):
    first, second = demo.run(store(rng.integers(1, 17, (3000, 16)).astype(np.float32)), tmp_path)
    assert float(first.split("worst error ")[1].split()[0]) < 1e-3
    assert second.count("(") == 3
