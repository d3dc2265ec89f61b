"""What all sketches share: stores, workers, batches, memory, and the commands."""

import tracemalloc

import dask.config
import numpy as np
import pytest
from click.testing import CliRunner

import distkern as dk
from distkern.cli import main
from tests import oracle
from workflows import convergence_rates

METHODS = ["sliced", "fourier", "landmarks", "features", dk.Landmarks(32, 16)]


@pytest.mark.parametrize("method", METHODS, ids=str)
def test_chunks_change_results_by_rounding_only(method, store, rng):
    points, weights = rng.integers(-20, 20, size=(3000, 2)) / 10, rng.random(3000)
    options = {"kernel": dk.Laplace(2), "method": method, "rtol": 1e-2}
    with dask.config.set({"distkern.memory": "4MB"}):
        whole, chunked = (dk.kernel_sum(x, None, weights, **options) for x in (points, store(points, chunks=(170, 2))))
    assert whole.details == chunked.details
    assert oracle.relative_error(chunked.values, whole.values) < 1e-5


@pytest.mark.parametrize("method", ["fourier", "landmarks", dk.Features(64), dk.Sliced(400, "iid", 1e-3)], ids=str)
def test_workers_give_the_same_bits_as_threads(method, cluster, store, tmp_path, rng):
    sources = store(rng.normal(size=(6000, 2)), chunks=(500, 2))
    options = {"kernel": dk.Laplace(2), "method": method, "rtol": 1e-5 if method == "fourier" else 1e-2}
    with dask.config.set({"distkern.memory": "4MB"}):
        remote = dk.kernel_sum(sources, out=tmp_path / "out.zarr", **options)
        with dask.config.set(scheduler="threads"):
            local = dk.kernel_sum(sources, **options)
    np.testing.assert_array_equal(remote.values[:], local.values)
    assert remote.error == local.error


@pytest.mark.usefixtures("device")
@pytest.mark.parametrize(
    ("method", "columns"),
    [(dk.Sliced(32), 40), (dk.Sliced(600), 1), (dk.Landmarks(20, 300), 2), (dk.Features(5000), 2), (dk.Fourier(8), 30)],
    ids=str,
)
def test_a_sketch_larger_than_the_budget_goes_in_batches(method, columns, rng):
    points, weights = rng.normal(size=(200, 2)), rng.normal(size=(200, columns))
    options = {"kernel": dk.Gaussian(1), "method": method}
    roomy = dk.kernel_sum(points, None, weights, **options)
    with dask.config.set({"distkern.memory": "2MB"}):
        assert sum("sketch" in phase.name for phase in dk.plan(points, None, weights, **options).phases) > 1
        tight = dk.kernel_sum(points, None, weights, **options)
    assert oracle.relative_error(tight.values, roomy.values) < 1e-5


@pytest.mark.parametrize(
    ("method", "dimension", "columns", "gradient"),
    [
        ("landmarks", 8, 1, False),
        (dk.Sliced(40, "iid"), 8, 12, False),
        (dk.Sliced(40, "iid"), 8, 1, True),
        (dk.Landmarks(500, 8), 8, 1, False),
        (dk.Features(64), 16, 1, True),
        (dk.Fourier(2000, near_field=True), 1, 1, False),
        (dk.Fourier(40), 2, 2, False),
    ],
    ids=str,
)
def test_the_plan_bounds_the_peak_memory(method, dimension, columns, gradient, store, tmp_path, rng):
    sources = store(rng.normal(size=(24_000, dimension)).astype(np.float32), chunks=(3000, dimension))
    arguments = sources, None, store(rng.random((24_000, columns)), "weights", chunks=(3000, columns))
    options = {"kernel": dk.Gaussian(dimension), "method": method, "rtol": 1e-2, "out": tmp_path / "out.zarr"}
    function = dk.kernel_gradient if gradient else dk.kernel_sum
    function(rng.normal(size=(300, dimension)).astype(np.float32), **options | {"out": None})  # compiles and imports
    with dask.config.set({"distkern.memory": "8MB", "scheduler": "sync"}):
        projected = dk.plan(*arguments, gradient=gradient, **options).peak_memory
        tracemalloc.start()
        function(*arguments, **options)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak <= projected <= 8e6 * 1.5


def test_a_plan_reads_only_a_sample_of_a_large_store(monkeypatch, store, rng):
    monkeypatch.setattr("distkern.sums.approximate._PLAN_BYTES", 2**17)
    points = np.sort(rng.normal(size=(200_000, 2)), axis=0).astype(np.float32)
    assert dk.plan(store(points, chunks=(10_000, 2)), kernel=dk.Gaussian(1), rtol=1e-4).method != "exact"


@pytest.mark.parametrize(
    ("options", "method"),
    [
        ("--rtol 1e-4 --method landmarks", "landmarks"),
        ("--landmarks 20 --directions 20", "landmarks"),
        ("--features 2048 --design sobol", "features"),
        ("--modes 20", "fourier"),
        ("--directions 20 --gradient", "sliced"),
    ],
)
def test_the_commands_size_a_method(options, method, store, rng):
    points = rng.normal(size=(300, 2))
    arguments = [store(points), "--scale", "2", *options.split()]
    summed, planned = (CliRunner().invoke(main, [command, *arguments]) for command in ("sum", "plan"))
    assert f"by {method}" in summed.stderr
    assert f"method: {method}" in planned.stdout
    expected = (dk.kernel_gradient if "gradient" in options else dk.kernel_sum)(points, kernel=dk.Gaussian(2)).values
    assert oracle.relative_error(np.loadtxt(summed.stdout.splitlines()[-300:], delimiter=","), expected) < 1e-2


def test_a_size_for_another_method_is_refused(store):
    result = CliRunner().invoke(main, ["sum", store(np.eye(3)), "--method", "sliced", "--modes", "8"])
    assert result.exit_code == 2
    assert "--modes does not apply" in result.stderr


def test_the_convergence_workflow_draws_its_plot(tmp_path):
    rates = convergence_rates.main(tmp_path / "rates.png", most=80, points=30, repeats=2)
    assert rates["Gaussian", "sliced", "distance", 3] > 1.2 > 0.9 > rates["Gaussian", "features", "iid", 3] > 0.2
    assert (tmp_path / "rates.png").read_bytes().startswith(b"\x89PNG")
