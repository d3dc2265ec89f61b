"""The one place that builds and runs Dask graphs.

A job is a list of groups. The leaves of a group are merged by a tree of fixed shape, and its root is finished and
handed to the caller. Graphs name no device and no worker, so the scheduler is free to balance them.
"""

import sys
import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import reduce
from typing import Any

import dask.base
import dask.config
import dask.threaded
from dask.task_spec import DataNode, Task, TaskRef

from distkern.config import setting
from distkern.devices import requested_device
from distkern.engine.blocks import Span
from distkern.engine.layout import TREE_ARITY
from distkern.engine.progress import progress
from distkern.engine.threads import single_threaded_blas

Arguments = tuple[Any, ...]


@dataclass(frozen=True, eq=False)
class Group:
    leaves: Sequence[Arguments]  # the arguments of each call of `Job.leaf`
    root: Arguments = ()  # what `Job.finish` gets after the merged state


@dataclass(frozen=True, eq=False)
class Job:
    """The functions that tasks run. They travel to each worker once, with whatever they refer to."""

    name: str
    leaf: Callable[..., Any]
    merge: Callable[[Any, Any], Any] | None = None
    finish: Callable[..., Any] | None = None
    device: str = field(default_factory=lambda: setting("device"))


def _call(job: Job, function: Callable[..., Any], *arguments: Any) -> Any:
    with requested_device(job.device), single_threaded_blas():
        return function(*arguments)


def _leaf(job: Job, *arguments: Any) -> Any:
    return _call(job, job.leaf, *arguments)


def _merge(job: Job, *states: Any) -> Any:
    return _call(job, reduce, job.merge, states)


def _finish(job: Job, state: Any, *arguments: Any) -> Any:
    return state if job.finish is None else _call(job, job.finish, state, *arguments)


def current_client() -> Any:
    """The `distributed.Client` that Dask would use, if any. None within a task, where waiting can deadlock."""
    if "distributed" not in sys.modules or hasattr(sys.modules["distributed"].worker.thread_state, "execution_state"):
        return None
    return getattr(dask.base.get_scheduler(), "__self__", None)


def build(job: Job, groups: Sequence[Group], remote: bool) -> tuple[dict[Any, Any], list[Any], list[Any]]:
    """The graph, the keys of its leaves, and the key of each group's result."""
    # A key that is still known to the scheduler would return the old result, though the store may have changed.
    token, stem = uuid.uuid4().hex, job.name.replace(" ", "_")
    graph: dict[Any, Any] = {}
    data: dict[int, Any] = {}

    def shared(value: Any) -> Any:
        if id(value) not in data:
            key = (f"{stem}_data-{token}", len(graph))
            graph[key] = DataNode(key, value.portable() if isinstance(value, Span) else value)
            data[id(value)] = TaskRef(key)
        return data[id(value)]

    def task(suffix: str, function: Callable[..., Any], states: Sequence[Any], arguments: Arguments) -> Any:
        given = [shared(a) if remote and isinstance(a, Span) and a.in_memory else DataNode(None, a) for a in arguments]
        first = shared(job) if remote else job
        key = (f"{stem}{suffix}-{token}", len(graph))
        graph[key] = Task(key, function, first, *map(TaskRef, states), *given)
        return key

    leaves, roots = [], []
    for group in groups:
        level = [task("", _leaf, (), arguments) for arguments in group.leaves]
        leaves += level
        while len(level) > 1:
            parts = [level[i : i + TREE_ARITY] for i in range(0, len(level), TREE_ARITY)]
            level = [task("_merge", _merge, part, ()) if len(part) > 1 else part[0] for part in parts]
        roots.append(level[0] if job.finish is None else task("_finish", _finish, level, group.root))
    return graph, leaves, roots


def run(job: Job, groups: Sequence[Group], receive: Callable[[int, Any], None]) -> None:
    """Calls `receive` in this process with each group's number and result, in any order, and then drops the result."""
    if len(groups) == 1 and len(groups[0].leaves) == 1:
        receive(0, _finish(job, _leaf(job, *groups[0].leaves[0]), *groups[0].root))
        return
    client = current_client()
    graph, leaves, roots = build(job, groups, remote=client is not None)
    with progress(job.name, len(leaves)) as advance:
        if client is None:
            _run_here(graph, set(leaves), roots, receive, advance)
        else:
            _run_on_cluster(client, graph, leaves, roots, receive, advance)


def _run_here(
    graph: dict[Any, Any],
    leaves: set[Any],
    roots: list[Any],
    receive: Callable[[int, Any], None],
    advance: Callable[[], object],
) -> None:
    keys = [("receive", number) for number in range(len(roots))]
    graph.update({key: Task(key, receive, key[1], TaskRef(root)) for key, root in zip(keys, roots, strict=True)})

    def after_task(key: Any, *_: Any) -> None:
        if key in leaves:
            advance()

    in_turn = dask.config.get("scheduler", None) in ("sync", "synchronous", "single-threaded")
    with single_threaded_blas():
        (dask.get if in_turn else dask.threaded.get)(graph, keys, callbacks=[(None, None, None, after_task, None)])


def _run_on_cluster(
    client: Any,
    graph: dict[Any, Any],
    leaves: list[Any],
    roots: list[Any],
    receive: Callable[[int, Any], None],
    advance: Callable[[], object],
) -> None:
    from distributed import as_completed

    # Points in memory have to travel in the graph: data scattered beforehand would be lost with its worker.
    with dask.config.set({"distributed.admin.large-graph-warning-threshold": "1 PB"}):
        pending = {future.key: future for future in client.get(graph, [*{*leaves, *roots}], sync=False)}
    numbers, is_leaf = {key: number for number, key in enumerate(roots)}, set(leaves)
    try:
        for future in as_completed(pending.values(), loop=client.loop):
            if future.key in numbers:
                receive(numbers[future.key], future.result())
            elif future.status != "finished":
                future.result()
            if future.key in is_leaf:
                advance()
            pending.pop(future.key).release()
    finally:
        if pending:
            client.cancel(list(pending.values()))
