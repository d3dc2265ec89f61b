"""A best-first search over ladders for the cheapest sketch that meets `rtol`.

Each ladder hopes for the smallest size that its errors so far do not rule out, and the cheapest hope is tried next:
on the pilot's sample and, if it passes there, on all the sources. Only that last verdict counts. Costs come from a
model, never from a clock, so a call always makes the same choice.
"""

import math
from dataclasses import dataclass, field, replace

from dask.utils import format_time

from distkern.arrays import Array
from distkern.config import memory_budget
from distkern.engine.layout import READ_BYTES_PER_SECOND, stored_bytes
from distkern.engine.threads import single_threaded_blas
from distkern.kernels.slicing import NotSliceableError
from distkern.sums.exact import speed
from distkern.sums.problem import Problem
from distkern.sums.results import sizes_of
from distkern.sums.sizing.ladder import Cost, Ladder
from distkern.sums.sizing.pilot import Pilot
from distkern.sums.sketch import Sketch, most_sketch_bytes
from distkern.sums.sketching import Estimate, estimate
from distkern.sums.survey import Survey

# A sketch passes if its error on the probes, with so many standard deviations added, is within this share of rtol.
_DEVIATIONS, _MARGIN = 3.0, 0.8
# The pilot aims at this share of rtol, which leaves room for those deviations and for its own mistakes.
_PILOT_AIM = 0.55
# Hopes take the last measured rate of convergence times this, and at least the rate of random sampling.
_OPTIMISM, _LEAST_RATE = 1.25, 0.5
# An error this large means that a sketch has not begun to converge.
_NO_SIGNAL = 0.6
# One trial is at most this many times the size of the one before.
_LONGEST_STEP = 4
# The survey and the trials, which may come to nothing, cost at most this share of the exact sum. A ladder whose
# error is within this factor of the aim is all but sure to get there, and may have this share of what it would save.
_TRIAL_SHARE, _NEAR, _SAVED_SHARE = 0.14, 3.0, 0.4
# A ladder that may yet accelerate is climbed against the evidence if a trial costs this share of the best hope.
_GAMBLE_SHARE = 0.05
# A method that was asked for by name is given up if it needs this many times the exact sum's time, and so many seconds.
_PATIENCE, _PATIENT_SECONDS = 10, 5.0
# A rival must promise this share of the time to be worth a change of course.
_CLEAR_GAIN = 0.8
# The interpreter's time for one trial.
_TRIAL_SECONDS = 1e-3
# Copies of a sketch that exist at once, with the grids of its transforms.
_COPIES = 10


@dataclass(eq=False)
class _Climb:
    """What is known about one ladder."""

    ladder: Ladder
    sizes: list[int]
    errors: dict[int, float] = field(default_factory=dict)  # by size, as the pilot would report them
    correction: float = 1.0  # what the probes made of the pilot's last prediction
    verdict: str = "not tried"
    closed: bool = False

    def untried(self) -> list[int]:
        last = max(self.errors, default=0)
        return [] if self.closed else [size for size in self.sizes if size > last]

    def near(self, aim: float) -> bool:
        return bool(self.errors) and self.errors[max(self.errors)] * self.correction < _NEAR * aim

    def hope(self, aim: float) -> int | None:
        """The least size that may reach the aim."""
        left = self.untried()
        if not left or not self.errors:
            return left[0] if left else None
        *earlier, (size, error) = self.errors.items()
        rate = self.ladder.rate if error < _NO_SIGNAL or self.ladder.sure else min(self.ladder.rate, 1.0)
        if earlier and 0 < error < math.inf and 0 < earlier[-1][1] < math.inf:
            # Neighbouring sizes differ too little to show a rate through the noise.
            before, worse = next((pair for pair in reversed(earlier) if 2 * pair[0] <= size), earlier[0])
            measured = math.log(worse / error) / math.log(size / before) if 0 < worse < math.inf else rate
            rate = max(measured * (1 if self.near(aim) else _OPTIMISM), _LEAST_RATE)
        growth = math.log(max(error * self.correction / aim, 1)) / rate
        reaching = [candidate for candidate in left if math.log(candidate / size) >= growth]
        return reaching[0] if reaching else left[-1] if growth <= math.log(2 * left[-1] / size) else None

    def step(self, towards: float) -> int:
        left = self.untried()
        furthest = min(towards, _LONGEST_STEP * max(self.errors, default=0))
        return max((size for size in left if size <= furthest), default=left[0])


class Search:
    """`exact` holds the sums at the probes. A plan has none, and takes the pilot's word."""

    def __init__(
        self, problem: Problem, survey: Survey, pilot: Pilot, ladders: list[Ladder], rtol: float, exact: Array | None
    ) -> None:
        self._problem, self._survey, self._pilot, self._rtol, self._exact = problem, survey, pilot, rtol, exact
        self._climbs = [_Climb(ladder, ladder.sizes) for ladder in ladders]
        self._reading = stored_bytes(problem.inputs) / READ_BYTES_PER_SECOND
        self._speed = speed(problem)
        self.spent = 0.0
        self.memory = 0  # for the largest sketch tried, and for a next one of twice that size
        self.least_error = math.inf

    def _cost(self, ladder: Ladder, size: int) -> Cost:
        cost, faster = ladder.cost(size), max(1.0, self._speed * ladder.gpu_share)
        return replace(cost, source=cost.source / faster, target=cost.target / faster)

    def _sketch_seconds(self, ladder: Ladder, size: int) -> float:
        cost, problem = self._cost(ladder, size), self._problem
        return cost.setup + cost.column * problem.columns + cost.source * len(problem.sources) + self._reading

    def seconds(self, ladder: Ladder, size: int) -> float:
        evaluation = self._cost(ladder, size).target * len(self._problem.targets)
        return self._sketch_seconds(ladder, size) + evaluation + self._reading + _TRIAL_SECONDS

    def _pilot_seconds(self, ladder: Ladder, size: int) -> float:
        cost = self._cost(ladder, size)
        return cost.setup + 2 * cost.column + cost.source * len(self._survey.sample) + _TRIAL_SECONDS

    def _trial_seconds(self, ladder: Ladder, size: int) -> float:
        return min(self._pilot_seconds(ladder, size), self._sketch_seconds(ladder, size) + _TRIAL_SECONDS)

    def _next(self, limit: float) -> tuple[_Climb, int] | None:
        aim = _PILOT_AIM * self._rtol
        hopes = [(climb, size) for climb in self._climbs if (size := climb.hope(aim))]
        promised = [self.seconds(c.ladder, size) / (1 if c.errors else _CLEAR_GAIN) for c, size in hopes]
        best = min(promised, default=math.inf)
        gambles = []
        for climb in self._climbs:
            if (
                climb.ladder.accelerates
                and climb.errors
                and climb.untried()
                and climb.errors[max(climb.errors)] < _NO_SIGNAL
            ):
                size = climb.step(min(2 * max(climb.errors), climb.hope(aim) or math.inf))
                cheap = self._trial_seconds(climb.ladder, size) <= _GAMBLE_SHARE * min(best, limit)
                if cheap and self.seconds(climb.ladder, size) < _CLEAR_GAIN * min(best, limit):
                    gambles.append((climb, size))
        if best < limit:
            climb, size = hopes[promised.index(best)]
            gambles = [gamble for gamble in gambles if gamble[0] is not climb] or [(climb, climb.step(size))]
        return min(gambles, key=lambda gamble: self.seconds(gamble[0].ladder, gamble[1]), default=None)

    def _affordable(self, climb: _Climb, size: int, exact_seconds: float, looking: float) -> bool:
        aim = _PILOT_AIM * self._rtol
        hope = climb.hope(aim)
        allowed = _TRIAL_SHARE * exact_seconds
        if hope and (climb.ladder.sure or climb.near(aim)):
            allowed = max(allowed, _SAVED_SHARE * (exact_seconds - self.seconds(climb.ladder, hope)))
        return looking + self.spent + self._trial_seconds(climb.ladder, size) <= allowed

    def _try(self, climb: _Climb, size: int) -> tuple[Sketch, Estimate | None] | None:
        ladder, predicted, seconds = climb.ladder, None, self._pilot_seconds(climb.ladder, size)
        piloted = self._exact is None or seconds < 0.7 * self._sketch_seconds(ladder, size)
        with single_threaded_blas():
            sketch = ladder.build(size)
            if piloted:
                predicted = self._pilot.error(sketch)
                self.spent += seconds
        state = min(sketch.column_bytes * max(2, self._problem.columns), most_sketch_bytes())
        self.memory = max(self.memory, min(2 * (sketch.finishing_bytes + _COPIES * state), memory_budget() * 3 // 4))
        name = sizes_of(sketch.details)
        time = format_time(self.seconds(ladder, size))
        if predicted is not None:
            climb.errors[size], error = predicted, predicted * climb.correction
            climb.verdict = f"{name} has a pilot error of {error:.2g} and takes about {time}"
            if error > _PILOT_AIM * self._rtol:
                self.least_error = min(self.least_error, error)
                return None
        if self._exact is None:
            return sketch, None
        found = estimate(self._problem, self._survey, sketch, self._exact)
        bound = found.error_within(_DEVIATIONS)
        if bound <= _MARGIN * self._rtol:
            return sketch, found
        self.spent += self._sketch_seconds(ladder, size)
        self.least_error = min(self.least_error, found.error)
        shortfall = bound * _PILOT_AIM / _MARGIN if bound < math.inf else math.inf
        if predicted and shortfall < math.inf:
            climb.correction = shortfall / predicted
        else:
            climb.errors[size] = shortfall / climb.correction
        climb.verdict = f"{name} has an error of {found.error:.2g} on the probes and takes about {time}"
        return None

    def run(self, exact_seconds: float, looking: float, patient: bool) -> tuple[Sketch, Estimate | None] | None:
        """The first sketch to pass. Unless `patient`, it gives up when the exact sum looks faster.

        `looking` is the time that went before.
        """
        limit = max(_PATIENCE * exact_seconds, _PATIENT_SECONDS) if patient else _CLEAR_GAIN * exact_seconds
        while choice := self._next(limit):
            climb, size = choice
            if not patient and not self._affordable(climb, size, exact_seconds, looking):
                climb.closed, climb.verdict = True, f"{climb.verdict}; a larger trial would cost too much"
                continue
            try:
                if passed := self._try(climb, size):
                    climb.closed, climb.verdict = True, f"{climb.verdict}: chosen"
                    return passed
            except NotSliceableError as error:
                climb.closed, climb.verdict = True, str(error)
        return None

    def reasons(self) -> list[str]:
        lines = []
        for climb in self._climbs:
            size = climb.hope(_PILOT_AIM * self._rtol)
            outlook = f"; rtol needs at least {format_time(self.seconds(climb.ladder, size))}" if size else ""
            outlook = outlook if size or climb.closed else "; rtol is out of its reach"
            lines.append(f"{climb.ladder.name}: {climb.verdict}{outlook}")
        return lines
