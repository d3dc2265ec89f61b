"""What the approximate methods share: run at the caller's size, or survey, pilot, search and verify."""

from abc import abstractmethod
from dataclasses import dataclass, replace

import numpy as np
from dask.utils import format_time

from distkern.arrays import Array
from distkern.data import Output, Points, as_points
from distkern.engine import Phase, Work, plan_rows, sample_indices, take
from distkern.engine.threads import single_threaded_blas
from distkern.sums.exact import Exact, Pairwise, speed
from distkern.sums.problem import Method, Problem, Report, UnreachableError
from distkern.sums.results import Plan
from distkern.sums.sizing.ladder import Ladder, Setting
from distkern.sums.sizing.pilot import Pilot, sample_size
from distkern.sums.sizing.search import Search
from distkern.sums.sketch import Sketch
from distkern.sums.sketching import Estimate, estimate, exact_values, keeps_its_sign, plan_sketch, probing
from distkern.sums.survey import PROBES, Survey, most_drawn, plan_survey, survey

DEFAULT_RTOL = 1e-3
# The interpreter's time for a survey and a pilot.
_START_SECONDS = 4e-3
# A plan surveys all of an input up to this size, and of a larger one this many runs of rows.
_PLAN_BYTES, _PLAN_RUNS = 2**27, 64


def unbounded_terms(problem: Problem) -> bool:
    """Whether a few close pairs can outweigh all the rest of the error, where probes would miss them.

    The check needs the squared errors to have a variance, so the pole's fourth power must be integrable.
    """
    return 4 * (problem.kernel.roughness - problem.gradient) <= -min(problem.dimension, 6) + 1e-9


def plan_probes(problem: Problem) -> Phase:
    pairwise = Pairwise.of(problem, problem.weights is None and keeps_its_sign(problem.kernel))
    return plan_rows([problem.sources, problem.weights], Work("probes and pilot", PROBES * pairwise.seconds(problem)))


def looking_seconds(problem: Problem) -> float:
    """What comes before any sketch is tried."""
    passes = sum(phase.seconds for phase in (*plan_survey(problem), plan_probes(problem)))
    return _START_SECONDS + passes / speed(problem)


def _thinned(problem: Problem) -> Problem:
    """The problem on so few rows that surveying it is quick."""

    def rows(points: Points) -> Array | None:
        run = max(1, min(_PLAN_BYTES // points.row_bytes, 2**20) // _PLAN_RUNS)
        if len(points) <= run * _PLAN_RUNS:
            return None
        starts = run * sample_indices(len(points) // run, _PLAN_RUNS, problem.rng("plan"))
        return np.ravel(np.add.outer(starts, np.arange(run)))

    def part(points: Points, at: Array | None) -> Points:
        return points if at is None else as_points(take(points, at), points.name)

    at = rows(problem.sources)
    sources, weights = part(problem.sources, at), problem.weights and part(problem.weights, at)
    targets = sources if problem.symmetric else part(problem.targets, rows(problem.targets))
    return replace(problem, sources=sources, targets=targets, weights=weights)


@dataclass(frozen=True, eq=False)
class Outcome:
    sketch: Sketch | None
    estimate: Estimate | None
    reasons: tuple[str, ...] = ()
    least_error: float = np.inf
    trial_seconds: float = 0.0
    trial_memory: int = 0


class Approximate(Method):
    """A method that sums by a sketch."""

    # Whether it goes on when the exact sum would be faster.
    patient = True

    @property
    def sized(self) -> bool:
        """Whether the caller gave the size."""
        return False

    def check(self, problem: Problem) -> None:
        """Refuses a problem that the method cannot do at any size, without reading it."""

    def pool_size(self, problem: Problem) -> int:
        """How many candidates for landmarks the survey is to draw."""
        return 0

    @abstractmethod
    def ladders(self, setting: Setting) -> list[Ladder]:
        """The sizes from which `rtol` may choose."""

    def sketch(self, problem: Problem, found: Survey) -> Sketch:
        """At the size that the caller gave."""
        raise NotImplementedError

    def _sample_size(self, problem: Problem) -> int:
        return 0 if self.sized else min(sample_size(problem), most_drawn(problem))

    def _outcome(self, problem: Problem, runs: bool) -> Outcome:
        """Unless it `runs`, no more than a sample of a large input is read."""
        self.check(problem)
        if problem.rtol == 0 and not self.sized:
            raise UnreachableError(f'method="{self.name}" cannot reach rtol=0. Use method="exact", or a larger rtol.')
        seen = problem if runs else _thinned(problem)
        found = survey(seen, self._sample_size(problem), self.pool_size(problem))
        if self.sized:
            with single_threaded_blas():
                given = self.sketch(problem, found)
            return Outcome(given, estimate(problem, found, given) if runs else None)
        rtol = DEFAULT_RTOL if problem.rtol is None else problem.rtol
        problem, seen = replace(problem, rtol=rtol), replace(seen, rtol=rtol)
        exact = exact_values(seen, found)
        with single_threaded_blas():
            pilot = Pilot(seen, found, exact, probing(problem, found))
            ladders = self.ladders(Setting(problem, found, max(rtol / pilot.cancellation, 1e-14), pilot.averaging))
        search = Search(problem, found, pilot, ladders, rtol, exact if runs else None)
        exact_seconds = Exact().phase(problem).seconds / speed(problem)
        sketch, result = search.run(exact_seconds, looking_seconds(problem), self.patient) or (None, None)
        reasons = (*search.reasons(), f"exact: takes about {format_time(exact_seconds)}")
        return Outcome(sketch, result, reasons, search.least_error, search.spent, search.memory)

    def _unreachable(self, problem: Problem, outcome: Outcome) -> UnreachableError:
        rtol = DEFAULT_RTOL if problem.rtol is None else problem.rtol
        best = f": its least error was {outcome.least_error:.2g}" if outcome.least_error < np.inf else ""
        return UnreachableError(
            f'method="{self.name}" cannot reach rtol={rtol:g} here{best}. Use method="auto" or method="exact", which '
            f"can, or a larger rtol.\n" + "\n".join(outcome.reasons)
        )

    def estimate(self, problem: Problem) -> Estimate:
        """Sketches the sources at the caller's size, or at one that meets `rtol`."""
        outcome = self._outcome(problem, runs=True)
        if outcome.estimate is None:
            raise self._unreachable(problem, outcome)
        return outcome.estimate

    def attempt(self, problem: Problem) -> Estimate | None:
        """As `estimate`, or None to leave the problem to the exact sum."""
        return self.estimate(problem)

    def plan(self, problem: Problem, writes: bool) -> Plan:
        outcome = self._outcome(problem, runs=False)
        drawn = self._sample_size(problem) + self.pool_size(problem)
        phases = plan_survey(problem, drawn)
        if not self.sized:
            probes = plan_probes(problem)
            memory = max(probes.peak_memory, phases[0].peak_memory) + outcome.trial_memory
            phases.append(replace(probes, peak_memory=memory, seconds=probes.seconds + outcome.trial_seconds))
        if outcome.sketch is None:
            if self.patient:
                raise self._unreachable(problem, outcome)
            exact = Exact().plan(problem, writes)
            return replace(exact, phases=(*phases, *exact.phases), reasons=outcome.reasons)
        sketch = outcome.sketch
        later = plan_sketch(problem, sketch, PROBES * self.sized)
        return Plan(sketch.method, (*phases, *later), sketch.details, outcome.reasons)

    def run(self, problem: Problem, output: Output) -> Report:
        result = self.attempt(problem)
        if result is None:
            return Exact().run(problem, output)
        result.write(problem, output)
        return Report(result.method, result.error, result.details)
