"""Sparse Fourier series in many dimensions: from a function by the sparse FFT, or from a table by regression.

`estimators` is not imported here, so that neither the FFT nor a worker waits for scikit-learn.
"""

from distkern.fourier import models  # noqa: F401  Registers the kinds that `distkern.load` reads.
from distkern.fourier.index_sets import FullGrid, HyperbolicCross, IndexSet, L1Ball
from distkern.fourier.lattices import Lattice
from distkern.fourier.polynomial import TrigonometricPolynomial
from distkern.fourier.taylor import TaylorValues
from distkern.fourier.transform import sparse_fft

__all__ = [
    "FullGrid",
    "HyperbolicCross",
    "IndexSet",
    "L1Ball",
    "Lattice",
    "TaylorValues",
    "TrigonometricPolynomial",
    "sparse_fft",
]
