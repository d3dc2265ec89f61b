"""Eigenvalues and eigenfunctions of a kernel's integral operator."""

from distkern.spectral.estimator import KernelSpectrum

__all__ = ["KernelSpectrum"]
