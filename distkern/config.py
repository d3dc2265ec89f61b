"""Settings, read from the `distkern` section of Dask's configuration. See docs/configuration.md."""

from typing import Any

import dask.config
from dask.utils import parse_bytes

DEFAULTS: dict[str, Any] = {
    "device": "auto",
    "memory": "256MB",
    "result-limit": None,
    "scratch": None,
    "progress": "auto",
}


def setting(name: str) -> Any:
    return dask.config.get(f"distkern.{name}", DEFAULTS[name])


def memory_budget() -> int:
    """Bytes that one thread may hold while it runs a task."""
    return int(parse_bytes(setting("memory")))
