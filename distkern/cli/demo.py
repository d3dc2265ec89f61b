"""distkern demo"""

import sys
import tempfile
import time
from importlib import import_module
from pathlib import Path

import click
import dask.config
import numpy as np
import zarr

from distkern.arrays import Array
from distkern.data.stores import array_options
from distkern.engine.local_cluster import local_cluster

# The modules of distkern.demo, and their headings.
_STEPS = {
    "sums": "Kernel sums",
    "density": "Densities",
    "discrepancy": "Two-sample test",
    "coresets": "Coreset",
    "quadrature": "Quadrature and spectrum",
    "fourier": "Sparse Fourier series",
}


def digit_patches() -> Array:
    """Every 4 x 4 patch of the handwritten digits that scikit-learn ships (E. Alpaydin and C. Kaynak, UCI)."""
    from sklearn.datasets import load_digits

    windows = np.lib.stride_tricks.sliding_window_view(load_digits().images, (4, 4), axis=(1, 2))
    return np.asarray(windows.reshape(-1, 16), np.float32)


@click.command("demo")
@click.option("--workers", type=click.IntRange(1), default=2, show_default=True)
def demo_command(workers: int) -> None:
    """Run each kind of job on real data, from Zarr, on a local cluster."""
    points = digit_patches()
    with (
        tempfile.TemporaryDirectory(prefix="distkern-demo-") as name,
        local_cluster(workers),
        dask.config.set({"distkern.progress": sys.stderr.isatty()}),
    ):
        store = str(Path(name) / "patches.zarr")
        zarr.create_array(store, shape=points.shape, chunks=(4096, 16), **array_options(points.dtype))[:] = points
        click.echo(f"{len(points):,} patches of handwritten digits, 16 pixels each, in Zarr, on {workers} workers")
        for module, heading in _STEPS.items():
            click.secho(f"\n{heading}", bold=True)
            start = time.perf_counter()
            for line in import_module(f"distkern.demo.{module}").run(store, Path(name)):
                click.echo(f"  {line}")
            click.echo(f"  ({time.perf_counter() - start:.1f} s)")
