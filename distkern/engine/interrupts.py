"""Lets a task that nobody waits for any longer, as after Ctrl-C, end at its next block."""

import sys
from collections import deque
from contextvars import ContextVar

from distkern.scheduling import worker_thread

# The token of the job that this task belongs to.
job: ContextVar[str | None] = ContextVar("distkern_job", default=None)
# The tokens of the latest jobs that were stopped on this process's threads.
stopped: deque[str] = deque(maxlen=64)


class Stopped(BaseException):
    """Ends a task whose job has ended."""


def check() -> None:
    if job.get() in stopped:
        raise Stopped
    if (thread := worker_thread()) is not None:
        task = thread.execution_state["worker"].state.tasks.get(thread.key)
        if task is not None and task.state == "cancelled":
            # Unlike an error, this does no harm if the scheduler has asked for the task again meanwhile.
            raise sys.modules["distributed"].Reschedule
