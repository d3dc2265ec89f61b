"""The kernel matrix of one set of points, stored if it is small and otherwise computed piece by piece."""

from abc import ABC, abstractmethod
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass

import numpy as np

from distkern.arrays import Array
from distkern.coresets.evaluators import Evaluator
from distkern.devices.cpu.rows import Rows, stored_rows

# The side of the largest block that is stored. A larger one falls out of the caches, and is slower than recomputing.
BLOCK = 1024


class Gram(ABC):
    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def block(self, members: Array) -> Array:
        """The matrix of these points, which are in increasing order. Callers do not modify it."""

    @abstractmethod
    def times(self, vectors: Array, members: Array | None = None) -> Array:
        """The given rows, or all, times (m, k) vectors, which stand for the first m columns."""

    @abstractmethod
    def diagonal(self) -> Array: ...

    @abstractmethod
    def rows(self) -> AbstractContextManager[Rows]: ...


@dataclass(frozen=True, eq=False)
class StoredGram(Gram):
    matrix: Array

    def __len__(self) -> int:
        return len(self.matrix)

    def block(self, members: Array) -> Array:
        return self.matrix if len(members) == len(self) else self.matrix[np.ix_(members, members)]

    def times(self, vectors: Array, members: Array | None = None) -> Array:
        rows = self.matrix[slice(None) if members is None else members, : len(vectors)]
        return np.stack([rows @ vector for vector in vectors.T.astype(rows.dtype, order="C")], 1, dtype=np.float64)

    def diagonal(self) -> Array:
        return self.matrix.diagonal().astype(np.float64)

    def rows(self) -> AbstractContextManager[Rows]:
        return nullcontext(stored_rows(self.matrix))


@dataclass(frozen=True, eq=False)
class ComputedGram(Gram):
    kernel: Evaluator
    points: Array

    def __len__(self) -> int:
        return len(self.points)

    def block(self, members: Array) -> Array:
        points = self.points[members]
        return self.kernel.matrix(points, points)

    def times(self, vectors: Array, members: Array | None = None) -> Array:
        sources = self.points if len(vectors) == len(self) else self.points[: len(vectors)]
        return self.kernel.sums(sources, self.points if members is None else self.points[members], vectors)

    def diagonal(self) -> Array:
        return self.kernel.diagonal(self.points)

    def rows(self) -> AbstractContextManager[Rows]:
        return self.kernel.rows(self.points)


def gram_of(kernel: Evaluator, points: Array) -> Gram:
    return StoredGram(kernel.matrix(points, points)) if len(points) <= BLOCK else ComputedGram(kernel, points)


def as_gram(matrix: Array | Gram) -> Gram:
    if isinstance(matrix, Gram):
        return matrix
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1]:
        raise ValueError(f"A Gram matrix must be square; got shape {matrix.shape}.")
    return StoredGram(np.require(matrix, np.float32 if matrix.dtype == np.float32 else np.float64, ["C", "A", "W"]))


def centred(matrix: Array) -> Array:
    """The matrix of the points' features less their mean, in float64. It is positive semidefinite for -r too."""
    matrix = matrix - matrix.mean(axis=0, dtype=np.float64)
    matrix -= matrix.mean(axis=1, keepdims=True)
    return np.asarray(matrix)
