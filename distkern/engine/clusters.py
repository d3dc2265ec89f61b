"""Runs a job on a `distributed` cluster, and keeps a slow worker from holding up its end.

Once workers have stood idle for longer than a task takes them, the tasks that remain are given to those workers too,
and the first result counts: the backup tasks of Dean and Ghemawat, "MapReduce", OSDI 2004.
"""

import logging
import queue
import time
from contextlib import suppress
from functools import cache
from typing import Any

import dask.config

from distkern.engine.graph import Run
from distkern.engine.jobs import WorkerError, pace

logger = logging.getLogger("distkern")

# How often the scheduler is asked who is idle.
_LOOK_SECONDS = 0.5
# A backup starts after idling for so many task lengths, or for so many seconds if no idle worker has run a task.
_PATIENCE, _BLIND_SECONDS = 1.5, 3.0
# Workers this many times slower than the fastest idle one get no backups.
_SLOW_RATIO = 3
_MOST_BACKUPS = 4


class _Watch:
    def __init__(self, client: Any, run: Run) -> None:
        self._client, self._run = client, run
        self._events: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._numbers: dict[Any, int] = {}
        self._futures: dict[int, list[Any]] = {}  # of the nodes that are still needed
        self._held: dict[int, Any] = {}  # the keys of those among them that are finished
        self._idle_since: dict[str, float] = {}
        self._backups, self._warned = 0, False

    def submit(self, **placement: Any) -> None:
        graph, numbers = self._run.graph(remote=True, held=self._held)
        self._numbers.update(numbers)
        # Points in memory have to travel in the graph: data scattered beforehand would be lost with its worker.
        with dask.config.set({"distributed.admin.large-graph-warning-threshold": "1 PB"}):
            futures = self._client.get(graph, list(numbers), sync=False, **placement)
        for future in futures:
            self._futures.setdefault(numbers[future.key], []).append(future)
            future.add_done_callback(self._events.put)

    def wait(self) -> None:
        next_look = time.monotonic() + _LOOK_SECONDS
        while self._run.open_roots:
            with suppress(queue.Empty):
                self._take(self._events.get(timeout=_LOOK_SECONDS))
            if time.monotonic() > next_look and self._events.empty() and self._run.open_roots:
                self._back_up()
                next_look = time.monotonic() + _LOOK_SECONDS

    def _take(self, future: Any) -> None:
        run, number = self._run, self._numbers[future.key]
        if number not in self._futures or number in self._held:
            return
        if future.status != "finished":
            future.result()
        state = cache(future.result)
        self._held[number] = future.key
        if number in run.forest.roots:
            run.receive(run.forest.roots[number], state())
        run.finished(number, state)
        parts = [number] if number in run.forest.roots else run.forest.nodes[number].children
        while parts := [part for part in parts if part in self._futures]:
            self.release(parts)
            parts = [child for part in parts for child in run.forest.nodes[part].children]

    def release(self, numbers: Any = None) -> None:
        for number in list(self._futures) if numbers is None else numbers:
            self._held.pop(number, None)
            for future in self._futures.pop(number):
                future.release()

    def _back_up(self) -> None:
        threads = sum(self._client.nthreads().values())
        if not threads and not self._warned:
            logger.warning("%s is waiting for workers: the cluster has none.", self._run.job.name)
            self._warned = True
        if self._backups == _MOST_BACKUPS:
            return
        # Until then the scheduler has tasks in reserve, and asking it for all assignments would be slow.
        if len(self._run.open_leaves) > _SLOW_RATIO * threads:
            return
        now = time.monotonic()
        idle = [worker for worker, tasks in self._client.processing().items() if not tasks]
        self._idle_since = {worker: self._idle_since.get(worker, now) for worker in idle}
        if not idle:
            return
        answers = self._client.run(pace, self._run.job.token, workers=idle, on_error="ignore")
        paces = {worker: seconds for worker, seconds in answers.items() if seconds is not None}
        best = min(paces.values(), default=None)
        fast = idle if best is None else [worker for worker in paces if paces[worker] <= _SLOW_RATIO * best]
        patience = _BLIND_SECONDS if best is None else _PATIENCE * best
        if now - min(self._idle_since[worker] for worker in fast) > patience and self._events.empty():
            logger.info("%s: giving the last tasks to %d idle workers too", self._run.job.name, len(fast))
            self._backups += 1
            self._idle_since = {}
            self.submit(workers=fast, allow_other_workers=True)


def on_cluster(client: Any, run: Run) -> None:
    from distributed import KilledWorker

    watch = _Watch(client, run)
    try:
        watch.submit()
        watch.wait()
    except KilledWorker as error:
        raise WorkerError(
            f"Workers died again and again in {run.job.name!r}, most often for lack of memory. Give each more memory "
            "or fewer threads, or lower distkern.memory."
        ) from error
    finally:
        watch.release()
