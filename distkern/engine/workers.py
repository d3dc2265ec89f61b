"""Finds the cluster, and checks before the work starts that it can do the job."""

import logging
from collections.abc import Iterable
from typing import Any
from weakref import WeakKeyDictionary

import dask.base
import dask.config
import dask.system

from distkern.config import seconds
from distkern.devices import CPU, current_device
from distkern.engine.jobs import WorkerError
from distkern.scheduling import current_client
from distkern.version import __version__

logger = logging.getLogger("distkern")

# How much faster than one CPU core a GPU is taken to be.
GPU_SPEED = 300
_SCHEDULER = "the scheduler"
# For each client, the pairs of a worker and a store's location, or None for its installation, that have passed.
_passed: WeakKeyDictionary[Any, set[tuple[str, str | None]]] = WeakKeyDictionary()


def _check_installed(client: Any, workers: list[str], with_scheduler: bool) -> None:
    # Nested, so that it travels by value to a process that cannot import this module.
    def installed() -> str:
        try:
            return f"has distkern {__import__('distkern.engine').__version__}"
        except Exception as error:
            return f"cannot import distkern ({error})"

    found = client.run(installed, workers=workers, on_error="ignore")
    if with_scheduler:  # It unpickles the graph.
        found[_SCHEDULER] = client.run_on_scheduler(installed)
    for name, answer in found.items():
        if answer != f"has distkern {__version__}":
            who = "The scheduler" if name == _SCHEDULER else f"The worker {name}"
            raise WorkerError(f"{who} {answer}, but the client has distkern {__version__}. Install that there.")


def _unseen(stores: list[Any]) -> list[str]:
    problems = []
    for store in stores:
        try:
            store.check_visible()
        except OSError as error:
            problems.append(str(error))
    return problems


def check_workers(client: Any, stores: Iterable[Any]) -> None:
    """Checks each worker's installation, and that it finds these stored points and outputs, once."""
    passed, workers = _passed.setdefault(client, set()), list(client.nthreads())
    if not workers:
        logger.info("Waiting for workers")
    if new := [worker for worker in workers if (worker, None) not in passed]:
        _check_installed(client, new, with_scheduler=not passed)
        passed.update((worker, None) for worker in new)
    unchecked = {store.location: store for store in stores if any((w, store.location) not in passed for w in workers)}
    if unchecked:
        for worker, problems in client.run(_unseen, [*unchecked.values()], workers=workers, on_error="ignore").items():
            if problems:
                raise WorkerError(f"The worker {worker} cannot take part. {problems[0]}")
        passed.update((worker, location) for worker in workers for location in unchecked)


def _speed(threads: int) -> int:
    return threads if current_device() is CPU else GPU_SPEED


def _duration(length: float) -> str:
    units = (("years", 365.25 * 86400), ("days", 86400), ("hours", 3600), ("minutes", 60), ("seconds", 0))
    name, size = next(unit for unit in units if length >= 2 * unit[1])
    return f"{length / (size or 1):.3g} {name}"


def refuse_absurd(name: str, core_seconds: float) -> None:
    """Raises if a job would take longer than `distkern.time-limit` on the hardware at hand."""
    limit = seconds("time-limit")
    if core_seconds <= limit:
        return
    client = current_client()
    if client is None:
        cores = _speed(dask.config.get("num_workers", None) or dask.system.CPU_COUNT)
    else:
        on_gpu = client.run(_speed, 0, on_error="ignore")
        cores = max(1, sum(on_gpu.get(worker) or threads for worker, threads in client.nthreads().items()))
    if core_seconds / cores > limit:
        raise ValueError(
            f"{name} would take about {_duration(core_seconds)} on one core, or {_duration(core_seconds / cores)} "
            f"here, but distkern.time-limit is {_duration(limit)}. Allow an approximation with rtol, use fewer rows "
            "or more workers, or raise that setting."
        )
