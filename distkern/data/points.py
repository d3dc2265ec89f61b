"""A table of numbers that tasks read by row range, wherever it lives."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Any, Self, TypeAlias

import numpy as np

from distkern.arrays import Array, module_of, on_gpu, to_host
from distkern.data.digests import digest_of_array

# The (offset, scale) by which `ingest` standardised each column; () for a file as it is; None if not known.
Scaling: TypeAlias = tuple[tuple[float, float], ...] | None

LARGEST_EXACT_INTEGER = 2**53
_DIGEST_ROWS = 2**14


@dataclass(frozen=True, eq=False, kw_only=True)
class Points(ABC):
    """Rows of shape (n, d). `read` returns finite, contiguous float32 or float64, which callers must not modify."""

    name: str  # what error messages call it
    shape: tuple[int, int]
    dtype: np.dtype[Any]  # of what `read` returns
    flat: bool = False  # whether it was given as (n,)
    columns: tuple[str, ...] | None = None
    allow_nan: bool = False
    scaling: Scaling = None
    origins: tuple[str, ...] = ()  # the stores that a Dask array was computed from

    def __len__(self) -> int:
        return self.shape[0]

    @property
    def dimension(self) -> int:
        return self.shape[1]

    @property
    def row_bytes(self) -> int:
        return self.dimension * self.dtype.itemsize

    @property
    def on_gpu(self) -> bool:
        return False

    @property
    def in_memory(self) -> bool:
        """Whether the rows travel to workers in the graph, so that each task should get its `section` only."""
        return False

    def beside(self, values: Array) -> Array:
        """A result as the caller of these points gets it: CuPy for CuPy."""
        return values

    def stores(self) -> list["Points"]:
        """The stored tables that reading these points reads."""
        held = [part for value in vars(self).values() for part in (value if isinstance(value, tuple) else [value])]
        return [store for part in held if isinstance(part, Points) for store in part.stores()]

    @property
    def chunk_rows(self) -> int:
        """Rows that are decoded together, so that reading fewer saves nothing."""
        return 1

    @property
    def decoding_bytes(self) -> int:
        """Memory that a read needs besides its result; 0 for points in memory."""
        return 0

    @property
    def location(self) -> str | None:
        """The absolute path or URL of stored points."""
        return None

    @abstractmethod
    def read(self, start: int, stop: int) -> Array:
        """Rows start to stop."""

    @abstractmethod
    def reordered(self, order: list[int]) -> Self:
        """The same rows with these columns, in this order."""

    def fingerprint(self) -> str:
        """Text that changes when the data does, and is the same in every process. It is computed afresh each time."""
        starts = range(0, len(self), _DIGEST_ROWS)
        parts = [digest_of_array(self.read(start, min(start + _DIGEST_ROWS, len(self)))) for start in starts]
        return digest_of_array(np.array(parts))

    def section(self, start: int, stop: int) -> Self:
        """As little as a worker needs to read these rows, by the same row numbers."""
        return self

    def checked(self, values: Array, start: int) -> Array:
        """Raw rows from `start` as `read` promises them, or an error that names the first bad entry."""
        xp = module_of(values)
        converted: Array = xp.ascontiguousarray(values, self.dtype)
        if values.dtype.kind == "f":
            if xp.isinf(converted).any() if self.allow_nan else not xp.isfinite(converted).all():
                bad = xp.isinf(converted) if self.allow_nan else ~xp.isfinite(converted)
                what = "a NaN" if xp.isnan(converted[bad][0]) else "an infinity"
                raise ValueError(f"{self.name} has {what} at {self._place(bad, start)}. Drop or fill such rows.")
        elif values.itemsize == 8 and abs(converted).max() >= LARGEST_EXACT_INTEGER:
            with np.errstate(invalid="ignore"):
                rounded = converted.astype(values.dtype) != values
            if rounded.any():
                raise self.rounding_error(rounded, start)
        return converted

    def rounding_error(self, rounded: Array, start: int = 0) -> ValueError:
        return ValueError(
            f"{self.name} has an integer that float64 cannot hold at {self._place(rounded, start)}. "
            "Subtract an offset from that column, or convert it to a coarser unit."
        )

    def _place(self, bad: Array, start: int) -> str:
        row, column = divmod(int(bad.argmax()), bad.shape[1])
        return f"row {start + row}, column {column}" + (f" ({self.columns[column]!r})" if self.columns else "")

    def _with_columns(self, order: list[int], /, **changes: Any) -> Self:
        columns = self.columns and tuple(self.columns[column] for column in order)
        scaling = self.scaling and tuple(self.scaling[column] for column in order)
        return replace(self, shape=(len(self), len(order)), columns=columns, scaling=scaling, **changes)


@dataclass(frozen=True, eq=False, kw_only=True)
class MemoryPoints(Points):
    """Points in a NumPy or CuPy array of any numeric type, which were checked when they were opened."""

    values: Array
    offset: int = 0  # the row number of values[0]

    @property
    def on_gpu(self) -> bool:
        return on_gpu(self.values)

    @property
    def in_memory(self) -> bool:
        return True

    def beside(self, values: Array) -> Array:
        placed: Array = module_of(self.values).asarray(values)
        return placed

    def _rows(self, start: int, stop: int) -> Array:
        return self.values[start - self.offset : stop - self.offset]

    def read(self, start: int, stop: int) -> Array:
        rows: Array = module_of(self.values).ascontiguousarray(self._rows(start, stop), self.dtype)
        return rows

    def fingerprint(self) -> str:
        return digest_of_array(self.values)

    def reordered(self, order: list[int]) -> Self:
        return self._with_columns(order, values=self.values[:, order])

    def section(self, start: int, stop: int) -> Self:
        return replace(self, values=np.ascontiguousarray(to_host(self._rows(start, stop))), offset=start)


def float_type(*dtypes: np.dtype[Any]) -> np.dtype[Any]:
    """The type in which numbers of these types are read."""
    return np.dtype(np.float32 if all(dtype.kind == "f" and dtype.itemsize <= 4 for dtype in dtypes) else np.float64)


def table_shape(name: str, shape: tuple[int, ...], dtype: np.dtype[Any]) -> dict[str, Any]:
    """The fields of `Points` that follow from an array's shape and type, or an error if it cannot hold points."""
    if len(shape) not in (1, 2):
        raise ValueError(f"{name} has shape {shape}, but must be (rows, columns) or (rows,). Reshape it.")
    if 0 in shape:
        raise ValueError(f"{name} has no {'rows' if shape[0] == 0 else 'columns'}: its shape is {shape}.")
    if dtype.kind not in "biuf":
        raise TypeError(f"{name} holds {dtype} values, but must hold real numbers.")
    return {
        "name": name,
        "shape": (int(shape[0]), int(shape[1]) if len(shape) == 2 else 1),
        "dtype": float_type(dtype),
        "flat": len(shape) == 1,
    }
