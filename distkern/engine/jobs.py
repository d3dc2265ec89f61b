"""What a job is, and how its tasks run.

A job is a list of groups. The leaves of a group are merged by a tree of fixed shape, and its root is finished and
handed to the caller. A node's number depends on that shape alone, so it names the same result in every run.
"""

import time
import uuid
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial, reduce
from typing import Any, NamedTuple

from distkern.config import memory_budget, setting, task_budget
from distkern.devices import requested_device
from distkern.engine import interrupts
from distkern.engine.threads import single_threaded_blas
from distkern.version import __version__

Arguments = tuple[Any, ...]
# Partial results that one task merges.
TREE_ARITY = 4


class WorkerError(OSError):
    """A worker cannot take part in the job."""


@dataclass(frozen=True, eq=False)
class Group:
    leaves: Sequence[Arguments]  # the arguments of each call of `Job.leaf`
    root: Arguments = ()  # what `Job.finish` gets after the merged state


@dataclass(frozen=True, eq=False, repr=False)
class Job:
    """The functions that tasks run. They travel to each worker once, with whatever they refer to."""

    name: str
    leaf: Callable[..., Any]
    merge: Callable[[Any, Any], Any] | None = None
    finish: Callable[..., Any] | None = None
    device: str = field(default_factory=lambda: setting("device"))
    budget: int = field(default_factory=memory_budget)
    version: str = __version__
    token: str = field(default_factory=lambda: uuid.uuid4().hex)

    def key_parts(self) -> list[Any]:
        return [self.name, self.leaf, self.merge, self.finish, self.device]

    def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        if self.version != __version__:  # For a worker that joined after the others were checked.
            raise WorkerError(f"A worker has distkern {__version__}, but the client has {self.version}. Use one.")
        budget, watched = task_budget.set(self.budget), interrupts.job.set(self.token)
        try:
            with requested_device(self.device), single_threaded_blas():
                return function(*arguments)
        finally:
            interrupts.job.reset(watched)
            task_budget.reset(budget)


# How long this process took for its latest leaf, by job, which tells the fast workers from the slow.
_pace: dict[str, float] = {}
_PACES_KEPT = 64


def pace(token: str) -> float | None:
    return _pace.get(token)


def run_leaf(job: Job, *arguments: Any) -> Any:
    started = time.monotonic()
    state = job.call(job.leaf, *arguments)
    if len(_pace) >= _PACES_KEPT:
        _pace.clear()
    _pace[job.token] = time.monotonic() - started
    return state


def run_merge(job: Job, *states: Any) -> Any:
    assert job.merge is not None
    return job.call(partial(reduce, job.merge), states)


def run_finish(job: Job, state: Any, *arguments: Any) -> Any:
    return state if job.finish is None else job.call(job.finish, state, *arguments)


class Node(NamedTuple):
    function: Callable[..., Any]
    children: Sequence[int]
    arguments: Arguments


class Forest:
    """The numbered nodes of a job's trees."""

    def __init__(self, job: Job, groups: Sequence[Group]) -> None:
        self.nodes: list[Node] = []
        self.roots: dict[int, int] = {}  # the group's number for each root
        for number, group in enumerate(groups):
            level = [self._add(run_leaf, (), arguments) for arguments in group.leaves]
            while len(level) > 1:
                parts = [level[i : i + TREE_ARITY] for i in range(0, len(level), TREE_ARITY)]
                level = [self._add(run_merge, part, ()) if len(part) > 1 else part[0] for part in parts]
            self.roots[level[0] if job.finish is None else self._add(run_finish, level, group.root)] = number

    def _add(self, *fields: Any) -> int:
        self.nodes.append(Node(*fields))
        return len(self.nodes) - 1

    def below(self, tops: Iterable[int], stops: Container[int] = ()) -> Iterator[int]:
        """These nodes and all under them, without descending past those in `stops`."""
        pending = list(tops)
        while pending:
            yield (number := pending.pop())
            if number not in stops:
                pending += self.nodes[number].children

    def is_leaf(self, number: int) -> bool:
        return not self.nodes[number].children
