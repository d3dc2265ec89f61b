"""The exact sum: every pair is evaluated, once if the targets are the sources."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from distkern.arrays import Array, to_host
from distkern.config import memory_budget
from distkern.data import Output
from distkern.devices import SINGLE_TOLERANCE, current_device
from distkern.engine import (
    Block,
    Phase,
    Work,
    check_before,
    fold_pairs,
    map_pairs,
    plan_check,
    plan_fold_pairs,
    plan_map_pairs,
)
from distkern.kernels import Kernel
from distkern.sums.problem import Method, Problem, Report, weighted

# The symmetric sum merges partial results as long as the whole, so the whole must be this small a share of the budget.
_SYMMETRIC_SHARE = 1 / 12


def pair_seconds(kernel: Kernel, dimension: int, tolerance: float, columns: int = 1) -> float:
    """The rough cost of one pair on one core."""
    single = tolerance >= SINGLE_TOLERANCE and kernel.single_precision
    profile = 0.08 if single else 0.25 if kernel.single_precision else 3.0
    return 1e-9 * (profile + (dimension + columns) * (0.009 if single else 0.018))


def _sum_block(kernel: Kernel, tolerance: float, targets: Block, sources: Block) -> Array:
    points, weights = weighted(sources)
    return to_host(current_device().sums(kernel, points, targets.arrays[0], weights, tolerance))


def _sum_mutually(kernel: Kernel, tolerance: float, left: Block, right: Block) -> dict[int, Array]:
    if left is right:
        return {left.start: _sum_block(kernel, tolerance, left, left)}
    (x, x_weights), (y, y_weights) = weighted(left), weighted(right)
    at_left, at_right = current_device().mutual_sums(kernel, x, y, x_weights, y_weights, tolerance)
    return {left.start: to_host(at_left), right.start: to_host(at_right)}


def finished(kernel: Kernel, factor: float, sums: Array) -> Array:
    """The sums times the factor, or an error if they are not numbers."""
    if not np.isfinite(sums).all():
        raise FloatingPointError(
            f"The sum with {kernel} is not finite: the kernel gave a NaN or an infinity, or the sum overflowed."
        )
    return sums * factor


@dataclass(frozen=True)
class Exact(Method):
    """Evaluates every pair."""

    name = "exact"

    def _work(self, problem: Problem) -> tuple[Work, bool]:
        seconds = pair_seconds(problem.kernel, problem.dimension, problem.tolerance, problem.columns)
        result_bytes = 8 * problem.columns * len(problem.targets)
        symmetric = problem.symmetric and result_bytes <= _SYMMETRIC_SHARE * memory_budget()
        return Work("exact sum", seconds, row_bytes=64 * problem.columns), symmetric

    def _phase(self, problem: Problem) -> Phase:
        work, symmetric = self._work(problem)
        if not symmetric:
            return plan_map_pairs([problem.targets], [problem.sources, problem.weights], work)
        phase = plan_fold_pairs([problem.sources, problem.weights], work)
        return replace(phase, peak_memory=phase.peak_memory + 6 * 8 * problem.columns * len(problem.targets))

    def phases(self, problem: Problem, writes: bool) -> list[Phase]:
        phase = self._phase(problem)
        return [*plan_check(problem.inputs, phase.seconds, writes), phase]

    def run(self, problem: Problem, output: Output) -> Report:
        work, symmetric = self._work(problem)
        pairs = len(problem.sources) * len(problem.targets) / (2 if symmetric else 1)
        check_before(problem.inputs, work.seconds * pairs, output)
        sources = [problem.sources, problem.weights]
        finish = partial(finished, problem.kernel, problem.factor)
        if symmetric:
            parts = fold_pairs(partial(_sum_mutually, problem.kernel, problem.tolerance), sources, work)
            output.write_all(finish(np.concatenate([parts[start] for start in sorted(parts)])))
        else:
            step = partial(_sum_block, problem.kernel, problem.tolerance)
            map_pairs(step, [problem.targets], sources, work, output, finish=finish)
        return Report(self.name, 0.0, {})
