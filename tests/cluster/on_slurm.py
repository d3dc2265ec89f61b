"""Run by `make test-slurm`, which starts Slurm."""

import os
import runpy
import subprocess
import sys
import time
from pathlib import Path

import dask.config
import numpy as np
import zarr

import distkern as dk
from distkern.engine import map_items

SCRIPT = str(Path(__file__).parents[2] / "cluster" / "slurm.py")


def wait_for_an_empty_queue():
    for _ in range(120):
        if not subprocess.run(["squeue", "--noheader"], capture_output=True, check=True).stdout:
            return True
        time.sleep(0.5)
    return False


def test_two_jobs_share_a_sum_over_tls(store, tmp_path, rng):
    points, shared = store(rng.normal(size=(30_000, 3)), chunks=(1000, 3)), tmp_path / "shared"
    shared.mkdir()
    options = {"memory": "1GB", "walltime": "00:05:00", "shared": str(shared), "log_directory": str(tmp_path / "logs")}
    with runpy.run_path(SCRIPT)["slurm_cluster"](2, **options) as client:
        client.wait_for_workers(2, timeout=120)
        assert all(address.startswith("tls://127.0.0.1:") for address in [client.scheduler.address, *client.nthreads()])
        jobs = map_items(lambda _: time.sleep(0.3) or os.environ["SLURM_JOB_ID"], range(20), "job")
        values = dk.kernel_sum(points, kernel=dk.Gaussian(1), out=tmp_path / "sums.zarr").values[:]
    assert len(set(jobs)) == 2
    with dask.config.set(scheduler="sync"):
        np.testing.assert_array_equal(values, dk.kernel_sum(points, kernel=dk.Gaussian(1)).values)
    assert wait_for_an_empty_queue()


def test_the_script_runs_a_command(store, tmp_path, rng):
    points = store(rng.normal(size=(30_000, 3)), chunks=(1000, 3))
    options = ["--jobs", "1", "--cores", "2", "--walltime", "00:05:00"]
    command = ["sum", points, "--scale", "1", "--out", "sums.zarr"]
    subprocess.run([sys.executable, SCRIPT, *options, "--", *command], cwd=tmp_path, check=True, timeout=240)
    expected = dk.kernel_sum(points, kernel=dk.Gaussian(1)).values
    np.testing.assert_array_equal(zarr.open_array(tmp_path / "sums.zarr", mode="r")[:], expected)
    assert {path.name for path in tmp_path.iterdir()} == {"points.zarr", "sums.zarr", "slurm-logs"}
    assert wait_for_an_empty_queue()
