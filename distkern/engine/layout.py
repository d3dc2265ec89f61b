"""Cuts work into tasks, and projects their time and memory.

The cuts follow from the data, the options and the memory budget alone, never from timings or the live cluster, so a
job gives the same bits on any number of workers.
"""

import math
from dataclasses import dataclass, replace

from distkern.config import memory_budget, setting
from distkern.data import Points
from distkern.devices import CPU, current_device
from distkern.engine.blocks import Inputs, Span
from distkern.engine.jobs import TREE_ARITY
from distkern.engine.workers import GPU_SPEED
from distkern.scheduling import current_client

# Scheduling costs about this much for each task.
_TASK_SECONDS = 1e-3
# Roughly how fast one thread reads and decodes a store.
READ_BYTES_PER_SECOND = 1e9
# The share of a chunk's decoding that still counts as overhead when tasks mostly read chunks of their own.
_SHARED_DECODING = 1 / 8
# A scheduler handles graphs of this many leaves comfortably.
_MOST_TASKS = 30_000
# A block and its working arrays take at most this share of the budget, and this many bytes, past which they only
# fall out of the caches.
_BLOCK_SHARE, _BLOCK_BYTES = 1 / 4, 2**26


@dataclass(frozen=True)
class Work:
    """What a step costs, roughly. These are constants of the job, and decide how it is cut into tasks."""

    name: str  # for the progress bar and the dashboard
    seconds: float = 0.0  # on one CPU core, for each row; in a job over pairs, for each pair
    row_bytes: int = 0  # working memory for each row of a block, its results included, besides the inputs
    fixed_bytes: int = 0  # the size of a fold's state, or of what the step carries to every task


@dataclass(frozen=True)
class Phase:
    """The projection for one graph."""

    name: str
    tasks: int
    bytes_read: int
    peak_memory: int  # for each thread
    seconds: float  # on one CPU core


@dataclass(frozen=True, eq=False)
class Cut:
    """Equal spans of whole blocks."""

    inputs: Inputs
    block_rows: int
    span_rows: int
    row_bytes: int

    @property
    def count(self) -> int:
        return -(-row_count(self.inputs) // self.span_rows)

    @property
    def memory(self) -> int:
        # One block is still held while the next is read.
        reading = sum(
            2 * min(p.chunk_rows * p.row_bytes, _block_bytes()) + p.decoding_bytes for p in _stored(self.inputs)
        )
        return self.block_rows * self.row_bytes + reading

    def spans(self) -> list[Span]:
        rows, buffer = row_count(self.inputs), _block_bytes()
        starts = range(0, rows, self.span_rows)
        return [
            Span(self.inputs, start, min(start + self.span_rows, rows), self.block_rows, buffer) for start in starts
        ]


def _given(inputs: Inputs) -> list[Points]:
    return [points for points in inputs if points is not None]


def _stored(inputs: Inputs) -> list[Points]:
    return [points for points in _given(inputs) if points.decoding_bytes]


def row_count(inputs: Inputs) -> int:
    return len(_given(inputs)[0])


def stored_bytes(inputs: Inputs) -> int:
    return sum(len(points) * points.row_bytes for points in _stored(inputs))


def _block_bytes() -> int:
    return min(int(memory_budget() * _BLOCK_SHARE), _BLOCK_BYTES)


def for_gpu(inputs: Inputs) -> bool:
    """Whether tasks are sized for a GPU. On a cluster that may have both kinds of worker, they suit the CPUs."""
    if setting("device") == "cuda" or any(points.on_gpu for points in _given(inputs)):
        return True
    return current_device() is not CPU and current_client() is None


def _task_count(compute_seconds: float, work: Work, inputs: Inputs, chunks: int = 0) -> int:
    """√(work / overhead) tasks lose as much to overhead as to the wait for the last, and both shrink with size.

    Decoding a chunk again is part of the overhead, unless each task has at least one of so many `chunks` to itself.
    """
    if compute_seconds > _TASK_SECONDS and for_gpu(inputs):
        compute_seconds /= GPU_SPEED
    seconds = compute_seconds + stored_bytes(inputs) / READ_BYTES_PER_SECOND
    overhead = _TASK_SECONDS + 2 * work.fixed_bytes / READ_BYTES_PER_SECOND
    decoding = sum(points.decoding_bytes for points in _given(inputs)) / READ_BYTES_PER_SECOND
    apart = min(math.sqrt(seconds / (overhead + decoding * _SHARED_DECODING)), chunks)
    tasks = int(min(max(math.sqrt(seconds / (overhead + decoding)), apart), _MOST_TASKS))
    # A few tasks share two or four threads evenly only if there are 2, 4 or 8 of them.
    return tasks if tasks >= 16 else 1 << max(0, tasks.bit_length() - 1)


def _cut(inputs: Inputs, work: Work, spans: int, unit: int = 1, share: float = 1.0, single_block: bool = False) -> Cut:
    """About so many spans, whose blocks are multiples of `unit` rows and take `share` of a block's memory."""
    rows = row_count(inputs)
    # The rows as read, those of the next block, and the device's own layout in up to float64.
    row_bytes = work.row_bytes + sum(2 * points.row_bytes + 8 * points.dimension for points in _given(inputs))
    if unit > 1 and min(unit, rows) * row_bytes > memory_budget():
        raise ValueError(f"out has chunks or shards of {unit} rows, too many for distkern.memory. Pass a path instead.")
    most = max(1, int(_block_bytes() * share) // row_bytes)
    span = -(-rows // spans)
    chunk = _given(inputs)[0].chunk_rows
    if (
        unit == 1
        and most < chunk <= span
        and not single_block
        and chunk % (parts := 1 << (chunk // most).bit_length()) == 0
    ):
        return Cut(inputs, chunk // parts, chunk * -(-span // chunk), row_bytes)
    # Whole chunks where they fit, or equal parts of one as above; else whole vectors.
    grain = (
        unit if unit > 1 else chunk if chunk <= min(span, most) and chunk > 1 else 64 if min(span, most) >= 256 else 1
    )
    blocks = -(-span // most)
    block = max(grain, min(-(-span // (blocks * grain)), most // grain) * grain)
    return Cut(inputs, block, block if single_block else block * max(1, -(-span // block)), row_bytes)


def _tree_size(leaves: int) -> int:
    return leaves + -(-(leaves - 1) // (TREE_ARITY - 1))


def _state_memory(work: Work) -> int:
    return (TREE_ARITY + 2) * work.fixed_bytes


def cut_rows(inputs: Inputs, work: Work, unit: int = 1) -> Cut:
    rows = row_count(inputs)
    chunks = rows // max(points.chunk_rows for points in _given(inputs))
    return _cut(inputs, work, _task_count(work.seconds * rows, work, inputs, chunks), unit)


def plan_rows(inputs: Inputs, work: Work) -> Phase:
    """The projection for `fold` or `map_rows`."""
    cut, read = cut_rows(inputs, work), stored_bytes(inputs)
    seconds = work.seconds * row_count(inputs) + read / READ_BYTES_PER_SECOND
    return Phase(work.name, _tree_size(cut.count), read, cut.memory + _state_memory(work), seconds)


def cut_pairs(targets: Inputs, sources: Inputs, work: Work, unit: int = 1) -> tuple[Cut, Cut]:
    """Square tasks, since each reads both its sides. With several source spans, a target span is one block."""
    m, n = row_count(targets), row_count(sources)
    tasks = _task_count(work.seconds * m * n, work, [*targets, *sources])
    source_spans = 1 << round(math.log2(min(max(1, math.sqrt(tasks * n / m)), tasks)))
    by_target = _cut(targets, work, -(-tasks // source_spans), unit, 1 / 2, single_block=source_spans > 1)
    if by_target.count > _MOST_TASKS:
        by_target = _cut(targets, work, _MOST_TASKS, unit, 1 / 2)
    source_spans = 1 if by_target.span_rows > by_target.block_rows else max(1, round(tasks / by_target.count))
    return by_target, _cut(sources, work, source_spans, 1, 1 / 2)


def plan_map_pairs(targets: Inputs, sources: Inputs, work: Work) -> Phase:
    by_target, by_source = cut_pairs(targets, sources, work)
    target_blocks = -(-row_count(targets) // by_target.block_rows)
    read = stored_bytes(sources) * target_blocks + stored_bytes(targets) * by_source.count
    seconds = work.seconds * row_count(targets) * row_count(sources) + read / READ_BYTES_PER_SECOND
    memory = by_target.memory + by_source.memory + _state_memory(work)
    return Phase(work.name, by_target.count * _tree_size(by_source.count), read, memory, seconds)


def cut_triangle(inputs: Inputs, work: Work) -> Cut:
    tasks = _task_count(work.seconds * row_count(inputs) ** 2 / 2, work, inputs)
    cut = _cut(inputs, work, round(math.sqrt(2 * tasks)), 1, 1 / 2, single_block=True)
    return replace(cut, span_rows=cut.block_rows * -(-cut.count // math.isqrt(2 * _MOST_TASKS)))


def plan_fold_pairs(inputs: Inputs, work: Work) -> Phase:
    cut = cut_triangle(inputs, work)
    read = stored_bytes(inputs) * max(cut.count, -(-row_count(inputs) // cut.block_rows) // 2)
    seconds = work.seconds * row_count(inputs) ** 2 / 2 + read / READ_BYTES_PER_SECOND
    leaves = cut.count * (cut.count + 1) // 2
    return Phase(work.name, _tree_size(leaves), read, 2 * cut.memory + _state_memory(work), seconds)
