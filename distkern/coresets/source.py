"""The measure μ = Σ w_i δ(x_i) / Σ w_i that is thinned, and the passes over it that every method needs."""

from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np

from distkern.arrays import Array, to_host
from distkern.checks import refuse_negative
from distkern.config import memory_budget
from distkern.coresets.evaluators import Evaluator
from distkern.coresets.tree import Node, Tree
from distkern.data import Points, as_points
from distkern.engine import Block, Work, draw_by_weight, sample_indices, take
from distkern.engine.weights import check_total
from distkern.randomness import stream

# Rows in a leaf of a pass: enough to hide the set-up of a kernel sum, and few enough to cut into many tasks.
_LEAF_ROWS, _LEAF_SHARE = 4096, 1 / 32
_WEIGHT_LEAF_ROWS = 2**16


@dataclass(frozen=True, eq=False)
class Sample:
    """Distinct rows in increasing order, each with the share of μ that it stands for. None means equal shares."""

    indices: Array
    points: Array
    masses: Array | None = None

    def __len__(self) -> int:
        return len(self.indices)

    @property
    def shares(self) -> Array:
        """The masses, scaled to add up to 1."""
        return np.full(len(self), 1 / len(self)) if self.masses is None else self.masses / self.masses.sum()

    def subset(self, kept: Array, masses: Array | None = None) -> "Sample":
        return Sample(self.indices[kept], self.points[kept], masses)


def _count_weights(name: str, node: Node, block: Block) -> Array:
    weights = block.column(0)
    refuse_negative(name, weights, block.start)
    with np.errstate(over="ignore"):
        return np.array([weights.sum(), np.count_nonzero(weights)])


def _added(node: Node, parts: list[Array]) -> Array:
    return np.asarray(sum(parts))


def block_masses(block: Block, total: float) -> Array:
    """The masses (n, 1) of a block of [points, weights]."""
    return block.column(1)[:, None] / total


@dataclass(frozen=True)
class Stride:
    """Takes one in so many of a leaf's rows, at random. Only for input without weights."""

    length: int = 1
    seed: int = 0

    def sample(self, node: Node, block: Block) -> Sample:
        points = to_host(block.arrays[0])
        if self.length == 1:
            return Sample(np.arange(block.start, block.stop), points)
        count = -(-len(block) // self.length)
        rows = np.sort(node.rng(self.seed, "stride").choice(len(block), count, replace=False, shuffle=False))
        return Sample(block.start + rows, points[rows])


def _embed(kernel: Evaluator, targets: Array, total: float, stride: Stride, node: Node, block: Block) -> Array:
    points = block.arrays[0] if stride.length == 1 else stride.sample(node, block).points
    masses = block_masses(block, total)[: len(points)] * (len(block) / len(points))
    return kernel.sums(points, targets, masses)[:, 0]


def block_sample(node: Node, block: Block, total: float, stride: Stride) -> Sample:
    """The rows of a block of [points, weights] that have weight."""
    rows = stride.sample(node, block)
    if block.arrays[1] is None:
        return rows
    kept = np.flatnonzero(block.column(1))
    # A weight that underflows here would leave a node with rows and no mass.
    return rows.subset(kept, np.maximum(block_masses(block, total)[kept, 0], 1e-300))


def concatenated(parts: list[Sample]) -> Sample:
    masses = [part.masses for part in parts if part.masses is not None]
    return Sample(
        np.concatenate([part.indices for part in parts]),
        np.concatenate([part.points for part in parts]),
        np.concatenate(masses) if masses else None,
    )


@dataclass(frozen=True, eq=False)
class Source:
    points: Points
    weights: Points | None
    total: float  # of the weights
    count: int  # of the rows that have weight, which alone can be chosen
    stride: Stride = Stride()  # of the rows that `embedding` and Compress use

    @classmethod
    def open(cls, points: Points, weights: Points | None) -> Self:
        if weights is None:
            return cls(points, None, len(points), len(points))
        # Unlike `weigh`, this gives the same bits for any chunks.
        tree = Tree(len(points), -(-len(points) // _WEIGHT_LEAF_ROWS), partial(_count_weights, weights.name), _added)
        total, count = tree.fold([weights], Work("check weights", 3e-9, 24))
        check_total(weights, total)
        return cls(points, weights, float(total), int(count))

    @classmethod
    def of(cls, sample: Sample) -> Self:
        weights = None if sample.masses is None else as_points(sample.shares)
        return cls(as_points(sample.points), weights, len(sample) if weights is None else 1.0, len(sample))

    @property
    def inputs(self) -> list[Points | None]:
        return [self.points, self.weights]

    @property
    def held_bytes(self) -> int:
        """Memory for each row that a halving or a swap holds: the row, its layouts for the loops, and vectors."""
        return 24 * self.points.dimension + 96

    @property
    def most_leaf_rows(self) -> int:
        return int(_LEAF_SHARE * memory_budget()) // (8 * self.points.dimension)

    def draw(self, count: int, seed: int, purpose: str) -> Sample:
        """Up to `count` distinct random rows, whose masses make sums over them unbiased."""
        if self.weights is None:
            indices = sample_indices(self.count, count, stream(seed, purpose))
            return Sample(indices, take(self.points, indices))
        indices, masses = draw_by_weight(self.weights, count, (seed, *purpose.encode()), self.total).first(count)
        order = np.argsort(indices)
        return Sample(indices[order], take(self.points, indices[order]), masses[order])

    def embedding(self, kernel: Evaluator, targets: Array) -> Array:
        """∫ K(target, x) dμ(x) for each target; exact at a stride of 1."""
        rows, dimension = self.points.shape
        leaf_rows = max(1, min(_LEAF_ROWS * self.stride.length, self.most_leaf_rows))
        tree = Tree(rows, -(-rows // leaf_rows), partial(_embed, kernel, targets, self.total, self.stride), _added)
        work = Work("mean embedding", len(targets) * kernel.seconds(dimension) / self.stride.length, 24, targets.nbytes)
        embedding = tree.fold(self.inputs, work)
        if not np.isfinite(embedding).all():
            raise FloatingPointError("The kernel's mean is not finite: it gave a NaN or an infinity, or overflowed.")
        return embedding
