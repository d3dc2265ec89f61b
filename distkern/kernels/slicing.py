"""Finds the one-dimensional profile f with F(r) = E f(r |ξ₁|), for ξ uniform on the sphere in d dimensions.

Slicing maps r^a to C(a) t^a, so it multiplies a Mellin transform by C(-s). Inverting that product is stable in any
dimension, which the hypergeometric closed forms are not. A profile with no known transform is fitted instead.

Slicing of kernel sums is due to J. Hertrich.
"""

from collections.abc import Callable
from functools import lru_cache
from typing import Any, TypeAlias

import numpy as np
import scipy

from distkern.arrays import Array

Profile: TypeAlias = Callable[[Array], Array]


class NotSliceableError(ValueError):
    """The kernel has no usable sliced form in this dimension."""

    def __init__(self, kernel: object, dimension: int, reason: str) -> None:
        super().__init__(f'{kernel} cannot be sliced in {dimension} dimensions: {reason}. Use method="exact".')


def log_power_factor(power: Any, dimension: int) -> Any:
    """log C(a), where r^a slices to C(a) t^a."""
    gamma = scipy.special.loggamma
    return np.log(np.pi) / 2 + gamma((dimension + power) / 2) - gamma(dimension / 2) - gamma((power + 1) / 2)


def sliced_power(power: float, logs: int, dimension: int) -> Profile:
    """The slice of r^power · log(r)^logs for logs ≤ 2, by differentiating C(a) t^a in a."""
    halves = np.array([dimension + power, 1 + power]) / 2
    shift = np.subtract(*scipy.special.digamma(halves)) / 2
    spread = np.subtract(*scipy.special.polygamma(1, halves)) / 4 if logs == 2 else 0.0
    factor = np.exp(log_power_factor(power, dimension))
    return lambda t: factor * t**power * ((np.log(t) + shift) ** logs + spread)


def invert_mellin(log_mellin: Profile, strip: float, dimension: int) -> Profile:
    """The slice of the profile whose Mellin transform is exp(log_mellin(s)) for 0 < Re s < strip, with F(0) = 1."""
    # The trapezoidal rule on the line Re s = c is periodic in log t. Its copies decay like exp(-c·period) on one
    # side and exp(-(strip - c)·period) on the other, and rounding grows like t^-c, so c is small.
    c = min(strip, 0.5) / 2
    period = 36 / c
    highest = 14 * np.sqrt(dimension) + 60
    s = c + 2j * np.pi / period * np.arange(int(highest * period / (2 * np.pi)))
    size = scipy.fft.next_fast_len(16 * len(s), real=True)
    spectrum = np.exp(log_mellin(s) + log_power_factor(-s, dimension))
    step = period / size
    reach = int(36 / step)
    index = np.arange(-reach, reach)
    values = scipy.fft.irfft(spectrum.conj(), size)[index] / step * np.exp(-c * step * index)

    def profile(t: Array) -> Array:
        """Newton interpolation through eight neighbours in log t."""
        position = np.clip(np.log(t) / step + reach, 4, 2 * reach - 5)
        cell = position.astype(np.intp)
        differences = values[np.add.outer(np.arange(-3, 5), cell)]
        result, basis = differences[0], 1.0
        for order in range(1, 8):
            differences = np.diff(differences, axis=0)
            basis = basis * (position - cell + 4 - order) / order
            result = result + basis * differences[0]
        return np.asarray(result)

    return profile


def sphere_rule(dimension: int, count: int) -> tuple[Array, Array]:
    """Nodes and weights that average a smooth function of |ξ₁| over the sphere."""
    if dimension == 1:
        return np.ones(1), np.ones(1)
    nodes, weights = scipy.special.roots_legendre(count)
    angles = (nodes + 1) / 2 * min(np.pi / 2, 9 / np.sqrt(dimension))
    weights = weights * np.cos(angles) ** (dimension - 2)
    return np.sin(angles), weights / weights.sum()


_FIT_MODES = 256
_FIT_RADII = (1 - np.cos(np.pi * (np.arange(768) + 0.5) / 768)) / 2
# A fit is usable if its bias and one direction's standard deviation, relative to max |F|, stay under these.
_FIT_BIAS = 5e-3
_FIT_DEVIATION = 5.0


def _fundamental(dimension: int) -> float:
    """The lowest frequency of the fit. Projections shrink like 1/√d, so the period may too."""
    return float(np.pi / 2 * max(1, np.sqrt(dimension) / 4))


def _fit_basis(t: Array, dimension: int) -> Array:
    """Cosines, and |t| for a cusp, on distances scaled to at most 1."""
    frequencies = _fundamental(dimension) * np.arange(_FIT_MODES)
    return np.concatenate([np.cos(t[..., None] * frequencies), t[..., None]], axis=-1)


@lru_cache(maxsize=8)
def _fit_operator(dimension: int) -> tuple[Array, Array, Array, Array, Array]:
    """The SVD of the map from penalised coefficients to F at the fitting radii, and a rule for E over ξ₁."""
    nodes, weights = sphere_rule(dimension, 1024)
    # E cos(z ξ₁) is smooth, so one fine table serves all radii and modes.
    z = _fundamental(dimension) * np.arange(0, _FIT_MODES, 1 / 16)
    mean_cosine = scipy.interpolate.make_interp_spline(
        np.arange(0, _FIT_MODES, 1 / 16), np.cos(np.outer(z, nodes)) @ weights, k=7
    )
    matrix = np.c_[mean_cosine(np.outer(_FIT_RADII, np.arange(_FIT_MODES))), _FIT_RADII * (nodes @ weights)]
    penalty = np.r_[np.hypot(1, np.arange(_FIT_MODES)), 1 / np.sqrt(dimension)]
    left, singular, right = np.linalg.svd(matrix / penalty, full_matrices=False)
    return left, singular, right / penalty, nodes, weights


def fit_slice(kernel: object, profile: Profile, dimension: int, reach: float) -> Profile:
    """The slice of any `profile` of r on [0, reach], by regularised least squares.

    Less regularisation lowers the bias but raises the variance between directions, so this takes the least bias
    among the fits whose variance is within twice the smallest usable one's. The idea is that of arXiv 2510.11478.
    """
    left, singular, right, nodes, weights = _fit_operator(dimension)
    wanted = profile(reach * _FIT_RADII)
    size = np.abs(wanted).max()
    projected = left.T @ wanted
    damping = len(wanted) * np.logspace(-3, -9, 13)[:, None] ** 2
    reduced = projected * singular / (singular**2 + damping)
    biases = np.abs((reduced * singular) @ left.T - wanted).max(axis=1)
    candidates = reduced @ right
    slices = _fit_basis(np.outer([0.02, 0.1, 0.3, 1.0], nodes), dimension) @ candidates.T
    deviations = np.sqrt(np.maximum(weights @ slices**2 - (weights @ slices) ** 2, 0)).max(axis=0)
    usable = (biases <= _FIT_BIAS * size) & (deviations <= _FIT_DEVIATION * size)
    if not usable.any():
        raise NotSliceableError(kernel, dimension, "no one-dimensional profile of small variance fits it")
    usable &= deviations <= 2 * deviations[usable].min()
    coefficients = candidates[np.where(usable, biases, np.inf).argmin()]

    def fitted(t: Array) -> Array:
        cosines = np.polynomial.chebyshev.chebval(np.cos(_fundamental(dimension) * t / reach), coefficients[:-1])
        return np.asarray(cosines + coefficients[-1] * t / reach)

    return fitted
