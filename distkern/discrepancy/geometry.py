"""The geometry that a kernel gives to measures: which kernels give one, and coordinates on the span of landmarks."""

import numpy as np

from distkern.arrays import Array
from distkern.devices import CPU, DOUBLE_TOLERANCE
from distkern.discrepancy.ordering import draw, order_by_value
from distkern.discrepancy.pool import Stacked
from distkern.engine.threads import single_threaded_blas
from distkern.kernels import Kernel, Radial, Riesz
from distkern.sums.scales import MEDIAN_ROWS, check_kernel_type


def check_kernel(kernel: Kernel) -> None:
    """Refuses a kernel under which different samples could have a negative squared distance."""
    check_kernel_type(kernel)
    energy = isinstance(kernel, Riesz) and 0 < kernel.exponent <= 2
    if not (kernel.positive_definite or energy or (isinstance(kernel, Radial) and kernel.roughness > 0)):
        raise ValueError(
            f"{kernel} gives no distance between samples. Use a positive definite kernel, such as Gaussian or "
            "Laplace, or Riesz with an exponent in (0, 2]."
        )


def pooled_kernel(kernel: Kernel, points: Stacked, order: Array | None = None) -> Kernel:
    """The kernel with a median scale measured on both samples together, whatever the order of their rows."""
    if not kernel.needs_sample:
        return kernel.resolved(points.dimension)
    order = order_by_value(points) if order is None else order
    return kernel.resolved(points.dimension, draw(points, order, MEDIAN_ROWS, np.random.default_rng(0)))


def landmark_basis(kernel: Kernel, landmarks: Array, cutoff: float) -> tuple[Array, Array]:
    """The landmarks' kernel matrix K, and columns B that each add up to 0 and have B'KB = I.

    Measures of total 0 suit the Riesz kernels too. Eigenvalues below `cutoff` times the largest are left out.
    """
    gram = CPU.matrix(kernel, landmarks, landmarks, DOUBLE_TOLERANCE)
    centred = gram - gram.mean(axis=0)
    with single_threaded_blas():
        values, vectors = np.linalg.eigh(centred - centred.mean(axis=1, keepdims=True))
    rounding = len(gram) * np.finfo(float).eps * np.abs(gram).max()
    kept = values > max(cutoff * values[-1], 10 * rounding)
    basis = vectors[:, kept] / np.sqrt(values[kept])
    return gram, basis - basis.mean(axis=0)
