"""Density: scores from store to store, and the rarest patches."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from distkern.data import as_points
from distkern.density import KernelDensity
from distkern.engine import sample_indices, take


def run(store: str, folder: Path) -> Iterator[str]:
    points = as_points(store)
    density = KernelDensity("scott", rtol=1e-3).fit(store)
    scores = density.score_samples(store, out=folder / "log_density.zarr")[:]
    probes = np.union1d(sample_indices(len(points), 200, np.random.default_rng(0)), np.argsort(scores)[:50])
    exact = KernelDensity(density.bandwidth_, method="exact", rtol=0).fit(store).score_samples(take(points, probes))
    yield (
        f"log-density of {len(scores):,} rows, from {scores.min():.1f} to {scores.max():.1f}: "
        f"worst error {np.abs(scores[probes] - exact).max():.1e} on {len(probes)} rows, the 50 lowest among them"
    )
    rows, lowest = density.lowest(3)
    yield "rarest rows, each scored from all the others: " + ", ".join(map("{} ({:.1f})".format, rows, lowest))
