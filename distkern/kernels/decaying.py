"""The kernels that have a scale and fall to zero."""

import math
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any, Self

import numpy as np
import scipy

from distkern.arrays import Array
from distkern.kernels.base import Kernel, ScaledKernel, positive_parameter
from distkern.kernels.slicing import NotSliceableError, Profile, invert_mellin, log_power_factor
from distkern.kernels.tables import Table

_LOG_2 = math.log(2)


def _log_gamma(z: Any) -> Any:
    return scipy.special.loggamma(z)


@dataclass(frozen=True)
class Gaussian(ScaledKernel):
    """exp(-r² / (2 scale²))."""

    def profile(self, q: Any) -> Any:
        return np.exp(self.log_profile(q))

    def log_profile(self, q: Any) -> Any:
        return -0.5 * q

    def slope(self, q: Any) -> Any:
        return -0.5 * self.profile(q)

    @property
    def roughness(self) -> float:
        return math.inf

    @property
    def steepness(self) -> float:
        return 13.0

    def squared(self) -> Kernel:
        return self.stretched(math.sqrt(0.5))

    def log_mellin(self, s: Any) -> Any:
        return (s / 2 - 1) * _LOG_2 + _log_gamma(s / 2)


@dataclass(frozen=True)
class Laplace(ScaledKernel):
    """exp(-r / scale)."""

    def profile(self, q: Any) -> Any:
        return np.exp(self.log_profile(q))

    def log_profile(self, q: Any) -> Any:
        return -np.sqrt(q)

    def slope(self, q: Any) -> Any:
        return np.where(q > 0, -0.5 * self.profile(q) / np.sqrt(q), 0.0)

    @property
    def steepness(self) -> float:
        return 1.0

    def squared(self) -> Kernel:
        return self.stretched(0.5)

    def log_mellin(self, s: Any) -> Any:
        return _log_gamma(s)


@dataclass(frozen=True)
class Matern(ScaledKernel):
    """2^(1-ν) / Γ(ν) · z^ν K_ν(z), with z = √(2ν) r / scale and 0 < ν ≤ 100.

    ν = 1/2 is `Laplace`, and ν → ∞ is `Gaussian`. ν = 1/2, 3/2, … 11/2 have closed forms and are the fastest.
    """

    nu: float = 1.5

    def __post_init__(self) -> None:
        super().__post_init__()
        positive_parameter(self, "nu", 100)
        object.__setattr__(self, "single_precision", self._elementary)

    @property
    def _elementary(self) -> bool:
        return self.nu < 6 and (self.nu - 0.5).is_integer()

    def _argument(self, q: Any) -> Any:
        return np.sqrt(2 * self.nu * q)

    def profile(self, q: Any) -> Any:
        if not self._elementary:
            return np.exp(self.log_profile(q))
        z = self._argument(q)
        return _matern_polynomial(self.nu, np.minimum(z, 1e4)) * np.exp(-z)

    def log_profile(self, q: Any) -> Any:
        z = self._argument(q)
        if self._elementary:
            return np.log(_matern_polynomial(self.nu, np.minimum(z, 1e50))) - z
        return np.where(q > 0, _matern_table(self.nu)(np.log(z)) - z, 0.0)

    def slope(self, q: Any) -> Any:
        if self.nu > 1:
            lower = replace(self, nu=self.nu - 1)
            return -self.nu / (2 * lower.nu) * lower.profile(q * (self.nu / lower.nu))
        z = self._argument(q)
        return np.where(q > 0, -self.profile(q) * np.exp(_matern_decay_table(self.nu)(np.log(z))) * z / (2 * q), 0.0)

    @property
    def roughness(self) -> float:
        return 2 * self.nu

    @property
    def steepness(self) -> float:
        return math.sqrt(2 * self.nu) if self.nu >= 0.5 else math.inf

    def log_mellin(self, s: Any) -> Any:
        nu = self.nu
        return (s - 1) * _LOG_2 + _log_gamma(s / 2) + _log_gamma(s / 2 + nu) - _log_gamma(nu) - s / 2 * math.log(2 * nu)

    def sliced_square(self, dimension: int, reach: float) -> Profile:
        nu = self.nu

        def log_mellin(s: Array) -> Any:
            gammas = (
                _log_gamma(s / 2 + 2 * nu) + 2 * _log_gamma(s / 2 + nu) + _log_gamma(s / 2) - _log_gamma(s + 2 * nu)
            )
            return (s - 1) * _LOG_2 + gammas - 2 * _log_gamma(nu) - s / 2 * math.log(2 * nu)

        return invert_mellin(log_mellin, math.inf, dimension)


def _matern_polynomial(nu: float, z: Any) -> Any:
    """exp(z) times the Matérn function of half-integer order."""
    p = int(nu)
    value = 2**p / math.perm(2 * p, p)
    for i in range(p - 1, -1, -1):
        value = value * z + 2**i * math.comb(p, i) / math.perm(2 * p, i)
    return value if p else 0 * z + 1


# Tables run over log z. Below this range a squared distance underflows; above it only -z matters.
_LOG_RANGE = (-356.0, 20.0)


@lru_cache(maxsize=16)
def _matern_table(nu: float) -> Table:
    """z + the log of the Matérn function."""

    def function(log_z: Array) -> Array:
        z = np.exp(log_z)
        bessel = scipy.special.kve(nu, z)
        direct = (1 - nu) * _LOG_2 - scipy.special.gammaln(nu) + nu * log_z + np.log(bessel)
        # K_ν overflows only where two terms of the series are exact to rounding.
        series = z - z**2 / (4 * (nu - 1)) + z**4 / (32 * (nu - 1) ** 2 * (nu - 2)) if nu > 2 else z
        return np.where(np.isfinite(bessel), direct, series)

    return Table.fit(function, *_LOG_RANGE)


@lru_cache(maxsize=16)
def _matern_decay_table(nu: float) -> Table:
    """The log of minus the Matérn function's logarithmic derivative, for ν ≤ 1."""
    return Table.fit(
        lambda u: np.log(scipy.special.kve(1 - nu, np.exp(u)) / scipy.special.kve(nu, np.exp(u))), *_LOG_RANGE
    )


@dataclass(frozen=True)
class Cauchy(ScaledKernel):
    """(1 + r² / scale²)^-β, also called the Student or inverse multiquadric kernel."""

    beta: float = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        positive_parameter(self, "beta", 1e4)
        # Rounding 1 + q costs β units in the last place.
        object.__setattr__(self, "single_precision", self.beta <= 100)

    def profile(self, q: Any) -> Any:
        return (1 + q) ** -self.beta

    def log_profile(self, q: Any) -> Any:
        return -self.beta * np.log(1 + q)

    def slope(self, q: Any) -> Any:
        return -self.beta * (1 + q) ** -(self.beta + 1)

    @property
    def roughness(self) -> float:
        return math.inf

    @property
    def steepness(self) -> float:
        return self.beta

    def squared(self) -> Kernel:
        return replace(self, beta=2 * self.beta)

    def log_mellin(self, s: Any) -> Any:
        return _log_gamma(s / 2) + _log_gamma(self.beta - s / 2) - _log_gamma(self.beta) - _LOG_2

    @property
    def mellin_strip(self) -> float:
        return 2 * self.beta


@dataclass(frozen=True)
class SlicedLaplace(ScaledKernel):
    """The mean of exp(-|ξ·(x - y)| / scale) over all directions ξ. It depends on the dimension, and decays like 1/r."""

    dimension: int | None = field(default=None, kw_only=True, repr=False)

    single_precision = False

    def resolved(self, dimension: int, sample: Array | None = None) -> Self:
        return replace(super().resolved(dimension, sample), dimension=dimension)

    def profile(self, q: Any) -> Any:
        return np.exp(self.log_profile(q))

    def log_profile(self, q: Any) -> Any:
        if self.dimension == 1:
            return -np.sqrt(q)
        log_r = 0.5 * np.log(q)
        return _sliced_laplace_table(self.dimension, 0)(log_r) - np.maximum(log_r - _TAIL, 0.0)

    def slope(self, q: Any) -> Any:
        if self.dimension == 1:
            return Laplace(1.0).slope(q)
        log_r = 0.5 * np.log(q)
        log_slope = _sliced_laplace_table(self.dimension, 1)(log_r) - 2 * np.maximum(log_r - _TAIL, 0.0) - log_r
        return np.where(q > 0, -0.5 * np.exp(log_slope), 0.0)

    def log_mellin(self, s: Any) -> Any:
        return _log_gamma(s) - (0 if self.dimension == 1 else log_power_factor(-s, self.dimension or 1))

    @property
    def mellin_strip(self) -> float:
        return math.inf if self.dimension == 1 else 1.0

    def sliced(self, dimension: int, reach: float) -> Profile:
        return lambda t: np.exp(-t)


# Beyond this log r the sliced Laplace kernel is a constant over r, to rounding.
_TAIL = 24.0


@lru_cache(maxsize=16)
def _sliced_laplace_table(dimension: int | None, moment: int) -> Table:
    """log E |ξ₁|^moment exp(-r |ξ₁|), against log r."""
    if dimension is None:
        raise ValueError("SlicedLaplace depends on the dimension: call resolved(dimension) first.")
    nodes, weights = scipy.special.roots_legendre(96)

    def integral(r: Array, power: int) -> Any:
        # Over the angle from the equator, as far as either factor of the integrand is above rounding.
        top = np.minimum(np.arcsin(np.minimum(45 / r, 1)), 9 / math.sqrt(dimension))[..., None]
        angles = (nodes + 1) / 2 * top
        sines = np.sin(angles)
        return (sines**power * np.exp(-r[..., None] * sines) * np.cos(angles) ** (dimension - 2) * top) @ weights

    total = integral(np.array(1e-300), 0)
    return Table.fit(lambda log_r: np.log(integral(np.exp(log_r), moment) / total), -32.0, _TAIL)


@dataclass(frozen=True)
class Epanechnikov(ScaledKernel):
    """max(0, 1 - r² / scale²). It is not positive definite, and can be sliced in at most 3 dimensions."""

    positive_definite = False

    def profile(self, q: Any) -> Any:
        return np.maximum(1 - q, 0.0)

    def slope(self, q: Any) -> Any:
        return np.where(q < 1, -1.0, 0.0)

    def log_mellin(self, s: Any) -> Any:
        return np.log(2 / (s * (s + 2)))

    def _check_sliceable(self, dimension: int) -> None:
        if dimension > 3:
            raise NotSliceableError(self, dimension, "its edge makes the slice unbounded above 3 dimensions")

    def sliced(self, dimension: int, reach: float) -> Profile:
        self._check_sliceable(dimension)
        if dimension == 2:
            return lambda t: np.where(t < 1, 1 - 2 * t * t, -((t + np.sqrt(np.abs(t * t - 1))) ** -2))
        return lambda t: np.where(t < 1, 1 - dimension * t * t, 0.0)

    def sliced_square(self, dimension: int, reach: float) -> Profile:
        self._check_sliceable(dimension)

        def profile(t: Array) -> Any:
            inside = 1 - 2 * dimension * t**2 + dimension * (dimension + 2) / 3 * t**4
            if dimension != 2:
                return np.where(t < 1, inside, 0.0)
            x = np.maximum(t, 1) ** -2
            return np.where(t < 1, inside, -x / 6 * scipy.special.hyp2f1(1, 1.5, 4, x))

        return profile
