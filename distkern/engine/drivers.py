"""Folds and maps over blocks of rows. Every job in distkern is one of these, on any scheduler.

A step is a pure function: it may run twice, on another machine, or beside itself on another thread. It gets its device
from `current_device()`, never modifies its arguments, and returns something small, in main memory.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import partial, reduce
from typing import Any, TypeVar

from distkern.arrays import Array, to_host
from distkern.data import Output
from distkern.engine.blocks import Block, Inputs, Span
from distkern.engine.graph import Group, Job, run
from distkern.engine.layout import Work, cut_pairs, cut_rows, cut_triangle

State = TypeVar("State")
Item = TypeVar("Item")
Rows = list[tuple[int, Array]]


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


def _results(job: Job, groups: Sequence[Group]) -> list[Any]:
    results: list[Any] = [None] * len(groups)
    run(job, groups, results.__setitem__)
    return results


def fold(
    step: Callable[[Block], State], inputs: Inputs, work: Work, merge: Callable[[State, State], State] = add
) -> State:
    """Merges `step(block)` over all blocks, in row order, by a tree of fixed shape."""
    job = Job(work.name, partial(_fold_blocks, step, merge), merge)
    state: State = _results(job, [Group([(span,) for span in cut_rows(inputs, work).spans()])])[0]
    return state


def _pair_of_spans(step: Callable[[Block, Block], State], left: Span, right: Span | None) -> State:
    (block,) = left
    return step(block, block if right is None else next(iter(right)))


def fold_pairs(
    step: Callable[[Block, Block], State], inputs: Inputs, work: Work, merge: Callable[[State, State], State] = add
) -> State:
    """Merges `step(a, b)` over each unordered pair of blocks. On the diagonal, `a is b`."""
    spans = cut_triangle(inputs, work).spans()
    # The diagonal's tasks take half as long, so they come last and fill the gaps.
    leaves: list[tuple[Span, Span | None]] = [(left, right) for i, left in enumerate(spans) for right in spans[:i]]
    leaves += [(span, None) for span in spans]
    state: State = _results(Job(work.name, partial(_pair_of_spans, step), merge), [Group(leaves)])[0]
    return state


def map_items(function: Callable[[Item], State], items: Iterable[Item], name: str) -> list[State]:
    """`function` of each item, one task each, for work that is not over rows."""
    groups = [Group([(item,)]) for item in items]
    return _results(Job(name, function), groups) if groups else []


def _deliver(output: Output | None, start: int, values: Array) -> Rows:
    """Writes rows to a shared output, or returns them for the caller's process to write."""
    if output is None:
        return [(start, to_host(values))]
    output.write(start, values)
    return []


def _map_blocks(step: Callable[[Block], Array], output: Output | None, span: Span) -> Rows:
    return [rows for block in span for rows in _deliver(output, block.start, step(block))]


def _run_into(output: Output, job: Job, groups: Sequence[Group]) -> None:
    def receive(_: int, rows: Rows) -> None:
        for start, values in rows:
            output.write(start, values)

    run(job, groups, receive)


def map_rows(step: Callable[[Block], Array], inputs: Inputs, work: Work, output: Output) -> None:
    """Writes `step(block)`, one row for each of the block's, to the output. The caller completes the output."""
    cut = cut_rows(inputs, work, output.row_unit)
    output.begin(cut.block_rows)
    job = Job(work.name, partial(_map_blocks, step, output if output.shared else None))
    _run_into(output, job, [Group([(span,)]) for span in cut.spans()])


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
    by_target, by_source = cut_pairs(targets, sources, work, output.row_unit)
    output.begin(by_target.block_rows)
    shared, source_spans = output if output.shared else None, by_source.spans()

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
    _run_into(output, job, groups)
