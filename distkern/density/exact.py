"""log Σ_n w_n K(y, x_n) over every pair, kept in log space so that no target is too far."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from distkern.arrays import Array, to_host
from distkern.config import memory_budget
from distkern.data import MemoryPoints, Points
from distkern.data.outputs import MemoryOutput
from distkern.density.sample import Sample
from distkern.density.views import row_numbers, window
from distkern.devices import current_device
from distkern.engine import Block, Work, collect_rows, map_pairs, take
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

    def own_weights(self, sample: Sample) -> Points | None:
        """The weights of the rows left out by the queries that `between` made. None means ones, or no such rows."""
        return self.own and sample.weights and window(sample.weights, self.first, self.first + len(self))

    def mended(self, logs: Array, doubtful: Array, careful: Callable[["Queries"], Array]) -> Array:
        """The logs, with those at the `doubtful` places replaced by what `careful` makes of their queries."""
        step = max(1, memory_budget() // (4 * self.points.row_bytes + 32))
        for start in range(0, len(doubtful), step):
            at = doubtful[start : start + step]
            own = self.own and in_memory(
                self.own.values[at] if isinstance(self.own, MemoryPoints) else at[:, None] + float(self.first)
            )
            logs[at] = careful(Queries(in_memory(take(self.points, at)), own))
        return logs

    def mapped(self, step: Callable[[Block], Array], work: Work, *more: Points | None) -> Array:
        """One number for each query, from blocks of `inputs` and any further tables."""
        return collect_rows(step, [*self.inputs, *more], work)


class Fast(NamedTuple):
    """A way to sum in linear time, ready for queries.

    `step` takes a block of [points, own rows, own weights] and gives the log sums, with NaN where it cannot vouch.
    """

    step: Callable[[Block], Array]
    work: Work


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


def _add_logs(left: Array, right: Array) -> Array:
    with np.errstate(invalid="ignore"):  # A kernel that is no density is reported with the scores.
        return np.asarray(np.logaddexp(left, right))


def over_pairs(
    step: Callable[[Block, Block], Array], sample: Sample, queries: Queries, work: Work, *columns: int
) -> Array:
    """Adds, in log space, what `step(targets, sources)` gives for each block of the sample."""
    output = MemoryOutput((len(queries), *columns), np.float64, False)
    map_pairs(step, queries.inputs, sample.inputs, work, output, merge=_add_logs)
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
