"""What `kernel_sum` and `plan` return."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from dask.utils import format_bytes, format_time

from distkern.arrays import Array, to_host
from distkern.data import Saveable
from distkern.engine import Phase


def sizes_of(details: dict[str, Any]) -> str:
    return ", ".join(f"{name}={value}" for name, value in details.items())


@dataclass(frozen=True, eq=False)
class SumResult(Saveable, kind="sums.result"):
    """The values of a sum, and how good they are. `np.asarray(result)` gives the values.

    Attributes
    ----------
    values
        float64, one row for each target: a NumPy array, a CuPy array for CuPy input, or with `out=` a Zarr array.
    error
        The relative L2 error, measured on targets that were also summed exactly; 0 for an exact sum.
    method
        The name of the method that ran.
    details
        How it was sized.
    """

    values: Any
    error: float
    method: str
    details: dict[str, Any] = field(default_factory=dict)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(to_host(self.values), dtype=dtype, copy=copy)

    def __repr__(self) -> str:
        return f"SumResult(shape={self.values.shape}, method={self.method!r}, error={self.error:.2g})"


@dataclass(frozen=True)
class Plan:
    """What a sum would do.

    Attributes
    ----------
    method
        The method that would run.
    phases
        One projection for each pass.
    details
        How the method would be sized.
    reasons
        Why: what each method was found to need, one line each.
    """

    method: str
    phases: tuple[Phase, ...]
    details: dict[str, Any] = field(default_factory=dict)
    reasons: tuple[str, ...] = ()

    @property
    def tasks(self) -> int:
        return sum(phase.tasks for phase in self.phases)

    @property
    def bytes_read(self) -> int:
        """From stores, before decompression is taken into account."""
        return sum(phase.bytes_read for phase in self.phases)

    @property
    def peak_memory(self) -> int:
        """Bytes for each thread, besides the interpreter and a result returned in memory."""
        return max(phase.peak_memory for phase in self.phases)

    @property
    def seconds(self) -> float:
        """A rough time on one CPU core."""
        return sum(phase.seconds for phase in self.phases)

    def __str__(self) -> str:
        total = Phase("total", self.tasks, self.bytes_read, self.peak_memory, self.seconds)
        lines = [
            f"method: {self.method}" + (f" ({sizes_of(self.details)})" if self.details else ""),
            *(f"  {reason}" for reason in self.reasons),
            f"{'phase':<24}{'tasks':>8}{'read':>14}{'memory/thread':>16}{'core time':>14}",
        ]
        lines += [
            f"{p.name:<24}{p.tasks:>8}{format_bytes(p.bytes_read):>14}{format_bytes(p.peak_memory):>16}{format_time(p.seconds):>14}"
            for p in (*self.phases, total)
        ]
        return "\n".join(lines)
