"""Sparse Fourier series in many dimensions: from a function by the sparse FFT, or from a table by regression."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from distkern.fourier import models  # noqa: F401  Registers the kinds that `distkern.load` reads.
from distkern.fourier.index_sets import FullGrid, HyperbolicCross, IndexSet, L1Ball
from distkern.fourier.lattices import Lattice
from distkern.fourier.polynomial import TrigonometricPolynomial
from distkern.fourier.taylor import TaylorValues
from distkern.fourier.transform import sparse_fft

if TYPE_CHECKING:
    from distkern.fourier.estimators import SparseFourierClassifier, SparseFourierRegressor


def __getattr__(name: str) -> Any:
    """Imports the estimators on first use, so that neither the FFT nor a worker waits for scikit-learn."""
    if name in __all__:
        return getattr(import_module("distkern.fourier.estimators"), name)
    raise AttributeError(f"module 'distkern.fourier' has no attribute {name!r}")


__all__ = [
    "FullGrid",
    "HyperbolicCross",
    "IndexSet",
    "L1Ball",
    "Lattice",
    "SparseFourierClassifier",
    "SparseFourierRegressor",
    "TaylorValues",
    "TrigonometricPolynomial",
    "sparse_fft",
]
