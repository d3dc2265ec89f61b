"""Several files as one table, with their columns matched by name."""

import logging
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from distkern.arrays import Array
from distkern.data.columns import find_name, positions
from distkern.data.files.finding import File, find_files, format_of
from distkern.data.files.table import Layout, Table
from distkern.data.progress import progress

logger = logging.getLogger("distkern")

Columns = Sequence[str | int] | None


def open_table(file: File, layout: Layout) -> Table:
    match format_of(file.name):
        case "workbook":
            raise ValueError(f"{file.name} is a workbook. Save the sheet as CSV.")
        case "npy" | "npz":
            from distkern.data.files.arrays import ArrayTable

            return ArrayTable(file, layout)
        case "parquet":
            from distkern.data.files.parquet import ParquetTable

            return ParquetTable(file, layout)
    from distkern.data.files.delimited import TextTable

    return TextTable(file, layout)


def _default_columns(table: Table) -> list[int]:
    left_out = [table.label(column) for column in range(table.width) if column not in table.numeric]
    if not table.numeric:
        raise ValueError(f"{table.file.name} has no column of numbers. Its columns are {list(table.names or ())}.")
    if left_out:
        logger.warning("%s: leaving out %s, as text or an index.", table.file.name, ", ".join(left_out))
    return table.numeric


def _distinct_names(table: Table, columns: list[int]) -> tuple[str, ...] | None:
    names = table.names and tuple(table.names[column] for column in columns)
    return names if names and len(set(names)) == len(names) else None


def _matching(table: Table, first: Table, columns: list[int]) -> list[int]:
    """The columns of a further file that go with these of the first."""
    if table.names and table.names != first.names and (names := _distinct_names(first, columns)):
        return positions(names, table.names, 0, table.file.name)
    if table.width != first.width:
        raise ValueError(
            f"{table.file.name} has {table.width} columns and {first.file.name} has {first.width}, "
            "and there are no names to match them by."
        )
    return columns


class Source:
    """The numbers of some files, in order. All are opened at once, so that a misfit is found before the long work.

    `like` are the names of other points. If the files have names too, only those columns are read.
    """

    def __init__(
        self,
        given: Any,
        columns: Columns,
        layout: Layout,
        storage_options: dict[str, Any] | None,
        like: Sequence[str] | None = None,
    ) -> None:
        tables = [open_table(file, layout) for file in find_files(given, storage_options)]
        first = tables[0]
        if like and first.names and all(find_name(name, first.names) for name in like):
            columns = like
        if columns is not None and not len(columns):
            raise ValueError("columns is empty. Name some, or leave it out to read all columns of numbers.")
        chosen = (
            _default_columns(first)
            if columns is None
            else positions(columns, first.names, first.width, first.file.name)
        )
        self._parts = [(table, _matching(table, first, chosen)) for table in tables]
        for table, matched in self._parts:
            if columns is None and (further := [table.label(c) for c in table.numeric if c not in matched]):
                raise ValueError(
                    f"{table.file.name} has numbers in {', '.join(further)}, unlike {first.file.name}. "
                    "Say which to read with columns= (--columns)."
                )
        self.locations = [table.file.name for table in tables]
        self.name = first.file.name + (f" and {len(tables) - 1} more" if len(tables) > 1 else "")
        self.columns, self.width, self.flat = _distinct_names(first, chosen), len(chosen), first.flat
        self.dtype = np.result_type(*{table.dtype(matched) for table, matched in self._parts})
        self.rows = None if any(table.rows is None for table in tables) else sum(table.rows or 0 for table in tables)

    def batches(self) -> Iterator[Array]:
        """(n, width) each, with NaN for a blank."""
        rows = 0
        expected = self.rows or sum(table.expected_rows() for table, _ in self._parts)
        with progress("read files", expected, unit="row") as advance:
            for table, columns in self._parts:
                for batch in table.numbers(columns):
                    rows += len(batch)
                    advance(len(batch))
                    yield batch.astype(self.dtype, copy=False)
        if not rows:
            raise ValueError(f"{self.name} has no rows of data.")


def read_table(files: Any, *, text: Sequence[str] = (), storage_options: dict[str, Any] | None = None) -> Any:
    """Files as one `pyarrow.Table` in memory, with columns of float64 or of strings, and null for a blank.

    The columns named in `text` stay as they are written, as do codes such as 007. Files without a header get the names
    "0", "1" and so on.
    """
    import pyarrow as pa

    tables = [open_table(file, Layout.configured()) for file in find_files(files, storage_options)]

    def read(table: Table, words: Sequence[str]) -> dict[str, Any]:
        names = table.names or tuple(map(str, range(table.width)))
        found = table.mixed([column for name in words for column in find_name(name, names)])
        positions([names[column] for column in found], names, 0, table.file.name)  # Refuses a name that is repeated.
        return {names[column]: cells for column, cells in found.items()}

    parts = [read(table, text) for table in tables]
    words = [name for part in parts for name, cells in part.items() if pa.types.is_string(cells.type)]
    whole = []
    for table, part in zip(tables, parts, strict=True):
        if any(name in part and not pa.types.is_string(part[name].type) for name in words):
            part = read(table, words)
        order = positions(list(parts[0]), list(part), 0, table.file.name)
        whole.append(pa.table(part).select(order).rename_columns(list(parts[0])))
    if not sum(map(len, whole)):
        raise ValueError(f"{tables[0].file.name} has no rows of data.")
    return pa.concat_tables(whole)
