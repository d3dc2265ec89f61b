"""What a sketch provides, and how one that would outgrow the memory budget is cut into batches."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from distkern.arrays import Array, to_host
from distkern.config import memory_budget
from distkern.data.staging import scratch_folder
from distkern.engine import Work
from distkern.sums.near import NearField

# One batch takes at most this share of the budget, since several copies meet in a merge.
_SKETCH_SHARE = 1 / 14
# Finished batches travel with the tasks if they are no more than this many full ones, and otherwise wait on disk.
_CARRIED_BATCHES = 3


def most_sketch_bytes() -> int:
    return int(_SKETCH_SHARE * memory_budget())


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
class Shelved:
    """A finished batch in a scratch folder."""

    path: str
    keep_alive: Any = field(default=None, compare=False)  # the folder, which is removed with the caller's copy

    def __reduce__(self) -> tuple[Any, ...]:
        return Shelved, (self.path,)

    @classmethod
    def of(cls, table: Array) -> "Shelved":
        folder = scratch_folder(resume=False)
        shelved = cls(str(Path(folder.name, "sketch.npy")), folder)
        np.save(shelved.path, table)
        return shelved

    def read(self) -> Array:
        return np.asarray(np.load(self.path))


def shelves(parts: list[Batch]) -> bool:
    """Whether these batches are too large to travel with the tasks."""
    return len(parts) > 1 and sum(batch.nbytes for batch in parts) > _CARRIED_BATCHES * most_sketch_bytes()
