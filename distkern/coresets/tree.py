"""A fold whose tree is fixed by row numbers alone.

Thinning makes thousands of discrete choices, and one flipped by rounding changes all that follow. So its passes must
give the same bits however the rows are stored. The state of the engine's fold is the list of the largest whole nodes
within its rows, between the raw rows of the two leaves that it cuts through.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import numpy as np

from distkern.arrays import to_host
from distkern.engine import Block, Work, fold
from distkern.engine.blocks import Inputs
from distkern.randomness import stream

State = TypeVar("State")
ARITY = 4
_RAW = -1


@dataclass(frozen=True)
class Node:
    level: int  # 0 for a leaf
    start: int
    stop: int

    def rng(self, seed: int, purpose: str) -> np.random.Generator:
        return stream(seed, purpose, self.level, self.start)


Parts = list[tuple[Node, Any]]


def _joined(blocks: list[Block]) -> Block:
    if len(blocks) == 1:
        return blocks[0]
    inputs = zip(*(block.arrays for block in blocks), strict=True)
    arrays = tuple(None if parts[0] is None else np.concatenate([to_host(part) for part in parts]) for parts in inputs)
    return Block(blocks[0].start, blocks[-1].stop, arrays)


def _kept(block: Block) -> Block:
    """Raw rows that outlive their task, without the block that they are a view of."""
    return Block(block.start, block.stop, tuple(a if a is None else to_host(a).copy() for a in block.arrays))


@dataclass(frozen=True)
class Tree(Generic[State]):
    """Leaves of equal length, to within a row, joined four at a time."""

    rows: int
    leaves: int
    leaf: Callable[[Node, Block], State]
    join: Callable[[Node, list[State]], State]

    def _node(self, level: int, row: int) -> Node:
        """The node of this level that holds the row."""
        width = ARITY**level
        first = ((row + 1) * self.leaves - 1) // self.rows // width * width
        return Node(level, first * self.rows // self.leaves, min(first + width, self.leaves) * self.rows // self.leaves)

    def _push(self, parts: Parts, node: Node, value: Any) -> None:
        parts.append((node, value))
        while node.level == _RAW or ARITY**node.level < self.leaves:
            parent = self._node(node.level + 1, node.start)
            if node.stop < parent.stop or parts[0][0].start > parent.start:
                break
            children = [value for child, value in parts if child.start >= parent.start]
            value = self.join(parent, children) if parent.level else self.leaf(parent, _joined(children))
            parts[-len(children) :], node = [(parent, value)], parent

    def _step(self, block: Block) -> Parts:
        parts: Parts = []
        start = block.start
        while start < block.stop:
            stop = min(self._node(0, start).stop, block.stop)
            arrays = tuple(a if a is None else a[start - block.start : stop - block.start] for a in block.arrays)
            self._push(parts, Node(_RAW, start, stop), Block(start, stop, arrays))
            start = stop
        return [(node, _kept(value) if node.level == _RAW else value) for node, value in parts]

    def _merge(self, left: Parts, right: Parts) -> Parts:
        parts = list(left)
        for node, value in right:
            self._push(parts, node, value)
        return parts

    def fold(self, inputs: Inputs, work: Work) -> State:
        ((_, root),) = fold(self._step, inputs, work, self._merge)
        state: State = root
        return state
