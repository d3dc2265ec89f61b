"""Finds the rows of a large table that are least like the others.

    python workflows/find_anomalies.py TABLE [--top 20] [--plot density.png]

TABLE is a Zarr array, or a CSV or Parquet file. Each row is scored from all the other rows, so that it cannot vouch
for itself. Without a table, it makes one with 10 planted anomalies, whose every column looks ordinary by itself.
"""

import argparse
import tempfile

import numpy as np
import zarr

import distkern as dk
from distkern.data import as_points
from distkern.density import plot_density
from distkern.engine import sample, take


def example(folder, rows):
    rng = np.random.default_rng(0)
    values = rng.normal(size=(rows, 1)) + 0.2 * rng.normal(size=(rows, 4))
    planted = np.sort(rng.choice(rows, 10, replace=False))
    values[planted] = [1.6, -1.6, 0, 0] * rng.choice([-1, 1], (10, 1)) + 0.4 * rng.normal(size=(10, 4))
    zarr.create_array(f"{folder}/table.zarr", data=values * [1, 10, 100, 1000])
    print("planted rows:", *planted)
    return f"{folder}/table.zarr"


def report(table, top, plot):
    points = as_points(table, "the table", allow_nan=True)
    rows, scores = dk.KernelDensity("scott", nan_policy="omit").fit(points).lowest(top)
    values = take(points, rows)
    for row, score, entries in zip(rows, scores, values, strict=True):
        print(f"row {row}: log-density {score:.1f} at", *(f"{entry:.4g}" for entry in entries))
    if plot:
        shown = sample(points, 1_000_000, np.random.default_rng(0))[:, :2]
        ax = plot_density(dk.KernelDensity(nan_policy="omit").fit(shown), log=True)
        ax.plot(*values[:, :2].T, *([np.full(len(rows), ax.get_ylim()[0])] if points.dimension == 1 else []), "rx")
        ax.figure.savefig(plot)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("table", nargs="?")
    parser.add_argument("--top", type=int, default=10, help="how many rows to list")
    parser.add_argument("--plot", metavar="FILE", help="draw the density of the first two columns, with those rows")
    parser.add_argument("--rows", type=int, default=500_000, help="in the example table")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        report(arguments.table or example(folder, arguments.rows), arguments.top, arguments.plot)
