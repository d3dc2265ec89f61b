"""Quadratic forms w'Kw in linear time, with an error relative to the form itself.

For any measure ν on a few points, w'Kw = 2ν'Kw - ν'Kν + (w - ν)'K(w - ν). Here ν is the projection of w on landmarks,
plus the outlying rows, and the first two terms are exact. The last is sliced (arXiv 2410.01316): each direction gives a
one-dimensional form that is itself not negative, so nothing cancels. Independent sets of directions measure the
sampling error, and grids of three widths that of the grid.
"""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy import fft

from distkern.arrays import Array, to_host
from distkern.config import memory_budget
from distkern.devices import CPU, DOUBLE_TOLERANCE, SliceGrids, current_device
from distkern.discrepancy.geometry import landmark_basis
from distkern.engine import Block, Work, fold, sample_indices, take
from distkern.engine.threads import single_threaded_blas
from distkern.kernels import Kernel
from distkern.kernels.slicing import NotSliceableError
from distkern.sums.directions import Design, make_directions
from distkern.sums.exact import finished, pair_seconds, value_at_zero
from distkern.sums.problem import Problem
from distkern.sums.sketching import without_rows
from distkern.sums.survey import Survey, survey

_LANDMARKS = 256
# Smaller eigenvalues give the landmarks large weights of both signs, whose grid errors outweigh what they remove.
_CUTOFF = 1e-5
# So many sets of directions, and so many standard errors of their mean within rtol: Student's t allows 0.2% beyond.
_SETS, _STANDARD_ERRORS = 12, 4.0
_FIRST_DIRECTIONS = 8
# Cells across the kernel's width or the points' spacing, as projected, on the first grid.
_RESOLUTION = 16
# The share of the extrapolation that counts as error, since two extrapolations can agree and both be wrong.
_DOUBTED = 0.3
# The grids of one pass take at most this share of the budget, since several copies meet in a merge.
_GRID_SHARE = 1 / 10
# Rough costs: the set-up, and the transforms for each cell.
_SETUP_SECONDS, _CELL_SECONDS = 0.03, 4e-8
# A form this small a share of a kernel value is what rounding leaves of equal measures.
_NOTHING = 1e-22
# A cubic B-spline is this combination of those of half its width.
_TWO_SCALE = np.array([1, 4, 6, 4, 1]) / 8


def _bulk(far: Array, block: Block) -> tuple[Array, Array]:
    """A block's points and weights, without the far rows."""
    points, weights = block.arrays
    at = block.locate(far)[1]
    return without_rows(points, at), without_rows(weights, at)


def _embed(kernel: Kernel, far: Array, support: Array, block: Block) -> Any:
    points, weights = _bulk(far, block)
    if not len(points):
        return None
    return to_host(current_device().sums(kernel, points, support, weights, DOUBLE_TOLERANCE)), weights.sum(axis=0)


def _spread(grids: SliceGrids, far: Array, block: Block) -> Array | None:
    points, weights = _bulk(far, block)
    return to_host(current_device().spread(grids, points, weights)) if len(points) else None


def _coarsened(grids: Array) -> Array:
    """What spreading on cells twice as wide would have given. The grids end in zeros."""
    return np.asarray(sum(share * np.roll(grids, shift, axis=-1)[..., ::2] for shift, share in enumerate(_TWO_SCALE)))


@dataclass(frozen=True, eq=False)
class _Residual:
    """The bulk of the weights less their projection on the landmarks."""

    problem: Problem
    found: Survey
    landmarks: Array
    projection: Array  # (landmarks, columns)

    @classmethod
    def split(cls, problem: Problem, found: Survey) -> tuple["_Residual", Array]:
        """The residual, and the exact rest of each form."""
        kernel, far = problem.kernel, found.far_sources
        rows = sample_indices(len(problem.sources), _LANDMARKS, problem.rng("landmarks"))
        landmarks = take(problem.sources, np.setdiff1d(rows, far.indices))
        support = np.concatenate([landmarks, far.points])
        work = Work("mmd landmarks", len(support) * pair_seconds(kernel, problem.dimension, DOUBLE_TOLERANCE), 64)
        sums, totals = fold(partial(_embed, kernel, far.indices, support), [problem.sources, problem.weights], work)
        gram, basis = landmark_basis(kernel, landmarks, _CUTOFF)
        even = np.tile(totals / len(landmarks), (len(landmarks), 1))
        projection = even + basis @ (basis.T @ (finished(kernel, 1.0, sums)[: len(landmarks)] - gram @ even))
        known = np.concatenate([projection, far.weights])
        # With b the bulk and f the far rows, ν = projection + f has 2ν'Kw - ν'Kν = ν'K(2b + f - projection).
        others = CPU.sums(kernel, support, support, np.concatenate([-projection, far.weights]), DOUBLE_TOLERANCE)
        return cls(problem, found, landmarks, projection), (known * (2 * sums + others)).sum(axis=0)

    def forms(self, directions: Array, cells: int, step: float) -> Array:
        """(3, columns, directions): each slice's form on this grid, and on those twice and four times as wide."""
        problem, kernel = self.problem, self.problem.kernel
        inverse = problem.inverse_lengths
        profile = kernel.sliced(problem.dimension, 2 * self.found.radius)
        samples = np.concatenate([[value_at_zero(kernel)], profile(step * np.arange(1, cells + 1))])
        spectra = [fft.dct(samples[:: 2**level], 1) / (2 * cells >> level) for level in range(3)]
        forms = []
        batch = _most_cells(problem) // cells
        for start in range(0, len(directions), batch):
            grids = SliceGrids(self.found.centre, inverse / step, directions[start : start + batch], cells, 4)
            size = len(grids.directions)
            work = Work("mmd slices", size * _slice_seconds(problem), 64, 8 * problem.columns * size * cells)
            step_of = partial(_spread, grids, self.found.far_sources.indices)
            spread = fold(step_of, [problem.sources, problem.weights], work)
            spread -= CPU.spread(grids, self.landmarks, self.projection)
            forms.append(_forms_by_level(fft.fftshift(spread, axes=-1), spectra))
        return np.concatenate(forms, axis=-1)


def _forms_by_level(grids: Array, spectra: list[Array]) -> Array:
    forms = []
    for spectrum in spectra:
        power = np.abs(fft.rfft(grids, 2 * grids.shape[-1])) ** 2
        power[..., 1:-1] *= 2
        forms.append(power @ spectrum)
        grids = _coarsened(grids)
    return np.array(forms)


def _most_cells(problem: Problem) -> int:
    return int(_GRID_SHARE * memory_budget()) // (8 * problem.columns)


def _slice_seconds(problem: Problem) -> float:
    return 1e-9 * (0.02 * problem.dimension + problem.columns)


def estimate_forms(problem: Problem, factors: Array, offset: float, seconds: float) -> tuple[float, float] | None:
    """offset + Σ factors[c] w_c'Kw_c and its relative error, or None if `rtol` would take longer than `seconds`."""
    dimension, rows, rtol = problem.dimension, len(problem.sources), problem.rtol or 0.0
    sets, count = (1, 1) if dimension == 1 else (_SETS, _FIRST_DIRECTIONS)
    seconds -= _SETUP_SECONDS + rows * _LANDMARKS * pair_seconds(problem.kernel, dimension, DOUBLE_TOLERANCE)
    if seconds < 2 * sets * count * rows * _slice_seconds(problem):
        return None
    found = survey(problem)
    width = found.projected_width
    feature = (min(found.spacing, 1) if problem.kernel.decays else found.spacing) / math.sqrt(dimension)
    fewest = min(2**15 if dimension == 1 else 512, _most_cells(problem) // 2)
    cells = 2 ** math.ceil(math.log2(np.clip(_RESOLUTION * width / feature, max(fewest, 128), 2.0**60)))
    typical = max(
        abs(value_at_zero(problem.kernel)), abs(float(problem.kernel.profile(np.array([found.spacing**2]))[0]))
    )
    rng = problem.rng("directions")
    design: Design = "auto" if dimension <= 4 else "orthogonal"
    with single_threaded_blas():
        residual, exact = _Residual.split(problem, found)
        slices = np.zeros((3, sets, 0))
        while True:
            seconds -= sets * count * (rows * _slice_seconds(problem) + cells * problem.columns * _CELL_SECONDS)
            # Fewer directions than are in hand all but surely finish the job, so they may overrun.
            if (seconds < 0 and count > slices.shape[2]) or cells > _most_cells(problem):
                return None
            directions = np.concatenate([make_directions(count, dimension, design, rng) for _ in range(sets)])
            try:
                # The margin holds the splines of the coarsest grid.
                forms = residual.forms(directions, cells, width / (cells - 48))
            except NotSliceableError:
                return None
            slices = np.concatenate([slices, (factors @ forms).reshape(3, sets, count)], axis=2)
            by_level = offset + factors @ exact + slices.mean(axis=2)
            # A grid's error falls with its width to the power of the kernel's roughness, or 2 if that is less.
            corrections = -np.diff(by_level, axis=0) / (2 ** min(problem.kernel.roughness, 2) - 1)
            fine, coarse = by_level[:2] + corrections
            value = float(fine.mean())
            if abs(value) <= _NOTHING * typical:
                return 0.0, 0.0
            sampling = float(fine.std(ddof=1)) / math.sqrt(sets) / abs(value) if sets > 1 else 0.0
            grid = float(abs(coarse.mean() - value) + _DOUBTED * abs(corrections[0].mean())) / abs(value)
            if _STANDARD_ERRORS * sampling + grid <= rtol:
                return value, sampling + grid
            if not math.isfinite(sampling + grid):
                return None
            if grid > rtol / 4:
                cells <<= min(math.ceil(math.log2(4 * grid / rtol) / 1.5), 4)
            used, excess = slices.shape[2], np.clip(_STANDARD_ERRORS * sampling / (0.75 * rtol), 1, 1e9)
            # Good designs converge at least like 1/P in a few dimensions, but only as a whole. In many, random bases
            # converge nearer to 1/√P, and more of them can join those on the same grid.
            if grid > rtol / 4 or design == "auto":
                slices = slices[..., :0]
            if design == "auto":
                count <<= math.ceil(math.log2(excess))
            else:
                count = max(math.ceil(used * excess**1.7) - slices.shape[2], used // 4)
                count += -count % dimension if count > dimension else 0
