"""The one graph of every approximate sum: sketch blocks of sources, add the sketches, finish, evaluate at targets.

The pass that sketches also sums the probes and the far targets exactly, so the error is known before writing.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from distkern.arrays import Array, module_of, to_host
from distkern.data import Output
from distkern.devices import current_device
from distkern.engine import Block, Phase, Work, fold, map_rows, plan_rows
from distkern.engine.blocks import Inputs
from distkern.kernels import Kernel
from distkern.sums.exact import finished, pair_seconds
from distkern.sums.problem import Problem, weighted
from distkern.sums.survey import Survey


class Sketch(ABC):
    """A linear summary of weighted points. It is given only points of the survey's bulk."""

    @abstractmethod
    def of(self, points: Array, weights: Array) -> Array:
        """The sketch of points (n, d) with weights (n, k), in float64 or complex128. Sketches of blocks add."""

    @abstractmethod
    def finish(self, total: Array) -> Array:
        """Applies the kernel to the sum of all sketches, once, in the caller's process."""

    @abstractmethod
    def evaluate(self, table: Array, points: Array) -> Array:
        """The sums (m, k) at these points, from what `finish` returned."""

    @abstractmethod
    def work(self, columns: int) -> Work:
        """The cost of `of`, and that of `evaluate`, for so many weight columns."""

    @property
    def self_error(self) -> float:
        """K(x, x) less what the sketch makes of it on average, which is put right if the targets are the sources."""
        return 0.0


def _without(rows: Array, at: Array) -> Array:
    if not len(at):
        return rows
    kept = np.ones(len(rows), bool)
    kept[at] = False
    remaining: Array = rows[module_of(rows).asarray(kept)]
    return remaining


def _sketch_block(
    sketch: Sketch, kernel: Kernel, tolerance: float, far: Array, probes: Array, block: Block
) -> tuple[Any, Array]:
    points, weights = weighted(block)
    exact = to_host(current_device().sums(kernel, points, probes, weights, tolerance))
    at = block.locate(far)[1]
    return (to_host(sketch.of(_without(points, at), _without(weights, at))) if len(at) < len(block) else None), exact


@dataclass(frozen=True, eq=False)
class Estimate:
    """A finished sketch, which gives the sum at any block of the problem's targets."""

    sketch: Sketch
    table: Array
    survey: Survey
    kernel: Kernel
    tolerance: float
    factor: float
    far_values: Array  # exact, at the survey's far targets, without the factor
    probe_values: Array  # exact, at its probes
    probe_errors: Array
    self_error: float

    @property
    def error(self) -> float:
        """The relative L2 error over all targets, estimated from the probes."""
        counts = self.survey.multiplicities[:, None]
        unit = (
            max(
                np.abs(self.probe_values).max(initial=0),
                np.abs(self.far_values).max(initial=0),
                np.abs(self.probe_errors).max(initial=0),
            )
            or 1.0
        )
        wrong = (counts * (self.probe_errors / unit) ** 2).sum()
        size = (counts * (self.probe_values / unit) ** 2).sum() + ((self.far_values / unit) ** 2).sum()
        return float(np.sqrt(wrong / size)) if size else np.inf if wrong else 0.0

    def in_bulk(self, points: Array, own_weights: Array | None) -> Array:
        values = to_host(self.sketch.evaluate(self.table, points))
        far = self.survey.far_sources
        if len(far):
            values = values + to_host(
                current_device().sums(self.kernel, far.points, points, far.weights, self.tolerance)
            )
        if self.self_error:
            values = values + self.self_error * (1.0 if own_weights is None else to_host(own_weights))
        return values

    def at(self, block: Block) -> Array:
        """The sums (m, k) for a block of `target_inputs(problem)`."""
        points, own_weights = block.arrays
        found, at = block.locate(self.survey.far_targets.indices)
        values = np.empty((len(block), self.far_values.shape[1]))
        values[at] = self.far_values[found]
        if len(at) < len(block):
            bulk = np.delete(np.arange(len(block)), at) if len(at) else slice(None)
            values[bulk] = self.in_bulk(
                _without(points, at), None if own_weights is None else _without(own_weights, at)
            )
        return finished(self.kernel, self.factor, values)

    def write(self, problem: Problem, output: Output) -> None:
        map_rows(self.at, target_inputs(problem), _evaluation(self.sketch.work(problem.columns)), output)


def target_inputs(problem: Problem) -> Inputs:
    return [problem.targets, problem.weights if problem.symmetric else None]


def _sketching(problem: Problem, work: Work, probes: int) -> Work:
    exact = probes * pair_seconds(problem.kernel, problem.dimension, problem.tolerance, problem.columns)
    return replace(work, name=f"{work.name} sketch", seconds=work.seconds + exact)


def _evaluation(work: Work) -> Work:
    return replace(work, name=f"{work.name} evaluate")


def estimate(problem: Problem, survey: Survey, sketch: Sketch) -> Estimate:
    """Sketches the sources in one pass, and measures the result on the probes."""
    probes, kernel = survey.probes, problem.kernel
    exact_points = np.concatenate([probes.points, survey.far_targets.points])
    step = partial(_sketch_block, sketch, kernel, problem.tolerance, survey.far_sources.indices, exact_points)
    work = _sketching(problem, sketch.work(problem.columns), len(exact_points))
    total, exact = fold(step, [problem.sources, problem.weights], work)
    at_probes, at_far = np.split(finished(kernel, 1.0, exact), [len(probes)])
    self_error = sketch.self_error if problem.symmetric else 0.0
    found = Estimate(
        sketch,
        to_host(sketch.finish(total)),
        survey,
        kernel,
        problem.tolerance,
        problem.factor,
        at_far,
        at_probes,
        0 * at_probes,
        self_error,
    )
    return (
        replace(found, probe_errors=found.in_bulk(probes.points, probes.weights) - at_probes) if len(probes) else found
    )


def plan_sketch(problem: Problem, work: Work, probes: int = 192) -> list[Phase]:
    sources = plan_rows([problem.sources, problem.weights], _sketching(problem, work, probes))
    return [sources, plan_rows(target_inputs(problem), _evaluation(work))]
