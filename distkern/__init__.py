"""Kernel computations on point sets larger than memory. This file is the whole public API."""

from importlib import import_module
from typing import Any

from distkern.data import load
from distkern.kernels import (
    Cauchy,
    Epanechnikov,
    Gaussian,
    Kernel,
    Laplace,
    Logarithmic,
    Matern,
    Radial,
    Riesz,
    SlicedLaplace,
    ThinPlate,
)
from distkern.version import __version__ as __version__

# Imported on first use, so that a sum does not wait for scikit-learn or CVXPY.
_PACKAGES = {
    "sums": [
        "kernel_sum",
        "kernel_gradient",
        "plan",
        "KernelOperator",
        "Plan",
        "SumResult",
        "Sliced",
        "Fourier",
        "Features",
        "Landmarks",
    ],
    "density": ["KernelDensity"],
    "discrepancy": ["mmd", "mmd_test", "mmd_flow"],
    "coresets": ["thin", "Coreset"],
    "quadrature": ["distortion", "sparsify", "sparsify_path", "Quadrature"],
    "spectral": ["KernelSpectrum"],
    "fourier": ["sparse_fft", "TrigonometricPolynomial", "SparseFourierRegressor", "SparseFourierClassifier"],
    "data": ["ingest"],
}


def __getattr__(name: str) -> Any:
    for package, names in _PACKAGES.items():
        if name in names:
            return getattr(import_module(f"distkern.{package}"), name)
    raise AttributeError(f"module 'distkern' has no attribute {name!r}")


__all__ = [
    "Cauchy",
    "Epanechnikov",
    "Gaussian",
    "Kernel",
    "Laplace",
    "Logarithmic",
    "Matern",
    "Radial",
    "Riesz",
    "SlicedLaplace",
    "ThinPlate",
    "load",
]
