"""A store far larger than the workers' memory, a plan for ten billion rows, ingest, and the cost of checkpoints.

python -m benchmarks.scale --only store --gigabytes 30 --folder /big/disk      (Linux: it reads the peaks from /proc)
"""

import ctypes
import gc
import shutil
import tempfile
import time
from pathlib import Path

import dask.config
import numpy as np
import zarr

import distkern as dk
from benchmarks.harness import Table, options, peer, usage
from distkern.config import memory_budget
from distkern.data import as_points, write_table
from distkern.data.stores import create_array, describe
from distkern.engine import Work
from distkern.engine.graph import Run
from distkern.engine.jobs import Group, Job
from distkern.engine.layout import cut_rows
from distkern.engine.local_cluster import local_cluster

COLUMNS, CHUNK_ROWS = 128, 2**14


def make_store(path, gigabytes, rng):
    """Each chunk is one normal cloud with a shift of its own, which is quick to make."""
    chunks = max(2, round(gigabytes * 1e9 / (4 * COLUMNS * CHUNK_ROWS)))
    array = create_array(str(path), (chunks * CHUNK_ROWS, COLUMNS), CHUNK_ROWS, np.float32, {}, None)
    cloud = rng.standard_normal((CHUNK_ROWS, COLUMNS), np.float32)
    for start in range(0, array.shape[0], CHUNK_ROWS):
        array[start : start + CHUNK_ROWS] = cloud + rng.standard_normal(COLUMNS, np.float32) / 4
    array.update_attributes(describe("points", complete=True))
    return str(path)


def large_store(folder, gigabytes):
    rng = np.random.default_rng(0)
    small, large = make_store(folder / "small.zarr", 0.03, rng), make_store(folder / "large.zarr", gigabytes, rng)
    kernel, queries = dk.Gaussian(16), rng.standard_normal((1000, COLUMNS), np.float32)
    sliced = {"kernel": kernel, "method": dk.Sliced(16), "out": folder / "sums.zarr", "overwrite": True}
    # Thinning has no plan of its own, and is held to the budget.
    jobs = {
        "sum, 16 directions": (lambda x: dk.kernel_sum(x, **sliced), dk.plan(large, **sliced).peak_memory),
        "kde, 1,000 queries": (
            lambda x: dk.KernelDensity(4.0).fit(x).score_samples(queries),
            dk.plan(large, queries, kernel=kernel).peak_memory,
        ),
        "thin to 256": (lambda x: dk.thin(x, 256, kernel=kernel), memory_budget()),
    }
    print(f"\n{zarr.open_array(large, mode='r').shape} float32 on two workers of 1 GB")
    table = Table(
        "job", "CPU s", "worker at rest, MB", "worker's peak, MB", "growth, MB", "projected, MB", "client, MB"
    )
    for name, (job, projected) in jobs.items():
        with local_cluster(2, "1GB") as client:
            for worker in client.nthreads():
                client.submit(warm_up, job, small, workers=[worker], pure=False).result()
            before, own = client.run(usage, reset=True), usage(reset=True)
            job(large)
            after, own_after = client.run(usage), usage()
        assert after.keys() == before.keys(), "a worker died"
        cpu = sum(after[worker][0] - before[worker][0] for worker in after) + own_after[0] - own[0]
        rest, peak = (max(megabytes for _, megabytes in found.values()) for found in (before, after))
        table.row(name, *map(round, (cpu, rest, peak, peak - rest, projected / 1e6, own_after[1])))


def warm_up(job, points):
    """Loads the compiled code, and returns what is left in malloc's pools, which would hide as much growth."""
    with dask.config.set(scheduler="sync"):
        job(points)
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)


def cpu_seconds(function):
    start = time.process_time()
    result = function()
    return time.process_time() - start, result


def vast_plan():
    array = zarr.create_array({}, shape=(10**10, 16), chunks=(2**17, 16), dtype="f4")
    points, table = as_points(array, missing_chunks="fill"), Table("ten billion rows", "tasks", "CPU s")
    seconds, plan = cpu_seconds(lambda: dk.plan(points, kernel=dk.Gaussian(4), method=dk.Sliced(1024)))
    table.row("plan a sliced sum", plan.tasks, seconds)

    def build():
        leaves = [(span,) for span in cut_rows([points], Work("largest", 1.0)).spans()]
        return Run(Job("largest", len, max), [Group(leaves)], print).graph(True, {})[0]

    seconds, graph = cpu_seconds(build)
    table.row("build the largest graph of one phase", len(graph), seconds)


def ingesting(folder, rows):
    """The peer is the usual recipe: pandas in pieces, appended to a Zarr array."""
    pandas, values = peer("pandas"), np.random.default_rng(0).normal(size=(rows, 8))
    table = Table("ingest, 8 columns", "MB", "distkern, CPU s", "pandas and zarr, CPU s")

    def recipe(path):
        array = zarr.create_array(folder / "peer.zarr", shape=(0, 8), chunks=(2**17, 8), dtype="f8", overwrite=True)
        for frame in pandas.read_csv(path, chunksize=2**17) if path.suffix == ".csv" else [pandas.read_parquet(path)]:
            array.append(frame.to_numpy())

    for name in ("a.csv", "a.parquet", "a.npy"):
        path = folder / name
        write_table(path, {"x": values})
        ours = min(cpu_seconds(lambda p=path: dk.ingest(p, folder / "a.zarr", overwrite=True))[0] for _ in range(3))
        compared = pandas and name != "a.npy"
        theirs = min(cpu_seconds(lambda p=path: recipe(p))[0] for _ in range(3)) if compared else None
        table.row(path.suffix, round(path.stat().st_size / 1e6), ours, theirs)


def checkpoints(folder, rows):
    points, table = np.random.default_rng(0).normal(size=(rows, 3)), Table("checkpoints", "sliced sum, CPU s")
    for name, place in (("warm-up", False), ("off", False), ("from the first task", str(folder / "kept"))):
        with dask.config.set({"distkern.checkpoints": place, "distkern.checkpoint-after": 0}):
            seconds = cpu_seconds(lambda: dk.kernel_sum(points, kernel=dk.Gaussian(1), method=dk.Sliced(128)))[0]
        if name != "warm-up":
            table.row(name, seconds)


def main():
    given = options(__doc__, only="store,plan,ingest,checkpoints", gigabytes=30.0, folder=tempfile.gettempdir())
    rows, gigabytes = (100_000, 0.2) if given.quick else (2_000_000, given.gigabytes)
    if "store" in given.only and shutil.disk_usage(given.folder).free < 1.1e9 * gigabytes:
        raise SystemExit(f"{given.folder} has no room for {gigabytes:g} GB. Give --folder or --gigabytes.")
    with tempfile.TemporaryDirectory(dir=given.folder) as name:
        parts = {
            "store": lambda: large_store(Path(name), gigabytes),
            "plan": vast_plan,
            "ingest": lambda: ingesting(Path(name), rows),
            "checkpoints": lambda: checkpoints(Path(name), rows),
        }
        for part in given.only.split(","):
            parts[part]()


if __name__ == "__main__":
    main()
