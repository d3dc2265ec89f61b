"""Finds a card, and checks every loop on it against the CPU before any work is trusted to it."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from distkern.arrays import Array, to_host
from distkern.devices.base import DOUBLE_TOLERANCE, SINGLE_TOLERANCE, Device, SliceGrids
from distkern.kernels import Gaussian, Laplace


def find_cupy() -> Any:
    """CuPy, or a sentence on why there is no GPU to use."""
    try:
        import cupy

        cupy.cuda.runtime.getDeviceCount()  # It raises if there is none.
    except ImportError as error:
        return f"CuPy cannot be imported ({error}). Install distkern[cuda12] or distkern[cuda13]"
    except RuntimeError as error:
        return f"CuPy finds no card ({error}). Check nvidia-smi and CUDA_VISIBLE_DEVICES"
    return cupy


def _small_cases(device: Device) -> Iterator[tuple[str, Array, float]]:
    """The name, result and tolerance of one call of each loop."""
    rng = np.random.default_rng(0)
    wide, weights = rng.normal(size=(300, 20)).astype(np.float32), rng.random((300, 1))
    x, y, kernel = wide[:, :3], wide[:70, 3:6], Gaussian(2.0)
    yield "float32 sum", device.sums(kernel, x, y, weights), SINGLE_TOLERANCE
    yield "float64 sum", device.sums(kernel, x, y, weights, DOUBLE_TOLERANCE), DOUBLE_TOLERANCE
    yield "wide sum", device.sums(Laplace(4.0), wide, wide, weights), SINGLE_TOLERANCE
    yield "mutual sum", device.mutual_sums(kernel, x, y, weights, weights[:70])[1], SINGLE_TOLERANCE
    yield "log sum", device.log_sums(kernel, x, y, -weights[:, 0]), SINGLE_TOLERANCE
    yield "gradient", device.gradients(kernel, x, y, weights[:, 0]), SINGLE_TOLERANCE
    yield "matrix", device.matrix(kernel, x, y), SINGLE_TOLERANCE
    grids = SliceGrids(np.zeros(20), np.ones(20), wide[:4], 64, 4)
    yield "spread", device.spread(grids, wide, weights), SINGLE_TOLERANCE
    yield "gather", device.gather(grids, wide, rng.random((1, 4, 64))), SINGLE_TOLERANCE


def checked_device(cupy: Any, cpu: Device) -> Device:
    """The CUDA device, or an error if it does not give the CPU's results."""
    from distkern.devices.cuda.device import CudaDevice

    device = CudaDevice(cupy)
    advice = 'Set distkern.device to "cpu" to work without it.'
    try:
        results = [to_host(values) for _, values, _ in _small_cases(replace(device, least_tensor_work=0))]
    except Exception as error:
        raise RuntimeError(f"The GPU could not run distkern's first small case: {error}\n{advice}") from error
    for values, (name, expected, tolerance) in zip(results, _small_cases(cpu), strict=True):
        difference = np.abs(values - expected).max() / np.abs(expected).max()
        if not difference <= tolerance:
            raise RuntimeError(f"The GPU's {name} differs from the CPU's by {difference:.2g} on a small case. {advice}")
    return device
