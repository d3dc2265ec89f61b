"""One kernel sum with its inputs opened and checked, and what a method for it must do."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar, Unpack

import numpy as np

from distkern.arrays import Array
from distkern.checks import check_rtol
from distkern.data import Output, Points, PointsLike, Reading, as_points, as_targets, as_weights
from distkern.devices import DOUBLE_TOLERANCE, SINGLE_TOLERANCE, promised_tolerance
from distkern.engine import Block
from distkern.kernels import Kernel
from distkern.randomness import RandomState, as_seed, stream
from distkern.sums.results import Plan
from distkern.sums.scales import resolve_kernel


class UnreachableError(ValueError):
    """The method cannot do this sum, or not to the accuracy asked for."""


@dataclass(frozen=True, eq=False)
class Problem:
    """factor · K(targets, sources) @ weights, or its gradient in each target. Weights of None are ones."""

    kernel: Kernel
    sources: Points
    targets: Points
    weights: Points | None = None
    factor: float = 1.0
    rtol: float | None = None
    seed: int = 0
    gradient: bool = False

    def __post_init__(self) -> None:
        if self.gradient and self.weights is not None and self.columns > 1:
            raise ValueError(
                f"weights has shape {self.weights.shape}, but a gradient takes one weight for each source, "
                f"({len(self.sources)},). Pass one column at a time."
            )

    @classmethod
    def open(
        cls,
        sources: PointsLike,
        targets: PointsLike | None,
        weights: PointsLike | None,
        kernel: Kernel,
        rtol: float | None = None,
        random_state: RandomState = 0,
        **reading: Unpack[Reading],
    ) -> "Problem":
        check_rtol(rtol)
        same = (
            targets is None
            or targets is sources
            or (isinstance(targets, str) and isinstance(sources, str) and targets == sources)
        )
        sources = as_points(sources, "sources", **reading)
        targets = sources if same else as_targets(targets, sources, **reading)
        weights = as_weights(weights, sources, **reading)
        return cls(resolve_kernel(kernel, sources), sources, targets, weights, 1.0, rtol, as_seed(random_state))

    @property
    def symmetric(self) -> bool:
        return self.targets is self.sources

    @property
    def dimension(self) -> int:
        return self.sources.dimension

    @property
    def columns(self) -> int:
        return 1 if self.weights is None else self.weights.dimension

    @property
    def width(self) -> int:
        """Numbers in the result for each target."""
        return self.dimension if self.gradient else self.columns

    @property
    def shape(self) -> tuple[int, ...]:
        """Of the result."""
        flat = not self.gradient and (self.weights is None or self.weights.flat)
        return (len(self.targets),) if flat else (len(self.targets), self.width)

    @property
    def inverse_lengths(self) -> Array:
        """One over the kernel's scale, for each column."""
        return np.asarray(1 / np.broadcast_to(self.kernel.lengths, self.dimension))

    @property
    def inputs(self) -> list[Points | None]:
        return [self.sources, self.targets, self.weights]

    @property
    def tolerance(self) -> float:
        """The device tolerance for an exact sum: the promise for the input's type, or what a tight `rtol` needs."""
        if self.rtol is not None and self.rtol < SINGLE_TOLERANCE:
            return DOUBLE_TOLERANCE
        return promised_tolerance(self.sources.dtype, self.targets.dtype)

    def rng(self, purpose: str) -> np.random.Generator:
        return stream(self.seed, purpose)


def weighted(block: Block) -> tuple[Array, Array]:
    """The points and (n, k) weights of a block of [sources, weights]."""
    points, weights = block.arrays
    return points, np.ones((len(block), 1)) if weights is None else weights


@dataclass(frozen=True)
class Report:
    """What a method did."""

    method: str
    error: float
    details: dict[str, Any]


class Method(ABC):
    """A way to compute a sum."""

    name: ClassVar[str]

    @abstractmethod
    def plan(self, problem: Problem, writes: bool) -> Plan:
        """What `run` would do. `writes` says whether the result goes to a store."""

    @abstractmethod
    def run(self, problem: Problem, output: Output) -> Report:
        """Fills the output, which the caller completes. Bad input is found before anything is written."""
