"""Kernel density estimation that is right in the tails."""

from distkern.density.estimator import KernelDensity

__all__ = ["KernelDensity"]
