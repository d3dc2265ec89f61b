"""log f(y) = log Σ_n w_n K(y, x_n) - log Σ_n w_n - log ∫ K, batch by batch, by the method asked for.

A fast method gives NaN for each sum that it cannot vouch for, and those are done again over the sample itself.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from distkern.arrays import Array, to_host
from distkern.config import memory_budget
from distkern.data import Output, Points
from distkern.density.exact import Fast, Queries, exact_logs, log_pair_seconds, own_rows
from distkern.density.grid import Grid
from distkern.density.index import DensityIndex
from distkern.density.landmarks import CHOOSING_SECONDS, Nystroem
from distkern.density.parts import Parts
from distkern.density.sample import Sample
from distkern.density.sketched import trusted_logs
from distkern.density.skipping import LEAST_RTOL, has_bounds
from distkern.density.views import filled, incomplete, window
from distkern.devices import DOUBLE_TOLERANCE, SINGLE_TOLERANCE, promised_tolerance
from distkern.engine import Block, Work, check_before
from distkern.kernels import Kernel, ScaledKernel
from distkern.sums.api import METHODS, as_method
from distkern.sums.problem import Method, Problem

# The caller's process holds a few arrays of one number for each row of a batch.
_BATCH_ROW_BYTES = 24
# A job of fewer pairs than this takes a few milliseconds in float64, so "auto" spends none of its tolerance on it.
_SMALL_PAIRS = 4e6
# A grid must be this many times faster than a tree, since the tree is still needed for the queries in the tails.
_GRID_GAIN = 1.5
# Landmarks are looked for if the job would take this many times as long as the search.
_LANDMARK_GAIN = 5
# The bounds treat a relative error as an error in the logarithm, which holds with room to spare up to here.
_LARGEST_RTOL = 0.1


def check_method(method: str | Method) -> None:
    names = [*METHODS, "index"]
    if not (method in names if isinstance(method, str) else hasattr(method, "estimate")):
        raise ValueError(f"method must be one of {', '.join(names)}, or an object such as Sliced(320); got {method!r}.")


def _index_block(index: DensityIndex, rtol: float, block: Block) -> Array:
    return index.query(block.arrays[0], rtol, own_rows(block), fall_back=False)[0]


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
    index: DensityIndex | None = None

    @cached_property
    def _parts(self) -> Parts | None:
        """Is kept, since it keeps the tree of a sample that fits in memory."""
        if not (isinstance(self.kernel, ScaledKernel) and has_bounds(self.kernel) and self.rtol >= LEAST_RTOL):
            return None
        return Parts(self.sample, self.kernel, min(self.rtol, _LARGEST_RTOL))

    def _direct(self, queries: Queries) -> Array:
        """Within `rtol` for every query."""
        if self._parts is None or len(queries) * len(self.sample.points) < _SMALL_PAIRS:
            return exact_logs(self.sample, self.kernel, queries, DOUBLE_TOLERANCE)
        return self._parts.logs(queries)

    def _fastest(self, targets: Points) -> Grid | Nystroem | None:
        """A method in linear time that bounds its errors, if one is faster than skipping boxes."""
        sample, parts, count = self.sample, self._parts, len(targets)
        if parts is None or count * len(sample.points) < _SMALL_PAIRS:
            return None
        grid = Grid.plan(sample, self.kernel, count, parts.rtol)
        if grid is not None and _GRID_GAIN * grid.seconds(len(sample.points) + count) < parts.least_seconds(count):
            return grid
        seconds = parts.seconds(count)
        if seconds < _LANDMARK_GAIN * CHOOSING_SECONDS:
            return None
        return Nystroem.plan(sample, self.kernel, targets, parts.rtol, seconds)

    def _mended(self, fast: Fast, queries: Queries) -> Array:
        logs = queries.mapped(*fast, queries.own_weights(self.sample))
        return queries.mended(logs, np.flatnonzero(np.isnan(logs)), self._direct)

    def _summer(self, targets: Points, check: Callable[[float], None]) -> Callable[[Queries], Array]:
        """What gives the log sums of a batch, after any work that all batches share.

        Before that work, `check` is told the least time that the job may take.
        """
        sample, method, count = self.sample, self.method, len(targets)
        every_pair = log_pair_seconds(self.kernel, targets.dimension, SINGLE_TOLERANCE) * count * len(sample.points)
        if method == "auto":
            if (fast := self._fastest(targets)) is None:
                check(every_pair if self._parts is None else self._parts.least_seconds(count))
                return self._direct
            check(fast.work("").seconds * (len(sample.points) + count))
            return partial(self._mended, fast.sketched(sample))
        if method == "exact":
            check(every_pair)
            promised = promised_tolerance(sample.points.dtype, targets.dtype)
            tolerance = promised if promised <= self.rtol else DOUBLE_TOLERANCE
            return partial(exact_logs, sample, self.kernel, tolerance=tolerance)
        if self.index is not None:
            step, work = partial(_index_block, self.index, self.rtol), self.index.work(self.rtol)
            check(work.seconds * count)
            return partial(self._mended, Fast(step, work))
        # Its survey reads every target.
        named: Any = as_method(method)
        estimate = named.estimate(
            Problem(self.kernel, sample.points, targets, sample.weights, 1.0, self.rtol, self.seed)
        )
        trusted = partial(trusted_logs, estimate, sample.moments)
        return lambda queries: self._mended(Fast(partial(trusted, queries.first), estimate.work), queries)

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
            complete = filled(targets, sample.moments.mean) if targets.allow_nan else targets
        logs_of = self._summer(complete, partial(check_before, [] if leave_out else [targets], output=output))
        size = -(-count // -(-count * _BATCH_ROW_BYTES // memory_budget()))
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
