"""Sparse quadratures for a kernel's integral operator."""

from distkern.quadrature.distortion import distortion

__all__ = ["distortion"]
