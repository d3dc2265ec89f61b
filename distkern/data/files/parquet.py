"""Parquet files, read in batches. A column of lists of one length, such as embeddings, counts as that many columns."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from distkern.arrays import Array
from distkern.data.files.finding import File
from distkern.data.files.table import BATCH_CELLS, Layout, Table

# Without a buffer of its own, the reader holds a whole row group, which may be the whole file.
_BUFFER_BYTES = 2**16


def _is_number(kind: Any) -> bool:
    checks = (pa.types.is_floating, pa.types.is_integer, pa.types.is_boolean, pa.types.is_decimal)
    return any(check(kind) for check in checks)


def _is_vector(kind: Any) -> bool:
    checks = (pa.types.is_list, pa.types.is_large_list, pa.types.is_fixed_size_list)
    return any(check(kind) for check in checks) and _is_number(kind.value_type)


class ParquetTable(Table):
    def __init__(self, file: File, layout: Layout) -> None:
        self.file = file
        # For each column: its field, its type, its place in the field's lists, and their length or 0.
        self._columns: list[tuple[str, Any, int, int]] = []
        with self._reader() as reader:
            self.rows, schema = reader.metadata.num_rows, reader.schema_arrow
            index = (schema.pandas_metadata or {}).get("index_columns", [])
            for field in schema:
                length = self._length(reader, field.name) if _is_vector(field.type) else 0
                kind = field.type.value_type if length else field.type
                self._columns += [(field.name, kind, at, length) for at in range(length or 1)]
        self.names = tuple(f"{name}_{at}" if length else name for name, _, at, length in self._columns)
        self.width = len(self.names)
        self.numeric = [i for i, (name, kind, *_) in enumerate(self._columns) if _is_number(kind) and name not in index]

    @contextmanager
    def _reader(self) -> Iterator[Any]:
        with self.file.open() as stream:
            try:
                yield pq.ParquetFile(
                    stream, buffer_size=_BUFFER_BYTES, pre_buffer=False, page_checksum_verification=True
                )
            except (pa.ArrowException, OSError) as error:
                raise ValueError(f"Cannot read {self.file.name} as Parquet: {error}") from None

    @staticmethod
    def _length(reader: Any, name: str) -> int:
        first = next(reader.iter_batches(64, columns=[name]), None)
        return 0 if first is None else pc.max(pc.list_value_length(first[name])).as_py() or 0

    def dtype(self, columns: list[int]) -> np.dtype[Any]:
        single = all(self._columns[column][1] in (pa.float32(), pa.float16()) for column in columns)
        return np.dtype(np.float32 if single else np.float64)

    def _batches(self, columns: list[int]) -> Iterator[tuple[int, list[Any]]]:
        wanted = [self._columns[column] for column in columns]
        lengths = {name: length for name, _, _, length in wanted}
        step, start = max(1, BATCH_CELLS // sum(length or 1 for length in lengths.values())), 0
        with self._reader() as reader:
            for batch in reader.iter_batches(step, columns=list(lengths), use_threads=False):
                for name, length in lengths.items():
                    if (
                        length
                        and (row := pc.index(pc.equal(pc.list_value_length(batch[name]), length), False).as_py()) >= 0
                    ):
                        raise ValueError(
                            f"The list in row {start + row}, column {name!r} of {self.file.name} does not have "
                            f"{length} entries like the others. Leave that column out with columns= (--columns)."
                        )
                yield start, [pc.list_element(batch[name], at) if n else batch[name] for name, _, at, n in wanted]
                start += len(batch)

    def _floats(self, cells: Any, column: int, start: int) -> Array:
        if pa.types.is_decimal(cells.type):  # The direct cast does not round correctly.
            cells = cells.cast(pa.string()).cast(pa.float64())
        filled = cells.fill_null(pa.scalar(0).cast(cells.type)) if cells.null_count else cells
        values = self.exact(filled.to_numpy(zero_copy_only=False)[:, None], [column], start)[:, 0]
        return np.where(cells.is_null().to_numpy(zero_copy_only=False), np.nan, values) if cells.null_count else values

    def numbers(self, columns: list[int]) -> Iterator[Array]:
        for column in columns:
            if not _is_number(kind := self._columns[column][1]):
                raise TypeError(f"In {self.file.name}, {self.label(column)} holds {kind} values, not numbers.")
        for start, batch in self._batches(columns):
            by_column = [self._floats(cells, column, start) for cells, column in zip(batch, columns, strict=True)]
            yield np.array(by_column, self.dtype(columns)).T

    def mixed(self, text: Collection[int]) -> dict[int, Any]:
        columns = [i for i, (name, kind, *_) in enumerate(self._columns) if not name.startswith("__index_level_")]
        columns = [column for column in columns if not pa.types.is_nested(self._columns[column][1])]
        parts: dict[int, list[Any]] = {column: [] for column in columns}
        for start, batch in self._batches(columns):
            for column, cells in zip(columns, batch, strict=True):
                if _is_number(cells.type) and column not in text:
                    parts[column].append(pa.array(self._floats(cells, column, start), pa.float64(), from_pandas=True))
                else:
                    parts[column].append(cells.cast(pa.string()))
        return {column: pa.chunked_array(cells, None if cells else pa.float64()) for column, cells in parts.items()}
