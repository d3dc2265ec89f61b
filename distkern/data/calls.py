"""The span of one public call, which owns the checkpoints and the claims on outputs. See docs/resuming.md."""

import functools
import gc
import inspect
import os
import time
from collections.abc import Callable
from contextlib import ExitStack
from contextvars import ContextVar
from pathlib import Path
from typing import Any, TypeVar, cast
from weakref import WeakKeyDictionary

from distkern.config import memory_budget, seconds, setting, task_budget
from distkern.data.keys import content_key
from distkern.data.points import MemoryPoints, Points
from distkern.data.stores import location_of
from distkern.version import __version__

F = TypeVar("F", bound=Callable[..., Any])
# These change neither the work nor its result.
_INCIDENTAL = ("overwrite", "storage_options")
_PLACES = ("out", "store", "path")


class Call:
    def __init__(self, function: Callable[..., Any], arguments: tuple[Any, ...], options: dict[str, Any]) -> None:
        self._given = function, arguments, options
        self._started = time.monotonic()
        self._fingerprints: WeakKeyDictionary[Points, str] = WeakKeyDictionary()
        self.at_end = ExitStack()
        self.failed = False
        self.scratch: list[Path] = []
        self.claimed: set[str] = set()
        self.journal: Any = None  # the engine's

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self._started

    @property
    def worth_resuming(self) -> bool:
        return setting("checkpoints") is not False and self.elapsed >= seconds("checkpoint-after")

    @functools.cached_property
    def key(self) -> str:
        """Names what this call leaves behind. Whether that can be reused is decided by `job_key`."""
        function, arguments, options = self._given
        bound = inspect.signature(function, follow_wrapped=False).bind(*arguments, **options)
        bound.apply_defaults()
        given = dict(bound.arguments)
        given.update(bound.kwargs)
        for name, parameter in bound.signature.parameters.items():
            if parameter.kind is parameter.VAR_KEYWORD:
                del given[name]
        estimator: Any = given.get("self")
        if hasattr(estimator, "get_params"):
            fitted = {name: value for name, value in vars(estimator).items() if name.endswith("_")}
            given.update(estimator.get_params(deep=False), self=None if "fit" in function.__name__ else fitted)
        for name, value in given.items():
            if isinstance(value, str | os.PathLike) and (name in _PLACES or os.path.exists(value)):
                given[name] = location_of(value)
        keys = [(name, content_key((given[name],), None)) for name in sorted(given) if name not in _INCIDENTAL]
        return str(content_key((function.__module__, function.__qualname__, keys, setting("files")), None))

    def job_key(self, *job: Any) -> str | None:
        """A hash of all that decides a job's result: its code, options and data."""
        return content_key((__version__, memory_budget(), job), self._fingerprint)

    def _fingerprint(self, points: Points) -> str:
        # An algorithm may update its own arrays in place, so those are hashed each time.
        if isinstance(points, MemoryPoints) or points not in self._fingerprints:
            self._fingerprints[points] = points.fingerprint()
        return self._fingerprints[points]


_current: ContextVar[Call | None] = ContextVar("distkern_call", default=None)


def current_call() -> Call | None:
    """The outermost resumable call. None within a task, whose result is checkpointed as a whole."""
    return None if task_budget.get() else _current.get()


def resumable(function: F) -> F:
    """Makes a function continue from its finished tasks when it is called again after being stopped."""

    @functools.wraps(function)
    def wrapper(*arguments: Any, **options: Any) -> Any:
        if _current.get() is not None:
            return function(*arguments, **options)
        call = Call(function, arguments, options)
        token = _current.set(call)
        try:
            return function(*arguments, **options)
        except BaseException:
            call.failed = True
            raise
        finally:
            _current.reset(token)
            call.at_end.close()
            if any(folder.exists() for folder in call.scratch):
                gc.collect()  # Zarr's exceptions tie frames into cycles, which would keep temporary stores on disk.

    return cast(F, wrapper)
