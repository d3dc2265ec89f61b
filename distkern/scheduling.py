"""Where this code is running: in a task of a Dask worker, in the client of a cluster, or on its own."""

import sys
from typing import Any

import dask.base


def worker_thread() -> Any:
    """What a Dask worker keeps about the task on this thread, or None outside such a task."""
    state = getattr(sys.modules.get("distributed.worker"), "thread_state", None)
    return state if hasattr(state, "execution_state") else None


def current_client() -> Any:
    """The `distributed.Client` that Dask would use, if any. None within a task, where waiting can deadlock."""
    if "distributed" not in sys.modules or worker_thread() is not None:
        return None
    return getattr(dask.base.get_scheduler(), "__self__", None)
