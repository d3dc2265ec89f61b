"""The test function of Potts and Volkmer (2016), of ten variables, with its exact Fourier coefficients.

    f(x) = N₂(x₁) N₂(x₃) N₂(x₈) + N₄(x₂) N₄(x₅) N₄(x₆) N₄(x₁₀) + N₆(x₄) N₆(x₇) N₆(x₉)

N_m(x) = C_m m B_m(m x) is the cardinal B-spline of order m stretched over one period, with C_m such that its L2 norm
is 1. Its coefficients are C_m (-1)^k sinc(k/m)^m.
"""

import math
from itertools import combinations
from typing import Any

import numpy as np

from distkern.arrays import Array
from distkern.compiling import jit

DIM = 10
# The order of the spline in each coordinate. Coordinates of one order form one product.
ORDERS = np.array([2, 4, 2, 6, 4, 4, 6, 2, 6, 4])
# Their results for the dimension-incremental FFT in [-64, 64]^10: threshold, samples, terms and relative L2 error.
PUBLISHED = [
    (1e-2, 254_530, 491, 1.4e-1),
    (1e-3, 2_789_050, 1121, 1.1e-2),
    (1e-4, 17_836_042, 3013, 1.7e-3),
    (1e-5, 82_222_438, 7163, 4.7e-4),
]
_MEANS = {2: math.sqrt(3 / 4), 4: math.sqrt(315 / 604), 6: math.sqrt(277200 / 655177)}
_PRODUCT_MEANS = [mean ** np.count_nonzero(order == ORDERS) for order, mean in _MEANS.items()]
# Each product has norm 1, and two of them have only their means in common.
_ENERGY = 3 + 2 * sum(a * b for a, b in combinations(_PRODUCT_MEANS, 2))


@jit
def _products(points: Array, orders: Array, means: Array) -> Array:
    values = np.empty(len(points))
    for row in range(len(points)):
        hats, cubics, quintics = means[0], means[1], means[2]
        for axis in range(len(orders)):
            # Truncated powers from the nearer end of the period, which cancel least.
            t = orders[axis] * abs(points[row, axis] - np.rint(points[row, axis]))
            if orders[axis] == 2:
                hats *= 2 * t
            elif orders[axis] == 4:
                cubics *= (t**3 - 4 * max(t - 1, 0.0) ** 3) * (4 / 6)
            else:
                quintics *= (t**5 - 6 * max(t - 1, 0.0) ** 5 + 15 * max(t - 2, 0.0) ** 5) * (6 / 120)
        values[row] = hats + cubics + quintics
    return values


def bspline(x: Any) -> Array:
    """f at points of shape (n, 10)."""
    points = np.ascontiguousarray(x, np.float64)
    if points.ndim != 2 or points.shape[1] != DIM:
        raise ValueError(f"x has shape {points.shape}, but must be (n, {DIM}).")
    return _products(points, ORDERS, np.array(_PRODUCT_MEANS))


def bspline_coefficients(frequencies: Array) -> Array:
    """The Fourier coefficients of f, which are real."""
    total = np.zeros(len(frequencies))
    for order, mean in _MEANS.items():
        own, others = frequencies[:, order == ORDERS], frequencies[:, order != ORDERS]
        factors = mean * np.where(own % 2, -1, 1) * np.sinc(own / order) ** order
        total += factors.prod(axis=1) * ~others.any(axis=1)
    return total


def bspline_error(frequencies: Array, coefficients: Array) -> float:
    """‖f - p‖ / ‖f‖ for the polynomial p with these terms, by Parseval's identity."""
    exact = bspline_coefficients(frequencies)
    return math.sqrt((_ENERGY - exact @ exact + np.sum(np.abs(coefficients - exact) ** 2)) / _ENERGY)
