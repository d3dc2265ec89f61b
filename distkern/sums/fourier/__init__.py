"""The Fourier sum, for up to three dimensions."""

from distkern.sums.fourier.method import Fourier

__all__ = ["Fourier"]
