"""What the benchmarks share: options, equal threads, timing, data and the table that they print."""

import argparse
import importlib
import os
import time
from pathlib import Path

import dask.config
import numpy as np
from threadpoolctl import threadpool_limits


def options(description, **extra):
    """Parses the command line, and holds distkern and its peers to the same number of threads.

    Each keyword adds an option with that default. `--quick` asks a benchmark for its small cases only.
    """
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--data", type=Path, help="a folder of real data sets; without it those rows are skipped")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--quick", action="store_true")
    for name, default in extra.items():
        parser.add_argument(f"--{name.replace('_', '-')}", type=type(default), default=default)
    parsed = parser.parse_args()
    os.environ["OMP_NUM_THREADS"] = str(parsed.threads)
    threadpool_limits(parsed.threads)
    dask.config.set({"num_workers": parsed.threads, "distkern.progress": False})
    return parsed


def peer(module):
    """An optional peer, or None if it is not installed."""
    try:
        return importlib.import_module(module)
    except ImportError:
        print(f"({module} is not installed; its column is left empty)")
        return None


def timed(function, repeats=3, warm=True):
    """The best wall time in seconds, and the result. A first, untimed call pays for compilation."""
    if warm:
        function()
    best = np.inf
    for _ in range(repeats):
        start = time.perf_counter()
        result = function()
        best = min(best, time.perf_counter() - start)
    return best, result


def usage(reset=False):
    """This process's CPU seconds, and its peak resident megabytes since the last reset.

    Unlike getrusage's, Linux's own mark does not carry over from the parent process.
    """
    if reset:
        Path("/proc/self/clear_refs").write_text("5")
    peak = int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0])
    return time.process_time(), peak * 1024 / 1e6


def dataset(folder, name):
    """The points `X` of `name`.npz in the data folder, or None."""
    path = folder and folder / f"{name}.npz"
    return np.load(path)["X"] if path and path.exists() else None


def jittered(points, rows, rng, noise=0.5):
    """A real set grown to so many rows by resampling, with uniform noise of this half-width."""
    grown = points[rng.integers(len(points), size=rows)]
    return (grown + rng.uniform(-noise, noise, grown.shape)).astype(np.float32)


def relative_error(values, expected):
    return float(np.linalg.norm(np.asarray(values) - expected) / (np.linalg.norm(expected) or 1))


class Table:
    """Prints a Markdown table row by row."""

    def __init__(self, *columns):
        print()
        self.row(*columns)
        self.row(*["---"] * len(columns))

    def row(self, *cells):
        texts = ["" if cell is None else f"{cell:.3g}" if isinstance(cell, float) else str(cell) for cell in cells]
        print("| " + " | ".join(texts) + " |", flush=True)
