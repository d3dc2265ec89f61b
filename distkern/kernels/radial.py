"""A kernel from the user's own function of the distance."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from distkern.arrays import Array
from distkern.kernels.base import Form, Kernel
from distkern.kernels.formula import Formula, record

# A central difference with this relative step balances truncation against rounding, at about 1e-10.
_STEP = 1e-5


@dataclass(frozen=True)
class Radial(Kernel):
    """function(r), for a vectorised function of the distance in data units.

    A function made of arithmetic, powers, comparisons and NumPy's `exp`, `log`, `sqrt`, `abs`, `minimum`, `maximum`
    and `where` is compiled like a built-in kernel. Any other is called on arrays of distances. If it is not finite
    at 0, coincident pairs are skipped.

    Parameters
    ----------
    function
        Maps an array of distances to an array of the same shape.
    derivative
        Its derivative, for gradients. By default a central difference.
    positive_definite
        Your statement that the kernel is positive definite, which some methods need.
    """

    function: Callable[[Any], Any]
    derivative: Callable[[Any], Any] | None = field(default=None, kw_only=True, repr=False)
    positive_definite: bool = field(default=False, kw_only=True, repr=False)

    single_precision = False

    def __post_init__(self) -> None:
        if not callable(self.function) or np.shape(self._at(np.ones((2, 3)))) != (2, 3):
            raise ValueError("Radial needs a function that maps an array of distances to an array of the same shape.")

    def _at(self, r: Array) -> Any:
        with np.errstate(all="ignore"):
            return self.function(r)

    @cached_property
    def _singular(self) -> bool:
        return not np.isfinite(self._at(np.zeros(1))[0])

    def profile(self, q: Any) -> Any:
        value = self.function(np.sqrt(q))
        return np.where(q > 0, value, 0.0) if self._singular else value

    def slope(self, q: Any) -> Any:
        r = np.sqrt(q)
        if self.derivative is not None:
            return np.where(q > 0, self.derivative(r) / (2 * r), 0.0)
        return np.where(q > 0, (self.function(r * (1 + _STEP)) - self.function(r * (1 - _STEP))) / (4 * _STEP * q), 0.0)

    @property
    def roughness(self) -> float:
        return 0.0 if self._singular else 1.0

    def formula(self, form: Form) -> Formula | None:
        # Never cached: the function may read variables that change between calls.
        return record(getattr(self, form))
