"""Settings, read from the `distkern` section of Dask's configuration. See docs/configuration.md."""

from contextvars import ContextVar
from typing import Any

import dask.config
from dask.utils import parse_bytes, parse_timedelta

DEFAULTS: dict[str, Any] = {
    "device": "auto",
    "memory": "256MB",
    "result-limit": None,
    "time-limit": "30 days",
    "scratch": None,
    "progress": "auto",
    "checkpoints": None,
    "checkpoint-after": "1s",
    "short-pass": "50ms",
    "retries": 3,
    "files": {},
}

_LEAST_MEMORY = 10_000

# Within a task, the client's budget: a worker's own setting would change how work is cut, and so the result's bits.
task_budget: ContextVar[int | None] = ContextVar("distkern_budget", default=None)


def setting(name: str) -> Any:
    return dask.config.get(f"distkern.{name}", DEFAULTS[name])


def seconds(name: str) -> float:
    """A setting that is a duration. None is for ever."""
    value = setting(name)
    return float("inf") if value is None else float(parse_timedelta(value))


def memory_budget() -> int:
    """Bytes that one thread may hold while it runs a task."""
    budget = task_budget.get() or int(parse_bytes(setting("memory")))
    if budget < _LEAST_MEMORY:
        raise ValueError(f'distkern.memory is {budget} bytes, which is too little. Give it a unit, as in "256MB".')
    return budget
