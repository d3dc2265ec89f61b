"""What every kernel provides. A kernel is K(x, y) = profile(q), with q = |(x - y) / scale|²."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, Literal, Self, TypeAlias

import numpy as np
import scipy

from distkern.arrays import Array, to_host
from distkern.kernels.formula import Formula, record
from distkern.kernels.slicing import Profile, fit_slice, invert_mellin

Scale: TypeAlias = float | Sequence[float] | Array | Literal["median"]
Form: TypeAlias = Literal["profile", "log_profile", "slope"]


@dataclass(frozen=True)
class Kernel(ABC):
    """A radial kernel: frozen, hashable and picklable.

    `profile`, `log_profile` and `slope` are written with NumPy's functions alone, so that one definition serves
    arrays and, through `formula`, compiled CPU and CUDA code.
    """

    # Whether every kernel matrix is positive semidefinite, in every dimension.
    positive_definite = False
    # Whether the values are non-negative and fall to 0 with distance, as a density's must.
    decays = False
    # Whether float32 arithmetic can keep the float32 promise for this profile.
    single_precision = True

    @abstractmethod
    def profile(self, q: Any) -> Any:
        """The kernel's value at the squared scaled distance q. A singular kernel gives 0 at q = 0."""

    @abstractmethod
    def slope(self, q: Any) -> Any:
        """The derivative of `profile` in q; 0 at q = 0 if it is infinite there."""

    def log_profile(self, q: Any) -> Any:
        """The logarithm of `profile`, free of underflow."""
        return np.log(self.profile(q))

    @property
    def roughness(self) -> float:
        """The lowest power of r at the origin that is not smooth: 1 for a cusp, ≤ 0 if singular, inf if none."""
        return 1.0

    @property
    def steepness(self) -> float:
        """A bound on |d log K / d r| above float32's underflow, which limits how far points may be rounded."""
        return math.inf

    @property
    def lengths(self) -> float | tuple[float, ...]:
        """The scale as a number or one per column; 1 for a kernel that has none."""
        return 1.0

    @property
    def needs_sample(self) -> bool:
        """Whether `resolved` needs a sample of the points, for the median rule."""
        return False

    def resolved(self, dimension: int, sample: Array | None = None) -> Self:
        """This kernel, checked against points of this dimension and with a median scale replaced by its value."""
        return self

    def squared(self) -> "Kernel":
        """The kernel K(x, y)²."""
        return Squared(self)

    def log_integral(self, dimension: int) -> float:
        """log ∫ K(x, 0) dx, or inf for a kernel that is no density in this dimension."""
        return math.inf

    def sliced(self, dimension: int, reach: float) -> Profile:
        """The function f of t > 0 with profile(r²) = E f(r |ξ₁|) for r ≤ reach, all in units of the scale."""
        return fit_slice(self, lambda r: self.profile(r * r), dimension, reach)

    def sliced_square(self, dimension: int, reach: float) -> Profile:
        """As `sliced`, for the squared kernel, whose slice is not the square of the slice."""
        return fit_slice(self.squared(), lambda r: self.profile(r * r) ** 2, dimension, reach)

    def formula(self, form: Form) -> Formula | None:
        """The named method as a program for a device, or None if it can only be called."""
        return _formula(self, form)


@lru_cache(maxsize=128)
def _formula(kernel: Kernel, form: Form) -> Formula | None:
    return record(getattr(kernel, form))


@dataclass(frozen=True)
class ScaledKernel(Kernel):
    """A decaying kernel with a length in data units: a number, one per column, or "median"."""

    scale: Scale = "median"

    positive_definite = True
    decays = True

    def __post_init__(self) -> None:
        if isinstance(self.scale, str) and self.scale == "median":
            return
        scale = to_host(self.scale)
        if (
            scale.dtype.kind not in "iuf"
            or scale.ndim > 1
            or not scale.size
            or not np.all((scale > 0) & (scale < np.inf))
        ):
            raise ValueError(
                f'scale must be a positive, finite number, one per column, or "median"; got {self.scale!r}.'
            )
        object.__setattr__(self, "scale", tuple(map(float, scale)) if scale.ndim else float(scale))

    @property
    def lengths(self) -> float | tuple[float, ...]:
        if not isinstance(self.scale, float | tuple):
            raise ValueError(f"{self} has no length yet: the median rule needs points.")
        return self.scale

    @property
    def needs_sample(self) -> bool:
        return isinstance(self.scale, str)

    def resolved(self, dimension: int, sample: Array | None = None) -> Self:
        if self.needs_sample and sample is not None:
            return replace(self, scale=median_distance(sample))
        if isinstance(self.lengths, tuple) and len(self.lengths) != dimension:
            raise ValueError(f"The kernel has {len(self.lengths)} scales, but the points have {dimension} columns.")
        return self

    def stretched(self, factor: float | Array) -> Self:
        """This kernel with its scale multiplied by a number, or by one per column."""
        return replace(self, scale=np.multiply(self.lengths, factor))

    def log_mellin(self, s: Any) -> Any:
        """log ∫ profile(r²) r^(s-1) dr, for 0 < Re s < `mellin_strip`."""
        raise NotImplementedError

    @property
    def mellin_strip(self) -> float:
        return math.inf

    def log_integral(self, dimension: int) -> float:
        if dimension >= self.mellin_strip:
            return math.inf
        log_sphere = math.log(2) + dimension / 2 * math.log(math.pi) - scipy.special.gammaln(dimension / 2)
        log_volume = np.log(np.broadcast_to(self.lengths, dimension)).sum()
        return float(log_sphere + self.log_mellin(float(dimension)) + log_volume)

    def sliced(self, dimension: int, reach: float) -> Profile:
        return _slice_by_mellin(replace(self, scale=1.0), dimension)


@lru_cache(maxsize=16)
def _slice_by_mellin(kernel: ScaledKernel, dimension: int) -> Profile:
    if dimension == 1:
        return lambda t: np.asarray(kernel.profile(t * t))
    return invert_mellin(kernel.log_mellin, kernel.mellin_strip, dimension)


@dataclass(frozen=True)
class Squared(Kernel):
    """K(x, y)², for a kernel whose square is not of its own family."""

    base: Kernel

    def __post_init__(self) -> None:
        for name in ("positive_definite", "decays", "single_precision"):
            object.__setattr__(self, name, getattr(self.base, name))

    def profile(self, q: Any) -> Any:
        return self.base.profile(q) ** 2

    def log_profile(self, q: Any) -> Any:
        return 2 * self.base.log_profile(q) if self.decays else np.log(self.profile(q))

    def slope(self, q: Any) -> Any:
        return 2 * self.base.profile(q) * self.base.slope(q)

    @property
    def roughness(self) -> float:
        return self.base.roughness

    @property
    def steepness(self) -> float:
        return 2 * self.base.steepness

    @property
    def lengths(self) -> float | tuple[float, ...]:
        return self.base.lengths

    @property
    def needs_sample(self) -> bool:
        return self.base.needs_sample

    def resolved(self, dimension: int, sample: Array | None = None) -> Self:
        return replace(self, base=self.base.resolved(dimension, sample))

    def sliced(self, dimension: int, reach: float) -> Profile:
        return self.base.sliced_square(dimension, reach)

    def formula(self, form: Form) -> Formula | None:
        return record(getattr(self, form))


def median_distance(sample: Array) -> float:
    """The median of the positive distances between rows. Ties are left out, since they could make it 0."""
    distances = scipy.spatial.distance.pdist(to_host(sample).astype(np.float64))
    distances = distances[distances > 0]
    if not len(distances):
        raise ValueError('scale="median" needs two different rows, but all rows seen are equal. Give the scale.')
    return float(np.median(distances))


def positive_parameter(kernel: Kernel, name: str, highest: float = math.inf) -> None:
    """Checks a parameter of a kernel being made, and stores it as a float."""
    value = getattr(kernel, name)
    if not 0 < value < math.inf or value > highest:
        limit = "finite" if highest == math.inf else f"at most {highest:g}"
        raise ValueError(f"{name} must be positive and {limit}; got {value!r}.")
    object.__setattr__(kernel, name, float(value))
