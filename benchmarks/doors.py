"""Every feature through every interface, beside the same call on a NumPy array. The worst gap comes first.

A command is timed less its start-up, which is its time on 400 rows. The cluster has one worker process for each
thread, started beforehand.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import dask.array
import dask.config
import numpy as np
import pandas as pd
import zarr

import distkern as dk
from benchmarks.harness import Table, options, timed
from distkern.devices import current_device
from distkern.engine.local_cluster import local_cluster

DIMENSION = 7
KERNEL = dk.Gaussian(3.0)
SCALE = "--scale 3"


def features(others):
    """For each feature: the rows of its large case, the call on points x and labels y, and its command."""
    return {
        "exact sum": (100_000, lambda x, y: dk.kernel_sum(x, kernel=KERNEL), f"sum {{x}} {SCALE}"),
        "sliced sum": (
            1_500_000,
            lambda x, y: dk.kernel_sum(x, kernel=KERNEL, method=dk.Sliced(280)),
            f"sum {{x}} {SCALE} --directions 280",
        ),
        "sum, rtol 1e-3": (
            3_000_000,
            lambda x, y: dk.kernel_sum(x, kernel=KERNEL, rtol=1e-3),
            f"sum {{x}} {SCALE} --rtol 1e-3",
        ),
        "gradient": (50_000, lambda x, y: dk.kernel_gradient(x, kernel=KERNEL), None),
        "density": (80_000, lambda x, y: dk.KernelDensity().fit(x).score_samples(x), "kde {x}"),
        "mmd": (70_000, lambda x, y: dk.mmd(x, others, kernel=KERNEL), f"mmd {{x}} {{others}} {SCALE}"),
        "thin": (500_000, lambda x, y: dk.thin(x, 300, kernel=KERNEL), f"thin {{x}} 300 {SCALE} --no-mmd"),
        "sparsify": (
            70_000,
            lambda x, y: dk.sparsify(x, kernel=KERNEL, mass=0.7),
            f"sparsify {{x}} {SCALE} --mass 0.7",
        ),
        "spectrum": (
            40_000,
            lambda x, y: dk.KernelSpectrum(9, kernel=KERNEL).fit(x),
            f"spectrum {{x}} {SCALE} --components 9",
        ),
        "regression": (100_000, lambda x, y: dk.SparseFourierRegressor(terms=60).fit(x, y), None),
    }


def cloud(rows, rng):
    """Heavy-tailed clusters with some duplicate rows."""
    points = rng.normal(size=(5, DIMENSION))[rng.integers(5, size=rows)] + rng.standard_t(5, (rows, DIMENSION))
    points[::50] = points[1]
    return points.astype(np.float32)


def stored(folder, name, points):
    zarr.create_array(folder / f"{name}.zarr", data=points, chunks=(2**16, DIMENSION), overwrite=True)
    return str(folder / f"{name}.zarr")


def command_seconds(command, folder, points, threads):
    words = command.format(x=stored(folder, "argument", points), others=folder / "others.zarr").split()
    words += [] if words[0] == "mmd" else ["--out", str(folder / "out.zarr"), "--overwrite"]
    program = f"import dask; dask.config.set(num_workers={threads}); from distkern.cli import main; main()"
    return timed(
        lambda: subprocess.run([sys.executable, "-c", program, *words], check=True, capture_output=True), 2, warm=False
    )[0]


def measure(call, command, points, folder, client, threads):
    """Seconds through each door."""
    labels, path = np.sin(points[:, 0]) + points[:, 1] * points[:, 2], stored(folder, "points", points)
    forms = {
        "NumPy": points,
        "DataFrame": pd.DataFrame(points),
        "Dask array": dask.array.from_array(points, (2**16, -1)),
        "Zarr": path,
    }
    if current_device().name == "cuda":
        forms["CuPy"] = current_device().xp.asarray(points)
    seconds = {door: timed(lambda x=x: call(x, labels), 2, warm=False)[0] for door, x in forms.items()}
    with dask.config.set(scheduler=client):
        seconds["cluster"] = timed(lambda: call(path, labels), 2, warm=False)[0]
    if command:
        seconds["start-up"] = command_seconds(command, folder, points[:400], threads)
        seconds["command"] = command_seconds(command, folder, points, threads) - seconds["start-up"]
    return seconds


def main():
    settings = options(__doc__, only="")
    rng, rows = np.random.default_rng(5), []
    others = cloud(20_000, rng)
    with (
        tempfile.TemporaryDirectory() as name,
        local_cluster(settings.threads) as client,
        dask.config.set(scheduler="threads"),
    ):
        stored(Path(name), "others", others)
        for feature, (size, call, command) in features(others).items():
            for count in (size // 20,) if settings.quick else (size // 20, size):
                if feature.startswith(tuple(settings.only.split(","))):
                    seconds = measure(
                        call,
                        command if count == size else None,
                        cloud(count, rng),
                        Path(name),
                        client,
                        settings.threads,
                    )
                    rows.append((feature, count, seconds))
    doors = ["DataFrame", "Dask array", "Zarr", "cluster", "command", "CuPy"]
    table = Table("feature", "rows", "NumPy (s)", *(f"{door} / NumPy" for door in doors), "command's start-up (s)")
    for feature, count, seconds in sorted(
        rows, key=lambda row: -max(row[2].get(door, 0) for door in doors) / row[2]["NumPy"]
    ):
        ratios = [seconds[door] / seconds["NumPy"] if door in seconds else None for door in doors]
        table.row(feature, f"{count:,}", seconds["NumPy"], *ratios, seconds.get("start-up"))


if __name__ == "__main__":
    main()
