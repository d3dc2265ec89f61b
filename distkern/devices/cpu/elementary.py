"""exp and log on vectors. The C library's are scalar, and would be the whole cost of a pair."""

import math
from collections.abc import Callable
from functools import cache

import numpy as np

from distkern.arrays import Array
from distkern.devices.cpu.vectors import Value

# By the width of the float: mantissa bits, exponent bias, and the polynomial degrees of exp and log.
# The relative errors are about 2e-7 in float32 and 1e-15 in float64.
_FORMATS = {32: (23, 127, 5, 2), 64: (52, 1023, 10, 6)}


def _interpolant(function: Callable[[Array], Array], low: float, high: float, degree: int) -> list[float]:
    series = np.polynomial.Chebyshev.interpolate(function, degree, (low, high))
    return list(series.convert(kind=np.polynomial.Polynomial).coef)


@cache
def _exp2_coefficients(degree: int) -> list[float]:
    """2^r on [-1/2, 1/2], exactly 1 at 0."""
    series = np.array([math.log(2) ** i / math.factorial(i) for i in range(1, 20)])
    return [1.0, *_interpolant(np.polynomial.Polynomial(series), -0.5, 0.5, degree - 1)]


@cache
def _atanh_coefficients(degree: int) -> list[float]:
    """2 atanh(s) / s as a polynomial in s², for the s of mantissas between √½ and √2."""
    return _interpolant(np.polynomial.Polynomial(2 / (2 * np.arange(14) + 1)), 0, (3 - math.sqrt(8)) ** 2, degree)


def horner(coefficients: list[float], x: Value) -> Value:
    value = x.like(coefficients[-1])
    for coefficient in coefficients[-2::-1]:
        value = value * x + coefficient
    return value


def exp(x: Value) -> Value:
    """Flushes to 0 below the normal range, since subnormal results are slow on some CPUs."""
    mantissa, bias, degree, _ = _FORMATS[x.bits]
    power = (x * math.log2(math.e)).at_least(-bias).at_most(bias + 1)
    # Adding this rounds to a whole number and leaves it, biased, in the low bits.
    magic = 1.5 * 2.0**mantissa + bias
    rounded = power + magic
    scale = (rounded.reinterpreted() << mantissa).reinterpreted()
    return horner(_exp2_coefficients(degree), power - (rounded - magic)) * scale


def log(x: Value) -> Value:
    mantissa, _, _, degree = _FORMATS[x.bits]
    exponent = (x.reinterpreted() - x.like(math.sqrt(0.5)).reinterpreted()) >> mantissa
    reduced = (x.reinterpreted() - (exponent << mantissa)).reinterpreted()
    s = (reduced - 1) / (reduced + 1)
    value = s * horner(_atanh_coefficients(degree), s * s) + exponent.to_float(x.bits) * math.log(2)
    return x.like(math.nan).unless(x.compare("==", 0), -math.inf).unless(x.compare(">", 0), value)
