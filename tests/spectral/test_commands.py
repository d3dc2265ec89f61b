import io
import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import zarr
from click.testing import CliRunner

import distkern as dk
from distkern.cli import main
from distkern.demo import quadrature as demo


def command(*arguments):
    return CliRunner().invoke(main, [str(argument) for argument in arguments])


def workflow(name):
    return runpy.run_path(str(Path(__file__).parents[2] / "workflows" / name))["main"]


@pytest.fixture
def points(rng):
    return rng.normal(size=(400, 2))


def test_sparsify_prints_or_saves(points, store, tmp_path):
    expected = dk.sparsify(points, kernel=dk.Gaussian(1), mass=0.8)
    arguments = ["sparsify", store(points), "--scale", 1, "--mass", 0.8]
    table = pd.read_csv(io.StringIO(command(*arguments).stdout))
    assert list(table["index"]) == list(expected.indices)
    np.testing.assert_allclose(table["weight"], expected.weights, atol=1e-9)
    assert command(*arguments, "--merge", 9, "--rescale", "-o", tmp_path / "q.zarr").exit_code == 0
    assert dk.load(tmp_path / "q.zarr").discrepancy == pytest.approx(expected.merge(9).rescaled().discrepancy)
    refused = command(*arguments, "-o", arguments[1], "--overwrite")
    assert (refused.exit_code, "overlaps the input" in refused.stderr) == (1, True)
    stopped = command(*arguments, "--solver", "exchange", "--max-iter", 2)
    assert (stopped.exit_code, "NOT CONVERGED" in stopped.stderr) == (3, True)


def test_spectrum_lists_saves_and_transforms(points, store, tmp_path):
    quadrature = dk.sparsify(points, kernel=dk.Gaussian(1), mass=0.9)
    quadrature.save(tmp_path / "q.zarr")
    arguments = ["spectrum", store(points), store(points[:7], "targets"), "-n", 3, "--scale", 1]
    options = ["--landmarks", tmp_path / "q.zarr", "--geometric", "-o", tmp_path / "s.zarr"]
    table = pd.read_csv(io.StringIO(command(*arguments, *options, "--functions", tmp_path / "f.zarr").stdout))
    expected = dk.KernelSpectrum(3, kernel=dk.Gaussian(1), landmarks=quadrature).fit(points)
    np.testing.assert_allclose(table["eigenvalue"], expected.eigenvalues_)
    np.testing.assert_allclose(table["lambda4"], expected.geometric_eigenvalues(points)[:, 3])
    np.testing.assert_allclose(zarr.open(tmp_path / "f.zarr")[:], dk.load(tmp_path / "s.zarr").transform(points[:7]))
    refused = command(*arguments, "--functions", tmp_path / "f.zarr")
    assert (refused.exit_code, refused.stdout) == (1, "")
    assert command(*arguments, "--functions", tmp_path / "f.csv").exit_code == 0
    assert pd.read_csv(tmp_path / "f.csv").shape == (7, 3)


def test_the_halton_workflow_draws_its_figures(tmp_path):
    workflow("halton_example.py")(tmp_path, 200)
    names = {"support", "orthogonality", "eigenvalues", "path", "merging", "directions"}
    assert {path.stem for path in tmp_path.glob("*.png")} == names


def test_the_large_workflow(points, store, tmp_path):
    four = workflow("large_spectrum.py")(store(points), tmp_path, 0.5, 0.9, 60, 5)
    exact = dk.KernelSpectrum(5, kernel=dk.Gaussian(0.5)).fit(points).eigenvalues_
    np.testing.assert_allclose(four[:, 3], exact, rtol=0.02)
    assert len(dk.load(tmp_path / "quadrature.zarr")) == 60


def test_the_demo_reports_its_errors(points, store, tmp_path):
    first, second = demo.run(store(points), tmp_path)
    assert "gap" in first
    assert float(second.split()[-1]) <= 1e-2
