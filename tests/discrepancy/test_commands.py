import json
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
import zarr
from click.testing import CliRunner

import distkern as dk
from distkern.cli import main


def command(*arguments):
    return CliRunner().invoke(main, [str(argument) for argument in arguments])


@pytest.fixture
def workflow(monkeypatch, capsys):
    def run(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        runpy.run_path(str(Path(__file__).parents[2] / "workflows" / name), run_name="__main__")
        return capsys.readouterr().out.splitlines()

    return run


def test_mmd_prints_json(store):
    x, y = store([0.0], "x"), store([0.0, 1.0], "y")
    found = json.loads(command("mmd", x, y, "--scale", 1, "--missing-chunks", "fill").stdout)
    assert found["squared"] == pytest.approx(0.1967346701)
    refused = command("mmd", x, y, "--scale", 1, "--unbiased", "--missing-chunks", "fill")
    assert (refused.exit_code, "X has one" in refused.stderr) == (1, True)


def test_mmd_test_tells_drift_by_its_status(store):
    arguments = ["mmd-test", store([0, 1, 2], "x"), store([10, 11, 12], "y"), "--scale", 1]
    assert json.loads(command(*arguments).stdout)["pvalue"] == 0.1
    assert [command(*arguments, "--alpha", alpha).exit_code for alpha in (0.05, 0.1, 1e-5)] == [0, 3, 2]


def test_mmd_flow_writes_the_particles(store, rng, tmp_path):
    x, y = rng.normal(size=(2, 30, 2))
    options = ["--kernel", "riesz", "--directions", 8, "--steps", 5, "--out", tmp_path / "moved.zarr"]
    assert command("mmd-flow", store(x, "x"), store(y, "y"), *options).exit_code == 0
    expected = dk.mmd_flow(x, y, kernel=dk.Riesz(), steps=5, method=dk.Sliced(8))
    np.testing.assert_array_equal(zarr.open(tmp_path / "moved.zarr")[:], expected.points)


def test_the_drift_workflow_names_the_column(workflow):
    verdict, first, *_ = workflow("drift_test.py", "--rows", 1000)
    assert verdict.startswith("drift")
    assert first.startswith("column 3")


def test_the_flow_workflow_beats_a_random_sample(workflow, tmp_path):
    flow, drawn = workflow("particle_flow.py", "--particles", 100, "--steps", 40, "--plot", tmp_path / "flow.png")
    assert float(flow.split()[-4]) < float(drawn.split()[-1])
    assert (tmp_path / "flow.png").stat().st_size > 10_000
