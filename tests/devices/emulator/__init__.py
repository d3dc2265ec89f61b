"""Runs the real CUDA sources and the library's CuPy paths on the CPU. It shows their logic, and nothing about speed.

`arrays` stands in for CuPy's array module, and `kernels` for its `RawKernel`.
"""

import sys
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from unittest import mock

import dask.config
import pytest

from distkern import devices
from distkern.devices.cuda.opening import checked_device
from tests.devices.emulator import arrays, kernels

cupy = arrays.Module(RawKernel=kernels.RawKernel)


@contextmanager
def installed_cupy():
    """Makes `import cupy` give the stand-in."""
    if kernels.COMPILER is None:
        pytest.skip("the CUDA emulator needs a C++ compiler on a POSIX system")
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(sys.modules, "cupy", cupy)
        yield cupy


@cache
def _device():
    # Test inputs are small, and would otherwise never reach the tensor cores.
    return replace(checked_device(cupy, devices.CPU), least_tensor_work=0)


@contextmanager
def emulated_gpu():
    """Makes the emulator this process's GPU, and selects it."""
    with installed_cupy():
        device = _device()
        with mock.patch.object(devices, "_gpu", return_value=device), dask.config.set({"distkern.device": "cuda"}):
            yield device
