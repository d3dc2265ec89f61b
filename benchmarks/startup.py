"""Small calls: a sum over 300 points, and the first result in a fresh process with a warm and a cold cache."""

import compileall
import os
import subprocess
import sys
import tempfile

import numpy as np
from scipy.spatial.distance import cdist

import distkern as dk
from benchmarks.harness import Table, options, timed

IMPORTS = "import numpy, scipy.linalg, numba, dask, zarr"
FIRST_SUM = "import distkern as dk; dk.kernel_sum([0.0, 1, 2], kernel=dk.Gaussian(1))"


def main():
    options(__doc__)
    table = Table("work", "seconds", "beside", "its seconds", "ratio")
    points = np.random.default_rng(0).normal(size=(300, 3))
    ours, _ = timed(lambda: dk.kernel_sum(points, kernel=dk.Gaussian(1)), repeats=200)
    dense, _ = timed(lambda: np.exp(-0.5 * cdist(points, points, "sqeuclidean")).sum(axis=1), repeats=200)
    table.row("a sum over 300 points", ours, "the dense SciPy expression", dense, ours / dense)
    compileall.compile_dir(dk.__path__[0], quiet=1)  # As an installer does.
    with tempfile.TemporaryDirectory() as cache:

        def fresh(code, repeats):
            environment = {**os.environ, "NUMBA_CACHE_DIR": cache}
            return timed(
                lambda: subprocess.run([sys.executable, "-c", code], env=environment, check=True), repeats, warm=False
            )[0]

        imports = fresh(IMPORTS, 5)
        for name, repeats in (("cold", 1), ("warm", 5)):
            seconds = fresh(FIRST_SUM, repeats)
            table.row(f"first result, {name} cache", seconds, "importing the dependencies", imports, seconds / imports)


if __name__ == "__main__":
    main()
