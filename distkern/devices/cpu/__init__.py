"""The CPU device: Numba loops on one thread."""
