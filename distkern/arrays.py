"""The few operations on arrays that every layer needs. All but `highest` work alike on NumPy and CuPy."""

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


def highest(scores: Array, count: int) -> Array:
    """Up to `count` positions, from the highest score down. Ties go to the earlier, so chunks do not matter."""
    if not 0 < count < len(scores):
        return np.argsort(-scores, kind="stable")[:count]
    high = np.flatnonzero(scores >= np.partition(scores, -count)[-count])
    return high[np.argsort(-scores[high], kind="stable")[:count]]
