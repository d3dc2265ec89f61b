"""Text with no quotes and only plain numbers, split and converted in one step, which saves a quarter of the time."""

import io
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
from fsspec.utils import infer_compression
from pyarrow import csv

from distkern.arrays import Array
from distkern.data.files.finding import File
from distkern.data.points import LARGEST_EXACT_INTEGER

_BLOCK_BYTES = 2**20


class NotPlainError(Exception):
    """The next rows need a look at their text."""


def _blocks(file: File, skipped: int) -> Iterator[Any]:
    """Whole lines, in Arrow's own memory, since its threads may still hold them when Python exits."""
    with file.open() as raw, io.BufferedReader(pa.input_stream(raw, infer_compression(file.name.lower()))) as stream:
        if skipped and b"\r" in stream.readline(_BLOCK_BYTES).removesuffix(b"\r\n"):
            raise NotPlainError
        while content := stream.read(_BLOCK_BYTES):
            block, rest = pa.BufferOutputStream(), stream.readline(_BLOCK_BYTES)
            if len(rest) == _BLOCK_BYTES or b'"' in content or b'"' in rest:
                raise NotPlainError
            block.writelines([content, rest])
            yield block.getvalue()


def plain_rows(file: File, delimiter: str, width: int, skipped: int, columns: list[int]) -> Iterator[Array]:
    """Batches of rows after 0 or 1 lines, while each has `width` cells, and those in `columns` are numbers or empty."""
    names = list(map(str, range(width)))
    wanted = [names[column] for column in columns]
    options = (
        csv.ReadOptions(use_threads=False, block_size=2 * _BLOCK_BYTES, column_names=names),
        csv.ParseOptions(delimiter=delimiter, quote_char=False),
        csv.ConvertOptions(column_types=dict.fromkeys(wanted, pa.float64()), include_columns=wanted, null_values=[""]),
    )
    try:
        for block in _blocks(file, skipped):
            values = np.array([cells.to_numpy() for cells in csv.read_csv(block, *options).columns])
            # This is NaN for an empty row.
            if not (np.fmax.reduce(np.abs(values)) < LARGEST_EXACT_INTEGER).all():
                raise NotPlainError
            if values.size:
                yield values.T
    except (pa.ArrowException, OSError):
        raise NotPlainError from None
