"""Coresets: a few rows that stand for all the others."""

from distkern.coresets.api import thin
from distkern.coresets.powers import power_kernel
from distkern.coresets.result import Coreset

__all__ = ["Coreset", "power_kernel", "thin"]
