"""Cuts a sample into parts whose trees fit in memory, and sums each part at every query."""

from dataclasses import dataclass
from functools import cached_property, partial, reduce
from typing import Any

import numpy as np

from distkern.arrays import Array
from distkern.config import memory_budget
from distkern.density.exact import Queries, logs_by_kernel, over_pairs
from distkern.density.sample import Sample
from distkern.density.skipping import NEGLIGIBLE, Part, tolerance_for
from distkern.density.tree import Tree
from distkern.engine import Block, Work, map_items
from distkern.kernels import ScaledKernel
from distkern.sums.exact import pair_seconds

# Measured on one core: building a tree, for each row and for each entry; a target's descent in a few dimensions.
_ROW_SECONDS, _ENTRY_SECONDS, _TARGET_SECONDS = 1e-7, 2.5e-8, 4e-6
# With more columns than this, boxes rarely exclude anything. With fewer rows, every pair costs less than a descent.
_MOST_COLUMNS, _LEAST_ROWS = 64, 4096
# The share of `rtol` for the parts that are too far from a query to be summed with care.
_LOST = 0.01
# With several parts, a task builds each of its trees for this many targets, and there are about so many tasks.
_TASK_TARGETS, _TASKS = 2**16, 256


def _rows(inputs: list[Any], start: int, stop: int) -> Block:
    return Block(start, stop, tuple(table and table.read(start, stop) for table in inputs))


def _with_tree(kernel: ScaledKernel, rtol: float, sources: Block, rough: bool = False) -> Part:
    points, weights = sources.arrays
    tree = Tree.of(kernel, points, weights) if weights is None or weights.any() else None
    return Part(kernel, rtol, sources, tree, rough)


def _sum_without_tree(kernel: ScaledKernel, rtol: float, rough: bool, targets: Block, sources: Block) -> Array:
    return Part(kernel, rtol, sources, None, rough).logs(targets)


@dataclass(frozen=True, eq=False)
class Parts:
    """The cuts do not depend on how the sample is stored, since they decide which boxes are left out."""

    sample: Sample
    kernel: ScaledKernel
    rtol: float

    def __getstate__(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.__dataclass_fields__}

    def _part(self, start: int, stop: int, rough: bool = False) -> Part:
        return _with_tree(self.kernel, self.rtol, _rows(self.sample.inputs, start, stop), rough)

    @cached_property
    def _whole(self) -> Part:
        return self._part(0, len(self.sample.points))

    def _sum_parts(self, queries: Queries, rough: bool, item: tuple[int, int, list[tuple[int, int]]]) -> Array:
        start, stop, parts = item
        targets = _rows(queries.inputs, start, stop)
        return reduce(np.logaddexp, (self._part(*part, rough).logs(targets) for part in parts))

    def _try_kernels(self, queries: Queries, item: tuple[list[tuple[int, int]], list[ScaledKernel]]) -> Array:
        targets, logs = _rows(queries.inputs, 0, len(queries)), np.full((len(item[1]), len(queries)), -np.inf)
        for part in item[0]:
            sources = _rows(self.sample.inputs, *part)
            for row, kernel in zip(logs, item[1], strict=True):
                np.logaddexp(row, _with_tree(kernel, self.rtol, sources).logs(targets), out=row)
        return logs

    def by_kernel(self, queries: Queries, kernels: list[ScaledKernel]) -> Array:
        """(queries, kernels) for queries in memory and kernels like this one, from one pass over the sample."""
        count, parts = len(queries), self._ranges()
        if not self._pays(2 * count) or count > _TASK_TARGETS:  # Narrow kernels gain twice as much from a tree.
            return logs_by_kernel(self.sample, kernels, queries, tolerance_for(self.rtol))
        run = partial(map_items, partial(self._try_kernels, queries), name="bandwidth search", reads=self.sample.inputs)
        if len(parts) == 1 and self.sample.points.in_memory:
            return np.concatenate(run([(parts, [kernel]) for kernel in kernels])).T
        shares = min(len(parts), max(1, memory_budget() // (16 * count * len(kernels))))
        return np.asarray(reduce(np.logaddexp, run([(parts[i::shares], kernels) for i in range(shares)]))).T

    def _ranges(self) -> list[tuple[int, int]]:
        rows, count = len(self.sample.points), self._count
        return [(rows * i // count, rows * (i + 1) // count) for i in range(count)]

    def _costs(self, targets: int) -> tuple[float, float]:
        """For each row of the sample, the seconds to sum every pair and to build the tree."""
        dimension = self.sample.points.dimension
        dense = targets * pair_seconds(self.kernel, dimension, tolerance_for(self.rtol))
        return dense, _ROW_SECONDS + _ENTRY_SECONDS * dimension if dimension <= _MOST_COLUMNS else np.inf

    @property
    def _count(self) -> int:
        """Of parts, by the bytes for each row while a tree is built."""
        rows, dimension = self.sample.points.shape
        return -(-rows * (50 * dimension + 100) // memory_budget())

    def _pays(self, targets: int) -> bool:
        dense, build = self._costs(targets)
        return dense > 2 * build and len(self.sample.points) >= _LEAST_ROWS

    def least_seconds(self, targets: int) -> float:
        """Roughly, in a few dimensions and without looking at the points."""
        dense, build = (cost * len(self.sample.points) for cost in self._costs(targets))
        return min(dense, build + targets * self._count * _TARGET_SECONDS)

    def seconds(self, targets: int) -> float:
        """Roughly, from a pilot if there is one tree."""
        if self._pays(targets) and self._count == 1:
            return targets * min(self._whole.target_seconds)
        return self._costs(targets)[0] * len(self.sample.points)

    def logs(self, queries: Queries) -> Array:
        """Within `rtol` for every query."""
        pays = self._pays(len(queries))
        if pays and self._count == 1:
            work = Work("density", min(self._whole.target_seconds), 128 + 32 * queries.points.dimension)
            return queries.mapped(self._whole.logs, work)
        logs = self._by_parts(queries, rough=True)
        lost = NEGLIGIBLE * (self._count if pays else len(self.sample.points))
        doubtful = np.flatnonzero(logs < np.log(lost / (_LOST * self.rtol)))
        return queries.mended(logs, doubtful, partial(self._by_parts, rough=False))

    def _by_parts(self, queries: Queries, rough: bool) -> Array:
        if not self._pays(len(queries)):
            work = Work("density", self._costs(1)[0], row_bytes=64 + queries.points.row_bytes)
            return over_pairs(partial(_sum_without_tree, self.kernel, self.rtol, rough), self.sample, queries, work)
        parts, dimension = self._ranges(), queries.points.dimension
        size = min(_TASK_TARGETS, max(1, memory_budget() // (4 * (128 + 48 * dimension))))
        starts = range(0, len(queries), size)
        shares = min(len(parts), max(1, _TASKS // len(starts)))
        items = [(start, min(start + size, len(queries)), parts[i::shares]) for start in starts for i in range(shares)]
        found = map_items(
            partial(self._sum_parts, queries, rough), items, "density", [*self.sample.inputs, queries.points]
        )
        return np.concatenate([reduce(np.logaddexp, found[i : i + shares]) for i in range(0, len(found), shares)])
