"""The sketch of the Fourier sum, and the periodic kernel whose coefficients finish it.

The kernel is kept as it is over all differences that occur. One that has decayed by then is simply repeated; any other
is faded out along each axis, so that making it periodic adds no bias.
"""

import math
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
import scipy

from distkern.arrays import Array
from distkern.devices import current_device
from distkern.engine import Work
from distkern.kernels import Kernel
from distkern.sums.exact import value_at_zero
from distkern.sums.fourier.transforms import Transform
from distkern.sums.near import NearField, NearKernel
from distkern.sums.sketch import Sketch

# The cells, and the degree, of the near field by which the sample at a cusp is found.
_CUSP_CELLS, _CUSP_DEGREE = 6, 5


@dataclass(frozen=True, eq=False)
class Grid:
    """Cubic cells of side `step`, in units of the scale."""

    step: float
    cells: tuple[int, ...]  # in one period along each axis; even
    kept: Array  # along each axis, the differences up to which the kernel is unchanged
    fade: float  # the length over which it then goes to 0, if it has not decayed

    @classmethod
    def over(cls, extents: Array, step: float, cutoff: float, tolerance: float) -> "Grid":
        """For points within these extents, and a kernel that is negligible beyond `cutoff`."""
        fade = step * (4 - 1.7 * math.log(tolerance))
        kept = np.where(cutoff <= extents + fade, cutoff, extents)
        periods = extents + np.where(cutoff <= extents + fade, cutoff, extents + fade)
        return cls(step, tuple(2 * math.ceil(period / step / 2) + 2 for period in periods), kept, fade)

    def coefficients(self, kernel: Kernel, near: NearKernel | None, tolerance: float) -> Array:
        """Of the modes from 0 along each axis, for the kernel less its near field."""
        sharpness = math.sqrt(-math.log(tolerance))
        reaches = np.minimum(np.ceil((self.kept + self.fade) / self.step).astype(int), self.cells)
        axes = [self.step * np.arange(reach) for reach in reaches]
        q = reduce(np.add.outer, [t * t for t in axes])
        with np.errstate(all="ignore"):
            samples = np.array(kernel.profile(q), np.float64)
            if near is not None:
                samples[q < near.limit] = near.stand_in(q[q < near.limit])
            elif kernel.roughness < math.inf:
                samples.flat[0] = _sample_at_cusp(kernel, self.step, len(axes))
        for axis, (t, kept, cells) in enumerate(zip(axes, self.kept, self.cells, strict=True)):
            window = scipy.special.erfc(sharpness * (2 * (t - kept) / self.fade - 1)) / 2
            along = np.moveaxis(samples, axis, -1) * np.where(t > kept, window, 1)
            along = np.pad(along, [(0, 0)] * (len(axes) - 1) + [(0, cells + 1 - len(t))])
            samples = np.moveaxis(along[..., : cells // 2 + 1] + along[..., : cells // 2 - 1 : -1], -1, axis)
        return np.asarray(scipy.fft.dctn(samples, 1)[(slice(-1),) * len(axes)] / math.prod(self.cells))


def _sample_at_cusp(kernel: Kernel, step: float, dimension: int) -> float:
    """The value at 0 with which the samples around a cusp or a pole add up to the integral there."""
    near = NearKernel.within(kernel, _CUSP_CELLS * step, _CUSP_DEGREE)
    # There is no integral over a strong pole, and no smooth stand-in for a kernel that ends within the radius.
    if kernel.roughness <= -dimension or kernel.profile(np.array(near.limit)) == 0 < kernel.profile(np.array(step**2)):
        return value_at_zero(kernel)
    nodes, weights = scipy.special.roots_legendre(96)
    u = (nodes + 1) / 2
    r = _CUSP_CELLS * step * u**6  # crowds the nodes at the cusp
    sphere = 2 * math.pi ** (dimension / 2) / math.gamma(dimension / 2)
    integral = sphere * (3 * weights * r**dimension / u) @ near.profile(r * r)
    q = reduce(np.add.outer, [(step * np.arange(-_CUSP_CELLS, _CUSP_CELLS + 1)) ** 2] * dimension)
    return float(integral / step**dimension - near.profile(q[q > 0]).sum() + near.stand_in(0.0))


def point_seconds(transform: Transform, columns: int) -> float:
    dimension = len(transform.modes)
    spreading = 4 * dimension + 0.3 * transform.width**dimension + transform.width * dimension
    return float(1e-9 * (8 * dimension + columns * spreading))


def grid_seconds(transform: Transform) -> float:
    """For one transform of one column."""
    return 3e-4 + 1.5e-8 * math.prod(transform.grid)


@dataclass(frozen=True, eq=False)
class Modes(Sketch):
    """Σ_n w_n exp(-i k·x_n) for the modes k of a grid."""

    transform: Transform
    centre: Array
    factors: Array  # from data units to angles
    coefficients: Array
    at_zero: float  # the kernel's value for coincident points, less its near field's
    near_field: NearField | None

    method = "fourier"

    @property
    def near(self) -> NearField | None:
        return self.near_field

    @property
    def details(self) -> dict[str, Any]:
        radius = {} if self.near is None else {"near_radius": float(f"{math.sqrt(self.near.kernel.limit):.3g}")}
        return {"modes": self.transform.modes, **radius}

    @property
    def column_bytes(self) -> int:
        return 16 * math.prod(self.transform.modes)

    def work(self, columns: int) -> Work:
        # A plan counts several copies of a fixed size, and there is one fine grid.
        fixed = columns * self.column_bytes + 16 * math.prod(self.transform.grid) // 4
        row_bytes = 32 * len(self.centre) + 48 + 16 * columns + (self.near is not None) * 48 * len(self.centre)
        return Work("fourier", point_seconds(self.transform, columns), row_bytes, fixed)

    def gradient_work(self) -> Work:
        several, one = self.work(len(self.centre)), self.work(1)
        return Work(one.name, several.seconds, several.row_bytes, one.fixed_bytes)

    def _mirrored(self) -> Array:
        return np.pad(self.coefficients, [(count - 1, 0) for count in self.coefficients.shape], "reflect")

    @property
    def self_error(self) -> float:
        return self.at_zero - float(self._mirrored().sum())

    def _angles(self, points: Array) -> Array:
        xp = current_device().xp
        columns = xp.ascontiguousarray(xp.asarray(points).T, np.float64)
        angles: Array = (columns - xp.asarray(self.centre)[:, None]) * xp.asarray(self.factors)[:, None]
        return angles

    def of(self, points: Array, weights: Array) -> Array:
        return self.transform.to_modes(self._angles(points), weights)

    def finish(self, total: Array) -> Array:
        return np.asarray(total * self._mirrored())

    def evaluate(self, table: Array, points: Array) -> Array:
        return self.transform.to_points(self._angles(points), iter(table))

    def gradient(self, table: Array, points: Array) -> Array:
        waves = np.ix_(*(np.arange(count) - count // 2 for count in self.transform.modes))
        derivatives = (table[0] * (1j * factor * k) for factor, k in zip(self.factors, waves, strict=True))
        return self.transform.to_points(self._angles(points), derivatives)
