"""Particle descent on MMD²: v ← momentum · v - step · ∇f(x), then x ← x + v, where f is the witness function.

f(x) = mean_i K(x, x_i) - Σ_j b_j K(x, y_j), so ∇f(x_i) is the gradient of N/2 · MMD² in particle i. After Arbel, Korba,
Salim and Gretton (2019), and Hagemann et al. (2024).
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Unpack

import numpy as np

from distkern.arrays import Array, module_of, to_host
from distkern.checks import check_count, check_rtol
from distkern.data import (
    Destination,
    Points,
    PointsLike,
    Reading,
    Saveable,
    as_points,
    as_targets,
    as_weights,
    open_output,
)
from distkern.data.progress import progress
from distkern.data.stored import labels_of
from distkern.devices import current_device
from distkern.discrepancy.distance import discrepancy
from distkern.discrepancy.energy import SlicedEnergy
from distkern.discrepancy.geometry import check_kernel, pooled_kernel
from distkern.discrepancy.pool import Measures, Stacked, measures, pool
from distkern.engine import resumable, sample_indices
from distkern.kernels import Kernel, Riesz
from distkern.randomness import RandomState, as_seed
from distkern.sums.api import as_method, solve
from distkern.sums.problem import Method, Problem
from distkern.sums.sliced import Sliced

_DEFAULT_DIRECTIONS = 256
# The error allowed to the history, where it is not had exactly.
_HISTORY_RTOL = 0.05
# Each particle's step grows by the first factor while its successive gradients agree, and shrinks by the second if they
# oppose each other; it stays below the third times the first step, so that no particle is thrown out of reach.
_GROWTH, _SHRINKAGE, _LARGEST_STEP = 1.2, 0.65, 100.0
# Rows from which the first step is chosen.
_STEP_SAMPLE = 128


@dataclass(frozen=True, eq=False)
class Flow(Saveable, kind="discrepancy.flow"):
    """The outcome of `mmd_flow`.

    Attributes
    ----------
    points
        The moved particles: a NumPy array, a CuPy array for CuPy input, or with `out=` a Zarr array.
    history
        The biased MMD² at the start and after each step.
    kernel
        The kernel, with a median scale replaced by its value.
    """

    points: Any
    history: Array
    kernel: Kernel

    def __repr__(self) -> str:
        first, last = self.history[[0, -1]]
        return f"Flow(shape={self.points.shape}, steps={len(self.history) - 1}, squared MMD {first:.3g} to {last:.3g})"


@dataclass(frozen=True, eq=False)
class _SummedField:
    """The witness's gradient by kernel sums, for any kernel."""

    kernel: Kernel
    target: Points
    weights: Measures
    method: Method
    rtol: float | None
    rng: np.random.Generator

    @property
    def exact(self) -> bool:
        return self.method.name == "exact" or (self.method.name == "auto" and self.rtol is None)

    def distance(self, particles: Array, rtol: float | None) -> float:
        both = pool(as_points(particles, "particles"), self.target)
        return discrepancy(self.kernel, both, self.weights, rtol=rtol, seed=as_seed(self.rng)).squared

    def __call__(self, particles: Array) -> tuple[Array, float]:
        """If it is exact, the distance lacks the target's own term: a constant that may cost more than all steps."""
        moving = as_points(particles, "particles")
        both, signed = pool(moving, self.target), self.weights.mixed((1, -1))
        problem = Problem(self.kernel, both, moving, signed, rtol=self.rtol, seed=as_seed(self.rng), gradient=True)
        gradient = solve(problem, self.method)
        if not self.exact:
            return to_host(gradient.values), self.distance(particles, _HISTORY_RTOL)
        varying = solve(Problem(self.kernel, both, moving, self.weights.mixed((1, -2)), rtol=0.0), "exact")
        return to_host(gradient.values), float(varying.values.mean())


def _first_step(kernel: Kernel, both: Stacked, momentum: float, rng: np.random.Generator) -> float:
    """A fraction of the step that would undo a small shift of all particles, in units of the scale squared."""
    from scipy.spatial.distance import pdist

    rows = both.take(sample_indices(len(both), _STEP_SAMPLE, rng))
    squares = pdist((rows.astype(np.float64) - rows[0]) / np.asarray(kernel.lengths), "sqeuclidean")
    typical = float(np.median(squares[squares > 0])) if squares.any() else 1.0
    with np.errstate(all="ignore"):
        slope = abs(float(kernel.slope(np.array([min(typical, 1.0) if kernel.decays else typical]))[0]))
    return (1 - momentum) / (2 * slope or 1.0)


def _descend(
    field: Callable[[Array], tuple[Array, float]],
    particles: Array,
    steps: int,
    step: float,
    momentum: float,
    stretch: Array | float,
    adaptive: bool,
) -> Array:
    """Moves the particles in place, and returns the history."""
    xp = module_of(particles)
    velocity, stretch = xp.zeros_like(particles), xp.asarray(stretch, particles.dtype)
    sizes = xp.full((len(particles), 1), step, particles.dtype)
    gradient, distance = field(particles)
    history, norms = [distance], _dots(gradient, gradient) ** 0.5
    with progress("mmd flow", steps) as advance:
        for number in range(steps):
            with np.errstate(over="ignore", invalid="ignore"):
                velocity -= gradient * (sizes * stretch)
                particles += velocity
                diverged = not math.isfinite(float(particles.sum()))
            if diverged:
                raise FloatingPointError(f"The flow diverged at step {number + 1}. Lower step_size, or leave it out.")
            before, (gradient, distance) = gradient, field(particles)
            history.append(distance)
            if adaptive:
                old_norms, norms = norms, _dots(gradient, gradient) ** 0.5
                cosines = _dots(gradient, before) / xp.maximum(norms * old_norms, 1e-300)
                sizes *= xp.where(cosines > 0, _GROWTH, _SHRINKAGE) ** xp.minimum(abs(cosines), 1)
                xp.minimum(sizes, _LARGEST_STEP * step, out=sizes)
                # A particle that is going uphill stops.
                velocity *= (momentum * (_dots(gradient, velocity) <= 0)).astype(velocity.dtype)
            else:
                velocity *= momentum
            advance()
    return np.array(history)


def _dots(left: Array, right: Array) -> Array:
    """Row by row, as a float64 column."""
    dots: Array = module_of(left).einsum("ij,ij->i", left, right).astype(np.float64)[:, None]
    return dots


@resumable
def mmd_flow(
    particles: PointsLike,
    target: PointsLike,
    *,
    kernel: Kernel,
    steps: int = 100,
    step_size: float | None = None,
    momentum: float = 0.9,
    target_weights: PointsLike | None = None,
    method: str | Method = "auto",
    rtol: float | None = None,
    out: Destination | None = None,
    overwrite: bool = False,
    random_state: RandomState = 0,
    **reading: Unpack[Reading],
) -> Flow:
    """Moves particles towards a target set by gradient descent on the MMD between them.

    Parameters
    ----------
    particles
        Where they start. They are held in memory, and the caller's array is left alone.
    target
        Points with the same columns, in any form that `kernel_sum` takes.
    kernel
        As for `mmd`. `Riesz()` needs no scale, and attracts particles from any distance.
    steps
        How many.
    step_size
        The multiple of the witness's gradient that each step subtracts. By default each particle adapts its own.
    momentum
        The share of each move that carries over to the next, from 0 to below 1.
    target_weights
        One weight of at least 0 for each row of the target.
    method, rtol
        How the gradients are summed, as for `kernel_gradient`. For `Riesz()`, "sliced" or `Sliced(directions)`
        without an `rtol` takes fresh directions for each step, which is the fastest way for large sets.
    out, overwrite
        A Zarr path, URL or empty array for the moved particles, and whether it may replace existing Zarr data.
    random_state
        Seeds the approximate methods.
    **reading
        `missing_chunks` and `storage_options`, for stores.

    Examples
    --------
    >>> import distkern as dk
    >>> dk.mmd_flow([0.0, 0.5], [2, 3], kernel=dk.Gaussian(2), steps=200).points.round(2)
    array([2., 3.])
    """
    check_kernel(kernel)
    check_rtol(rtol)
    check_count("steps", steps, 0)
    if not 0 <= momentum < 1:
        raise ValueError(f"momentum must be at least 0 and below 1; got {momentum!r}.")
    if step_size is not None and not 0 < step_size < math.inf:
        raise ValueError(f"step_size must be positive and finite, or None; got {step_size!r}.")
    method, rng = as_method(method), np.random.default_rng(as_seed(random_state))
    start = as_points(particles, "particles", **reading)
    target = as_targets(target, start, "target", **reading)
    given = as_weights(target_weights, target, "target_weights", single=True, **reading)
    shape, options = start.shape[: 1 if start.flat else 2], reading.get("storage_options")
    inputs = [start, target, given]
    output = open_output(out, shape, "flow", inputs, overwrite=overwrite, dtype=start.dtype, storage_options=options)
    both = pool(start, target)
    kernel, weights = pooled_kernel(kernel, both), measures(both, None, given)

    field: SlicedEnergy | _SummedField
    if kernel == Riesz() and isinstance(method, Sliced) and rtol is None:
        count = method.directions or _DEFAULT_DIRECTIONS
        field = SlicedEnergy(start, target, given, weights.totals[1], count, method.design, rng)
        rows = start.read(0, len(start))
        moved = current_device().xp.array(rows) if field.on_device else to_host(rows).copy()
    else:
        field = _SummedField(kernel, target, weights, method, rtol, rng)
        moved = to_host(start.read(0, len(start))).copy()

    step = step_size or _first_step(kernel, both, momentum, rng)
    stretch = np.square(1.0 if step_size else kernel.lengths)
    history = _descend(field, moved, steps, step, momentum, stretch, adaptive=step_size is None)
    if isinstance(field, _SummedField) and field.exact:
        # Exact unless the target's own pairs outnumber those of all the steps.
        history += field.distance(moved, None if len(target) <= 4 * steps * len(start) else 1e-3) - history[-1]
    output.write_all(moved)
    points = output.complete(steps=int(steps), squared_mmd=float(history[-1]), **labels_of(start))
    return Flow(points, np.maximum(history, 0), kernel)
