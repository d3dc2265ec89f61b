"""log Σ_n w_n K(y, x_n) over every pair, kept in log space so that no target is too far."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from distkern.arrays import Array, to_host
from distkern.data import MemoryPoints, Points
from distkern.data.outputs import MemoryOutput
from distkern.density.sample import Sample
from distkern.density.views import row_numbers, window
from distkern.devices import current_device
from distkern.engine import Block, Work, map_pairs, map_rows, take
from distkern.kernels import Kernel
from distkern.sums.exact import pair_seconds

# A sum in log space takes this many times as long as a plain one.
_LOG_COST = 1.4


@dataclass(frozen=True, eq=False)
class Queries:
    """Points to score. With `own`, each is that row of the sample, which its sum leaves out."""

    points: Points
    own: Points | None = None
    first: int = 0  # the number of the first among all the rows being scored

    @classmethod
    def between(cls, points: Points, start: int, stop: int, leave_out: bool) -> "Queries":
        return cls(window(points, start, stop), row_numbers(start, stop) if leave_out else None, start)

    def __len__(self) -> int:
        return len(self.points)

    @property
    def inputs(self) -> list[Points | None]:
        return [self.points, self.own]

    def picked(self, indices: Array) -> "Queries":
        """Some of the queries that `between` made, in memory."""
        points = in_memory(take(self.points, indices))
        return replace(self, points=points, own=self.own and in_memory((self.first + indices)[:, None].astype(float)))

    def mapped(self, step: Callable[[Block], Array], work: Work, *more: Points | None) -> Array:
        """One number for each query, from blocks of `inputs` and any further tables."""
        output = MemoryOutput((len(self),), np.float64, False)
        map_rows(step, [*self.inputs, *more], work, output)
        values: Array = output.complete()
        return values


def in_memory(rows: Array) -> Points:
    return MemoryPoints(name="rows", shape=(len(rows), rows.shape[1]), dtype=rows.dtype, values=rows)


def own_rows(block: Block) -> Array | None:
    """The row that each query of a block leaves out."""
    return None if block.arrays[1] is None else block.arrays[1][:, 0].astype(np.int64)


def log_pair_seconds(kernel: Kernel, dimension: int, tolerance: float) -> float:
    return _LOG_COST * pair_seconds(kernel, dimension, tolerance)


def dense_block(kernel: Kernel, tolerance: float, targets: Block, sources: Block) -> Array:
    points, weights = sources.arrays
    with np.errstate(divide="ignore"):
        log_weights = np.zeros(len(sources)) if weights is None else np.log(weights[:, 0])
    own = own_rows(targets)
    skipped = None if own is None else own - sources.start
    return to_host(current_device().log_sums(kernel, points, targets.arrays[0], log_weights, tolerance, skipped))


def over_pairs(
    step: Callable[[Block, Block], Array], sample: Sample, queries: Queries, work: Work, *columns: int
) -> Array:
    """Adds, in log space, what `step(targets, sources)` gives for each block of the sample."""
    output = MemoryOutput((len(queries), *columns), np.float64, False)
    map_pairs(step, queries.inputs, sample.inputs, work, output, merge=np.logaddexp)
    logs: Array = output.complete()
    return logs


def exact_logs(sample: Sample, kernel: Kernel, queries: Queries, tolerance: float) -> Array:
    work = Work("exact density", log_pair_seconds(kernel, sample.points.dimension, tolerance), row_bytes=64)
    return over_pairs(partial(dense_block, kernel, tolerance), sample, queries, work)


def _dense_columns(kernels: Sequence[Kernel], tolerance: float, targets: Block, sources: Block) -> Array:
    return np.stack([dense_block(kernel, tolerance, targets, sources) for kernel in kernels], axis=1)


def logs_by_kernel(sample: Sample, kernels: Sequence[Kernel], queries: Queries, tolerance: float) -> Array:
    """(queries, kernels), from one pass over the sample."""
    seconds = len(kernels) * log_pair_seconds(kernels[0], sample.points.dimension, tolerance)
    work = Work("bandwidth search", seconds, row_bytes=64 + 32 * len(kernels))
    return over_pairs(partial(_dense_columns, kernels, tolerance), sample, queries, work, len(kernels))
