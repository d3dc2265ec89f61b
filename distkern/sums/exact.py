"""The exact sum: every pair is evaluated, once if the targets are the sources."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from distkern.arrays import Array, to_host
from distkern.config import memory_budget
from distkern.data import Output, Points
from distkern.devices import DOUBLE_TOLERANCE, SINGLE_TOLERANCE, current_device, promised_tolerance
from distkern.engine import (
    Block,
    Phase,
    Work,
    check_before,
    fold,
    fold_pairs,
    map_pairs,
    plan_check,
    plan_fold_pairs,
    plan_map_pairs,
    sample,
)
from distkern.engine.layout import for_gpu
from distkern.engine.workers import GPU_SPEED
from distkern.kernels import Kernel
from distkern.sums.problem import Method, Problem, Report, weighted
from distkern.sums.results import Plan

# Signed weights this far above their geometric mean are summed in float64 when `rtol` is given.
_UNEVEN = 300
# The symmetric sum merges partial results as long as the whole, so the whole must be this small a share of the budget.
_SYMMETRIC_SHARE = 1 / 12
# Nanoseconds for each step of a profile in float32. float64 takes about three times as long.
_STEP_COSTS = {"input": 0.04, "constant": 0.0, "exp": 0.045, "sqrt": 0.05, "log": 0.08, "divide": 0.03, "lookup": 0.15}
_PLAIN_STEP, _CALLED_PROFILE = 0.005, 3.0
# float32 is tried on one target in so many, unless the sum is too short to repay that.
_TRIAL_SHARE, _FEWEST_TRIED, _MOST_TRIED, _SHORT_SECONDS = 128, 4, 64, 5e-3
# float32 is trusted with no tighter rtol than this.
_TIGHTEST_SINGLE = 1e-6


def value_at_zero(kernel: Kernel) -> float:
    """K(x, x), which for a radial kernel is the same at every point."""
    with np.errstate(all="ignore"):
        return float(kernel.profile(np.zeros(1))[0])


def pair_seconds(kernel: Kernel, dimension: int, tolerance: float, columns: int = 1) -> float:
    """The rough cost of one pair on one core."""
    formula = kernel.formula("profile")
    profile = sum(_STEP_COSTS.get(step[0], _PLAIN_STEP) for step in formula.steps) if formula else _CALLED_PROFILE
    single = tolerance >= SINGLE_TOLERANCE and kernel.single_precision
    return 1e-9 * (profile + (dimension + columns) * 0.008 if single else 3 * profile + (dimension + columns) * 0.016)


@dataclass(frozen=True)
class Pairwise:
    """The exact sums (m, k), or gradients (m, d), of one block of sources at one block of targets."""

    kernel: Kernel
    tolerance: float
    gradient: bool = False

    @classmethod
    def of(cls, problem: Problem, single: bool) -> "Pairwise":
        """In float32 if that is asked for and a device can use it."""
        stored = promised_tolerance(problem.sources.dtype, problem.targets.dtype) >= SINGLE_TOLERANCE
        movable = problem.kernel.steepness < np.inf and not problem.gradient
        single = single and problem.kernel.single_precision and (stored or movable)
        return cls(problem.kernel, SINGLE_TOLERANCE if single else DOUBLE_TOLERANCE, problem.gradient)

    def __call__(self, sources: Array, targets: Array, weights: Array) -> Array:
        if self.gradient:
            return to_host(current_device().gradients(self.kernel, sources, targets, weights[:, 0], self.tolerance))
        return to_host(current_device().sums(self.kernel, sources, targets, weights, self.tolerance))

    def seconds(self, problem: Problem) -> float:
        """For each pair."""
        return pair_seconds(self.kernel, problem.dimension, self.tolerance, problem.width * (1 + self.gradient))

    def at(self, problem: Problem, points: Array) -> Array:
        """The sums over all sources at a few points, in one pass."""
        work = Work("exact probes", len(points) * self.seconds(problem), 16 * problem.columns, 4 * points.nbytes)
        sums = fold(partial(_sum_at, self, points), [problem.sources, problem.weights], work)
        return finished(self.kernel, 1.0, sums)


def speed(problem: Problem) -> float:
    """How many cores' worth of pairs one thread's device sums."""
    return GPU_SPEED if for_gpu(problem.inputs) else 1.0


def _sum_at(pairwise: Pairwise, targets: Array, sources: Block) -> Array:
    points, weights = weighted(sources)
    return pairwise(points, targets, weights)


def _sum_block(pairwise: Pairwise, targets: Block, sources: Block) -> Array:
    return _sum_at(pairwise, targets.arrays[0], sources)


def _sum_mutually(pairwise: Pairwise, left: Block, right: Block) -> dict[int, Array]:
    if left is right:
        return {left.start: _sum_block(pairwise, left, left)}
    (x, x_weights), (y, y_weights) = weighted(left), weighted(right)
    at_left, at_right = current_device().mutual_sums(pairwise.kernel, x, y, x_weights, y_weights, pairwise.tolerance)
    return {left.start: to_host(at_left), right.start: to_host(at_right)}


def finished(kernel: Kernel, factor: float, sums: Array) -> Array:
    """The sums times the factor, or an error if they are not numbers."""
    if not np.isfinite(sums).all():
        raise FloatingPointError(
            f"The sum with {kernel} is not finite: the kernel gave a NaN or an infinity, or the sum overflowed."
        )
    return sums * factor


def _hoped_arithmetic(problem: Problem) -> Pairwise:
    """What the input's type promises or, given `rtol`, float32 if that may suffice."""
    stored = promised_tolerance(problem.sources.dtype, problem.targets.dtype) >= SINGLE_TOLERANCE
    if problem.rtol is None:
        return Pairwise.of(problem, stored)
    # Points that are rounded to float32 first move by more in some blocks than a trial would show.
    unmoved = stored and isinstance(problem.kernel.lengths, float)
    return Pairwise.of(problem, problem.rtol >= (_TIGHTEST_SINGLE if unmoved else SINGLE_TOLERANCE))


def _weight_sizes(block: Block) -> Array:
    """For each column: the negative weights, the others that are not 0, the sum of their logs, and the largest."""
    weights = to_host(block.arrays[0])
    sizes = np.abs(weights)
    logs = np.log(sizes, out=np.zeros_like(sizes), where=sizes > 0)
    return np.array([(weights < 0).sum(0), (weights > 0).sum(0), logs.sum(0, np.float64), sizes.max(0)])


def _merge_sizes(left: Array, right: Array) -> Array:
    return np.vstack([left[:3] + right[:3], np.maximum(left[3], right[3])])


def _may_cancel_locally(weights: Points) -> bool:
    """Large weights of both signs can cancel at a few targets, which a trial on random ones would miss."""
    work = Work("weigh", 5e-9 * weights.dimension, 32 * weights.dimension)
    negative, positive, logs, largest = fold(_weight_sizes, [weights], work, _merge_sizes)
    usual = np.exp(logs / np.maximum(negative + positive, 1))
    return bool(((negative > 0) & (positive > 0) & (largest / _UNEVEN > usual)).any())


def arithmetic(problem: Problem) -> Pairwise:
    """float32 where it suffices. Cancellation and underflow can defeat it, so some targets are summed both ways."""
    hoped, safe = _hoped_arithmetic(problem), Pairwise.of(problem, single=False)
    if problem.rtol is None or hoped == safe:
        return hoped
    positive = problem.weights is None and problem.kernel.decays and not problem.gradient
    if positive and problem.symmetric and problem.rtol >= SINGLE_TOLERANCE:
        return hoped
    targets = len(problem.targets)
    if targets < 16 * _FEWEST_TRIED or safe.seconds(problem) * targets * len(problem.sources) < _SHORT_SECONDS:
        return safe
    if problem.weights is not None and _may_cancel_locally(problem.weights):
        return safe
    count = min(max(targets // _TRIAL_SHARE, _FEWEST_TRIED), _MOST_TRIED)
    points = sample(problem.targets, count, problem.rng("arithmetic"))
    rough, right = hoped.at(problem, points), safe.at(problem, points)
    unit = np.abs(right).max() or 1.0
    margin = 1.5 + 32 / count
    enough = margin * np.linalg.norm((rough - right) / unit) < problem.rtol * np.linalg.norm(right / unit)
    return hoped if enough else safe


@dataclass(frozen=True)
class Exact(Method):
    """Evaluates every pair."""

    name = "exact"

    def _work(self, problem: Problem, pairwise: Pairwise) -> tuple[Work, bool]:
        small = 8 * problem.columns * len(problem.targets) <= _SYMMETRIC_SHARE * memory_budget()
        work = Work("exact sum", pairwise.seconds(problem), row_bytes=64 * problem.width)
        return work, problem.symmetric and small and not problem.gradient

    def phase(self, problem: Problem) -> Phase:
        work, symmetric = self._work(problem, _hoped_arithmetic(problem))
        if not symmetric:
            return plan_map_pairs([problem.targets], [problem.sources, problem.weights], work)
        phase = plan_fold_pairs([problem.sources, problem.weights], work)
        return replace(phase, peak_memory=phase.peak_memory + 6 * 8 * problem.columns * len(problem.targets))

    def plan(self, problem: Problem, writes: bool) -> Plan:
        phase = self.phase(problem)
        return Plan(self.name, (*plan_check(problem.inputs, phase.seconds, writes), phase))

    def run(self, problem: Problem, output: Output) -> Report:
        pairwise = arithmetic(problem)
        work, symmetric = self._work(problem, pairwise)
        pairs = len(problem.sources) * len(problem.targets) / (2 if symmetric else 1)
        check_before(problem.inputs, work.seconds * pairs, output)
        sources = [problem.sources, problem.weights]
        finish = partial(finished, problem.kernel, problem.factor)
        if symmetric:
            parts = fold_pairs(partial(_sum_mutually, pairwise), sources, work)
            output.write_all(finish(np.concatenate([parts[start] for start in sorted(parts)])))
        else:
            map_pairs(partial(_sum_block, pairwise), [problem.targets], sources, work, output, finish=finish)
        return Report(self.name, 0.0, {})
