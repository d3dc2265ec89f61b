"""Folds and maps over blocks of rows. Every job in distkern is one of these, on any scheduler.

A step is a pure function: it may run twice, on another machine, or beside itself on another thread. It gets its device
from `current_device()`, never modifies its arguments, and returns something small, in main memory.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial, reduce
from itertools import starmap
from typing import Any, TypeVar

import numpy as np

from distkern.arrays import Array, to_host
from distkern.config import seconds
from distkern.data import Output, Points
from distkern.data.outputs import MemoryOutput
from distkern.data.remote import is_url
from distkern.engine.blocks import Block, Inputs, Span
from distkern.engine.checkpoints import current_journal
from distkern.engine.clusters import on_cluster
from distkern.engine.graph import Run, inline, key_of, on_threads
from distkern.engine.jobs import Group, Job
from distkern.engine.layout import (
    READ_BYTES_PER_SECOND,
    Work,
    cut_pairs,
    cut_rows,
    cut_triangle,
    row_count,
    stored_bytes,
)
from distkern.engine.workers import check_workers, refuse_absurd
from distkern.scheduling import current_client

State = TypeVar("State")
Item = TypeVar("Item")
Rows = list[tuple[int, Array]]

# Sending this many bytes of rows to the workers takes about as long as a short pass.
_SENT_BYTES = 2**25


def add(left: Any, right: Any) -> Any:
    """The default merge: adds numbers and arrays, tuples entry by entry, and dicts key by key. None is nothing."""
    if left is None or right is None:
        return right if left is None else left
    if isinstance(left, tuple):
        return tuple(map(add, left, right))
    if isinstance(left, dict):
        return {key: add(left.get(key), right.get(key)) for key in left | right}
    return left + right


def _fold_blocks(step: Callable[..., State], merge: Callable[[State, State], State], blocks: Iterable[Block]) -> State:
    return reduce(merge, map(step, blocks))


def _is_short(inputs: Inputs, stores: list[Points], core_seconds: float) -> bool:
    """Whether a job would be over before a cluster had its tasks and rows. Object stores are left to the workers."""
    sent = sum(len(points) * points.row_bytes for points in inputs if points is not None and points.in_memory)
    allowed = seconds("short-pass") * (1 + sent / _SENT_BYTES)
    local = not any(is_url(store.location) for store in stores)
    return local and core_seconds + stored_bytes(inputs) / READ_BYTES_PER_SECOND < allowed


def _schedule(run: Run, inputs: Inputs, output: Output | None = None, core_seconds: float = math.inf) -> None:
    client = current_client()
    stores = [store for points in inputs if points is not None for store in points.stores()]
    if client is None or len(run.forest.nodes) == 1 or _is_short(inputs, stores, core_seconds):
        run.execute(on_threads)
        return
    check_workers(client, stores if output is None else [*stores, output])
    run.execute(partial(on_cluster, client))


def _time_of(work: Work, units: float) -> float:
    """The core seconds for so many rows or pairs, or an error if that is absurd."""
    refuse_absurd(work.name, work.seconds * units)
    return work.seconds * units


def _is_single(groups: Sequence[Group]) -> bool:
    return len(groups) == 1 and len(groups[0].leaves) == 1


def _is_small(groups: Sequence[Group]) -> bool:
    """Whether a job over rows is one short task that can skip all bookkeeping."""
    return _is_single(groups) and current_journal(small=True) is None


def _fold(job: Job, group: Group, inputs: Inputs, core_seconds: float) -> Any:
    if _is_small([group]):
        return inline(job, group)
    results: dict[int, Any] = {}
    _schedule(Run(job, [group], results.__setitem__), inputs, None, core_seconds)
    return results[0]


def _pairs(left: Inputs, right: Inputs) -> int:
    return row_count(left) * row_count(right)


def fold(
    step: Callable[[Block], State], inputs: Inputs, work: Work, merge: Callable[[State, State], State] = add
) -> State:
    """Merges `step(block)` over all blocks, in row order, by a tree of fixed shape."""
    time = _time_of(work, row_count(inputs))
    job = Job(work.name, partial(_fold_blocks, step, merge), merge)
    state: State = _fold(job, Group([(span,) for span in cut_rows(inputs, work).spans()]), inputs, time)
    return state


def _block_pairs(left: Span, right: Span | None) -> Iterator[tuple[Block, Block]]:
    for block in left:
        yield from ((block, other) for other in right or replace(left, stop=block.start))
        if right is None:
            yield block, block


def _pair_of_spans(
    step: Callable[[Block, Block], State], merge: Callable[[State, State], State], left: Span, right: Span | None
) -> State:
    return reduce(merge, starmap(step, _block_pairs(left, right)))


def fold_pairs(
    step: Callable[[Block, Block], State], inputs: Inputs, work: Work, merge: Callable[[State, State], State] = add
) -> State:
    """Merges `step(a, b)` over each unordered pair of blocks. On the diagonal, `a is b`."""
    time = _time_of(work, _pairs(inputs, inputs) / 2)
    spans = cut_triangle(inputs, work).spans()
    # The diagonal's tasks take half as long, so they come last and fill the gaps.
    leaves: list[tuple[Span, Span | None]] = [(left, right) for i, left in enumerate(spans) for right in spans[:i]]
    leaves += [(span, None) for span in spans]
    state: State = _fold(Job(work.name, partial(_pair_of_spans, step, merge), merge), Group(leaves), inputs, time)
    return state


def map_items(function: Callable[[Item], State], items: Iterable[Item], name: str, reads: Inputs = ()) -> list[State]:
    """`function` of each item, one task each, for work that is not over rows. `reads` are checked on the workers."""
    job, groups = Job(name, function), [Group([(item,)]) for item in items]
    if _is_single(groups) and current_journal() is None:
        return [inline(job, groups[0])]
    results: list[Any] = [None] * len(groups)
    if groups:
        _schedule(Run(job, groups, results.__setitem__), reads)
    return results


def _deliver(output: Output | None, start: int, values: Array) -> Rows:
    """Writes rows to a shared output, or returns them for the caller's process to write."""
    if output is None:
        return [(start, to_host(values))]
    output.write(start, values)
    return []


def _map_blocks(step: Callable[[Block], Array], output: Output | None, span: Span) -> Rows:
    return [rows for block in span for rows in _deliver(output, block.start, step(block))]


def _first_unwritten(output: Output, span: Span) -> int:
    return next((start for start, stop in span.block_ranges() if not output.has(start, stop)), span.stop)


def _for_tasks(output: Output) -> Output | None:
    return output if output.shared and not output.in_client else None


def _run_into(
    output: Output, block_rows: int, job: Job, groups: Sequence[Group], inputs: Inputs, core_seconds: float
) -> None:
    """Each leaf's first argument is its span of targets."""

    def receive(_: int, rows: Rows) -> None:
        for start, values in rows:
            output.write(start, values)

    if _is_small(groups):
        output.begin(block_rows)
        receive(0, inline(job, groups[0]))
        return
    key, shared = key_of(job, groups), _for_tasks(output)
    written: set[int] = set()
    if shared is None or (run := key()) is None:
        output.begin(block_rows)
    elif output.resume(block_rows, run):
        spans = [replace(group.leaves[0][0], inputs=()) for group in groups]
        firsts: dict[int, int] = {}
        looking = Job("find finished blocks", partial(_first_unwritten, output))
        _schedule(Run(looking, [Group([(span,)]) for span in spans], firsts.__setitem__, lambda: None), (), output)
        written = {number for number, span in enumerate(spans) if firsts[number] == span.stop}
        groups = [
            replace(group, leaves=[(replace(span, start=firsts[number]), *rest) for span, *rest in group.leaves])
            for number, group in enumerate(groups)
        ]
    _schedule(Run(job, groups, receive, key, written if shared else None), inputs, shared, core_seconds)


def map_rows(step: Callable[[Block], Array], inputs: Inputs, work: Work, output: Output) -> None:
    """Writes `step(block)`, one row for each of the block's, to the output. The caller completes the output."""
    time = _time_of(work, row_count(inputs))
    cut = cut_rows(inputs, work, output.row_unit)
    job = Job(work.name, partial(_map_blocks, step, _for_tasks(output)))
    _run_into(output, cut.block_rows, job, [Group([(span,)]) for span in cut.spans()], inputs, time)


def collect_rows(
    step: Callable[[Block], Array], inputs: Inputs, work: Work, columns: tuple[int, ...] = (), dtype: Any = np.float64
) -> Array:
    """`map_rows` into an array in main memory."""
    output = MemoryOutput((row_count(inputs), *columns), dtype, on_gpu=False)
    map_rows(step, inputs, work, output)
    values: Array = output.complete()
    return values


def map_pairs(
    step: Callable[[Block, Block], State],
    targets: Inputs,
    sources: Inputs,
    work: Work,
    output: Output,
    merge: Callable[[State, State], State] = add,
    finish: Callable[[State], Array] = to_host,
) -> None:
    """For each block of targets, merges `step(targets, sources)` over all sources, and writes `finish` of that."""
    time = _time_of(work, _pairs(targets, sources))
    by_target, by_source = cut_pairs(targets, sources, work, output.row_unit)
    shared, source_spans = _for_tasks(output), by_source.spans()

    def against(block: Block, span: Span) -> State:
        return _fold_blocks(partial(step, block), merge, span)

    def whole(target_span: Span, source_span: Span) -> Rows:
        return _map_blocks(lambda block: finish(against(block, source_span)), shared, target_span)

    def part(target_span: Span, source_span: Span) -> State:
        return against(next(iter(target_span)), source_span)

    def deliver(state: State, start: int) -> Rows:
        return _deliver(shared, start, finish(state))

    job = Job(work.name, whole) if len(source_spans) == 1 else Job(work.name, part, merge, deliver)
    groups = [Group([(span, source) for source in source_spans], (span.start,)) for span in by_target.spans()]
    _run_into(output, by_target.block_rows, job, groups, [*targets, *sources], time)
