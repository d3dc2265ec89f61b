"""The few operations that must work alike on NumPy and CuPy arrays."""

import sys
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

# A NumPy array or, where a docstring says "on the device", a CuPy array.
Array: TypeAlias = NDArray[Any]


def on_gpu(array: object) -> bool:
    """Whether this is a CuPy array. Never imports CuPy."""
    cupy = sys.modules.get("cupy")
    return cupy is not None and isinstance(array, cupy.ndarray)


def module_of(array: object) -> Any:
    """`cupy` for a CuPy array, else `numpy`."""
    return sys.modules["cupy"] if on_gpu(array) else np


def to_host(array: Any) -> Array:
    """The array in main memory, without a copy if it is there already."""
    return np.asarray(array.get() if on_gpu(array) else array)
