"""Fits the B-spline function from random points, as in Volkmer's table: 2000 terms, 400,000 rows, error 2.5e-2.

python workflows/regression_table.py [--rows 400000] [--terms 2000] [--shifted]

The function is even, so products of cosines fit it with few terms. Shifted, it needs all 2000.
"""

import argparse

import numpy as np

import distkern as dk
from distkern.fourier.bspline import bspline


def main(rows, terms, shifted=False):
    rng = np.random.default_rng(0)
    X, test, shift = rng.random((rows, 10)), rng.random((50_000, 10)), shifted * rng.random(10)
    truth = bspline(test + shift)
    for name, how in ("one pass", {"incremental": True, "sweeps": 0}), ("sweeps", {}):
        model = dk.SparseFourierRegressor(terms, basis="periodic", domain="cross", max_degree=16, **how)
        error = np.linalg.norm(model.fit(X, bspline(X + shift)).predict(test) - truth) / np.linalg.norm(truth)
        print(f"{name:>8}: {rows} rows, {len(model.terms_)} terms, relative error {error:.1e}")
    groups = [set(group) for group in model.interactions_]
    print("largest groups of columns:", *(sorted(a) for a in groups if not any(a < b for b in groups)))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rows", type=int, default=400_000)
    parser.add_argument("--terms", type=int, default=2000)
    parser.add_argument("--shifted", action="store_true")
    given = parser.parse_args()
    main(given.rows, given.terms, given.shifted)
