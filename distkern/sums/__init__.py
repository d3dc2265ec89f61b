"""Kernel sums K(targets, sources) @ weights, exact and approximate."""

from distkern.sums.api import kernel_sum, plan
from distkern.sums.results import Plan, SumResult
from distkern.sums.sliced import Sliced

__all__ = ["Plan", "Sliced", "SumResult", "kernel_sum", "plan"]
