"""Has new data drifted from a reference, and in which columns?

    python workflows/drift_test.py REFERENCE CURRENT

Without arguments it makes two stores, of which the second has drifted in column 3.
"""

import argparse
import tempfile

import numpy as np
import zarr

import distkern as dk
from distkern.data import as_points, as_targets
from distkern.engine import sample


def example(folder, rows):
    rng = np.random.default_rng(0)
    reference, current = rng.normal(size=(2, rows, 8)) * 10.0 ** np.arange(8)
    current[:, 3] += 300
    for name, values in [("reference", reference), ("current", current)]:
        zarr.create_array(f"{folder}/{name}.zarr", data=values)
        yield f"{folder}/{name}.zarr"


def report(reference, current, alpha=0.01):
    reference = as_points(reference, "reference")
    current = as_targets(current, reference, "current")
    rng = np.random.default_rng(0)
    old, new = sample(reference, 5000, rng), sample(current, 5000, rng)
    # A scale for each column, so that the one with the largest unit does not hide the others.
    spreads = np.concatenate([old, new]).std(axis=0)
    spreads[spreads == 0] = 1
    test = dk.mmd_test(reference, current, kernel=dk.Gaussian(spreads * np.sqrt(len(spreads))))
    print(f"{'drift' if test.pvalue <= alpha else 'no drift found'}: p = {test.pvalue:.3g} ({test.method})")
    if test.pvalue <= alpha:
        distances = [
            dk.mmd(a, b, kernel=dk.Riesz()).squared for a, b in zip((old / spreads).T, (new / spreads).T, strict=True)
        ]
        for column in np.argsort(distances)[::-1][:3]:
            name = reference.columns[column] if reference.columns else column
            print(f"column {name}: energy distance {distances[column]:.2g} in units of its spread")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("stores", nargs="*", metavar="REFERENCE CURRENT")
    parser.add_argument("--rows", type=int, default=200_000, help="in each example store")
    arguments = parser.parse_args()
    if len(arguments.stores) not in (0, 2):
        parser.error("give two stores, or none")
    with tempfile.TemporaryDirectory() as folder:
        report(*arguments.stores or example(folder, arguments.rows))
