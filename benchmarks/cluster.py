"""Sums from Zarr on worker processes: their rate against memory, their scaling, and a store larger than the workers."""

import os
import tempfile
import time
from pathlib import Path

import numpy as np
import zarr

import distkern as dk
from benchmarks.harness import Table, options, timed, usage
from distkern.data.stores import array_options
from distkern.engine.local_cluster import local_cluster

DIMENSION, CHUNK_ROWS = 16, 2**17
KERNEL, SLICED = dk.Gaussian(5.0), dk.Sliced(320)


def write_store(path, rows, compressed=False):
    """Gaussian points, stored as `ingest` does or else with Zarr's default compression."""
    layout = {"dtype": "f4"} if compressed else array_options("f4")
    array = zarr.create_array(path, shape=(rows, DIMENSION), chunks=(CHUNK_ROWS, DIMENSION), overwrite=True, **layout)
    rng = np.random.default_rng(0)
    for start in range(0, rows, CHUNK_ROWS):
        array[start : start + CHUNK_ROWS] = rng.standard_normal((min(CHUNK_ROWS, rows - start), DIMENSION), np.float32)
    return array


def rates(folder, quick):
    table = Table(
        "job", "in memory, 1 thread (s)", "Zarr, 1 worker (s)", "share of the rate", "2 workers (s)", "speed-up"
    )
    shrink = 4 if quick else 1
    jobs = {
        "exact, N = M": (300_000 // shrink, None, "exact"),
        "exact, 10,000 targets": (4_000_000 // shrink, 10_000, "exact"),
        "sliced, 320 directions": (16_000_000 // shrink, None, SLICED),
        "sliced, from zstd": (16_000_000 // shrink, None, SLICED),
    }
    for name, (rows, count, method) in jobs.items():
        store = write_store(folder / "points.zarr", rows, "zstd" in name)
        targets = count and store[:count]

        def seconds(sources, out=None, targets=targets, method=method):
            dk.kernel_sum(np.asarray(sources[:60_000]), targets, kernel=KERNEL, method=method)
            arguments = {"kernel": KERNEL, "method": method, "out": out, "overwrite": True}
            return timed(lambda: dk.kernel_sum(sources, targets, **arguments), repeats=1 if quick else 3, warm=False)[0]

        times = [seconds(store[:])]
        for workers in (1, 2):
            with local_cluster(workers):
                times.append(seconds(store, folder / "out.zarr"))
        table.row(f"{name}, N = {rows:,}", times[0], times[1], times[0] / times[1], times[2], times[1] / times[2])


def worker_state(dask_worker):
    """The process, its peak resident megabytes, and the bytes that it has spilled."""
    return os.getpid(), usage()[1], dask_worker.data.cumulative_metrics.get(("disk-write", "bytes"), 0)


def larger_than_memory(folder, quick):
    table = Table("store (GB)", "job", "seconds", "error", "peak of a worker (MB)", "spilled (bytes)", "restarts")
    for rows in (1_000_000,) if quick else (6_250_000, 62_500_000):
        store = write_store(folder / f"large{rows}.zarr", rows)
        for name, targets, method in (
            ("exact, 1,000 targets", store[:1000], "exact"),
            ("sliced, all rows", None, SLICED),
        ):
            with local_cluster(2, "700MB") as client:
                dk.kernel_sum(store[:100_000], targets, kernel=KERNEL, method=method)
                before = {state[0] for state in client.run(worker_state).values()}
                start = time.perf_counter()
                result = dk.kernel_sum(
                    store, targets, kernel=KERNEL, method=method, out=folder / "out.zarr", overwrite=True
                )
                seconds = time.perf_counter() - start
                processes, peaks, spilled = zip(*client.run(worker_state).values(), strict=True)
            table.row(
                store.nbytes / 1e9,
                name,
                seconds,
                result.error,
                round(max(peaks)),
                sum(spilled),
                len(before - set(processes)),
            )


def main():
    settings = options(__doc__, part="all")
    with tempfile.TemporaryDirectory() as folder:
        if settings.part in ("all", "rates"):
            rates(Path(folder), settings.quick)
        if settings.part in ("all", "memory"):
            larger_than_memory(Path(folder), settings.quick)


if __name__ == "__main__":
    main()
