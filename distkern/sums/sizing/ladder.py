"""A ladder is one kind of sketch at a range of sizes, with what each would cost."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

from distkern.sums.problem import Problem
from distkern.sums.sketch import Sketch
from distkern.sums.survey import Survey


@dataclass(frozen=True)
class Cost:
    """Seconds on one core."""

    setup: float  # to build the sketch
    column: float  # for each weight column of each sum, whatever the number of points
    source: float
    target: float

    def __add__(self, other: "Cost") -> "Cost":
        return Cost(*(mine + theirs for mine, theirs in zip(vars(self).values(), vars(other).values(), strict=True)))


@dataclass(frozen=True, eq=False)
class Setting:
    """What a ladder is told."""

    problem: Problem
    survey: Survey
    precision: float  # the relative error at which grids and arithmetic should aim
    averaging: float = 1.0  # how far errors that differ from pair to pair may be trusted to average out


class Ladder(ABC):
    name: ClassVar[str]
    # The share of a GPU's speed on pairs that this sketch's passes get. Its set-up runs on the host.
    gpu_share: ClassVar[float] = 1.0

    def __init__(self, setting: Setting) -> None:
        self.problem, self.survey = setting.problem, setting.survey
        self.precision, self.averaging = setting.precision, setting.averaging

    @property
    @abstractmethod
    def sizes(self) -> list[int]:
        """Rising. The error falls roughly like a power of the size."""

    @property
    @abstractmethod
    def rate(self) -> float:
        """A hopeful guess at that power."""

    @property
    def accelerates(self) -> bool:
        """Whether the error may stay level and then drop, so that small sizes say little about large ones."""
        return False

    @property
    def sure(self) -> bool:
        """Whether the error is known to fall about as fast as `rate` says."""
        return False

    @abstractmethod
    def cost(self, size: int) -> Cost: ...

    @abstractmethod
    def build(self, size: int) -> Sketch: ...


def rungs(first: int, last: int) -> list[int]:
    """first · (1, 1.5, 2, 3, 4, 6, …), up to `last`."""
    sizes = [first * step * 2**power // 2 for power in range(32) for step in (2, 3)]
    return [size for size in dict.fromkeys(sizes) if size <= last]
