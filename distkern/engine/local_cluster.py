"""A cluster on this machine, for callers who ask for one."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import dask.config

# Dask's default makes malloc return memory at once, which slows NumPy's temporaries fivefold.
_MALLOC = {"MALLOC_TRIM_THRESHOLD_": 2**26, "MALLOC_MMAP_THRESHOLD_": 2**25}


@contextmanager
def local_cluster(workers: int, memory_limit: str = "auto") -> Iterator[Any]:
    """Yields the client of so many worker processes of one thread. Everything listens on loopback only."""
    from distributed import Client, LocalCluster

    environment = {f"distributed.nanny.pre-spawn-environ.{name}": value for name, value in _MALLOC.items()}
    with (
        dask.config.set(environment),
        LocalCluster(
            n_workers=workers,
            threads_per_worker=1,
            memory_limit=memory_limit,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            worker_dashboard_address="127.0.0.1:0",
            silence_logs=logging.ERROR,
        ) as cluster,
        Client(cluster) as client,
    ):
        yield client
