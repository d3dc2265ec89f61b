"""The progress bar."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from distkern.config import setting


@contextmanager
def progress(name: str, tasks: int) -> Iterator[Callable[[], object]]:
    """Yields a function to call after each task. By default a bar appears after a second, in a terminal only."""
    shown = setting("progress")
    if not shown:
        yield lambda: None
        return
    from tqdm import tqdm

    forced = shown is True
    with tqdm(
        desc=name, total=tasks, unit="task", leave=False, delay=0 if forced else 1, disable=False if forced else None
    ) as bar:
        yield bar.update
