"""The one graph of every approximate sum: sketch blocks of sources, add the sketches, finish, evaluate at targets.

The probes and the far targets are summed exactly, so the error is known before anything is written. A sketch that
would outgrow the memory budget is made in batches of weight columns or of directions, one pass each.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from distkern.arrays import Array, module_of, to_host
from distkern.config import memory_budget
from distkern.data import Output
from distkern.data.staging import scratch_folder
from distkern.devices import SINGLE_TOLERANCE
from distkern.engine import Block, Phase, Work, fold, map_rows, plan_rows
from distkern.engine.blocks import Inputs
from distkern.engine.threads import single_threaded_blas
from distkern.kernels import Kernel
from distkern.sums.exact import Pairwise, finished
from distkern.sums.near import NearField
from distkern.sums.problem import Problem, weighted
from distkern.sums.survey import PROBES, Survey

# One batch takes at most this share of the budget, since several copies meet in a merge.
_SKETCH_SHARE = 1 / 14
# Finished batches travel with the tasks if they are no more than this many full ones, and otherwise wait on disk.
_CARRIED_BATCHES = 3
# Below this share of the largest weight, a float32 sum may have lost terms to underflow.
_SINGLE_FLOOR = 1e-20


def most_sketch_bytes() -> int:
    return int(_SKETCH_SHARE * memory_budget())


def value_at_zero(kernel: Kernel) -> float:
    with np.errstate(all="ignore"):
        return float(kernel.profile(np.zeros(1))[0])


class Sketch(ABC):
    """A linear summary of weighted points. It is given only points of the survey's bulk."""

    method: ClassVar[str]

    @abstractmethod
    def of(self, points: Array, weights: Array) -> Array:
        """The sketch (k, …) of points (n, d) with weights (n, k), in float64 or complex128. Sketches of blocks add."""

    @abstractmethod
    def finish(self, total: Array) -> Array:
        """Applies the kernel to the sum of all sketches, once, in the caller's process."""

    @abstractmethod
    def evaluate(self, table: Array, points: Array) -> Array:
        """The sums (m, k) at these points, from what `finish` returned."""

    @abstractmethod
    def gradient(self, table: Array, points: Array) -> Array:
        """The gradients (m, d) of the sum of the one weight column."""

    @abstractmethod
    def work(self, columns: int) -> Work:
        """The cost of `of`, and that of `evaluate`, for so many weight columns."""

    @abstractmethod
    def gradient_work(self) -> Work:
        """The cost of `gradient`."""

    @property
    @abstractmethod
    def details(self) -> dict[str, Any]:
        """How it is sized."""

    @property
    @abstractmethod
    def column_bytes(self) -> int:
        """The size of the sketch of one weight column."""

    @property
    def finishing_bytes(self) -> int:
        """What the caller's process needs to set it up, besides."""
        return 0

    def parts(self, most_bytes: int) -> Sequence["Sketch"]:
        """Sketches whose sums add up to this one's, each within the size if that is possible."""
        return [self]

    @property
    def self_error(self) -> float:
        """K(x, x) less what the sketch makes of it on average, which is put right if the targets are the sources."""
        return 0.0

    @property
    def near(self) -> NearField | None:
        """The part of the kernel that the sketch leaves to be summed pair by pair."""
        return None


@dataclass(frozen=True, eq=False)
class Batch:
    """One part of a sketch, for some of the weight columns."""

    sketch: Sketch
    first: int
    last: int

    def of(self, points: Array, weights: Array) -> Array:
        return to_host(self.sketch.of(points, weights[:, self.first : self.last]))

    def add_to(self, values: Array, table: Array, points: Array, gradient: bool) -> None:
        if gradient:
            values += to_host(self.sketch.gradient(table, points))
        else:
            values[:, self.first : self.last] += to_host(self.sketch.evaluate(table, points))

    @property
    def nbytes(self) -> int:
        return self.sketch.column_bytes * (self.last - self.first)


def batches(sketch: Sketch, columns: int) -> list[Batch]:
    most, found = most_sketch_bytes(), []
    for part in sketch.parts(most):
        step = max(1, most // part.column_bytes)
        found += [Batch(part, first, min(first + step, columns)) for first in range(0, columns, step)]
    return found


@dataclass(frozen=True, eq=False)
class _Shelved:
    """A finished batch in a scratch folder."""

    path: str
    keep_alive: Any = field(default=None, compare=False)  # the folder, which is removed with the caller's copy

    def __reduce__(self) -> tuple[Any, ...]:
        return _Shelved, (self.path,)

    @classmethod
    def of(cls, table: Array) -> "_Shelved":
        folder = scratch_folder(resume=False)
        shelved = cls(str(Path(folder.name, "sketch.npy")), folder)
        np.save(shelved.path, table)
        return shelved

    def read(self) -> Array:
        return np.asarray(np.load(self.path))


def _shelves(parts: list[Batch]) -> bool:
    return len(parts) > 1 and sum(batch.nbytes for batch in parts) > _CARRIED_BATCHES * most_sketch_bytes()


def _without(rows: Array, at: Array) -> Array:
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
    points, weights = _without(points, at), _without(weights, at)
    return batch.of(points, weights), at_probes, near and near(points, probes, weights)


def probing(problem: Problem, survey: Survey) -> Pairwise:
    """The arithmetic for exact values: float32 only where no terms cancel."""
    one_sign = not survey.signed and not problem.gradient and problem.kernel.decays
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
    tables: tuple[tuple[Batch, Array | _Shelved], ...]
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
            batch.add_to(values, table.read() if isinstance(table, _Shelved) else table, points, self.pairwise.gradient)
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
        sum(work.seconds for work in works),
        max(work.row_bytes for work in works) + problem.targets.row_bytes + 32 * problem.width + 16,
        # A plan counts several copies of a fixed size, and there is one block of near sources.
        max(work.fixed_bytes for work in works) + (0 if near is None else near.budget // 6),
    )


def estimate(problem: Problem, survey: Survey, sketch: Sketch, exact: Array | None = None) -> Estimate:
    """Sketches the sources, and measures the result on the probes, whose `exact_values` may be known already."""
    points, probes, parts = _exact_points(survey), survey.probes, batches(sketch, problem.columns)
    pairwise = Pairwise.of(problem, single=False) if exact is None else probing(problem, survey)
    near = sketch.near and sketch.near.pairwise(problem.gradient)
    tables, near_values = [], np.zeros((len(points), problem.width))
    asked = [pairwise if exact is None else None, near] if len(points) else [None, None]
    for batch in parts:
        step = partial(_sketch_block, batch, survey.far_sources.indices, asked, points)
        work = _sketching(problem, batch, len(points) * sum(part is not None for part in asked))
        total, at_probes, in_near = fold(step, [problem.sources, problem.weights], work)
        exact = exact if at_probes is None else finished(problem.kernel, 1.0, at_probes)
        near_values, asked = near_values if in_near is None else in_near, [None, None]
        with single_threaded_blas():
            table = to_host(batch.sketch.finish(total))
        tables.append((batch, _Shelved.of(table) if _shelves(parts) else table))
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
    held = sketch.finishing_bytes + (0 if _shelves(parts) else sum(batch.nbytes for batch in parts[1:]))
    return [replace(phase, peak_memory=phase.peak_memory + held) for phase in phases]
