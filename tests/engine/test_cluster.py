import os

import dask.config
import numpy as np
import pytest
import zarr

import distkern as dk
from distkern.config import DEFAULTS
from distkern.data import as_points
from distkern.devices import current_device
from distkern.devices.cuda.opening import find_cupy
from distkern.engine import Work, fold, map_items
from tests import oracle


def test_tasks_run_in_the_workers(cluster):
    assert set(map_items(lambda _: os.getpid(), range(8), "pid")) <= set(cluster.run(os.getpid).values())


@pytest.mark.parametrize("stored", [False, True])
@pytest.mark.parametrize(("method", "targets"), [("exact", None), ("exact", 5000), (dk.Sliced(32), None)])
def test_the_same_bits_on_any_scheduler(method, targets, stored, cluster, store, tmp_path, rng):
    points, weights = rng.normal(size=(9000, 3)).astype(np.float32), rng.random(9000)
    targets = targets and points[:targets]
    inputs = (
        (store(points, chunks=(700, 3)), targets, store(weights, "weights", (999,)))
        if stored
        else (points, targets, weights)
    )
    results = []
    for i, scheduler in enumerate((cluster, "threads", "sync")):
        with dask.config.set({"scheduler": scheduler, "distkern.memory": "2MB"}):
            out = tmp_path / str(i) if stored else None
            results.append(np.asarray(dk.kernel_sum(*inputs, kernel=dk.Gaussian(2), method=method, out=out)))
            assert dk.plan(*inputs, kernel=dk.Gaussian(2), method=method).tasks > 1
    np.testing.assert_array_equal(results, [results[0]] * 3)
    assert oracle.relative_error(results[0][:50], oracle.sums(dk.Gaussian(2), points, points[:50], weights)) < 1e-3


@pytest.mark.usefixtures("cluster")
def test_a_workers_error_reaches_the_caller_and_a_changed_store_is_read_anew(store):
    points = np.ones((40_000, 1))
    points[39_000] = np.nan
    path = store(points, chunks=(1000, 1))
    with pytest.raises(ValueError, match="row 39000"):
        dk.kernel_sum(path, kernel=dk.Gaussian(1))
    for value, expected in ((1, 40_000), (100, 39_999)):
        zarr.open_array(path, mode="r+")[39_000] = value
        assert dk.kernel_sum(path, kernel=dk.Gaussian(1)).values[0] == expected


def test_a_call_inside_a_task_does_not_wait_for_the_cluster(cluster):
    futures = cluster.map(lambda n: dk.kernel_sum(np.zeros(n), kernel=dk.Gaussian(1)).values[0], [20_000, 20_001])
    assert cluster.gather(futures) == [20_000, 20_001]


def test_a_short_pass_stays_on_the_client_and_a_long_one_does_not(cluster):
    points = as_points(np.zeros(10_000))
    with dask.config.set({"distkern.short-pass": DEFAULTS["short-pass"]}):
        short, long = (fold(lambda _: [os.getpid()], [points], Work("pid", seconds)) for seconds in (2e-6, 2e-5))
    assert len(short) > 1
    assert set(short) == {os.getpid()}
    assert os.getpid() not in long


@pytest.mark.skipif(not isinstance(find_cupy(), str), reason="needs a machine without a GPU")
def test_only_the_workers_of_a_gpu_cluster_need_a_card(cluster):
    with dask.config.set({"distkern.device": "cuda"}):
        assert dk.kernel_sum([0, 0], kernel=dk.Gaussian(1)).values.tolist() == [2, 2]
        with pytest.raises(RuntimeError, match="cuda"):
            map_items(lambda _: current_device().name, range(2), "device")
