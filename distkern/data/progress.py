"""The progress bar, with its estimate of the time left."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from distkern.config import setting, task_budget
from distkern.data.calls import current_call

_QUIET_SECONDS = 1.0


def _watched() -> bool:
    """Whether standard error goes to a terminal or a notebook."""
    return sys.stderr is not None and (sys.stderr.isatty() or type(sys.stderr).__module__.startswith("ipykernel"))


@contextmanager
def progress(name: str, tasks: int, done: int = 0, unit: str = "task") -> Iterator[Callable[..., object]]:
    """Yields a function to call after each task. By default bars appear once the whole call has taken a second."""
    shown = setting("progress")
    if not shown or task_budget.get() or not (shown is True or _watched()):
        yield lambda count=1: None
        return
    from tqdm import tqdm

    call = current_call()
    delay = 0 if shown is True else max(0, _QUIET_SECONDS - (call.elapsed if call else 0))
    # Tasks finish in bursts, so the estimate uses the mean rate.
    with tqdm(desc=name, total=tasks, initial=done, unit=unit, leave=False, delay=delay, smoothing=0) as bar:
        yield bar.update
