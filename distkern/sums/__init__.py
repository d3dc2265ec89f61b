"""Kernel sums K(targets, sources) @ weights and their gradients, exact and approximate."""

from typing import Any

from distkern.sums.api import kernel_gradient, kernel_sum, plan
from distkern.sums.features import Features
from distkern.sums.fourier import Fourier
from distkern.sums.landmarks import Landmarks
from distkern.sums.problem import UnreachableError
from distkern.sums.results import Plan, SumResult
from distkern.sums.sliced import Sliced


def __getattr__(name: str) -> Any:
    """The operator's base class is slow to import, and a plain sum does not need it."""
    if name != "KernelOperator":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from distkern.sums.operator import KernelOperator

    return KernelOperator


__all__ = [
    "Features",
    "Fourier",
    "KernelOperator",
    "Landmarks",
    "Plan",
    "Sliced",
    "SumResult",
    "UnreachableError",
    "kernel_gradient",
    "kernel_sum",
    "plan",
]
