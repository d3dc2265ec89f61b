"""The one place that builds Dask graphs. They name no device and no worker, so the scheduler can balance them."""

import logging
import time
import uuid
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cache
from typing import Any

import dask.config
import dask.threaded
from dask.task_spec import DataNode, Task, TaskRef

from distkern.data.calls import current_call
from distkern.data.progress import progress
from distkern.engine import interrupts
from distkern.engine.blocks import Span
from distkern.engine.checkpoints import current_journal
from distkern.engine.jobs import Forest, Group, Job, run_finish, run_leaf, run_merge
from distkern.engine.threads import single_threaded_blas

logger = logging.getLogger("distkern")

Receiver = Callable[[int, Any], None]
_SUFFIXES: dict[Any, str] = {run_leaf: "", run_merge: "_merge", run_finish: "_finish"}


def key_of(job: Job, groups: Sequence[Group]) -> Callable[[], str | None]:
    """The job's key within the current call, computed when it is first needed, since that reads all data in memory."""
    call = current_call()
    return cache(lambda: call.job_key(job, groups) if call else None)


class Run:
    """A job under way: which of its nodes are finished, and what is kept of them."""

    def __init__(
        self,
        job: Job,
        groups: Sequence[Group],
        receive: Receiver,
        key: Callable[[], str | None] | None = None,
        written: Collection[int] | None = None,
    ) -> None:
        """`written` is for a job whose results go to a store: the groups that are there already."""
        self.job, self.forest, self.receive = job, Forest(job, groups), receive
        self._key, self._keeps_roots = key or key_of(job, groups), written is None
        self._journal = current_journal()
        self.open_roots = {root for root, group in self.forest.roots.items() if group not in (written or ())}
        self.restored: dict[int, Any] = {}
        self._restore()
        needed = self.forest.below(self.open_roots, self.restored)
        self.open_leaves = {node for node in needed if self.forest.is_leaf(node) and node not in self.restored}
        self._advance: Callable[..., object] = int

    def _restore(self) -> None:
        if self._journal is None or not self._journal.resuming or (key := self._key()) is None:
            return
        saved = set(self._journal.saved(key))
        for node in self.forest.below(self.open_roots, saved):
            if node in saved:
                try:
                    state = self._journal.load(key, node)
                except KeyError:
                    saved.remove(node)
                    continue
                if node in self.forest.roots:
                    self.receive(self.forest.roots[node], state)
                    self.open_roots.remove(node)
                else:
                    self.restored[node] = state

    def graph(self, remote: bool, held: Mapping[int, Any]) -> tuple[dict[Any, Any], dict[Any, int]]:
        """The tasks that remain, given the keys of the nodes that a cluster holds, and the node of each task."""
        # A key that is still known to the scheduler would return the old result, though the store may have changed.
        token, stem = uuid.uuid4().hex, self.job.name.replace(" ", "_")
        graph: dict[Any, Any] = {}
        data: dict[int, Any] = {}

        def shared(value: Any) -> Any:
            if id(value) not in data:
                key = (f"{stem}_data-{token}", len(data))
                graph[key] = DataNode(key, value.portable() if isinstance(value, Span) else value)
                data[id(value)] = TaskRef(key)
            return data[id(value)]

        def name(number: int) -> Any:
            return held.get(number) or (f"{stem}{_SUFFIXES[self.forest.nodes[number].function]}-{token}", number)

        numbers = {}
        known = {*held, *self.restored}
        for number in sorted(set(self.forest.below(self.open_roots, known)) - known):
            function, children, arguments = self.forest.nodes[number]
            states = [DataNode(None, self.restored[c]) if c in self.restored else TaskRef(name(c)) for c in children]
            given = [
                shared(a) if remote and isinstance(a, Span) and a.in_memory else DataNode(None, a) for a in arguments
            ]
            key = name(number)
            graph[key] = Task(key, function, shared(self.job) if remote else self.job, *states, *given)
            numbers[key] = number
        return graph, numbers

    def finished(self, number: int, state: Callable[[], Any]) -> None:
        """Notes a node's result, which is fetched only if it is to be kept."""
        if number in self.open_leaves:
            self.open_leaves.remove(number)
            self._advance()
        self.open_roots.discard(number)
        if self._journal is None:
            return
        parts = self.forest.below(self.forest.nodes[number].children)
        if self._keeps_roots or number not in self.forest.roots:
            self._journal.save(self._key, number, state, parts)
        elif (key := self._key()) is not None:
            self._journal.discard(key, parts)

    def execute(self, schedule: Callable[["Run"], None]) -> None:
        name, started = self.job.name, time.monotonic()
        total = sum(map(self.forest.is_leaf, range(len(self.forest.nodes))))
        done = total - len(self.open_leaves)
        logger.info("%s: %d tasks, %d of them finished earlier", name, total, done)
        if self.open_roots:
            with progress(name, total, done) as self._advance:
                schedule(self)
        logger.debug("%s: finished in %.3g s", name, time.monotonic() - started)


def on_threads(run: Run) -> None:
    if len(run.forest.nodes) == 1:
        state = run_leaf(run.job, *run.forest.nodes[0].arguments)
        run.receive(0, state)
        run.finished(0, lambda: state)
        return
    graph, numbers = run.graph(remote=False, held={})
    roots = {key: run.forest.roots[number] for key, number in numbers.items() if number in run.forest.roots}
    # Dask keeps the results that are asked for, so it is asked for their receipts.
    receipts = [("receive", group) for group in roots.values()]
    for receipt, root in zip(receipts, roots, strict=True):
        graph[receipt] = Task(receipt, run.receive, receipt[1], TaskRef(root))

    def after_task(key: Any, state: Any, *_: Any) -> None:
        if key in numbers:
            run.finished(numbers[key], lambda: state)

    in_turn = dask.config.get("scheduler", None) in ("sync", "synchronous", "single-threaded")
    get = dask.get if in_turn else dask.threaded.get
    try:
        with single_threaded_blas():
            get(graph, receipts, callbacks=[(None, None, None, after_task, None)])
    except BaseException:
        interrupts.stopped.append(run.job.token)
        raise


def inline(job: Job, group: Group) -> Any:
    """The result of a job of one task."""
    return run_finish(job, run_leaf(job, *group.leaves[0]), *group.root)
