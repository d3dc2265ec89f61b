"""Chooses the one-dimensional grid on which every slice is summed, and the Fourier coefficients of the profile on it.

The profile is kept exact over all differences that occur and blended to a constant beyond them, so making it periodic
adds no bias, even if it grows or has a heavy tail.
"""

import math
from dataclasses import dataclass

import numpy as np
import scipy

from distkern.arrays import Array
from distkern.kernels import Kernel
from distkern.kernels.slicing import Profile
from distkern.sums.survey import Survey

# Samples of the profile for each cell. A cusp's aliasing falls with the square of this.
_OVERSAMPLING = 8
# The period is this many times the grid: twice to keep differences apart, and once more for the blend.
_PADDING = 3
_FEWEST_CELLS = 64
# Linear splines are a little cheaper for each point, so they are used if they need no more cells than this.
_MOST_LINEAR_CELLS = 256
# Below this tolerance splines need too many cells, and FINUFFT takes over.
NUFFT_TOLERANCE = 1e-8


@dataclass(frozen=True, eq=False)
class Line:
    """A grid of `cells` cells of width `step`, within a period of `length` cells."""

    step: float
    cells: int
    length: int  # equal to `cells` if the points wrap around
    coefficients: Array  # of the modes 0 to length / 2
    order: int  # of the B-splines, or 0 for FINUFFT


def _even_samples(profile: Profile, step: float, count: int) -> Array:
    """The profile at 0, step, …, with the first sample chosen to get the integral over a cusp or pole at 0 right."""
    samples = np.concatenate([[0.0], profile(step * np.arange(1, count + 1))])

    def window(t: Array) -> Array:
        return np.asarray(scipy.special.erfc((t / step - 12) / 2) / 2)

    log_step = 1 / 24
    t = 24 * step * np.exp(-log_step * np.arange(2000))
    integral = log_step * (profile(t) * window(t) * t).sum()
    samples[0] = 2 * (integral / step - samples[:25] @ window(step * np.arange(25)))
    return samples


def _spectrum(profile: Profile, step: float, length: int, exact_cells: float) -> Array:
    """The Fourier coefficients, oversampled, of the profile blended to a constant from `exact_cells` on."""
    half = length * _OVERSAMPLING // 2
    samples = _even_samples(profile, step / _OVERSAMPLING, half)
    blend = np.clip((np.arange(half + 1) / _OVERSAMPLING - exact_cells) / (length / 2 - exact_cells), 0, 1)
    samples += (samples[-1] - samples) * scipy.special.erfc(10 * (0.5 - blend)) / 2
    return np.asarray(scipy.fft.dct(samples, 1) / (2 * half))


def _error_energy(spectrum: Array, length: int, order: int) -> float:
    """The mean square over one period of the error in the profile."""
    frequency = np.minimum(np.arange(len(spectrum)) / length, 0.5)
    lost = np.minimum(2 * (frequency / (1 - frequency)) ** order, 1) if order else frequency == 0.5
    return float(2 * ((spectrum * np.where(frequency < 0.5, lost, 1)) ** 2).sum())


def choose_line(
    kernel: Kernel, dimension: int, survey: Survey, tolerance: float, directions: int, most_cells: int, smooth: bool
) -> Line:
    """The coarsest grid that adds about `tolerance` to the relative error of the sum, or the finest that is allowed.

    A `smooth` grid can be differentiated.
    """
    profile = kernel.sliced(dimension, 2 * survey.radius)
    width = survey.projected_width
    usual = min(2 * survey.spacing / math.sqrt(dimension), width)  # the size of most projected differences
    feature = min(usual, 1 / math.sqrt(dimension)) if kernel.decays else usual
    # The grid's errors differ between directions and average out, as the slices themselves do.
    t = np.geomspace(feature / 100, usual, 200)
    allowed = tolerance**2 * directions * 2 * np.trapezoid(profile(t) ** 2, t)
    # A pole or a jump keeps that measure high on any grid, though few pairs fall on it.
    finest = feature * math.sqrt(tolerance) / 8

    def may_wrap(period: float) -> bool:
        """Far pairs that wrap onto each other in one direction do not in the others, and average to nothing."""
        quarter = np.array((period / 4) ** 2)
        return kernel.decays and dimension > 2 and period > 8 * usual and kernel.profile(quarter) < tolerance / 1000

    cells = _FEWEST_CELLS
    while True:
        step = width / (cells - 6)
        # Wrapping adds a little variance, so it must save most of the cells, or be the only way to have enough.
        periods = [2**power for power in range(6, most_cells.bit_length()) if 2**power <= cells // 8]
        period = next((period for period in periods if may_wrap(period * step / 4)), min(cells, most_cells))
        wraps = period < cells
        length = period if wraps else _PADDING * cells
        last = step / 2 < finest or (2 * cells > most_cells and not may_wrap(most_cells * step / 2))
        if step <= feature or last:
            spectrum = _spectrum(profile, step, length, length / 4 if wraps else cells)
            orders = [0] if tolerance < NUFFT_TOLERANCE else [4] if smooth or cells > _MOST_LINEAR_CELLS else [2, 4]
            enough = [order for order in orders if _error_energy(spectrum, length, order) * length * step <= allowed]
            if enough or last:
                return Line(step, period, length, spectrum[: length // 2 + 1], (enough or orders[::-1])[0])
        cells *= 2
