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
    and `where` is compiled like a built-in kernel. Any other is called on arrays of distances. If it is infinite
    at 0, coincident pairs are skipped; if it is 0/0 there, its limit is taken.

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
        message = "Radial needs a vectorised function, from an array of distances to an array of the same shape."
        try:
            shape = np.shape(self._at(np.ones((2, 3))))
        except (TypeError, ValueError) as error:
            raise ValueError(f"{message} Use np.exp for math.exp, and np.where for a branch.") from error
        if shape != (2, 3):
            raise ValueError(message)

    def _at(self, r: Array) -> Any:
        with np.errstate(all="ignore"):
            return self.function(r)

    @cached_property
    def _near_zero(self) -> Array:
        return np.asarray(self._at(np.array([0, 1e-100, 1e-50])), np.float64)

    @property
    def _singular(self) -> bool:
        at, nearer, near = self._near_zero
        return bool(np.isinf(at) or (np.isnan(at) and not (np.isfinite(nearer) and np.isclose(nearer, near, 1e-12))))

    def profile(self, q: Any) -> Any:
        value = self.function(np.sqrt(q))
        at, limit, _ = self._near_zero
        return value if np.isfinite(at) else np.where(q > 0, value, 0.0 if self._singular else limit)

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
