"""The kernels without a scale: powers and logarithms of the distance."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from distkern.kernels.base import Kernel
from distkern.kernels.slicing import NotSliceableError, Profile, sliced_power


@dataclass(frozen=True)
class Riesz(Kernel):
    """-r^exponent, for an exponent in [-4, 4] other than 0. 1 gives the energy kernel.

    With a negative exponent the kernel is singular, and coincident pairs are skipped.
    """

    exponent: float = 1.0

    def __post_init__(self) -> None:
        if not 0 < abs(self.exponent) <= 4:
            raise ValueError(f"exponent must be in [-4, 4] and not 0; got {self.exponent!r}. See also Logarithmic.")
        object.__setattr__(self, "exponent", float(self.exponent))

    def profile(self, q: Any) -> Any:
        value = -(q ** (self.exponent / 2))
        return value if self.exponent > 0 else np.where(q > 0, value, 0.0)

    def slope(self, q: Any) -> Any:
        return np.where(q > 0, self.exponent / 2 * self.profile(q) / q, 0.0)

    @property
    def roughness(self) -> float:
        return self.exponent

    def _sliced_power(self, power: float, dimension: int) -> Profile:
        if power <= -0.5:
            raise NotSliceableError(self, dimension, "a singularity this strong gives each slice infinite variance")
        return sliced_power(power, 0, dimension)

    def sliced(self, dimension: int, reach: float) -> Profile:
        power = self._sliced_power(self.exponent, dimension)
        return lambda t: -power(t)

    def sliced_square(self, dimension: int, reach: float) -> Profile:
        return self._sliced_power(2 * self.exponent, dimension)


@dataclass(frozen=True)
class ThinPlate(Kernel):
    """r² log r."""

    def profile(self, q: Any) -> Any:
        return np.where(q > 0, 0.5 * q * np.log(q), 0.0)

    def slope(self, q: Any) -> Any:
        return np.where(q > 0, 0.5 * np.log(q) + 0.5, 0.0)

    @property
    def roughness(self) -> float:
        return 2.0

    def sliced(self, dimension: int, reach: float) -> Profile:
        return sliced_power(2, 1, dimension)

    def sliced_square(self, dimension: int, reach: float) -> Profile:
        return sliced_power(4, 2, dimension)


@dataclass(frozen=True)
class Logarithmic(Kernel):
    """log r. Coincident pairs are skipped."""

    def profile(self, q: Any) -> Any:
        return np.where(q > 0, 0.5 * np.log(q), 0.0)

    def slope(self, q: Any) -> Any:
        return np.where(q > 0, 0.5 / q, 0.0)

    @property
    def roughness(self) -> float:
        return 0.0

    def sliced(self, dimension: int, reach: float) -> Profile:
        return sliced_power(0, 1, dimension)

    def sliced_square(self, dimension: int, reach: float) -> Profile:
        return sliced_power(0, 2, dimension)
