"""log f(y) = log Σ_n w_n K(y, x_n) - log Σ_n w_n - log ∫ K, batch by batch, by the method asked for.

A fast method gives NaN for each sum that it cannot vouch for, and those are done again over the sample itself.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from distkern.arrays import Array, to_host
from distkern.config import memory_budget
from distkern.data import Output, Points
from distkern.density.exact import Queries, exact_logs, log_pair_seconds, own_rows
from distkern.density.sample import Sample
from distkern.density.sketched import Sketched
from distkern.density.views import filled, incomplete, window
from distkern.devices import DOUBLE_TOLERANCE, SINGLE_TOLERANCE, promised_tolerance
from distkern.engine import Block, Work, check_before
from distkern.kernels import Kernel
from distkern.sums.api import METHODS
from distkern.sums.problem import Method

# The caller's process holds a few arrays of one number for each row of a batch.
_BATCH_ROW_BYTES = 24
# A job of fewer pairs than this takes a few milliseconds in float64, so "auto" spends none of its tolerance on it.
_SMALL_PAIRS = 4e6


def check_method(method: str | Method) -> None:
    names = [*METHODS, "index"]
    if not (method in names if isinstance(method, str) else hasattr(method, "estimate")):
        raise ValueError(f"method must be one of {', '.join(names)}, or an object such as Sliced(320); got {method!r}.")


def _index_block(index: Any, rtol: float, block: Block) -> Array:
    return np.asarray(index.log_sums(to_host(block.arrays[0]), rtol, own_rows(block)))


def _column(points: Points, function: Callable[[Array], Array]) -> Array:
    """One number for each row."""
    return Queries(points).mapped(lambda block: function(block.arrays[0]), Work("read rows", row_bytes=16))


@dataclass(frozen=True, eq=False)
class Density:
    sample: Sample
    kernel: Kernel
    log_integral: float  # 0 if the kernel is not normalised
    method: str | Method
    rtol: float
    seed: int
    index: Any = None

    def _direct(self, queries: Queries) -> Array:
        """Within `rtol` for every query."""
        small = len(queries) * len(self.sample.points) < _SMALL_PAIRS
        tolerance = DOUBLE_TOLERANCE if small or self.rtol < 2 * SINGLE_TOLERANCE else SINGLE_TOLERANCE
        return exact_logs(self.sample, self.kernel, queries, tolerance)

    def _mended(self, fast: Callable[[Queries], Array], queries: Queries) -> Array:
        logs = fast(queries)
        doubtful = np.flatnonzero(np.isnan(logs))
        step = max(1, memory_budget() // (4 * queries.points.row_bytes + 32))
        for start in range(0, len(doubtful), step):
            at = doubtful[start : start + step]
            logs[at] = self._direct(queries.picked(at))
        return logs

    def _summer(self, targets: Points) -> Callable[[Queries], Array]:
        """What gives the log sums of a batch, after any work that all batches share."""
        sample, method = self.sample, self.method
        if method == "auto":
            return self._direct
        if method == "exact":
            promised = promised_tolerance(sample.points.dtype, targets.dtype)
            tolerance = promised if promised <= self.rtol else DOUBLE_TOLERANCE
            return partial(exact_logs, sample, self.kernel, tolerance=tolerance)
        if method == "index":
            step, work = partial(_index_block, self.index, self.rtol), self.index.work(self.rtol)
            return lambda queries: queries.mapped(step, work)
        named = METHODS[method] if isinstance(method, str) else method
        sketched = Sketched.of(named, sample, self.kernel, targets, self.rtol, self.seed)
        return partial(self._mended, partial(sketched.logs, sample))

    def batches(self, targets: Points, leave_out: bool, output: Output | None = None) -> Iterator[tuple[int, Array]]:
        """The first row number and the scores of each batch. With `leave_out`, the targets are the rows fitted.

        A row with a NaN scores NaN. A bad row is found before the first batch of a job that writes, or is long.
        """
        sample, count = self.sample, len(targets)
        if leave_out and sample.moments.count < 2:
            raise ValueError("Leaving one out needs 2 rows or more, but X has 1 sample that counts.")
        if leave_out:
            complete = sample.points
        else:
            pair = log_pair_seconds(self.kernel, targets.dimension, SINGLE_TOLERANCE)
            check_before([targets], pair * count * len(sample.points), output)
            complete = filled(targets, sample.moments.mean) if targets.allow_nan else targets
        logs_of = self._summer(complete)
        size = -(-count // -(-count * _BATCH_ROW_BYTES // memory_budget()))
        size = size if size == count else size + -size % targets.chunk_rows
        for start in range(0, count, size):
            stop = min(start + size, count)
            scores = logs_of(Queries.between(complete, start, stop, leave_out))
            if not scores.max() < np.inf:
                raise FloatingPointError(
                    f"{self.kernel} gave a negative value, a NaN or an infinity: it is no density."
                )
            total: Any = sample.rest if leave_out else sample.moments.total
            if leave_out and sample.weights is not None:
                total = sample.others(_column(window(sample.weights, start, stop), to_host))
            scores -= np.log(total) + self.log_integral
            if targets.allow_nan:
                scores[_column(window(targets, start, stop), incomplete) > 0] = np.nan
            yield start, scores
