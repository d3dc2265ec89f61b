"""`method="auto"`: the fastest way to `rtol`, which may be the exact sum."""

import contextlib
from dataclasses import dataclass, replace

from distkern.kernels.slicing import NotSliceableError
from distkern.sums.approximate import Approximate, looking_seconds
from distkern.sums.exact import Exact, speed
from distkern.sums.fourier import Fourier
from distkern.sums.landmarks import Landmarks
from distkern.sums.problem import Problem, UnreachableError
from distkern.sums.results import Plan
from distkern.sums.sizing.ladder import Ladder, Setting
from distkern.sums.sketching import Estimate
from distkern.sums.sliced import Sliced

# Looking for a faster way may add this share to the time of the exact sum, before any sketch is tried.
_LOOKING_SHARE = 0.1
# Under this rtol a sketch's own rounding is in the way.
_TIGHTEST = 1e-12


def _usable(problem: Problem) -> list[Approximate]:
    """Random features are left out: a direction of slicing costs less than a feature, and has less variance."""
    methods: list[Approximate] = []
    for method in (Landmarks(), Fourier(), Sliced()):
        with contextlib.suppress(UnreachableError, NotSliceableError):
            method.check(problem)
            methods.append(method)
    return methods


def _why_exact(problem: Problem) -> str | None:
    if problem.rtol is None:
        return "no rtol was given"
    if problem.rtol < _TIGHTEST:
        return f"no sketch can be verified to an rtol under {_TIGHTEST:g}"
    if looking_seconds(problem) > _LOOKING_SHARE * Exact().phase(problem).seconds / speed(problem):
        return "the sum is too small to repay sizing and verifying a sketch"
    return None if _usable(problem) else f"no approximate method takes {problem.kernel} here"


@dataclass(frozen=True)
class Auto(Approximate):
    name = "auto"
    patient = False

    def pool_size(self, problem: Problem) -> int:
        return max(method.pool_size(problem) for method in _usable(problem))

    def ladders(self, setting: Setting) -> list[Ladder]:
        return [ladder for method in _usable(setting.problem) for ladder in method.ladders(setting)]

    def attempt(self, problem: Problem) -> Estimate | None:
        with contextlib.suppress(UnreachableError):
            return None if _why_exact(problem) else super().estimate(problem)
        return None

    def estimate(self, problem: Problem) -> Estimate | None:  # type: ignore[override]
        """None if the exact sum is the fastest way."""
        return self.attempt(problem)

    def plan(self, problem: Problem, writes: bool) -> Plan:
        reason = _why_exact(problem)
        try:
            if reason is None:
                return super().plan(problem, writes)
        except UnreachableError as error:
            reason = str(error)
        return replace(Exact().plan(problem, writes), reasons=(reason,))
