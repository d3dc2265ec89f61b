"""What every reader of a file provides."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from distkern.arrays import Array
from distkern.config import setting
from distkern.data.files.finding import File
from distkern.data.points import MemoryPoints

# A reader yields about this many cells at a time.
BATCH_CELLS = 2**20


@dataclass(frozen=True)
class Layout:
    """What a file does not say about itself. None leaves it to be recognised."""

    header: int | None = None  # which of the non-empty rows holds the names, from 1; 0 if none does
    decimal: str | None = None
    encoding: str | None = None
    array: str | None = None  # which array of an .npz file

    def __post_init__(self) -> None:
        if self.decimal not in (None, ".", ","):
            raise ValueError(f'decimal must be "." or ","; got {self.decimal!r}.')
        if self.header is not None and (not isinstance(self.header, int) or self.header < 0):
            raise ValueError(f"header must be a row's number from 1, or 0 for none; got {self.header!r}.")

    @classmethod
    def configured(cls, **given: Any) -> "Layout":
        """With `distkern.files` for what is not given."""
        settings = {field.name: setting("files").get(field.name) for field in fields(cls)}
        return cls(**settings | {name: value for name, value in given.items() if value is not None})


class Table(ABC):
    """One file, opened but not yet read."""

    file: File
    names: tuple[str, ...] | None = None
    width: int
    numeric: list[int]  # the columns that are read by default
    rows: int | None = None  # if it is known beforehand
    flat = False

    def dtype(self, columns: list[int]) -> np.dtype[Any]:
        return np.dtype(np.float64)

    @abstractmethod
    def numbers(self, columns: list[int]) -> Iterator[Array]:
        """The rows in order, in batches, with NaN for a blank."""

    def mixed(self, text: Collection[int]) -> dict[int, Any]:
        """Each whole column as an Arrow array, with null for a blank. Those in `text` are never made numbers."""
        import pyarrow as pa

        values = np.concatenate(list(self.numbers(self.numeric)))
        columns = {column: pa.array(values[:, i], from_pandas=True) for i, column in enumerate(self.numeric)}
        return {column: cells.cast(pa.string()) if column in text else cells for column, cells in columns.items()}

    def expected_rows(self) -> int:
        """For the progress bar."""
        return self.rows or 0

    def label(self, column: int) -> str:
        return f"column {self.names[column]!r}" if self.names and self.names[column] else f"column {column}"

    def exact(self, values: Array, columns: list[int], start: int) -> Array:
        """Real numbers (n, k) as floats, or an error for an infinity or an integer that would be rounded."""
        names = tuple(self.names[column] for column in columns) if self.names else None
        dtype = self.dtype(columns)
        rules = MemoryPoints(
            name=self.file.name, shape=values.shape, dtype=dtype, columns=names, allow_nan=True, values=values
        )
        return rules.checked(values, start)
