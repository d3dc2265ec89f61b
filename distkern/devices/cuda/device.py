"""Chooses, for each block of pairs, among the tensor cores, the loops over differences and the CPU."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import numpy as np

from distkern.arrays import Array, to_host
from distkern.devices.base import Item, SliceGrids
from distkern.devices.cpu.device import CpuDevice
from distkern.devices.cuda import splines, tensor
from distkern.devices.cuda.differences import BLOCK, MOST_FUSED_COLUMNS, Differences
from distkern.devices.framed import Framed, FramedDevice
from distkern.devices.frames import SINGLE
from distkern.kernels.base import Form

# The first compute capability with mma.m16n8k16.
_TENSOR_CAPABILITY = 80
# With fewer columns, differences take no more instructions than the expansion.
_LEAST_TENSOR_WIDTH = 6


class _Called:
    """Stands in for `Differences` when a user's function could not be recorded: the CPU's loops call it instead."""

    def __init__(self, device: "CudaDevice", framed: Framed) -> None:
        self._cpu, self._place = CpuDevice(), device.place
        sources = self._cpu.place(framed.sources)
        targets = sources if framed.targets is framed.sources else self._cpu.place(framed.targets)
        self._framed = replace(framed, sources=sources, targets=targets)

    def sums(self, weights: Array) -> Array:
        return self._place(self._cpu._sums(self._framed, to_host(weights)))

    def mutual_sums(self, weights: Array, target_weights: Array) -> tuple[Array, Array]:
        at_targets, at_sources = self._cpu._mutual_sums(self._framed, to_host(weights), to_host(target_weights))
        return self._place(at_targets), self._place(at_sources)

    def log_sums(self, log_weights: Array, skipped: Array | None) -> tuple[Array, Array]:
        left_out = None if skipped is None else to_host(skipped)
        peaks, sums = self._cpu._log_sums(self._framed, to_host(log_weights), left_out)
        return self._place(peaks), self._place(sums)

    def slope_sums(self, weights: Array) -> Array:
        return self._place(self._cpu._slope_sums(self._framed, to_host(weights)))

    def matrix(self, dtype: np.dtype[Any]) -> Array:
        return self._place(self._cpu._matrix(self._framed, dtype))


@dataclass(frozen=True, eq=False)
class CudaDevice(FramedDevice):
    """Work goes to the caller's current card and stream.

    `least_tensor_work` is the number of pairs times columns from which the tensor cores repay their set-up, which
    takes about as long as a large card needs for that many differences.
    """

    xp: Any
    least_tensor_work: float = 2e10

    name = "cuda"

    def place(self, array: Array) -> Array:
        placed: Array = self.xp.ascontiguousarray(self.xp.asarray(array))
        return placed

    def _loops(self, framed: Framed, form: Form) -> Differences | _Called:
        formula = framed.kernel.formula(form)
        return _Called(self, framed) if formula is None else Differences.prepare(framed, formula)

    def _on_tensor_cores(self, framed: Framed, weights: Array) -> Array | None:
        """The sums, or None if the card lacks the instruction or differences would be faster."""

        def by_differences(sources: Array, targets: Array, weights: Array) -> Array:
            return self._loops(replace(framed, sources=sources, targets=targets), "profile").sums(weights)

        suitable = (
            framed.frame.dtype == SINGLE
            and framed.sources.shape[1] >= _LEAST_TENSOR_WIDTH
            and weights.shape[1] <= MOST_FUSED_COLUMNS
            and framed.sources.size * len(framed.targets) >= self.least_tensor_work
            and int(self.xp.cuda.Device().compute_capability) >= _TENSOR_CAPABILITY
        )
        return tensor.sums(framed.kernel, framed.sources, framed.targets, weights, by_differences) if suitable else None

    def _sums(self, framed: Framed, weights: Array) -> Array:
        sums = self._on_tensor_cores(framed, weights)
        return self._loops(framed, "profile").sums(weights) if sums is None else sums

    def _mutual_sums(self, framed: Framed, source_weights: Array, target_weights: Array) -> tuple[Array, Array]:
        if source_weights.shape[1] > 1 or target_weights.shape[1] > 1:
            return super()._mutual_sums(framed, source_weights, target_weights)
        at_targets = self._on_tensor_cores(framed, source_weights)
        if at_targets is None:
            return self._loops(framed, "profile").mutual_sums(source_weights, target_weights)
        return at_targets, self._sums(framed.swapped(), target_weights)

    def _log_sums(self, framed: Framed, log_weights: Array, skipped: Array | None) -> tuple[Array, Array]:
        return self._loops(framed, "log_profile").log_sums(log_weights, skipped)

    def _slope_sums(self, framed: Framed, weights: Array) -> Array:
        return self._loops(framed, "slope").slope_sums(weights)

    def _matrix(self, framed: Framed, dtype: np.dtype[Any]) -> Array:
        if len(framed.targets) < min(len(framed.sources), BLOCK):  # Targets are padded to a whole block.
            return self.place(self._matrix(framed.swapped(), dtype).T)
        return self._loops(framed, "profile").matrix(dtype)

    def _spread(self, grids: SliceGrids, points: Array, weights: Array) -> Array:
        return splines.spread(grids, points, weights)

    def _gather(self, grids: SliceGrids, points: Array, coefficients: Array) -> Array:
        return splines.gather(grids, points, coefficients)

    def read_ahead(self, items: Iterator[Item]) -> Iterator[Item]:
        context = copy_context()

        def fetch() -> list[Item]:
            return context.run(list, islice(items, 1))

        with ThreadPoolExecutor(1, "distkern-reader") as reader:
            coming = reader.submit(fetch)
            while arrived := coming.result():
                coming = reader.submit(fetch)
                yield arrived.pop()
