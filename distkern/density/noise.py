"""Draws from a kernel as a density. Each is a normal or uniform direction, times a radius with a known law."""

import numpy as np

from distkern.arrays import Array
from distkern.kernels import Cauchy, Epanechnikov, Gaussian, Kernel, Laplace, Matern, SlicedLaplace


def kernel_noise(kernel: Kernel, count: int, dimension: int, rng: np.random.Generator) -> Array:
    """(count, dimension) draws from K(x, 0) / ∫ K, which must be finite."""
    normal, half = rng.standard_normal((count, dimension)), dimension / 2

    def gamma(shape: float) -> Array:
        return rng.standard_gamma(shape, (count, 1))

    variances: Array | float
    match kernel:
        case Gaussian():
            variances = 1.0
        case Laplace() | SlicedLaplace():  # The latter has a finite integral on the line only, where they agree.
            variances = 2 * gamma(half + 0.5)
        case Matern(nu=nu):
            variances = gamma(half + nu) / nu
        case Cauchy(beta=beta):
            variances = 0.5 / gamma(beta - half)
        case Epanechnikov():
            variances = 1 / ((normal**2).sum(axis=1, keepdims=True) + 2 * gamma(2))
        case _:
            raise NotImplementedError(f"There is no sampler for {kernel}. Use one of the built-in kernels.")
    return np.asarray(normal * np.sqrt(variances) * kernel.lengths)
