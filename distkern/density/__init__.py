"""Kernel density estimation that is right in the tails."""

from distkern.density.estimator import KernelDensity
from distkern.density.plotting import plot_density

__all__ = ["KernelDensity", "plot_density"]
