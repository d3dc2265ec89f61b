"""A few hundred patches that stand for the whole store."""

from collections.abc import Iterator
from pathlib import Path

from distkern.coresets import thin
from distkern.kernels import Gaussian


def run(store: str, folder: Path) -> Iterator[str]:
    for name, method, weighted in ("Compress++", "compress++", False), ("with optimal weights", "auto", True):
        coreset = thin(store, 200, kernel=Gaussian("median"), method=method, weighted=weighted)
        yield (
            f"{len(coreset)} of {coreset.input_rows} rows, {name}: MMD {'about ' if coreset.mmd_estimated else ''}"
            f"{coreset.mmd:.4f}, against {coreset.random_mmd:.4f} for random rows"
        )
    coreset.save(folder / "coreset.zarr", overwrite=True)
