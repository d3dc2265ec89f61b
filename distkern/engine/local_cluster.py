"""A cluster on this machine, for callers who ask for one."""

import logging
import os
import shutil
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import dask.config

LOOPBACK = "127.0.0.1"
# Dask's default makes malloc return memory at once, which slows NumPy's temporaries fivefold. With one arena,
# Zarr's reading threads do not each keep that much.
MALLOC = {"MALLOC_TRIM_THRESHOLD_": str(2**26), "MALLOC_MMAP_THRESHOLD_": str(2**25), "MALLOC_ARENA_MAX": "1"}
# A second thread reads while the first waits for the card.
GPU_THREADS = 2


def visible_gpus() -> list[str]:
    """This host's cards as CUDA_VISIBLE_DEVICES names them, without starting CUDA."""
    if (given := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        return [name for name in given.split(",") if name and name != "-1"]
    if shutil.which("nvidia-smi") is None:
        return []
    query = ["nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"]
    return subprocess.run(query, capture_output=True, text=True, check=True).stdout.split()


def worker_specs(workers: int, gpus: Sequence[str] | None, memory_limit: str, **options: Any) -> dict[Any, Any]:
    """For `SpecCluster`: workers of one thread, and one more for each of `gpus`, which alone sees that card."""
    from distributed import Nanny
    from distributed.system import MEMORY_LIMIT

    def spec(threads: int, card: str) -> dict[str, Any]:
        limit = MEMORY_LIMIT // (workers + len(gpus or ())) if memory_limit == "auto" else memory_limit
        own = {"nthreads": threads, "memory_limit": limit, "dashboard_address": f"{LOOPBACK}:0", "dashboard": False}
        return {
            "cls": Nanny,
            "options": own | options | {"env": {} if gpus is None else {"CUDA_VISIBLE_DEVICES": card}},
        }

    return dict(enumerate([spec(1, "") for _ in range(workers)] + [spec(GPU_THREADS, card) for card in gpus or ()]))


def quick_malloc() -> Any:
    """A context for starting workers."""
    return dask.config.set({f"distributed.nanny.pre-spawn-environ.{name}": value for name, value in MALLOC.items()})


@contextmanager
def local_cluster(
    workers: int,
    memory_limit: str = "auto",
    *,
    gpus: Sequence[str] | None = None,
    port: int = 0,
    dashboard_port: int = 0,
) -> Iterator[Any]:
    """Yields the client of so many worker processes of one thread. Everything listens on loopback only.

    With `gpus`, each of those cards gets a further worker, and the others keep to the CPU.
    """
    from distributed import Client, Scheduler, SpecCluster

    listening = {"host": LOOPBACK, "port": port, "dashboard_address": f"{LOOPBACK}:{dashboard_port}", "dashboard": True}
    specs = worker_specs(workers, gpus, memory_limit, host=LOOPBACK, silence_logs=logging.ERROR)
    scheduler = {"cls": Scheduler, "options": listening}
    with (
        quick_malloc(),
        SpecCluster(specs, scheduler, worker=specs.get(0), silence_logs=logging.ERROR) as cluster,
        Client(cluster) as client,
    ):
        yield client
