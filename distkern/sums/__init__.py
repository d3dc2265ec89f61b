"""Kernel sums K(targets, sources) @ weights and their gradients, exact and approximate.

`operator` is not imported here: its base class is slow to import, and a plain sum does not need it.
"""

from distkern.sums.api import kernel_gradient, kernel_sum, plan
from distkern.sums.features import Features
from distkern.sums.fourier import Fourier
from distkern.sums.landmarks import Landmarks
from distkern.sums.problem import UnreachableError
from distkern.sums.results import Plan, SumResult
from distkern.sums.sliced import Sliced

__all__ = [
    "Features",
    "Fourier",
    "Landmarks",
    "Plan",
    "Sliced",
    "SumResult",
    "UnreachableError",
    "kernel_gradient",
    "kernel_sum",
    "plan",
]
