import numpy as np
import pytest
import zarr
from click.testing import CliRunner

import distkern as dk
from distkern.cli import main
from tests import oracle


def run(*arguments):
    return CliRunner().invoke(main, [str(argument) for argument in arguments])


@pytest.fixture
def points(rng):
    return rng.normal(size=(300, 2))


def test_sum_writes_a_store(points, store, tmp_path, rng):
    weights = rng.random(300)
    result = run(
        "sum",
        store(points),
        store(points[:9], "targets"),
        "--weights",
        store(weights, "weights"),
        "--kernel",
        "matern",
        "--nu",
        2.5,
        "--scale",
        "1,2",
        "--out",
        tmp_path / "out.zarr",
    )
    assert result.exit_code == 0, result.output
    np.testing.assert_allclose(
        zarr.open_array(tmp_path / "out.zarr", mode="r"),
        oracle.sums(dk.Matern([1, 2], 2.5), points, points[:9], weights),
    )


def test_distortion_prints_on_a_given_scheduler(points, store, cluster):
    result = run(
        "distortion", store(points), "--scale", 1, "--directions", 64, "--scheduler", cluster.scheduler.address
    )
    assert "sliced" in result.stderr
    np.testing.assert_allclose(
        np.loadtxt(result.stdout.splitlines()),
        (oracle.matrix(dk.Gaussian(1), points, points) ** 2).mean(axis=1),
        rtol=1e-4,
    )


def test_plan_writes_nothing(points, store, tmp_path):
    assert "exact" in run("plan", store(points), "--out", tmp_path / "out.zarr").stdout
    assert not (tmp_path / "out.zarr").exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [(["--scale", 0], "scale must be"), (["--nu", 2], "--nu does not apply"), (["nowhere.zarr"], "nowhere.zarr")],
)
def test_errors_are_messages(options, message, points, store):
    result = run("sum", store(points), *options)
    assert result.exit_code != 0
    assert message in result.stderr


@pytest.mark.parametrize(
    "command", [["sum"], ["kde"], ["thin", 5], ["sparsify", "--mass", 0.5], ["spectrum", "--components", 2]], ids=str
)
def test_no_command_replaces_its_input(command, points, store):
    path = store(points)
    result = run(command[0], path, *command[1:], "--out", path, "--overwrite")
    assert "overlaps the input" in result.stderr
    np.testing.assert_array_equal(zarr.open_array(path, mode="r"), points)
