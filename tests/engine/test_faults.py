"""Workers that die, join, lag, or cannot take part. These tests have a cluster of their own."""

import os
import signal
import threading
import time
from functools import partial

import dask.config
import numpy as np
import psutil
import pytest
import zarr

import distkern as dk
from distkern.data import as_points, open_output
from distkern.engine import Work, fold, map_rows, resumable
from distkern.engine import graph as graphs
from distkern.engine.jobs import WorkerError
from distkern.engine.local_cluster import local_cluster


@pytest.fixture(scope="module")
def _own_client():
    with local_cluster(2, "1GB", gpus=[]) as client, dask.config.set(scheduler="threads"):
        yield client


@pytest.fixture
def client(_own_client):
    _own_client.wait_for_workers(2, timeout=120)
    # By name, since a restarted worker inherits the configuration, and a client cannot be pickled.
    settings = {"scheduler": "distributed", "distributed.deploy.lost-worker-timeout": "5 minutes"}
    with _own_client.as_current(), dask.config.set(settings):
        yield _own_client


def test_everything_listens_on_loopback(client):
    processes = [psutil.Process(pid) for pid in [os.getpid(), *client.run(os.getpid).values()]]
    listeners = [c.laddr.ip for process in processes for c in process.net_connections() if c.status == "LISTEN"]
    assert len(listeners) >= 8
    assert set(listeners) == {"127.0.0.1"}


def test_a_worker_killed_in_each_phase_changes_no_bit(client, store, tmp_path, rng, monkeypatch):
    points = store(rng.normal(size=(24_000, 3)), chunks=(500, 3))
    call = partial(dk.kernel_sum, points, kernel=dk.Gaussian(1), method=dk.Sliced(48))
    monkeypatch.setattr("distkern.engine.layout._task_count", lambda *_: 12)
    with dask.config.set(scheduler="sync"):
        expected = call().values
    hit, finished = [], graphs.Run.finished

    def kill_one(run, *arguments):
        if run.job.name not in hit and len(run.open_leaves) > 1 and run.job.name != "pick rows":
            hit.append(run.job.name)
            client.wait_for_workers(2, timeout=120)
            tasks = client.processing()
            busiest = max(tasks, key=lambda worker: len(tasks[worker]))
            os.kill(client.run(os.getpid, workers=[busiest])[busiest], signal.SIGKILL)
        finished(run, *arguments)

    monkeypatch.setattr(graphs.Run, "finished", kill_one)
    np.testing.assert_array_equal(call(out=tmp_path / "out").values[:], expected)
    assert {"survey", "sliced sketch", "sliced evaluate"} <= set(hit)


def test_a_worker_that_joins_midway_takes_its_share(client, tmp_path):
    first = set(client.run(os.getpid).values())

    def step(block):
        if os.getpid() not in first:
            (tmp_path / "joined").touch()
        while not (tmp_path / "joined").exists():
            time.sleep(0.02)
        return np.sin(block.arrays[0]).sum()

    points, work = as_points(np.arange(5000)), Work("test", 1e-4)
    threading.Timer(0.2, client.cluster.scale, [3]).start()
    try:
        total = fold(step, [points], work)
    finally:
        (tmp_path / "joined").touch()
        client.cluster.scale(2)
        client.sync(client.cluster._correct_state)
    with dask.config.set(scheduler="sync"):
        assert total == fold(step, [points], work)


def test_a_stuck_worker_does_not_hold_up_the_end(client, tmp_path):
    stuck = max(client.run(os.getpid).values())

    def step(block):
        while os.getpid() == stuck and not (tmp_path / "over").exists():
            (tmp_path / "stuck").touch()
            time.sleep(0.02)
        while not (tmp_path / "stuck").exists():
            time.sleep(0.02)
        return block.arrays[0].sum()

    try:
        assert fold(step, [as_points(np.arange(5000))], Work("test", 1e-4)) == 5000 * 4999 / 2
    finally:
        (tmp_path / "over").touch()


def test_a_call_that_is_stopped_on_a_cluster_resumes_on_threads(client, tmp_path, monkeypatch):
    @resumable
    def call():
        points, work = as_points(np.arange(5000)), Work("test", 1e-4)
        output = open_output(None, (5000,), "test", [])
        total = fold(lambda block: np.sin(block.arrays[0]).sum(), [points], work)
        map_rows(lambda block: block.arrays[0] * total, [points], work, output)
        return output.complete()

    seen, finished, limit = [], graphs.Run.finished, [None]

    def count(run, number, state):
        if len(seen) == limit[0]:
            raise KeyboardInterrupt
        seen.extend([number] * run.forest.is_leaf(number))
        finished(run, number, state)

    monkeypatch.setattr(graphs.Run, "finished", count)
    with dask.config.set({"distkern.checkpoints": str(tmp_path), "distkern.checkpoint-after": 0}):
        expected, total = call(), len(seen)
        for stop, scheduler in ((9, client), (total - 5, "threads")):
            seen[:], limit[0] = [], stop
            with pytest.raises(KeyboardInterrupt):
                call()
            limit[0] = None
            with dask.config.set(scheduler=scheduler):
                np.testing.assert_array_equal(call(), expected)
            assert len(seen) == total


def test_a_worker_that_cannot_see_the_store_is_named_before_the_work(client, store, tmp_path, monkeypatch):
    # To each process this is another folder, as a local path is to each host.
    store(np.ones((40_000, 1)), chunks=(1000, 1))
    monkeypatch.chdir(tmp_path)
    array = zarr.open_array(zarr.storage.LocalStore("points.zarr"), mode="r")
    with pytest.raises(WorkerError, match=r"worker .* cannot take part.*points.zarr is not there"):
        dk.kernel_sum(array, kernel=dk.Gaussian(1), missing_chunks="fill")


@pytest.mark.parametrize(
    ("change", "message"),
    [("distkern.__version__ = '0.0.1'", "has distkern 0.0.1"), ("sys.modules['distkern'] = None", "cannot import")],
)
def test_a_worker_with_another_installation_is_named(change, message, client, monkeypatch):
    monkeypatch.setattr("distkern.engine.workers._passed", {})
    worker = next(iter(client.nthreads()))
    client.run(exec, f"import sys, distkern; sys.kept = distkern, distkern.__version__; {change}", {}, workers=[worker])
    try:
        with pytest.raises(WorkerError, match=f"{worker} {message}"):
            dk.kernel_sum(np.zeros(40_000), kernel=dk.Gaussian(1))
    finally:
        undo = "import sys; module, module.__version__ = sys.kept; sys.modules['distkern'] = module"
        client.run(exec, undo, {}, workers=[worker])
