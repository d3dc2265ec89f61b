"""The one graph of every approximate sum: sketch blocks of sources, add the sketches, finish, evaluate at targets.

The probes and the far targets are summed exactly, so the error is known before anything is written. A sketch that
would outgrow the memory budget is made in batches of weight columns or of directions, one pass each.
"""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from distkern.arrays import Array, module_of, to_host
from distkern.data import Output
from distkern.devices import SINGLE_TOLERANCE
from distkern.engine import Block, Phase, Work, fold, map_rows, plan_rows
from distkern.engine.blocks import Inputs
from distkern.engine.threads import single_threaded_blas
from distkern.kernels import Kernel, Riesz
from distkern.sums.exact import Pairwise, finished
from distkern.sums.problem import Problem, weighted
from distkern.sums.sketch import Batch, Shelved, Sketch, batches, shelves
from distkern.sums.survey import PROBES, Survey

# Below this share of the largest weight, a float32 sum may have lost terms to underflow.
_SINGLE_FLOOR = 1e-20


def without_rows(rows: Array, at: Array) -> Array:
    if not len(at):
        return rows
    kept = np.ones(len(rows), bool)
    kept[at] = False
    remaining: Array = rows[module_of(rows).asarray(kept)]
    return remaining


def _sketch_block(batch: Batch, far: Array, pairwise: list[Pairwise | None], probes: Array, block: Block) -> Any:
    """The sketch, and at the probes the exact sum and the near field, for each of those that is asked for."""
    (exact, near), (points, weights) = pairwise, weighted(block)
    at_probes = exact and exact(points, probes, weights)
    at = block.locate(far)[1]
    if len(at) == len(block):
        return None, at_probes, None
    points, weights = without_rows(points, at), without_rows(weights, at)
    return batch.of(points, weights), at_probes, near and near(points, probes, weights)


def keeps_its_sign(kernel: Kernel) -> bool:
    return kernel.decays or isinstance(kernel, Riesz)


def probing(problem: Problem, survey: Survey) -> Pairwise:
    """The arithmetic for exact values: float32 only where no terms cancel."""
    one_sign = not survey.signed and not problem.gradient and keeps_its_sign(problem.kernel)
    return Pairwise.of(problem, one_sign and (problem.rtol or 0) >= SINGLE_TOLERANCE)


def _exact_points(survey: Survey) -> Array:
    return np.concatenate([survey.probes.points, survey.far_targets.points])


def exact_values(problem: Problem, survey: Survey) -> Array:
    """The sums at the probes and then at the far targets, in one pass."""
    pairwise, safe = probing(problem, survey), Pairwise.of(problem, single=False)
    values = pairwise.at(problem, _exact_points(survey))
    if pairwise != safe and np.abs(values).max() <= _SINGLE_FLOOR * np.abs(survey.sample.weights).max(initial=0):
        return safe.at(problem, _exact_points(survey))
    return values


@dataclass(frozen=True, eq=False)
class Estimate:
    """A finished sketch, which gives the sum at any block of the problem's targets."""

    sketch: Sketch
    tables: tuple[tuple[Batch, Array | Shelved], ...]
    survey: Survey
    pairwise: Pairwise
    factor: float
    work: Work  # of a pass that calls `at`
    near_sources: Inputs  # for a sketch with a near field
    far_values: Array  # exact, at the survey's far targets, without the factor
    probe_values: Array  # exact, at its probes
    probe_errors: Array
    self_error: float

    @property
    def method(self) -> str:
        return self.sketch.method

    @property
    def details(self) -> dict[str, Any]:
        return self.sketch.details

    @property
    def kernel(self) -> Kernel:
        return self.pairwise.kernel

    @property
    def tolerance(self) -> float:
        return self.pairwise.tolerance

    @cached_property
    def _squares(self) -> tuple[Array, Array, float]:
        """Each probe's part of the squared error and of the squared norm, and the far targets' part of that."""
        arrays = self.probe_errors, self.probe_values, self.far_values
        unit = max(np.abs(array).max(initial=0) for array in arrays) or 1.0
        wrong, size, far = (((array / unit) ** 2).sum(axis=1) for array in arrays)
        return self.survey.multiplicities * wrong, self.survey.multiplicities * size, float(far.sum())

    def error_within(self, deviations: float) -> float:
        """`error`, with so many standard deviations of its sampling noise added."""
        wrong, size, far = self._squares
        if not wrong.any() or not size.sum() + far:
            return np.inf if wrong.any() else 0.0
        ratio = wrong.sum() / (size.sum() + far)
        noise = np.sqrt((1 - 1 / self.survey.multiplicities) @ (wrong - ratio * size) ** 2) / (size.sum() + far)
        return float(np.sqrt(ratio + deviations * noise))

    @property
    def error(self) -> float:
        """The relative L2 error over all targets, estimated from the probes."""
        return self.error_within(0)

    def _sketched(self, points: Array, own_weights: Array | None) -> Array:
        """The sums at points of the bulk, but for the near field."""
        values = np.zeros((len(points), self.far_values.shape[1]))
        for batch, table in self.tables:
            batch.add_to(values, table.read() if isinstance(table, Shelved) else table, points, self.pairwise.gradient)
        far = self.survey.far_sources
        if len(far):
            values += self.pairwise(far.points, points, far.weights)
        if self.self_error:
            values += self.self_error * (1.0 if own_weights is None else to_host(own_weights))
        return values

    def _own_weights(self, indices: Array, weights: Array | None) -> Array | None:
        """Those with which these targets entered the sketch, as sources."""
        far = self.survey.far_sources.indices
        if not self.self_error or not len(far):
            return weights
        return np.where(np.isin(indices, far)[:, None], 0.0, 1.0 if weights is None else to_host(weights))

    def at(self, block: Block) -> Array:
        """The sums (m, k), or gradients (m, d), for a block of `target_inputs(problem)`."""
        points, own_weights = block.arrays
        own_weights = self._own_weights(np.arange(block.start, block.stop), own_weights)
        found, at = block.locate(self.survey.far_targets.indices)
        if len(at) == len(block):
            return finished(self.kernel, self.factor, self.far_values[found])
        if len(at):  # Their sketched values are dropped, but must not stretch the range of the rest.
            xp, points = module_of(points), points.copy()
            points[xp.asarray(at)] = xp.asarray(self.survey.centre, points.dtype)
        values, near = self._sketched(points, own_weights), self.sketch.near
        if near is not None:
            values += near.sums(self.near_sources, self.survey.far_sources.indices, points, self.pairwise.gradient)
        values[at] = self.far_values[found]
        return finished(self.kernel, self.factor, values)

    def write(self, problem: Problem, output: Output) -> None:
        map_rows(self.at, target_inputs(problem), self.work, output)


def target_inputs(problem: Problem) -> Inputs:
    return [problem.targets, problem.weights if problem.symmetric else None]


def _sketching(problem: Problem, batch: Batch, probes: int) -> Work:
    work = batch.sketch.work(batch.last - batch.first)
    return Work(
        f"{work.name} sketch",
        work.seconds + probes * Pairwise.of(problem, single=False).seconds(problem),
        work.row_bytes + problem.sources.row_bytes + 24 * problem.columns,
        work.fixed_bytes + 8 * PROBES * (problem.dimension + problem.width),
    )


def _evaluation(problem: Problem, sketch: Sketch, parts: list[Batch]) -> Work:
    works = [b.sketch.gradient_work() if problem.gradient else b.sketch.work(b.last - b.first) for b in parts]
    near = sketch.near
    return Work(
        f"{works[0].name} evaluate",
        sum(work.seconds for work in works) + (0 if near is None else near.seconds),
        max(work.row_bytes for work in works) + problem.targets.row_bytes + 32 * problem.width + 16,
        # A plan counts several copies of a fixed size, and there is one block of near sources.
        max(work.fixed_bytes for work in works) + (0 if near is None else near.budget // 6),
    )


def estimate(problem: Problem, survey: Survey, sketch: Sketch, exact: Array | None = None) -> Estimate:
    """Sketches the sources, and measures the result on the probes, whose `exact_values` may be known already."""
    points, probes, parts = _exact_points(survey), survey.probes, batches(sketch, problem.columns)
    pairwise = Pairwise.of(problem, single=False) if exact is None else probing(problem, survey)
    near = None if sketch.near is None else sketch.near.pairwise(problem.gradient)
    tables, near_values = [], np.zeros((len(points), problem.width))
    asked: list[Pairwise | None] = [pairwise if exact is None else None, near] if len(points) else [None, None]
    for batch in parts:
        step = partial(_sketch_block, batch, survey.far_sources.indices, asked, points)
        work = _sketching(problem, batch, len(points) * sum(part is not None for part in asked))
        total, at_probes, in_near = fold(step, [problem.sources, problem.weights], work)
        exact = exact if at_probes is None else finished(problem.kernel, 1.0, at_probes)
        near_values, asked = near_values if in_near is None else in_near, [None, None]
        with single_threaded_blas():
            table = to_host(batch.sketch.finish(total))
        tables.append((batch, Shelved.of(table) if shelves(parts) else table))
    at_probes, at_far = np.split(near_values if exact is None else exact, [len(probes)])
    found = Estimate(
        sketch,
        tuple(tables),
        replace(survey, sample=survey.sample[np.arange(0)], pool=survey.pool[:0]),
        pairwise,
        problem.factor,
        _evaluation(problem, sketch, parts),
        [] if near is None else [problem.sources, problem.weights],
        at_far,
        at_probes,
        0 * at_probes,
        sketch.self_error if problem.symmetric and not problem.gradient else 0.0,
    )
    if not len(probes):
        return found
    with single_threaded_blas():
        values = found._sketched(probes.points, found._own_weights(probes.indices, probes.weights))
    return replace(found, probe_errors=values + near_values[: len(probes)] - at_probes)


def plan_sketch(problem: Problem, sketch: Sketch, probes: int) -> list[Phase]:
    """The passes of `estimate`, with so many probes summed in the first, and of `Estimate.write`."""
    parts = batches(sketch, problem.columns)
    inputs = [problem.sources, problem.weights]
    phases = [plan_rows(inputs, _sketching(problem, batch, 0 if i else probes)) for i, batch in enumerate(parts)]
    phases.append(plan_rows(target_inputs(problem), _evaluation(problem, sketch, parts)))
    held = sketch.finishing_bytes + (0 if shelves(parts) else sum(batch.nbytes for batch in parts[1:]))
    return [replace(phase, peak_memory=phase.peak_memory + held) for phase in phases]
