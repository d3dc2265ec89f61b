"""What all devices do around their loops: pick a frame, rescale the weights, and redo in float64 what float32 lost."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np

from distkern.arrays import Array, module_of, to_host
from distkern.devices.base import DOUBLE_TOLERANCE, SINGLE_TOLERANCE, Device, SliceGrids, promised_tolerance
from distkern.devices.frames import DOUBLE, SINGLE, Frame, bounds, choose_frame
from distkern.kernels import Kernel

# A log sum below minus this has lost more than `SINGLE_TOLERANCE` to float32, and is done again.
_SINGLE_LOG_RANGE = 80.0
# Numbers within this many powers of two of 1 can be summed in float32 as they are.
_SINGLE_EXPONENTS = 60


@dataclass(frozen=True, eq=False)
class Framed:
    """Two blocks of points on a device, and the frame in which their pairs are evaluated."""

    kernel: Kernel
    frame: Frame
    sources: Array
    targets: Array  # the same object as `sources` if the caller's were

    def swapped(self) -> "Framed":
        return Framed(self.kernel, self.frame, self.targets, self.sources)

    def overflowed(self, *results: Array) -> bool:
        return self.frame.dtype == SINGLE and not all(module_of(r).isfinite(r).all() for r in results)


def _exponents(low: Array, high: Array) -> Array:
    """The least e with -2^e < low and high < 2^e, kept where 2^e and 2^-e are finite."""
    return np.asarray(np.minimum(np.maximum(np.frexp(np.maximum(high, -low))[1], -1000), 1023))


class FramedDevice(Device):
    """A subclass supplies the bare loops. They get arrays on the device, and weights in the frame's type."""

    @abstractmethod
    def place(self, array: Array) -> Array:
        """The array, contiguous and on this device."""

    @abstractmethod
    def _sums(self, framed: Framed, weights: Array) -> Array:
        """K(targets, sources) @ weights, (m, k) float64."""

    def _mutual_sums(self, framed: Framed, source_weights: Array, target_weights: Array) -> tuple[Array, Array]:
        """The sums at the targets, and those at the sources."""
        return self._sums(framed, source_weights), self._sums(framed.swapped(), target_weights)

    @abstractmethod
    def _log_sums(self, framed: Framed, log_weights: Array, skipped: Array | None) -> tuple[Array, Array]:
        """For each target, about the largest log term, and the sum of the terms relative to that, in float64."""

    @abstractmethod
    def _slope_sums(self, framed: Framed, weights: Array) -> Array:
        """Σ_j weights[j] slope(q) (y' - x'_j) in the frame's coordinates, (m, d) float64."""

    @abstractmethod
    def _matrix(self, framed: Framed, dtype: np.dtype[Any]) -> Array:
        """K(sources, targets)."""

    @abstractmethod
    def _spread(self, grids: SliceGrids, points: Array, weights: Array) -> Array:
        """`spread`, for weights under 2 in the directions' type."""

    @abstractmethod
    def _gather(self, grids: SliceGrids, points: Array, coefficients: Array) -> Array:
        """`gather`, for coefficients well within float32's range."""

    def _framed(
        self, kernel: Kernel, sources: Array, targets: Array, tolerance: float | None, movable: bool = True
    ) -> Framed:
        same = targets is sources
        sources = self.place(sources)
        targets = sources if same else self.place(targets)
        tolerance = promised_tolerance(sources.dtype, targets.dtype) if tolerance is None else tolerance
        return Framed(kernel, choose_frame(kernel, sources, targets, tolerance, movable), sources, targets)

    def _filled(self, shape: int | tuple[int, ...], value: float = 0.0) -> Array:
        """The result for a block without rows, which the bare loops do not take."""
        filled: Array = self.xp.full(shape, value, DOUBLE)
        return filled

    def _in_units(self, weights: Array, dtype: np.dtype[Any], highest: int = 0) -> tuple[Array, Array]:
        """The weights over the power of two, at most 2^highest, that brings each column near 1, and those powers.

        By default large weights stay large, so that their products with a kernel's far tail do not underflow.
        """
        weights = self.place(weights)
        units = self.xp.asarray(np.ldexp(1.0, np.minimum(_exponents(*bounds(weights)), highest)))
        with np.errstate(over="ignore"):
            return self.xp.divide(weights, units, out=self.xp.empty(weights.shape, dtype)), units

    def sums(
        self, kernel: Kernel, sources: Array, targets: Array, weights: Array, tolerance: float | None = None
    ) -> Array:
        if not (len(targets) and weights.size):
            return self._filled((len(targets), weights.shape[1]))
        framed = self._framed(kernel, sources, targets, tolerance)
        scaled, units = self._in_units(weights, framed.frame.dtype)
        sums = self._sums(framed, scaled)
        if framed.overflowed(sums):
            return self.sums(kernel, framed.sources, framed.targets, weights, DOUBLE_TOLERANCE)
        return sums * units

    def mutual_sums(
        self,
        kernel: Kernel,
        left: Array,
        right: Array,
        left_weights: Array,
        right_weights: Array,
        tolerance: float | None = None,
    ) -> tuple[Array, Array]:
        if not (len(left) and len(right)):
            return self.sums(kernel, right, left, right_weights), self.sums(kernel, left, right, left_weights)
        framed = self._framed(kernel, right, left, tolerance)
        on_left, left_units = self._in_units(left_weights, framed.frame.dtype)
        on_right, right_units = self._in_units(right_weights, framed.frame.dtype)
        at_left, at_right = self._mutual_sums(framed, on_right, on_left)
        if framed.overflowed(at_left, at_right):
            return self.mutual_sums(kernel, left, right, left_weights, right_weights, DOUBLE_TOLERANCE)
        return at_left * right_units, at_right * left_units

    def log_sums(
        self,
        kernel: Kernel,
        sources: Array,
        targets: Array,
        log_weights: Array,
        tolerance: float | None = None,
        skipped: Array | None = None,
    ) -> Array:
        if not (len(sources) and len(targets)):
            return self._filled(len(targets), -np.inf)
        # Where the profile reaches 0, its logarithm has no bounded slope.
        framed = self._framed(kernel, sources, targets, tolerance if kernel.steepness < np.inf else DOUBLE_TOLERANCE)
        log_weights = self.place(log_weights)
        skipped = None if skipped is None else self.place(skipped).astype(np.int64)
        heaviest = float(np.nan_to_num(float(log_weights.max()), neginf=0))
        peaks, sums = self._log_sums(framed, (log_weights - heaviest).astype(framed.frame.dtype), skipped)
        with np.errstate(divide="ignore"):
            logs: Array = peaks + self.xp.log(sums) + heaviest
        if framed.frame.dtype == SINGLE and len(far := self.xp.flatnonzero(~(abs(peaks) < _SINGLE_LOG_RANGE))):
            left_out = None if skipped is None else skipped[far]
            logs[far] = self.log_sums(
                kernel, framed.sources, framed.targets[far], log_weights, DOUBLE_TOLERANCE, left_out
            )
        return logs

    def gradients(
        self, kernel: Kernel, sources: Array, targets: Array, weights: Array, tolerance: float | None = None
    ) -> Array:
        if not (len(sources) and len(targets)):
            return self._filled(targets.shape)
        framed = self._framed(kernel, sources, targets, tolerance, movable=False)
        scaled, unit = self._in_units(weights[:, None], framed.frame.dtype)
        sums = self._slope_sums(framed, scaled[:, 0])
        if framed.overflowed(sums):
            return self.gradients(kernel, framed.sources, framed.targets, weights, DOUBLE_TOLERANCE)
        lengths = np.asarray(kernel.lengths)
        gradients: Array = sums * (unit * self.xp.asarray(2 / (framed.frame.factors * lengths) / lengths))
        return gradients

    def matrix(self, kernel: Kernel, left: Array, right: Array, tolerance: float | None = None) -> Array:
        tolerance = promised_tolerance(left.dtype, right.dtype) if tolerance is None else tolerance
        dtype = SINGLE if tolerance >= SINGLE_TOLERANCE else DOUBLE
        if not (len(left) and len(right)):
            return self._filled((len(left), len(right))).astype(dtype)
        framed = self._framed(kernel, left, right, tolerance)
        matrix = self._matrix(framed, dtype)
        if not kernel.decays and matrix.dtype == SINGLE and not self.xp.isfinite(matrix).all():
            return self.matrix(kernel, framed.sources, framed.targets, DOUBLE_TOLERANCE)
        return matrix

    def spread(self, grids: SliceGrids, points: Array, weights: Array) -> Array:
        if not len(points):
            return self._filled((weights.shape[1], len(grids.directions), grids.cells))
        scaled, units = self._in_units(weights, grids.directions.dtype, highest=1023)
        spread = self._spread(grids, self.place(points), scaled)
        spread *= units[:, None, None]
        return spread

    def gather(self, grids: SliceGrids, points: Array, coefficients: Array) -> Array:
        if not len(points):
            return self._filled((0, len(coefficients)))
        points, coefficients = self.place(points), self.place(coefficients)
        exponents = _exponents(to_host(coefficients.min(axis=(1, 2))), to_host(coefficients.max(axis=(1, 2))))
        if np.abs(exponents).max() <= _SINGLE_EXPONENTS:
            return self._gather(grids, points, coefficients)
        units = self.xp.asarray(np.ldexp(1.0, exponents))
        sums: Array = self._gather(grids, points, self.place(coefficients / units[:, None, None])) * units
        return sums
