"""The device that runs the hot loops. It is chosen inside each task, so CPU and GPU workers share one queue."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache

from distkern.config import setting
from distkern.devices.base import DOUBLE_TOLERANCE, SINGLE_TOLERANCE, Device, SliceGrids, promised_tolerance
from distkern.devices.cpu.device import CpuDevice
from distkern.devices.cuda.opening import checked_device, find_cupy
from distkern.scheduling import current_client

CPU = CpuDevice()
_requested: ContextVar[str] = ContextVar("distkern_device", default="auto")
_opening = threading.Lock()


@cache
def _gpu() -> Device | str:
    """The CUDA device, checked on first use, or the reason why there is none."""
    cupy = find_cupy()
    return cupy if isinstance(cupy, str) else checked_device(cupy, CPU)


def _device(name: str) -> Device:
    if name == "cpu":
        return CPU
    if name not in ("auto", "cuda"):
        raise ValueError(f'distkern.device must be "auto", "cpu" or "cuda"; got {name!r}.')
    with _opening:
        gpu = _gpu()
    if isinstance(gpu, Device):
        return gpu
    # The client of a cluster needs no card for its own small share of the work.
    if name == "cuda" and current_client() is None:
        raise RuntimeError(f'distkern.device is "cuda", but {gpu}. With "auto", such a machine uses its CPU.')
    return CPU


def current_device() -> Device:
    """The device that the caller asked for, else the one that this process is configured with, else the fastest."""
    requested = _requested.get()
    return _device(setting("device") if requested == "auto" else requested)


@contextmanager
def requested_device(name: str) -> Iterator[None]:
    """Carries the client's choice of device into a task."""
    token = _requested.set(name)
    try:
        yield
    finally:
        _requested.reset(token)


__all__ = [
    "CPU",
    "DOUBLE_TOLERANCE",
    "SINGLE_TOLERANCE",
    "Device",
    "SliceGrids",
    "current_device",
    "promised_tolerance",
    "requested_device",
]
