"""NumPy's .npy and .npz files, read in pieces. Arrays of objects are pickles, and are never loaded."""

import math
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from distkern.arrays import Array
from distkern.data.files.finding import File, format_of
from distkern.data.files.table import BATCH_CELLS, Layout, Table
from distkern.data.points import float_type, table_shape
from distkern.data.staging import scratch_folder


class ArrayTable(Table):
    rows: int

    def __init__(self, file: File, layout: Layout) -> None:
        self.file, self._wanted, self._zipped = file, layout.array, format_of(file.name) == "npz"
        with self._stream() as stream:
            shape, self._by_column, self._dtype = self._header(stream)
        self.names = self._dtype.names if len(shape) == 1 else None
        if self.names:
            self.width = len(self.names)
            self.numeric = [i for i, name in enumerate(self.names) if self._dtype[name].kind in "biuf"]
        else:
            self.width = table_shape(file.name, shape, self._dtype)["shape"][1]
            self.numeric, self.flat = list(range(self.width)), len(shape) == 1
        self.rows, self._row_items = shape[0], math.prod(shape[1:])

    @contextmanager
    def _stream(self) -> Iterator[IO[bytes]]:
        try:
            with ExitStack() as stack:
                stream = stack.enter_context(self.file.open())
                if self._zipped:
                    archive = stack.enter_context(zipfile.ZipFile(stream))
                    stream = stack.enter_context(archive.open(self._member(archive)))
                yield stream
        except (zipfile.BadZipFile, zlib.error, EOFError) as error:
            raise ValueError(f"{self.file.name} is damaged or cut short: {error}") from None

    def _member(self, archive: zipfile.ZipFile) -> str:
        names = [name.removesuffix(".npy") for name in archive.namelist()]
        chosen = names[0] if len(names) == 1 else self._wanted or "X"
        if chosen not in names:
            advice = (
                "Weights must be its only array, or be named weights."
                if chosen == "weights"
                else "Name one with array= (--array)."
            )
            raise ValueError(f"{self.file.name} holds the arrays {names}. {advice}")
        return archive.namelist()[names.index(chosen)]

    def _header(self, stream: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
        try:
            read = npy.read_array_header_1_0 if npy.read_magic(stream) == (1, 0) else npy.read_array_header_2_0
            found = read(stream)
        except ValueError as error:
            raise ValueError(f"{self.file.name} is not a NumPy array file: {error}") from None
        if found[2].hasobject:
            raise TypeError(f"{self.file.name} holds Python objects, which are not loaded. Save it as numbers.")
        return found

    def dtype(self, columns: list[int]) -> np.dtype[Any]:
        return float_type(*([self._dtype[column] for column in columns] if self.names else [self._dtype]))

    def _items(self, stream: IO[bytes], count: int) -> Array:
        content = stream.read(count * self._dtype.itemsize)
        if len(content) < count * self._dtype.itemsize:
            raise EOFError(f"it should have {self.rows} rows")
        return np.frombuffer(content, self._dtype)

    def numbers(self, columns: list[int]) -> Iterator[Array]:
        for column in set(columns) - set(self.numeric):
            raise TypeError(f"{self.label(column).capitalize()} of {self.file.name} does not hold numbers.")
        step = max(1, BATCH_CELLS // self.width)
        with self._stream() as stream, ExitStack() as stack:
            self._header(stream)
            if self._by_column and self._zipped:  # Seeking backwards in an archive unpacks it again.
                unpacked = stack.enter_context(tempfile.TemporaryFile(dir=stack.enter_context(scratch_folder(False))))
                shutil.copyfileobj(stream, unpacked)
                unpacked.seek(0)
                stream = unpacked
            origin = stream.tell()
            for start in range(0, self.rows, step):
                count = min(step, self.rows - start)
                if self._by_column:
                    values = np.empty((count, len(columns)), self._dtype)
                    for i, column in enumerate(columns):
                        stream.seek(origin + (column * self.rows + start) * self._dtype.itemsize)
                        values[:, i] = self._items(stream, count)
                    yield self.exact(values, columns, start)
                    continue
                values = self._items(stream, count * self._row_items).reshape(count, -1)
                if self.names:
                    yield np.hstack([self.exact(values[self.names[column]], [column], start) for column in columns])
                else:
                    yield self.exact(values if columns == self.numeric else values[:, columns], columns, start)
