"""A sparse quadrature of the points, and eigenpairs from it."""

from collections.abc import Iterator
from pathlib import Path

from distkern.kernels import Gaussian
from distkern.quadrature import sparsify
from distkern.spectral import KernelSpectrum


def run(store: str, folder: Path) -> Iterator[str]:
    quadrature = sparsify(store, kernel=Gaussian("median"), mass=0.9, tol=1e-4)
    quadrature.save(folder / "quadrature.zarr")
    error = (2 * quadrature.rescaled().discrepancy / quadrature.energy) ** 0.5
    yield (
        f"{len(quadrature)} weighted rows give the operator to {error:.1%}; "
        f"gap {quadrature.gap:.1e} after {quadrature.details['iterations']} passes"
    )
    spectrum = KernelSpectrum(5, kernel=quadrature.kernel).fit(store)
    values = ", ".join(f"{value:.4f}" for value in spectrum.eigenvalues_)
    yield f"eigenvalues {values}; largest residual {spectrum.residuals_.max():.1e}"
