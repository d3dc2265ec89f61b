"""Small jobs on rows that everything else needs: check them, pick some, draw a sample."""

from functools import partial

import numpy as np

from distkern.arrays import Array, to_host
from distkern.data import MemoryPoints, Output, Points
from distkern.engine.blocks import Inputs
from distkern.engine.drivers import fold, map_items
from distkern.engine.layout import READ_BYTES_PER_SECOND, Phase, Work, plan_rows, stored_bytes
from distkern.engine.workers import refuse_absurd

_CHECK = Work("check input")
# A job that takes under this many passes over its input finds a bad row soon enough by itself.
_LONG_JOB = 20
# Rows this close are read together, whatever the chunks, since each read has a fixed cost.
_READ_BYTES = 2**20


def _to_check(inputs: Inputs, seconds: float, writes: bool) -> list[Points]:
    stored = [points for points in dict.fromkeys(inputs) if points is not None and stored_bytes([points])]
    return stored if writes or seconds > _LONG_JOB * stored_bytes(stored) / READ_BYTES_PER_SECOND else []


def check_before(inputs: Inputs, seconds: float, output: Output | None = None) -> None:
    """Reads stored inputs once, so that a bad row or chunk is found before a long job starts or a store is written.

    Every read is checked anyway, so a job that folds over all its inputs before it writes does not need this.
    """
    refuse_absurd("The job", seconds)
    for points in _to_check(inputs, seconds, output is not None and output.shared):
        fold(lambda block: None, [points], _CHECK)


def plan_check(inputs: Inputs, seconds: float, writes: bool) -> list[Phase]:
    return [plan_rows([points], _CHECK) for points in _to_check(inputs, seconds, writes)]


def _read_runs(points: Points, runs: list[Array]) -> Array:
    return np.concatenate([points.read(run[0], run[-1] + 1)[run - run[0]] for run in runs])


def take(points: Points, indices: Array) -> Array:
    """The given rows, in the given order and in main memory. Only their chunks are read."""
    if isinstance(points, MemoryPoints) or not len(indices):
        rows = points.values[indices] if isinstance(points, MemoryPoints) else np.empty((0, points.dimension))
        return np.ascontiguousarray(to_host(rows), points.dtype)
    wanted, order = np.unique(indices, return_inverse=True)
    run_rows = points.chunk_rows * max(1, _READ_BYTES // (points.chunk_rows * points.row_bytes))
    runs = np.split(wanted, np.flatnonzero(np.diff(wanted // run_rows)) + 1)
    per_task = int(np.ceil(np.sqrt(len(runs))))
    tasks = [runs[i : i + per_task] for i in range(0, len(runs), per_task)]
    return np.concatenate(map_items(partial(_read_runs, points), tasks, "pick rows", [points]))[order]


def sample_indices(rows: int, size: int, rng: np.random.Generator) -> Array:
    """Sorted, distinct row numbers, one from each of `size` equal stretches, since stores are often sorted."""
    if size >= rows:
        return np.arange(rows)
    edges = np.arange(size + 1) * rows // size
    return rng.integers(edges[:-1], edges[1:])


def sample(points: Points, size: int, rng: np.random.Generator) -> Array:
    """Up to `size` rows from all over the points. Which rows does not depend on how they are stored."""
    return take(points, sample_indices(len(points), size, rng))
